#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.h"

/// Arithmetic on single elements of small tensors, in their declared types, while sizes are still
/// symbols.
namespace plumb::import {

struct Element {
  /// An integer or a Bool is its value. A float is the bits of its value as a float64.
  Size value;
  /// What a Bool that is not constant says.
  std::optional<Condition> truth;
  /// If the denominator is not 0, a float is this quotient, rounded to its type.
  Size numerator;
  int64_t denominator = 0;
  /// If not null, only the device knows the element: it is the one at `position` of this tensor.
  ir::Value* origin = nullptr;
  int64_t position = 0;

  bool known() const { return origin == nullptr; }
  bool constant() const { return known() && value.is_constant(); }
};
using Elements = std::vector<Element>;

Elements to_elements(const Tensor& tensor);
/// The elements must be constants.
Tensor to_tensor(const Elements& elements, DType dtype, Shape shape);

/// Gives a condition's truth, assuming it if need be; or nothing, if both cases must be served.
using Settle = std::function<std::optional<bool>(const Condition&, std::optional<bool> likely)>;

/// 1 where the condition holds, else 0.
Size indicator(const Condition& condition);

/// An Elementwise or a Cast on known operands, of types `from`.
Element compute(const ir::Op& op, const Elements& operands, const std::vector<DType>& from,
                DType to, const Settle& settle);

}  // namespace plumb::import
