#include "rewrite/sensitivity/flow.h"

#include <algorithm>
#include <cmath>

#include "core/file.h"
#include "rewrite/coordinates.h"

namespace plumb::rewrite {
namespace {

/// Transforms of points, small filters and expectations over a few bins sum no more than this.
constexpr int64_t kLongestShortSum = 16;
constexpr int64_t kMostCoordinates = 4;
/// A spline spreads a few control points over many more.
constexpr int64_t kMostControlPoints = 64;
constexpr int64_t kLeastGrowth = 8;
/// Constants are read to see whether they hold whole numbers. Larger ones are taken for weights.
constexpr int64_t kLargestExaminedConstant = int64_t{1} << 24;

/// Whether a product with this operand picks, counts or adds up the other's elements.
bool holds_counts(const Value* operand) {
  while (is_view(*operand->producer)) operand = operand->producer->inputs[0];
  if (made_by<ir::Cast>(operand)) return operand->producer->inputs[0]->dtype() == DType::Bool;
  if (applied(ScalarOp::Select, operand)) {
    return std::ranges::all_of(std::span(operand->producer->inputs).subspan(1), holds_counts);
  }
  if (made_by<ir::Remap>(operand))
    return std::ranges::all_of(operand->producer->inputs, holds_counts);
  return largest_whole_number(operand).has_value();
}

/// Weights that are never negative, as those of an interpolation or a mel filter bank.
bool holds_shares(const Value* operand) {
  while (is_view(*operand->producer)) operand = operand->producer->inputs[0];
  const Constant* constant = operand->constant();
  if (!constant || constant->count() > kLargestExaminedConstant) return false;
  const Tensor weights = constant->read(DType::F32);
  return std::ranges::none_of(weights.values<float>(), [](float weight) { return weight < 0; });
}

}  // namespace

void Flow::add(ir::Graph& graph) {
  for (Node& node : graph.nodes()) {
    for (const auto& region : node.regions) {
      add(*region);
      link(node, *region);
    }
    nodes_.push_back(&node);
  }
}

void Flow::link(const Node& node, const ir::Graph& region) {
  const auto* loop = node.as<ir::Loop>();
  has_loops_ |= loop != nullptr;
  // An If keeps its condition to itself, and a Loop adds the iteration's number.
  for (size_t k = loop ? 0 : 1; k < node.inputs.size(); ++k)
    across_borders_[region.parameters()[loop ? k + 1 : k - 1]].push_back(node.inputs[k]);
  for (size_t k = 0; k < node.outputs.size(); ++k)
    across_borders_[node.outputs[k]].push_back(region.results()[k]);
  for (int k = 0; loop && k < loop->carried; ++k) {
    across_borders_[region.parameters()[k + 1]].push_back(region.results()[k]);
    across_borders_[node.outputs[k]].push_back(node.inputs[k]);
  }
}

const Values& Flow::sources_of(const Value* value) const {
  const auto found = across_borders_.find(value);
  return found == across_borders_.end() ? value->producer->inputs : found->second;
}

bool is_matrix_work(const Node& node) {
  return node.is<ir::MatMul>() || node.is<ir::Conv>() || node.is<ir::ConvTranspose>() ||
         node.is<ir::Attention>();
}

bool sums_few_terms(const Node& node) {
  const Dims& weights = node.inputs[1]->dims();
  if (node.is<ir::MatMul>()) return weights.end()[-2].bounds().hi <= kLongestShortSum;
  const auto* conv = node.as<ir::Conv>();
  const int64_t groups = conv ? conv->groups : node.as<ir::ConvTranspose>()->groups;
  const Size channels = floor_div(node.inputs[0]->dims()[1], groups);
  const Size taps = product(std::span(weights).subspan(2));
  return channels == 1 || (channels * taps).bounds().hi <= kLongestShortSum;
}

bool mixes_points(const Node& node) {
  if (!node.is<ir::MatMul>()) return false;
  const auto is_data = [](const Value* x) {
    while (is_view(*x->producer)) x = operand(x);
    return !x->constant();
  };
  const auto most = [](const Value* x, int axis) { return x->dims().end()[axis].bounds().hi; };
  const Value *left = node.inputs[0], *right = node.inputs[1];
  if (most(right, -1) <= kMostCoordinates) return is_data(right);
  // With the points on the left, only the sizes tell this from a layer at a small batch.
  return most(left, -2) <= kMostCoordinates && most(left, -1) <= kMostControlPoints &&
         most(right, -1) >= kLeastGrowth * most(left, -1) && is_data(left);
}

bool is_layer(const Node& node) {
  if (node.is<ir::Recurrent>()) return node.output()->dims().back().bounds().hi > kLongestShortSum;
  if (!is_matrix_work(node)) return false;
  return node.is<ir::Attention>() || (!sums_few_terms(node) && !mixes_points(node) &&
                                      std::ranges::none_of(node.inputs, holds_counts) &&
                                      std::ranges::none_of(node.inputs, holds_shares));
}

bool moves_elements(const Node& node) {
  return is_view(node) || node.is<ir::Concat>() || node.is<ir::Pad>() || node.is<ir::Remap>() ||
         node.is<ir::Gather>() || node.is<ir::Index>();
}

std::optional<double> largest_whole_number(const Value* value) {
  const Constant* constant = value->constant();
  if (!constant || constant->count() > kLargestExaminedConstant) return std::nullopt;
  const Tensor values = constant->read(DType::F32);
  std::optional<double> largest = 0;
  for (const float x : values.values<float>()) {
    if (x != std::floor(x)) {
      largest.reset();
      break;
    }
    largest = std::max<double>(*largest, std::abs(x));
  }
  if (values.count() > Constant::kSmall) evict(values.owner(), values.data(), values.byte_count());
  return largest;
}

}  // namespace plumb::rewrite
