// min, max and conditions.

#include <algorithm>

#include "core/polynomial.h"
#include "core/prover.h"
#include "core/size.h"

namespace plumb {
namespace {

using namespace polynomial;
using Kind = Atom::Kind;

Size pick(Kind kind, const Size& a, const Size& b);

/// The operand that min or max is known to give.
std::optional<Size> winner(Kind kind, const Size& a, const Size& b) {
  Prover prover;
  prover.assume_indices_exist(a);
  prover.assume_indices_exist(b);
  if (prover.at_least(a, b)) return kind == Kind::Max ? a : b;
  if (prover.at_least(b, a)) return kind == Kind::Max ? b : a;
  return std::nullopt;
}

Size common_terms(const Size& a, const Size& b) {
  std::vector<Term> common;
  for (const Term& term : a.terms()) {
    if (contains(b, term)) common.push_back(term);
  }
  return from_terms(std::move(common));
}

/// min(min(x, y) + c, b) is min(x + c, b) where b wins over y + c.
std::optional<Size> flattened(Kind kind, const Size& a, const Size& b) {
  const Size bare = without_constant(a);
  const Atom* inner = bare.as_atom();
  if (inner == nullptr || inner->kind != kind) return std::nullopt;
  for (const int i : {0, 1}) {
    if (winner(kind, add(inner->arguments[i], a.constant()), b) == b) {
      return pick(kind, add(inner->arguments[1 - i], a.constant()), b);
    }
  }
  return std::nullopt;
}

/// In canonical form the operands share no term and no factor, and the first has no constant.
Size pick(Kind kind, const Size& a, const Size& b) {
  if (auto known = winner(kind, a, b)) return *known;
  if (canonical_order(without_constant(a), without_constant(b)) < 0) return pick(kind, b, a);
  if (const Size common = add(common_terms(a, b), a.constant()); common != 0) {
    return add(common, pick(kind, subtract(a, common), subtract(b, common)));
  }
  if (all_negative(a) && all_negative(b)) {
    return -pick(kind == Kind::Min ? Kind::Max : Kind::Min, -a, -b);
  }
  if (const int64_t scale = gcd(a.known_divisor(), b.known_divisor()); scale > 1) {
    return scale * pick(kind, divide(a, scale).quotient, divide(b, scale).quotient);
  }
  if (auto flat = flattened(kind, a, b)) return *flat;
  if (auto flat = flattened(kind, b, a)) return *flat;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return make_atom(kind, a, b,
                   kind == Kind::Min ? Bounds{std::min(x.lo, y.lo), std::min(x.hi, y.hi)}
                                     : Bounds{std::max(x.lo, y.lo), std::max(x.hi, y.hi)});
}

std::optional<bool> is_zero(const Size& size, Prover& prover) {
  if (size.is_constant()) return size.constant() == 0;
  if (floor_remainder(size.constant(), without_constant(size).known_divisor()) != 0) return false;
  if (prover.at_least(size, 1) || prover.at_least(-1, size)) return false;
  if (prover.at_least(size, 0) && prover.at_least(0, size)) return true;
  return std::nullopt;
}

}  // namespace

Size min(const Size& a, const Size& b) { return pick(Kind::Min, a, b); }
Size max(const Size& a, const Size& b) { return pick(Kind::Max, a, b); }

std::optional<bool> Condition::decided() const {
  Prover prover;
  prover.assume_indices_exist(expression);
  if (kind == Kind::NonNegative) {
    if (prover.non_negative(expression)) return true;
    if (prover.at_least(-1, expression)) return false;
    return std::nullopt;
  }
  const auto zero = is_zero(expression, prover);
  return zero ? std::optional(*zero == (kind == Kind::Zero)) : std::nullopt;
}

bool Condition::holds(const Bindings& symbols, std::span<const int64_t> indices) const {
  const int64_t value = expression.evaluate(symbols, indices);
  return kind == Kind::NonNegative ? value >= 0 : (value == 0) == (kind == Kind::Zero);
}

Condition Condition::negated() const {
  if (kind == Kind::NonNegative) return {kind, -expression - 1};
  return {kind == Kind::Zero ? Kind::NonZero : Kind::Zero, expression};
}

}  // namespace plumb
