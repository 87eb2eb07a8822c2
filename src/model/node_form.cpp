#include "model/node_form.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace plumb::model {
namespace {

/// An opset in which an operator's arguments moved.
struct Move {
  std::string_view op_type;
  int opset = 0;
  std::array<std::string_view, 3> old_attributes;
  size_t first_new_input = SIZE_MAX;
  std::string_view new_attribute;
};

constexpr auto kMoves = std::to_array<Move>({
    {"Clip", 11, {"min", "max"}, 1},
    {"DFT", 20, {"axis"}, 2},
    {"Pad", 11, {"pads"}, 1},
    {"Pad", 18, {}, 3},
    {"ReduceL1", 18, {"axes"}, 1},
    {"ReduceL2", 18, {"axes"}, 1},
    {"ReduceLogSum", 18, {"axes"}, 1},
    {"ReduceLogSumExp", 18, {"axes"}, 1},
    {"ReduceMax", 18, {"axes"}, 1},
    {"ReduceMean", 18, {"axes"}, 1},
    {"ReduceMin", 18, {"axes"}, 1},
    {"ReduceProd", 18, {"axes"}, 1},
    {"ReduceSum", 13, {"axes"}, 1},
    {"ReduceSumSquare", 18, {"axes"}, 1},
    {"Resize", 11, {}, 2},
    {"RoiAlign", 16, {}, SIZE_MAX, "coordinate_transformation_mode"},
    {"Slice", 10, {"starts", "ends", "axes"}, 1},
    {"Split", 13, {"split"}, 1},
    {"Squeeze", 13, {"axes"}, 1},
    {"TopK", 10, {"k"}, 1},
    {"Unsqueeze", 13, {"axes"}, 1},
});

}  // namespace

int opset_of_form(const Node& node) {
  int opset = node.opset;
  if (!node.domain.empty()) return opset;
  const auto has = [&](std::string_view name) { return !name.empty() && node.has(name); };
  for (const Move& move : kMoves) {
    if (move.op_type != node.op_type) continue;
    const bool is_old = std::ranges::any_of(move.old_attributes, has);
    bool is_new = has(move.new_attribute);
    for (size_t k = move.first_new_input; k < node.inputs.size(); ++k) is_new |= node.has_input(k);
    if (is_old && !is_new) opset = std::min(opset, move.opset - 1);
    if (is_new && !is_old) opset = std::max(opset, move.opset);
  }
  return opset;
}

std::vector<std::string> parts_of_other_opsets(const Node& node) {
  std::vector<std::string> parts;
  for (const Move& move : kMoves) {
    if (move.op_type != node.op_type || !node.domain.empty()) continue;
    if (node.opset >= move.opset) {
      for (const std::string_view name : move.old_attributes)
        if (!name.empty() && node.has(name)) parts.push_back(fmt::format("attribute '{}'", name));
    } else {
      for (size_t k = move.first_new_input; k < node.inputs.size(); ++k)
        if (node.has_input(k)) parts.push_back(fmt::format("input {}", k));
    }
  }
  return parts;
}

}  // namespace plumb::model
