#include "plan/fusion/crops.h"

#include <algorithm>

#include "plan/choices.h"
#include "plan/coordinates.h"
#include "rewrite/match.h"

namespace plumb::plan {
namespace {

constexpr int64_t kMostCroppedPixels = 16;
constexpr int kLongestWayFromConv = 12;

bool comes_from_conv(const ir::Value* value) {
  for (int steps = 0; steps < kLongestWayFromConv; ++steps) {
    const ir::Node& node = *value->producer;
    if (!node.is<ir::Elementwise>() && !is_bijective_view(node)) return node.is<ir::Conv>();
    value = node.inputs[node.inputs[0]->constant() ? node.inputs.size() - 1 : 0];
  }
  return false;
}

/// Null unless the value is a convolution's image without a few pixels at its edges.
const ir::Slice* crop_of(const ir::Value& value) {
  const auto* slice = value.producer->as<ir::Slice>();
  if (!slice || value.rank() < 3 || !rewrite::all_are(1, slice->steps)) return nullptr;
  const ir::Value* whole = value.producer->inputs[0];
  for (int axis = 0; axis < value.rank(); ++axis) {
    const Size cut = whole->dims()[axis] - value.dims()[axis];
    if (!cut.is_constant() || cut.constant() > (axis < 2 ? 0 : kMostCroppedPixels)) return nullptr;
  }
  return comes_from_conv(whole) ? slice : nullptr;
}

bool is_same_for_all_pixels(const ir::Value& constant, int rank) {
  const Dims& dims = constant.dims();
  return std::all_of(dims.end() - std::min(constant.rank(), rank - 2), dims.end(),
                     [](const Size& dim) { return dim == 1; });
}

/// The crop that all the node's operands are, but for constants that it would leave alone.
std::optional<ir::Slice> shared_crop(const ir::Node& node) {
  const int rank = node.output()->rank();
  const ir::Value* first = nullptr;
  for (const ir::Value* operand : node.inputs) {
    if (operand->constant()) {
      if (rank < 3 || !is_same_for_all_pixels(*operand, rank)) return std::nullopt;
      continue;
    }
    if (!first) first = operand;
    if (!crop_of(*operand) || operand->dims() != node.output()->dims() ||
        *crop_of(*operand) != *crop_of(*first) ||
        operand->producer->inputs[0]->dims() != first->producer->inputs[0]->dims())
      return std::nullopt;
  }
  return first ? std::optional(*crop_of(*first)) : std::nullopt;
}

void crop_afterwards(ir::Graph& graph, ir::Node* node, const ir::Slice& crop) {
  std::vector<ir::Value*> wholes = node->inputs;
  std::vector<ir::Node*> crops;
  for (ir::Value*& operand : wholes) {
    if (operand->constant()) continue;
    if (std::ranges::count(crops, operand->producer) == 0) crops.push_back(operand->producer);
    operand = operand->producer->inputs[0];
  }
  ir::Value* whole = graph.insert(node, node->op, std::move(wholes), node->sources)->output();
  graph.replace(node->output(), graph.insert(node, crop, {whole}, node->sources)->output());
  graph.erase(node);
  for (ir::Node* old : crops) {
    if (old->output()->users.empty() && !graph.is_result(old->output())) graph.erase(old);
  }
}

}  // namespace

void put_off_crops(ir::Graph& graph, rewrite::Journal& journal) {
  std::vector<ir::Node*> candidates;
  for (ir::Node& node : graph.nodes()) {
    if (node.is<ir::Elementwise>() && node.output()->sensitivity == ir::Sensitivity::None &&
        !graph.is_result(node.output()))
      candidates.push_back(&node);
  }
  for (ir::Node* node : candidates) {
    const std::optional<ir::Slice> crop = shared_crop(*node);
    if (!crop || journal.pinned(node->sources) || !journal.allows(kCropLast, node->sources))
      continue;
    journal.record(kCropLast, node->sources);
    crop_afterwards(graph, node, *crop);
  }
}

}  // namespace plumb::plan
