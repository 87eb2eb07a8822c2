#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "plumb/tensor.h"

namespace plumb::ir {

/// A tensor known at build time: held, or a recipe for it.
///
/// A folded float keeps float64 values under its declared type, so that it is rounded once, when a
/// backend reads it in the type that it is stored in. Large results of folding stay recipes, so a
/// model's weights are never all in memory in a second form. Immutable, and safe across threads.
class Constant {
 public:
  Constant() = default;
  explicit Constant(const Tensor& values) : Constant(values.dtype(), values) {}
  /// `values` may be of a wider float type than `dtype`.
  Constant(DType dtype, Tensor values);
  /// `compute` runs on every read; it may give any float type that holds a float result exactly.
  /// `steps` counts the recipes that one read runs, this one included.
  static Constant deferred(DType dtype, Shape shape, std::function<Tensor()> compute,
                           int steps = 1);

  /// Constants of up to this many elements are called small.
  static constexpr int64_t kSmall = 1 << 14;

  bool defined() const { return state_ != nullptr; }
  DType dtype() const;
  const Shape& shape() const;
  int64_t count() const;
  bool is_deferred() const { return steps() > 0; }
  int steps() const;

  /// The unrounded values, in whichever type holds them. Mapped weights are not copied.
  Tensor exact() const;
  /// The values rounded once to `type`. Where that copies mapped weights, it evicts their pages.
  Tensor read(DType type) const;
  /// The value of every element, if the constant is small, not empty, and all are equal.
  std::optional<double> splat() const;

  /// Equal for copies of one constant, for as long as one of them lives.
  const void* identity() const { return state_.get(); }
  /// The same constant, or small ones with equal types, shapes and bits.
  bool operator==(const Constant& other) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace plumb::ir
