// floor_div and mod, and the addition that undoes them. Divisors are taken not to be zero.

#include <algorithm>

#include "core/polynomial.h"
#include "core/prover.h"
#include "core/size.h"

namespace plumb {
namespace {

using namespace polynomial;
using Kind = Atom::Kind;

size_t length(const Size& a) { return a.terms().size() + (a.constant() != 0); }

/// `a` as a sum of stride * moving, where each `moving` is another product of atoms with indices.
struct Axis {
  Size moving;
  Size stride;
};
std::vector<Axis> axes_of(const Size& a) {
  std::vector<Axis> axes{{1, a.constant()}};
  for (const Term& term : a.terms()) {
    Term moving;
    Term stride{term.coefficient, {}};
    for (const AtomPtr& factor : term.factors) {
      (has_index(*factor) ? moving : stride).factors.push_back(factor);
    }
    const Size key = from_terms({moving});
    auto axis = std::ranges::find(axes, key, &Axis::moving);
    if (axis == axes.end()) axis = axes.insert(axis, {key, 0});
    axis->stride = add(axis->stride, from_terms({stride}));
  }
  return axes;
}

/// Takes out of `a` the multiples of `b` whose removal makes it shorter.
Division split_multiples(const Size& a, const Size& b) {
  if (length(b) == 1) return divide(a, b);
  if (const auto exact = divide_exactly(a, b)) return {*exact, 0};
  Size quotient;
  for (const auto& [moving, stride] : axes_of(a)) {
    const Division part = divide(stride, b);
    if (length(part.remainder) < length(stride)) quotient = add(quotient, part.quotient * moving);
  }
  return {quotient, subtract(a, quotient * b)};
}

/// floor(a / b) for a positive b, if it is the same everywhere.
std::optional<int64_t> fixed_quotient(const Size& a, const Size& b, Prover& prover) {
  if (b.is_constant()) {
    const int64_t lo = floor_quotient(a.bounds().lo, b.constant());
    if (lo == floor_quotient(a.bounds().hi, b.constant())) return lo;
    return std::nullopt;
  }
  if (prover.non_negative(a)) {
    if (prover.at_least(b, add(a, 1))) return 0;
  } else if (prover.at_least(-1, a) && prover.at_least(a, -b)) {
    return -1;
  }
  return std::nullopt;
}

/// split_multiples, with what the remainder's range allows: then it is in [0, b) and `settled`.
struct Split : Division {
  bool settled = false;
};
Split split(const Size& a, const Size& b, Prover& prover) {
  if (const auto fixed = fixed_quotient(a, b, prover)) {
    return {{*fixed, subtract(a, b * *fixed)}, true};
  }
  const Division parts = split_multiples(a, b);
  if (parts.remainder == 0) return {parts, true};
  const auto fixed =
      parts.quotient == 0 ? std::nullopt : fixed_quotient(parts.remainder, b, prover);
  if (!fixed) return {parts, false};
  return {{add(parts.quotient, *fixed), subtract(parts.remainder, b * *fixed)}, true};
}

/// The proper divisors of `b` that some part of `a` is a multiple of.
std::vector<Size> shared_divisors(const Size& a, const Size& b) {
  std::vector<Size> divisors;
  const auto offer = [&](const Size& divisor) {
    if (divisor != 1 && divisor != b && std::ranges::find(divisors, divisor) == divisors.end()) {
      divisors.push_back(divisor);
    }
  };
  const Term common = content(b);
  offer(from_terms({common_factor(content(without_constant(a)), common)}));
  for (size_t i = 0; i < a.terms().size(); ++i) {
    const Term own = common_factor(a.terms()[i], common);
    for (size_t j = 0; j <= i; ++j) offer(from_terms({common_factor(own, a.terms()[j])}));
  }
  if (length(b) == 1) return divisors;
  for (const auto& [moving, stride] : axes_of(a)) {
    if (length(stride) < 2) continue;
    const Term scale = content(stride);
    const Size primitive = divide(stride, from_terms({scale})).quotient;
    if (divide_exactly(b, primitive)) offer(primitive * from_terms({common_factor(scale, common)}));
  }
  return divisors;
}

/// a = high * unit + low, with low in [0, unit), and b = count * unit.
struct Digits {
  Size high, low, unit, count;
};
std::optional<Digits> split_digits(const Size& a, const Size& b, Prover& prover) {
  for (const Size& unit : shared_divisors(a, b)) {
    if (!prover.non_negative(unit)) continue;
    if (const Split parts = split(a, unit, prover); parts.settled) {
      return Digits{parts.quotient, parts.remainder, unit, divide(b, unit).quotient};
    }
  }
  return std::nullopt;
}

/// If `a` is mod(x, n * b) for a positive n: x and n.
std::optional<std::pair<Size, Size>> as_coarser_mod(const Size& a, const Size& b, Prover& prover) {
  const Atom* atom = a.as_atom();
  if (atom == nullptr || atom->kind != Kind::Mod) return std::nullopt;
  const auto n = divide_exactly(atom->arguments[1], b);
  if (!n || !prover.non_negative(*n)) return std::nullopt;
  return std::pair(atom->arguments[0], *n);
}

/// The term of `a` that is a bare quotient, if there is just one.
const AtomPtr* sole_quotient(const Size& a) {
  const AtomPtr* found = nullptr;
  for (const Term& term : a.terms()) {
    if (term.coefficient != 1 || term.factors.size() != 1) continue;
    if (term.factors[0]->kind != Kind::FloorDiv) continue;
    if (found != nullptr) return nullptr;
    found = term.factors.data();
  }
  return found;
}

Bounds quotient_bounds(Bounds a, Bounds b, bool positive) {
  if (!positive) {
    if (a.lo == INT64_MIN || a.hi == INT64_MAX) return {INT64_MIN, INT64_MAX};
    const int64_t most = std::max(std::abs(a.lo), std::abs(a.hi));
    return {-most, most};
  }
  const int64_t least = std::max<int64_t>(b.lo, 1);
  Bounds result{a.lo == INT64_MIN ? a.lo : floor_quotient(a.lo, a.lo < 0 ? least : b.hi),
                a.hi == INT64_MAX ? a.hi : floor_quotient(a.hi, a.hi < 0 ? b.hi : least)};
  if (b.lo <= 0) result = {std::min<int64_t>(result.lo, 0), std::max<int64_t>(result.hi, 0)};
  return result;
}

Bounds remainder_bounds(Bounds a, Bounds b, bool positive) {
  const int64_t hi = b.hi == INT64_MAX ? b.hi : std::max<int64_t>(b.hi, 1) - 1;
  if (!positive) return {std::min<int64_t>(b.lo, 0), hi};
  return {0, a.lo >= 0 ? std::min(a.hi, hi) : hi};
}

Size quotient_of_reduced(const Size& a, const Size& b, Prover& prover) {
  if (b.is_constant() && all_negative(a)) return -floor_div(subtract(add(b, -1), a), b);
  if (const auto digits = split_digits(a, b, prover)) return floor_div(digits->high, digits->count);
  if (const auto coarser = as_coarser_mod(a, b, prover)) {
    return mod(floor_div(coarser->first, b), coarser->second);
  }
  if (const AtomPtr* inner = sole_quotient(a)) {
    const Size& x = (*inner)->arguments[0];
    const Size& d = (*inner)->arguments[1];
    if (d.bounds().lo < kMaxExtent / std::max<int64_t>(b.bounds().lo, 1)) {
      return floor_div(add(x, d * subtract(a, Size::from_atom(*inner))), d * b);
    }
  }
  return make_atom(Kind::FloorDiv, a, b, quotient_bounds(a.bounds(), b.bounds(), true));
}

/// The remainder that a term is a multiple of, if it is one of a size by a positive number.
const Atom* as_remainder_of_size(const Term& term) {
  const Atom& atom = *term.factors[0];
  const bool is_one = term.factors.size() == 1 && atom.kind == Kind::Mod && !has_index(atom) &&
                      atom.arguments[1].is_constant();
  return is_one ? &atom : nullptr;
}

/// `a` with a term k * (x % c) written as k * x, where that changes it by a multiple of b. So what
/// pads n to a window, (w - n % w) % w, is -n % w.
std::optional<Size> without_inner_remainder(const Size& a, const Size& b) {
  if (a.has_index() || !b.is_constant()) return std::nullopt;
  for (const Term& term : a.terms()) {
    const Atom* inner = as_remainder_of_size(term);
    if (inner == nullptr || !divide_exactly(inner->arguments[1] * term.coefficient, b)) continue;
    return add(subtract(a, from_terms({term})), inner->arguments[0] * term.coefficient);
  }
  return std::nullopt;
}

Size remainder_of_reduced(const Size& a, const Size& b, Prover& prover) {
  if (const auto plainer = without_inner_remainder(a, b)) return mod(*plainer, b);
  if (const auto digits = split_digits(a, b, prover)) {
    return add(mod(digits->high, digits->count) * digits->unit, digits->low);
  }
  if (const auto coarser = as_coarser_mod(a, b, prover)) return mod(coarser->first, b);
  return make_atom(Kind::Mod, a, b, remainder_bounds(a.bounds(), b.bounds(), true));
}

/// A prover that knows `b` to be positive; nothing if it may be negative.
std::optional<Prover> prover_for(const Size& a, const Size& b) {
  Prover prover;
  prover.assume_indices_exist(a);
  if (!prover.non_negative(b)) return std::nullopt;
  prover.assume_positive(b);
  return prover;
}

bool contains_all(const Size& a, const Size& part) {
  return !part.is_constant() &&
         std::ranges::all_of(part.terms(), [&](const Term& term) { return contains(a, term); });
}

/// Given that `sum` has the term scale * (x % c), joins that with the next digit of x.
std::optional<Size> join_digit(const Size& sum, const Size& scale, const AtomPtr& digit) {
  const Size& x = digit->arguments[0];
  const Size& c = digit->arguments[1];
  const Size quotient = floor_div(x, c);
  const auto others = [&](const Size& higher) {
    return subtract(sum, add(higher, scale * Size::from_atom(digit)));
  };
  // c * (x / c) + x % c = x
  if (const Size higher = scale * c * quotient; contains_all(sum, higher)) {
    return add(others(higher), scale * x);
  }
  // c * ((x / c + r) % n) + x % c = (x + c * r) % (c * n)
  for (const Term& term : sum.terms()) {
    for (const AtomPtr& next : term.factors) {
      if (next->kind != Kind::Mod || !contains_all(next->arguments[0], quotient)) continue;
      const Size higher = scale * c * Size::from_atom(next);
      const Size& n = next->arguments[1];
      if (!contains_all(sum, higher) || c.bounds().lo < 0 || n.bounds().lo < 0) continue;
      const Size joined = mod(add(x, c * subtract(next->arguments[0], quotient)), c * n);
      // mod() may split it up again, and then nothing is gained.
      if (joined.terms().size() == 1) return add(others(higher), scale * joined);
    }
  }
  return std::nullopt;
}

bool is_digit(const AtomPtr& atom) {
  return atom->kind == Kind::FloorDiv || atom->kind == Kind::Mod;
}

std::optional<Size> join_any_digit(const Size& sum) {
  const auto has_digit = [](const Term& term) {
    return std::ranges::any_of(term.factors, is_digit);
  };
  if (std::ranges::count_if(sum.terms(), has_digit) < 2) return std::nullopt;
  for (const Term& term : sum.terms()) {
    for (size_t i = 0; i < term.factors.size(); ++i) {
      if (term.factors[i]->kind != Kind::Mod) continue;
      const Size scale = from_terms({without_factor(term, i)});
      if (auto joined = join_digit(sum, scale, term.factors[i])) return joined;
    }
  }
  return std::nullopt;
}

/// x - x % c = c * (x / c). A size that is padded to a window then shows that it is a multiple of
/// it, and holds x once and not twice.
std::optional<Size> round_to_multiple(const Size& sum) {
  if (sum.has_index()) return std::nullopt;
  for (const Term& term : sum.terms()) {
    const Atom* digit = as_remainder_of_size(term);
    if (digit == nullptr) continue;
    const Size& c = digit->arguments[1];
    for (const int64_t sign : {1, -1}) {
      if (sign < 0 && c != 2) continue;  // x % 2 is also -x % 2.
      const Size x = digit->arguments[0] * sign;
      const Size rest = add(subtract(sum, from_terms({term})), x * term.coefficient);
      if (rest.terms().size() + 1 < sum.terms().size())
        return subtract(rest, floor_div(x, c) * c * term.coefficient);
    }
  }
  return std::nullopt;
}

}  // namespace

Size operator+(const Size& a, const Size& b) {
  Size sum = add(a, b);
  if (a.is_constant() || b.is_constant()) return sum;
  while (auto joined = join_any_digit(sum)) sum = std::move(*joined);
  return round_to_multiple(sum).value_or(sum);
}

Size operator-(const Size& a, const Size& b) { return a + -b; }

std::optional<Size> divide_exactly(const Size& a, const Size& b) {
  Division division = divide(a, b);
  if (division.remainder != 0) return std::nullopt;
  return std::move(division.quotient);
}

Size floor_div(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.constant(), b.constant());
  if (b == 0) return 0;
  if (b == 1) return a;
  if (b.bounds().hi <= 0 && b.bounds().lo < 0) return floor_div(-a, -b);
  auto prover = prover_for(a, b);
  if (!prover) {
    const auto [quotient, rest] = split_multiples(a, b);
    if (rest == 0) return quotient;
    return add(quotient, make_atom(Kind::FloorDiv, rest, b,
                                   quotient_bounds(rest.bounds(), b.bounds(), false)));
  }
  const Split parts = split(a, b, *prover);
  if (parts.settled) return parts.quotient;
  return add(parts.quotient, quotient_of_reduced(parts.remainder, b, *prover));
}

Size mod(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) return floor_remainder(a.constant(), b.constant());
  if (b == 0 || b == 1) return 0;
  if (b.bounds().hi <= 0 && b.bounds().lo < 0) return -mod(-a, -b);
  auto prover = prover_for(a, b);
  if (!prover) {
    const Size rest = split_multiples(a, b).remainder;
    if (rest == 0) return 0;
    return make_atom(Kind::Mod, rest, b, remainder_bounds(rest.bounds(), b.bounds(), false));
  }
  const Split parts = split(a, b, *prover);
  return parts.settled ? parts.remainder : remainder_of_reduced(parts.remainder, b, *prover);
}

Size ceil_div(const Size& a, const Size& b) { return -floor_div(-a, b); }

}  // namespace plumb
