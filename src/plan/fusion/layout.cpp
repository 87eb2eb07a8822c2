#include "plan/fusion/layout.h"

#include <algorithm>

#include "plan/choices.h"
#include "plan/coordinates.h"

namespace plumb::plan {
namespace {

ir::Axes without_ones(ir::Axes order, const Dims& dims) {
  std::erase_if(order, [&](int axis) { return dims[axis] == 1; });
  return order;
}

ir::Axes sorted_by(const std::vector<int>& places) {
  ir::Axes order = row_major_order(static_cast<int>(places.size()));
  std::ranges::stable_sort(order, [&](int a, int b) { return places[a] < places[b]; });
  return order;
}

/// The order that leaves memory as it is; row-major if the reshape mixes dimensions that lie apart.
ir::Axes reshaped_order(const Dims& from, const ir::Axes& from_order, const Dims& to) {
  const ir::Axes order = without_ones(from_order, from);
  std::vector<int> places(to.size());
  for (const DimRun& run : match_dims(from, to)) {
    int last = -1;
    for (int k = run.from_begin; k < run.from_end; ++k) {
      if (from[k] == 1) continue;
      const int place = static_cast<int>(std::ranges::find(order, k) - order.begin());
      if (last >= 0 && place != last + 1) return row_major_order(static_cast<int>(to.size()));
      last = place;
    }
    std::fill(places.begin() + run.to_begin, places.begin() + run.to_end, last);
  }
  return sorted_by(places);
}

/// Whether the node makes an image of [N, C, rows, phases, columns, phases...], whose channels are
/// adjacent and enough to fill a vector. No order leaves that memory as it is.
bool ends_pixel_shuffle(const ir::Node& node, const ir::Axes& from_order) {
  constexpr int64_t kFewestChannels = 8;
  const Dims &from = node.inputs[0]->dims(), &to = node.output()->dims();
  if (!node.is<ir::Reshape>() || to.size() < 3 || from.size() <= to.size()) return false;
  const ir::Axes order = without_ones(from_order, from);
  if (order.empty() || order.back() + 1 == std::ssize(from)) return false;
  const auto ahead = std::span(from).first(order.back());
  return from[order.back()] == to[1] && product(ahead) == to[0] &&
         to[1].bounds().lo >= kFewestChannels;
}

/// Each dimension goes where the fastest operand dimension that it moves along is.
ir::Axes remapped_order(const ir::Remap& remap, const ir::Axes& from_order) {
  std::vector<int> places(remap.dims.size(), -1);
  for (size_t place = 0; place < from_order.size(); ++place) {
    for (const int axis : remap.coordinates[from_order[place]].index_ids()) {
      places[axis] = static_cast<int>(place);
    }
  }
  return sorted_by(places);
}

}  // namespace

Layouts::Layouts(const ir::Graph& graph, rewrite::Journal& journal) : orders_(graph.value_count()) {
  for (const ir::Node& node : graph.nodes()) {
    for (const ir::Value* value : node.outputs) orders_[value->id] = row_major_order(value->rank());
    if (node.outputs.size() != 1 || node.inputs.empty()) continue;
    const ir::Value& value = *node.output();
    orders_[value.id] = follow(node);
    if (!is_row_major(value) && !journal.allows(kFollowLayout, node.sources)) {
      orders_[value.id] = row_major_order(value.rank());
    }
  }
}

bool Layouts::is_row_major(const ir::Value& value) const {
  return std::ranges::is_sorted(without_ones(order(value), value.dims()));
}

ir::Axes Layouts::follow(const ir::Node& node) const {
  const ir::Value& result = *node.output();
  const ir::Value& first = *node.inputs[0];
  if (node.is<ir::Conv>()) return channels_last_order(result.rank());
  // With heads inside tokens, the transpose and reshape that usually follow move nothing.
  if (node.is<ir::Attention>()) return {0, 2, 1, 3};
  if (ends_pixel_shuffle(node, order(first))) return channels_last_order(result.rank());
  if (node.is<ir::Reshape>()) return reshaped_order(first.dims(), order(first), result.dims());
  if (const auto* remap = node.as<ir::Remap>()) return remapped_order(*remap, order(first));
  if (const auto* transpose = node.as<ir::Transpose>()) {
    return permuted(inverse(transpose->perm), order(first));
  }

  const bool any_operand = node.is<ir::Elementwise>() || node.is<ir::Concat>();
  const bool first_operand = node.is<ir::Cast>() || node.is<ir::Reduce>() || node.is<ir::Slice>() ||
                             node.is<ir::Pad>() || node.is<ir::Gather>() || node.is<ir::Index>();
  for (const ir::Value* operand : node.inputs) {
    if (!any_operand && !(first_operand && operand == &first)) continue;
    if (node.is<ir::Elementwise>() && operand->dims() != result.dims()) continue;
    if (operand->rank() == result.rank() && !is_row_major(*operand)) return order(*operand);
  }
  return row_major_order(result.rank());
}

}  // namespace plumb::plan
