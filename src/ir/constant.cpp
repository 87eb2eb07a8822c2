#include "ir/constant.h"

#include <cstring>

#include "core/align.h"
#include "core/fail.h"
#include "core/mapping.h"

namespace plumb::ir {

struct Constant::State {
  DType dtype;
  Shape shape;
  int64_t count;
  Tensor values;
  std::function<Tensor()> compute;
  int steps = 0;
};

namespace {

bool can_hold(DType holder, DType declared) {
  return holder == declared || (is_float(holder) && is_float(declared));
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) return same_bits(a.to(DType::F64), b.to(DType::F64));
  return a.count() == 0 || std::memcmp(a.data(), b.data(), a.byte_count()) == 0;
}

}  // namespace

Constant::Constant(DType dtype, Tensor values) {
  ensure(values.defined() && can_hold(values.dtype(), dtype), "a constant's values fit its type");
  state_ = std::make_shared<State>(State{dtype, values.shape(), values.count(), std::move(values)});
}

Constant Constant::deferred(DType dtype, Shape shape, std::function<Tensor()> compute, int steps) {
  const int64_t count = element_count(shape);
  Constant result;
  result.state_ =
      std::make_shared<State>(State{dtype, std::move(shape), count, {}, std::move(compute), steps});
  return result;
}

DType Constant::dtype() const { return state_->dtype; }
const Shape& Constant::shape() const { return state_->shape; }
int64_t Constant::count() const { return state_->count; }
int Constant::steps() const { return state_->steps; }

Tensor Constant::exact() const {
  if (!is_deferred()) {
    require_unchanged(state_->values.owner());
    return aligned(state_->values);
  }
  Tensor values = state_->compute();
  ensure(values.shape() == shape() && can_hold(values.dtype(), dtype()),
         "a recipe gives the type that it declares");
  return values;
}

Tensor Constant::read(DType type) const {
  const Tensor values = exact();
  Tensor rounded = values.to(type);
  if (rounded.data() != values.data() && count() > kSmall)
    evict(values.owner(), values.data(), values.byte_count());
  return rounded;
}

std::optional<double> Constant::splat() const {
  if (count() == 0 || count() > kSmall) return std::nullopt;
  const Tensor values = exact();
  const auto* bytes = static_cast<const std::byte*>(values.data());
  const size_t width = byte_size(values.dtype());
  // Each element equals the next.
  if (std::memcmp(bytes, bytes + width, values.byte_count() - width) != 0) return std::nullopt;
  return Tensor::borrow(values.dtype(), {}, bytes).to(DType::F64).values<double>()[0];
}

bool Constant::operator==(const Constant& other) const {
  if (state_ == other.state_) return true;
  if (!defined() || !other.defined()) return false;
  return count() <= kSmall && dtype() == other.dtype() && shape() == other.shape() &&
         same_bits(exact(), other.exact());
}

}  // namespace plumb::ir
