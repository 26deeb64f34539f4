#include "common/data/format_reader.h"

#include <algorithm>
#include <array>

namespace cistern::data {

// One line for each format: its name, and what its files start with. The first that matches is taken, and the last
// matches every file. A file in this folder or below defines make_NAME_reader and survey_NAME.
#define CISTERN_FORMATS(FORMAT) \
  FORMAT(parquet, "PAR1")       \
  FORMAT(text, "")

#define CISTERN_DECLARE(name, magic)                                            \
  std::unique_ptr<FormatReader> make_##name##_reader(const DataConfig& config); \
  void survey_##name(const InputFile& file, Survey& survey);
#define CISTERN_ENTRY(name, magic) Format{magic, make_##name##_reader, survey_##name},

CISTERN_FORMATS(CISTERN_DECLARE)

namespace {

struct Format {
  std::string_view magic;
  std::unique_ptr<FormatReader> (*make)(const DataConfig&);
  void (*survey)(const InputFile&, Survey&);
};

constexpr std::array kFormats{CISTERN_FORMATS(CISTERN_ENTRY)};

const Format* format_of(const InputFile& file) {
  const std::string head = file.read(0, 16);
  return std::ranges::find_if(kFormats, [&](const Format& one) { return head.starts_with(one.magic); });
}

}  // namespace

void survey_file(const InputFile& file, Survey& survey) { format_of(file)->survey(file, survey); }

FormatReaders::FormatReaders(const DataConfig& config) : config_(config), readers_(kFormats.size()) {}

FormatReader& FormatReaders::for_file(const InputFile& file) {
  const Format* format = format_of(file);
  std::unique_ptr<FormatReader>& reader = readers_[format - kFormats.data()];
  if (!reader) reader = format->make(config_);
  return *reader;
}

}  // namespace cistern::data
