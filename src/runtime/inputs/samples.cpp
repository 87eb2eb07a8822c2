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
    if (!user.regions.empty()) return enter_regions(value, user, shifted);
    if (user.outputs.empty()) return;
    if (user.is<ir::Index>() && user.inputs[0] != &value) return;
    const auto* apply = user.as<ir::Elementwise>();
    // A running sum of a mask gives positions; the mask itself is no index.
    if (user.is<ir::Scan>() || user.is<ir::Reduce>()) return;
    if (apply && apply->op == ir::ScalarOp::Mul) return;
    push(*user.output(), shifted || (apply && apply->op != ir::ScalarOp::Select));
  }

  /// An If's first operand is its condition, and a Loop's first parameter is the iteration.
  void enter_regions(const ir::Value& value, const ir::Node& user, bool shifted) {
    for (size_t k = user.is<ir::If>() ? 1 : 0; k < user.inputs.size(); ++k) {
      if (user.inputs[k] != &value) continue;
      for (const auto& region : user.regions)
        push(*region->parameters()[user.is<ir::If>() ? k - 1 : k + 1], shifted);
    }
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

/// How many of `extent` slots a row of a padded batch fills. The second row is the longest. The
/// others end in padding, the first too, since it may be the only one.
int64_t filled_slots(int64_t row, int64_t extent) {
  if (row == 1 || extent < 2) return extent;
  return extent - std::max<int64_t>(1, extent * (2 + row % 3) / 8);
}

/// Gives the values of a tensor one by one, in row-major order.
class Sampler {
 public:
  explicit Sampler(const SampleRequest& request)
      : request_(request),
        limit_(request.role.limit),
        row_length_(request.shape.empty() ? 1 : request.shape.back()),
        count_(element_count(request.shape)) {
    std::vector<uint32_t> words{static_cast<uint32_t>(request.seed),
                                static_cast<uint32_t>(request.seed >> 32)};
    for (const char letter : request.name) words.push_back(static_cast<unsigned char>(letter));
    std::seed_seq sequence(words.begin(), words.end());
    random_.seed(sequence);
    if (request.dtype == DType::I8 || request.dtype == DType::U8) {
      const int64_t values = limit_ > 0 && request.dtype == DType::I8 ? 128 : 256;
      limit_ = limit_ > 0 ? std::min(limit_, values) : values;
    }
  }

  double at(int64_t index) {
    constexpr double kHiddenScore = -1e4;
    switch (request_.role.role) {
      case Role::Positive: return 0.5 + uniform(random_);
      case Role::Position: return static_cast<double>(position(index));
      case Role::Length: return static_cast<double>(length(index));
      case Role::Mask: return is_padding(index) == request_.role.ones_hide ? 1 : 0;
      case Role::AdditiveMask: return is_padding(index) ? kHiddenScore : 0;
      case Role::Switch: return static_cast<double>(request_.role.choices.at(request_.choice));
      case Role::Data:
      case Role::Index: break;
    }
    if (request_.variety == Variety::Trivial) return 0;
    if (is_float(request_.dtype)) return varied() ? normal(random_) : 0.5 + uniform(random_);
    if (limit_ <= 0) return varied() ? 1 : 2;
    return static_cast<double>(random_() % (varied() ? limit_ : std::min<int64_t>(limit_, 2)));
  }

 private:
  bool varied() const { return request_.variety == Variety::Varied; }

  int64_t position(int64_t index) const {
    if (request_.variety == Variety::Trivial) return 0;
    const int64_t position = (varied() ? request_.first_position : 0) + index % row_length_;
    return limit_ > 0 ? position % limit_ : position;
  }

  int64_t length(int64_t row) const {
    if (request_.variety == Variety::Trivial || limit_ <= 0) return 1;
    return varied() ? filled_slots(row, limit_) : limit_;
  }

  bool is_padding(int64_t index) const {
    const int64_t row = request_.shape.size() < 2 ? 0 : index / (count_ / request_.shape[0]);
    return varied() && index % row_length_ >= filled_slots(row, row_length_);
  }

  const SampleRequest& request_;
  int64_t limit_, row_length_, count_;
  std::mt19937_64 random_;
};

template <class Element>
Tensor sampled_as(const SampleRequest& request) {
  Tensor tensor = Tensor::uninitialized(dtype_of<Element>(), request.shape);
  Sampler sampler(request);
  int64_t index = 0;
  for (Element& value : tensor.values<Element>()) value = static_cast<Element>(sampler.at(index++));
  return tensor.to(request.dtype);
}

}  // namespace

Dims find_index_limits(const ir::Graph& graph) {
  Dims limits;
  for (const ir::Value* parameter : graph.parameters()) {
    limits.push_back(LimitFinder().limit_of(*parameter).value_or(0));
  }
  return limits;
}

Tensor sample_tensor(const SampleRequest& request) {
  return is_float(request.dtype) ? sampled_as<float>(request) : sampled_as<int64_t>(request);
}

}  // namespace plumb::runtime
