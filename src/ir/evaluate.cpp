#include "ir/evaluate.h"

#include <algorithm>

#include "core/fail.h"
#include "core/file.h"
#include "core/parallel.h"
#include "ir/shapes.h"

namespace plumb::ir {
namespace {

/// Recipes that share a recipe run it once each, so without a limit a read could take for ever.
constexpr int kMaxSteps = 32;

template <class T>
concept Computable = requires(const T& op, const host::Call& call) { host::compute(op, call); };

/// An index out of range must be found when folding, not when the constant is read.
bool checks_indices(const Op& op) {
  return std::holds_alternative<Gather>(op) || std::holds_alternative<Index>(op) ||
         std::holds_alternative<WrapIndex>(op);
}

Tensor run_recipe(const Op& op, const std::vector<Constant>& operands, const Type& type) {
  std::vector<Tensor> values;
  values.reserve(operands.size());
  for (const Constant& operand : operands) values.push_back(operand.exact());
  Tensor result = evaluate(op, values, type);
  for (const Tensor& value : values)
    if (value.count() > Constant::kSmall && value.data() != result.data())
      evict(value.owner(), value.data(), value.byte_count());
  return result;
}

}  // namespace

void host::in_chunks(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  constexpr int64_t kChunk = 4096;
  parallel_for(count, 4 * kChunk, [&](int64_t begin, int64_t end) {
    for (; begin < end; begin += kChunk) body(begin, std::min(begin + kChunk, end));
  });
}

bool can_evaluate(const Op& op) {
  const bool known =
      std::visit([]<class T>(const T&) { return Computable<T> || std::is_same_v<T, Literal>; }, op);
  return known &&
         std::ranges::all_of(sizes_of(op), [](const Size& s) { return s.symbol_ids().empty(); });
}

Tensor evaluate(const Op& op, const std::vector<Tensor>& operands, const Type& result) {
  std::optional<Shape> shape = static_shape(result.dims);
  if (!shape) fail_internal("an operator that is evaluated has static sizes");
  if (element_count(*shape) == 0) return {result.dtype, *shape};
  const host::Call call{operands, result.dtype, std::move(*shape)};
  return std::visit(
      [&]<class T>(const T& held) -> Tensor {
        if constexpr (Computable<T>)
          return host::compute(held, call);
        else if constexpr (std::is_same_v<T, Literal>)
          return held.value.exact();
        else
          fail_internal(name_of(op) + " cannot be evaluated on the host");
      },
      op);
}

Constant fold(const Op& op, const std::vector<Constant>& operands) {
  if (const auto* literal = std::get_if<Literal>(&op)) return literal->value;
  std::vector<Type> types;
  int steps = 1;
  for (const Constant& operand : operands) {
    types.push_back({operand.dtype(), to_dims(operand.shape())});
    steps += operand.steps();
  }
  const Type type = infer(op, types).at(0);
  Shape shape = evaluate(type.dims, {});
  if (std::holds_alternative<Reshape>(op) && steps == 1) {
    Tensor view = run_recipe(op, operands, type);
    // A weight that its file leaves unaligned is copied to be read, and that copy must not be kept.
    const bool is_copy = view.owner().use_count() == 1;
    if (!is_copy || view.count() <= Constant::kSmall) return {type.dtype, std::move(view)};
  }
  if (element_count(shape) <= Constant::kSmall || checks_indices(op) ||
      steps > kMaxSteps + std::ssize(operands) * 4)
    return {type.dtype, run_recipe(op, operands, type)};
  return Constant::deferred(
      type.dtype, std::move(shape), [=] { return run_recipe(op, operands, type); }, steps);
}

}  // namespace plumb::ir
