#include "accuracy/verdict/remainders.h"

#include <algorithm>
#include <cmath>

#include "accuracy/verdict/compare.h"
#include "reference/array.h"

namespace plumb::accuracy {
namespace {

Tensor spread_over(const Tensor& operand, const Tensor& result) {
  return reference::broadcast_to(operand.to(DType::F64), result.shape());
}

}  // namespace

Tensor with_quotients_of(const Tensor& other, const Tensor& own, const Tensor& divisor) {
  const Tensor theirs = other.to(DType::F64), divisors = spread_over(divisor, own);
  Tensor result = own.to(DType::F64).clone();
  const std::span<double> values = result.values<double>();
  for (size_t i = 0; i < values.size(); ++i) {
    const double step = reference::reals(divisors)[i];
    const double shift = step * std::round((reference::reals(theirs)[i] - values[i]) / step);
    if (std::isfinite(shift) && shift != 0) values[i] += shift;
  }
  return result;
}

bool wraps_within_slack(const Flip& flip, const std::vector<Operand>& operands) {
  const auto named = [&](size_t input) -> const Operand& {
    return *std::ranges::find(operands, flip.node->inputs[input], &Operand::name);
  };
  const Tensor got = flip.got.to(DType::F64), exact = flip.exact.to(DType::F64);
  const Tensor x = spread_over(named(0).exact, got), x_slack = spread_over(named(0).slack, got);
  const Tensor d = spread_over(named(1).exact, got), d_slack = spread_over(named(1).slack, got);
  const bool truncates = flip.node->get<int64_t>("fmod", 0) != 0;
  const auto whole = [&](double ratio) {
    return truncates ? std::trunc(ratio) : std::floor(ratio);
  };
  for (int64_t i = 0; i < got.count(); ++i) {
    const auto at = [i](const Tensor& tensor) { return reference::reals(tensor)[i]; };
    if (same_value(at(got), at(exact))) continue;
    // A divisor that rounding may take past zero can give any quotient.
    if (at(d_slack) >= std::abs(at(d))) continue;
    const auto quotient = [&](int x_side, int d_side) {
      return whole((at(x) + x_side * at(x_slack)) / (at(d) + d_side * at(d_slack)));
    };
    const auto [least, most] =
        std::minmax({quotient(-1, -1), quotient(-1, 1), quotient(1, -1), quotient(1, 1)});
    const double chosen = std::round((at(x) - at(got)) / at(d));
    if (!(chosen >= least && chosen <= most)) return false;
  }
  return true;
}

}  // namespace plumb::accuracy
