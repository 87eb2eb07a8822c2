#include "runtime/inputs/samples.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <random>
#include <set>

namespace plumb::runtime {
namespace {

/// Follows an integer value's elements to where they index something.
class LimitFinder {
 public:
  std::optional<Size> limit_of(const ir::Value& start) {
    push(start, false);
    while (!pending_.empty()) {
      const auto [value, shifted] = pending_.back();
      pending_.pop_back();
      for (const ir::Node* user : value->users) follow(*value, *user, shifted);
    }
    return limit_;
  }

 private:
  void push(const ir::Value& value, bool shifted) {
    if (is_integer(value.dtype()) && seen_.insert(&value).second)
      pending_.emplace_back(&value, shifted);
  }

  void note(Size extent, bool shifted) {
    // What was added on the way is not known, so leave it room.
    if (shifted) extent = max(floor_div(extent, 4), 1);
    limit_ = limit_ ? min(*limit_, extent) : extent;
  }

  void follow(const ir::Value& value, const ir::Node& user, bool shifted) {
    if (const auto* wrap = user.as<ir::WrapIndex>()) return note(wrap->extent, shifted);
    for (size_t k = 1; k < user.inputs.size(); ++k) {
      if (user.inputs[k] != &value) continue;
      const Dims& data = user.inputs[0]->dims();
      if (const auto* gather = user.as<ir::Gather>()) return note(data[gather->axis], shifted);
      if (user.is<ir::Index>()) note(data[k - 1], shifted);
    }
    if (!user.regions.empty() || user.outputs.empty()) return;
    if (user.is<ir::Index>() && user.inputs[0] != &value) return;
    const auto* apply = user.as<ir::Elementwise>();
    // A running sum of a mask gives positions; the mask itself is no index.
    if (user.is<ir::Scan>() || user.is<ir::Reduce>()) return;
    if (apply && apply->op == ir::ScalarOp::Mul) return;
    push(*user.output(), shifted || (apply && apply->op != ir::ScalarOp::Select));
  }

  std::vector<std::pair<const ir::Value*, bool>> pending_;
  std::set<const ir::Value*> seen_;
  std::optional<Size> limit_;
};

/// The standard distributions differ between libraries, and these must not.
double uniform(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

double normal(std::mt19937_64& random) {
  const double radius = std::sqrt(-2 * std::log1p(-uniform(random)));
  return radius * std::cos(2 * std::numbers::pi * uniform(random));
}

}  // namespace

Dims find_index_limits(const ir::Graph& graph) {
  Dims limits;
  for (const ir::Value* parameter : graph.parameters()) {
    limits.push_back(LimitFinder().limit_of(*parameter).value_or(0));
  }
  return limits;
}

Tensor sample_tensor(const std::string& name, DType dtype, const Shape& shape, int64_t index_limit,
                     uint64_t seed) {
  std::vector<uint32_t> words{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
  for (const char letter : name) words.push_back(static_cast<unsigned char>(letter));
  std::seed_seq sequence(words.begin(), words.end());
  std::mt19937_64 random(sequence);

  if (is_float(dtype)) {
    Tensor tensor = Tensor::uninitialized(DType::F32, shape);
    for (float& value : tensor.values<float>()) value = static_cast<float>(normal(random));
    return tensor.to(dtype);
  }
  if (is_integer(dtype) && byte_size(dtype) == 1) {
    const int64_t values = index_limit > 0 && dtype == DType::I8 ? 128 : 256;
    index_limit = index_limit > 0 ? std::min(index_limit, values) : values;
  }
  Tensor tensor = Tensor::uninitialized(DType::I64, shape);
  for (int64_t& value : tensor.values<int64_t>()) {
    value = index_limit > 0 ? static_cast<int64_t>(random() % index_limit) : 1;
  }
  return tensor.to(dtype);
}

}  // namespace plumb::runtime
