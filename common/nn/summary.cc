#include <algorithm>
#include <array>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/nn/graph.h"

namespace cistern::nn {
namespace {

using Line = std::array<std::string, 6>;

uint64_t count_parameters(const Node& node) {
  uint64_t count = 0;
  for (const TensorDeclaration& tensor : node.tensors) count += tensor.is_buffer ? 0 : tensor.size;
  return count;
}

std::string counted(uint64_t count, const std::string& noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

Line describe(const Graph& graph, const Node& node) {
  std::vector<std::string> inputs;
  inputs.reserve(node.inputs.size());
  for (const size_t input : node.inputs) inputs.push_back(graph.nodes[input].config.name);
  std::set<uint32_t> frozen_tables;
  for (const Lookup& lookup : node.traits.lookups) {
    if (lookup.frozen) frozen_tables.insert(lookup.table);
  }
  if (!node.traits.lookups.empty()) inputs.push_back(counted(node.traits.lookups.size(), "sparse column"));
  std::string note = frozen_tables.empty() ? "" : counted(frozen_tables.size(), "frozen table");
  if (node.frozen) note = "frozen";
  const uint64_t parameters = count_parameters(node);
  return {node.config.name,
          node.config.type,
          join(inputs),
          format_count(node.traits.columns),
          parameters > 0 ? format_count(parameters) : "",
          note};
}

}  // namespace

std::string summarize(const Graph& graph) {
  std::vector<Line> lines{{"layer", "type", "inputs", "columns", "parameters", ""}};
  uint64_t parameters = 0;
  for (const Node& node : graph.nodes) {
    lines.push_back(describe(graph, node));
    parameters += count_parameters(node);
  }
  std::array<size_t, std::tuple_size_v<Line>> widths{};
  for (const Line& line : lines) {
    for (size_t cell = 0; cell < line.size(); ++cell) widths[cell] = std::max(widths[cell], line[cell].size());
  }
  std::string text;
  for (const Line& line : lines) {
    text += fmt::format("{:<{}}  {:<{}}  {:<{}}  {:>{}}  {:>{}}  {}", line[0], widths[0], line[1], widths[1], line[2],
                        widths[2], line[3], widths[3], line[4], widths[4], line[5]);
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text + fmt::format("{} and {}", counted(parameters, "dense parameter"),
                            counted(graph.tables.size(), "embedding table"));
}

}  // namespace cistern::nn
