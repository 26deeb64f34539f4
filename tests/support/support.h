#pragma once

#include <functional>
#include <string>

namespace cistern::testing {

/// The path of `relative` in the real data beside the checkout, or "" where that is absent: then skip, saying so.
std::string shared_data(const std::string& relative);

/// The message of the BadInput that `action` throws, or a sentence that says that it threw none.
std::string bad_input_message(const std::function<void()>& action);

/// The message of the Error, of any kind, that `action` throws, or a sentence that says that it threw none.
std::string error_message(const std::function<void()>& action);

/// Whether `condition` holds within two minutes, for what other threads bring about.
bool comes_true(const std::function<bool()>& condition);

}  // namespace cistern::testing
