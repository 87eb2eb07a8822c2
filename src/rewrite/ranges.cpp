#include "rewrite/ranges.h"

#include <algorithm>
#include <cmath>

#include "core/file.h"
#include "core/narrow.h"
#include "ir/dequantize.h"
#include "rewrite/coordinates.h"
#include "rewrite/quantized.h"
#include "rewrite/sensitivity/flow.h"

namespace plumb::rewrite {
namespace {

/// A proof looks at no more nodes than this, which keeps it cheap in any graph.
constexpr int kMostProofNodes = 64;

/// The largest sum of magnitudes down a column of `columns`.
double largest_column_sum(const Constant& constant, int64_t columns) {
  const Tensor values = constant.read(DType::F32);
  const std::span<const float> all = values.values<float>();
  std::vector<float> sums(columns);
  for (size_t row = 0; row < all.size(); row += columns)
    for (int64_t column = 0; column < columns; ++column)
      sums[column] += std::abs(all[row + column]);
  evict(values.owner(), values.data(), values.byte_count());
  return sums.empty() ? 0 : std::ranges::max(sums);
}

/// The same for each row of a matrix.
double largest_row_sum(const Constant& matrix) {
  const Tensor values = matrix.read(DType::F32);
  const std::span<const float> all = values.values<float>();
  const int64_t columns = matrix.shape().back();
  std::vector<float> sums(matrix.shape().front());
  for (int64_t i = 0; i < std::ssize(all); ++i) sums[i / columns] += std::abs(all[i]);
  return std::ranges::max(sums);
}

/// How many times larger than its left operand's elements a product with this matrix can be.
double largest_gain(const Value* matrix) {
  if (const Constant* weights = matrix->constant())
    return largest_column_sum(*weights, weights->shape().back());
  const auto quantized = as_quantized_weights(matrix);
  if (!quantized) return INFINITY;
  std::vector<Constant> operands;
  for (const Value* input : quantized->dequantize->inputs) operands.push_back(*input->constant());
  const Constant weights = fold_dequantize(*quantized->dequantize->as<ir::Dequantize>(), operands);
  return quantized->summed_axis == 0 ? largest_column_sum(weights, weights.shape().back())
                                     : largest_row_sum(weights);
}

class RangeProver {
 public:
  double bound(const Value* value) {
    const Node& node = *value->producer;
    if (--nodes_left_ < 0 || !is_float(value->dtype())) return INFINITY;
    if (const Constant* constant = value->constant())
      return largest_column_sum(*constant, constant->count());
    if (const auto* apply = node.as<ir::Elementwise>()) return bound(node, apply->op);
    if (const auto* norm = node.as<ir::Norm>())
      return std::sqrt(product(permuted(value->dims(), norm->axes)).bounds().hi);
    if (node.is<ir::MatMul>()) {
      const double x = bound(node.inputs[0]);
      return std::isfinite(x) ? x * largest_gain(node.inputs[1]) : x;
    }
    if (node.is<ir::Dequantize>()) return bound_dequantized(node);
    if (!moves_elements(node) && !node.is<ir::Cast>()) return INFINITY;
    double largest = bound(node.inputs[0]);
    for (const Value* input : std::span(node.inputs).subspan(1)) {
      if (is_float(input->dtype())) largest = std::max(largest, bound(input));
    }
    return largest;
  }

  bool is_unsigned(const Value* value) {
    const Node& node = *value->producer;
    if (--nodes_left_ < 0) return false;
    if (value->constant()) return !std::signbit(splat(value).value_or(-1));
    const auto all_unsigned = [&] {
      return std::ranges::all_of(node.inputs, [&](const Value* x) { return is_unsigned(x); });
    };
    if (const auto* apply = node.as<ir::Elementwise>()) {
      using enum ScalarOp;
      const ScalarOp op = apply->op;
      if (op == Abs || op == Exp || op == Sigmoid || op == Softplus || op == Relu) return true;
      if (op == Mul && node.inputs[0] == node.inputs[1]) return true;
      return (op == Add || op == Mul || op == Div || op == Sqrt || op == Max) && all_unsigned();
    }
    if (reduced(ir::ReduceKind::Variance, value)) return true;
    const bool sums = reduced(ir::ReduceKind::Sum, value) || reduced(ir::ReduceKind::Mean, value);
    return (sums || is_view(node) || node.is<ir::Cast>()) && all_unsigned();
  }

 private:
  /// Operands are the codes, the zero point and the scale.
  double bound_dequantized(const Node& node) {
    const DType codes = node.inputs[0]->dtype();
    if (node.inputs[2]->constant() && node.inputs[1]->dtype() == codes)
      return (value_range(codes).high - value_range(codes).low) * bound(node.inputs[2]);
    // 0 has a code, so the code nearest to a value is no further from it than that.
    const Node& source = *node.inputs[0]->producer;
    const bool undoes = source.is<ir::Quantize>() && node.inputs[2]->count() == 1 &&
                        source.inputs[1] == node.inputs[1] && source.inputs[2] == node.inputs[2];
    return undoes ? 2 * bound(source.inputs[0]) : INFINITY;
  }

  double bound(const Node& node, ScalarOp op) {
    using enum ScalarOp;
    const auto of = [&](int k) { return bound(node.inputs[k]); };
    switch (op) {
      case Sin:
      case Cos:
      case Tanh:
      case Sigmoid: return 1;
      case Neg:
      case Abs:
      case Relu:
      case Silu:
      case Gelu:
      case GeluTanh: return of(0);
      case Add:
      case Sub: return of(0) + of(1);
      case Mul: return of(0) * of(1);
      case Div: return of(0) / std::abs(splat(node.inputs[1]).value_or(0));
      default: return INFINITY;
    }
  }

  int nodes_left_ = kMostProofNodes;
};

}  // namespace

double magnitude_bound(const Value* value) {
  const double bound = RangeProver().bound(value);
  return std::isnan(bound) ? INFINITY : bound;
}

bool is_unsigned_float(const Value* value) { return RangeProver().is_unsigned(value); }

}  // namespace plumb::rewrite
