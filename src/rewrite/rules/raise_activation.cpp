#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numbers>

#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;

constexpr int kDeepest = 6;
constexpr int kHighestPower = 3;

/// Coefficients by the powers of x and of gate(x). Comparing these makes the order and the grouping
/// of a model's multiplications irrelevant.
using Polynomial = std::map<std::array<int, 2>, double>;

struct Activation {
  ScalarOp op;
  Polynomial argument;  ///< The gate's.
  Polynomial result;
};

std::optional<Activation> activation_with(ScalarOp gate) {
  const double slope = std::sqrt(2 / std::numbers::pi);
  const auto gelu = [] { return Polynomial{{{1, 0}, 0.5}, {{1, 1}, 0.5}}; };
  switch (gate) {
    case Erf: return Activation{Gelu, {{{1, 0}, 1 / std::numbers::sqrt2}}, gelu()};
    case Tanh: return Activation{GeluTanh, {{{1, 0}, slope}, {{3, 0}, slope * 0.044715}}, gelu()};
    case Sigmoid: return Activation{Silu, {{{1, 0}, 1}}, {{{1, 1}, 1}}};
    default: return {};
  }
}

bool is_arithmetic(const Value* value) {
  return applied(Add, value) || applied(Sub, value) || applied(Mul, value) || applied(Div, value);
}

/// The value and what arithmetic makes it from, nearest first.
Values ingredients(Value* value) {
  Values found{value};
  size_t next = 0;
  for (int depth = 0; depth < kDeepest; ++depth) {
    for (const size_t end = found.size(); next < end; ++next) {
      if (!is_arithmetic(found[next])) continue;
      for (Value* input : found[next]->producer->inputs)
        if (!input->constant() && std::ranges::find(found, input) == found.end())
          found.push_back(input);
    }
  }
  return found;
}

std::optional<Polynomial> multiplied(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [left, p] : a) {
    for (const auto& [right, q] : b) {
      if (left[0] + right[0] > kHighestPower || left[1] + right[1] > 1) return {};
      result[{left[0] + right[0], left[1] + right[1]}] += p * q;
    }
  }
  return result;
}

struct Expansion {
  const Value* x;
  const Value* gated;
  Nodes nodes;

  std::optional<Polynomial> of(const Value* value, int depth = 0) {
    if (value == x) return Polynomial{{{1, 0}, 1}};
    if (value == gated) return Polynomial{{{0, 1}, 1}};
    if (const auto amount = splat(value)) return Polynomial{{{0, 0}, *amount}};
    if (depth == kDeepest || !is_arithmetic(value)) return {};
    nodes.push_back(value->producer);
    auto a = of(operand(value, 0), depth + 1);
    if (!a) return {};
    if (applied(Div, value)) {
      const auto divisor = splat(operand(value, 1));
      return divisor ? multiplied(*a, {{{0, 0}, 1 / *divisor}}) : std::nullopt;
    }
    const auto b = of(operand(value, 1), depth + 1);
    if (!b) return {};
    if (applied(Mul, value)) return multiplied(*a, *b);
    for (const auto& [powers, q] : *b) (*a)[powers] += applied(Add, value) ? q : -q;
    return a;
  }

  bool gives(const Value* value, const Polynomial& wanted) {
    const auto found = of(value);
    return found && std::ranges::equal(*found, wanted, [&](const auto& a, const auto& b) {
             return a.first == b.first && nearly(a.second, b.second, x->dtype());
           });
  }
};

template <ScalarOp kGate>
Match raise_activation(Node& root, const Site&) {
  Value* result = root.output();
  if (!is_float(result->dtype()) ||
      !(applied(Mul, result) || applied(Add, result) || applied(Div, result)))
    return {};
  for (const Value* gated : ingredients(result)) {
    if (!applied(kGate, gated)) continue;
    const Activation activation = *activation_with(kGate);
    for (Value* x : ingredients(operand(gated))) {
      Expansion expansion{x, gated, {gated->producer}};
      if (x->dims() == result->dims() && expansion.gives(operand(gated), activation.argument) &&
          expansion.gives(result, activation.result))
        return replace_root(expansion.nodes,
                            [x, op = activation.op](Builder& b) { return b.apply(op, {x}); });
    }
  }
  return {};
}

}  // namespace

extern const Rule kRaiseGelu{{"raise-gelu", false, "Recognises GELU written with erf."},
                             Stage::Raise,
                             raise_activation<Erf>};

extern const Rule kRaiseGeluTanh{
    {"raise-gelu-tanh", false,
     "Recognises the tanh approximation of GELU, which stays that approximation."},
    Stage::Raise,
    raise_activation<Tanh>};

extern const Rule kRaiseSilu{
    {"raise-silu", false, "Recognises x * sigmoid(x)."}, Stage::Raise, raise_activation<Sigmoid>};

}  // namespace plumb::rewrite
