#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace cistern {

/// Something failed while running (exit status 1).
/// A message names the file, line, key or peer, what was found, and what to do.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The arguments, the job file or the data are wrong (exit status 2). Trying again cannot help.
class BadInput : public Error {
 public:
  using Error::Error;
};

}  // namespace cistern
