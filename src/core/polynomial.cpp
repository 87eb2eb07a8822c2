#include "core/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <set>

#include "core/fail.h"

namespace plumb {

struct Size::Sum {
  std::vector<Term> terms;
  Bounds bounds;  ///< Without the constant.
  size_t hash = 0;
  bool has_index = false;
};

namespace {

using polynomial::AtomPtr;
__extension__ using Wide = __int128;

size_t mix(size_t seed, size_t value) {
  seed = (seed ^ value) * 0x9E3779B97F4A7C15;
  return seed ^ (seed >> 29);
}

// An end at the limit of int64_t stands for "unbounded", and stays there.
Bounds clamped(Wide lo, Wide hi) {
  return {lo <= -INT64_MAX ? INT64_MIN : static_cast<int64_t>(std::min<Wide>(lo, INT64_MAX)),
          static_cast<int64_t>(std::clamp<Wide>(hi, INT64_MIN, INT64_MAX))};
}

Bounds sum_of(Bounds a, Bounds b) {
  return clamped(a.lo == INT64_MIN || b.lo == INT64_MIN ? INT64_MIN : Wide{a.lo} + b.lo,
                 a.hi == INT64_MAX || b.hi == INT64_MAX ? INT64_MAX : Wide{a.hi} + b.hi);
}

Bounds product_of(Bounds a, Bounds b) {
  const auto [lo, hi] =
      std::minmax({Wide{a.lo} * b.lo, Wide{a.lo} * b.hi, Wide{a.hi} * b.lo, Wide{a.hi} * b.hi});
  return clamped(lo, hi);
}

bool atom_before(const AtomPtr& a, const AtomPtr& b) { return polynomial::order(*a, *b) < 0; }

/// Graded lexicographic, highest degree first: multiplication keeps it, which division needs.
std::strong_ordering monomial_order(const Term& a, const Term& b) {
  if (const auto by_degree = b.factors.size() <=> a.factors.size(); by_degree != 0)
    return by_degree;
  for (size_t i = 0; i < a.factors.size(); ++i) {
    if (const auto by_atom = polynomial::order(*a.factors[i], *b.factors[i]); by_atom != 0) {
      return by_atom;
    }
  }
  return std::strong_ordering::equal;
}

std::vector<Term> terms_and_constant(const Size& a) {
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  if (a.constant() != 0) terms.push_back({a.constant(), {}});
  return terms;
}

std::optional<Term> term_quotient(const Term& a, const Term& b) {
  if (polynomial::floor_remainder(a.coefficient, b.coefficient) != 0) return std::nullopt;
  Term quotient{polynomial::floor_quotient(a.coefficient, b.coefficient), {}};
  std::set_difference(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                      std::back_inserter(quotient.factors), atom_before);
  if (quotient.factors.size() + b.factors.size() != a.factors.size()) return std::nullopt;
  return quotient;
}

using AtomPairs = std::set<std::pair<const Atom*, const Atom*>>;

/// Compares each pair of shared atoms once: `seen` are those that have been found equal.
bool same_atoms(const Atom& a, const Atom& b, AtomPairs& seen) {
  if (&a == &b || !a.is_heavy() || !b.is_heavy()) return polynomial::order(a, b) == 0;
  if (!seen.emplace(&a, &b).second) return true;
  const auto same_factors = [&](const AtomPtr& x, const AtomPtr& y) {
    return same_atoms(*x, *y, seen);
  };
  const auto same_terms = [&](const Term& x, const Term& y) {
    return x.coefficient == y.coefficient && std::ranges::equal(x.factors, y.factors, same_factors);
  };
  const auto same_sizes = [&](const Size& x, const Size& y) {
    return x.constant() == y.constant() && std::ranges::equal(x.terms(), y.terms(), same_terms);
  };
  return a.kind == b.kind && a.id == b.id && a.name == b.name &&
         std::ranges::equal(a.arguments, b.arguments, same_sizes);
}

[[noreturn]] void fail_overflow() { fail<InputError>("a size is too large for 64 bits"); }

}  // namespace

struct SizeAccess {
  static Size with_constant(Size size, int64_t constant) {
    size.constant_ = constant;
    return size;
  }

  static Size from_canonical(std::vector<Term> terms, int64_t constant) {
    Size size(constant);
    if (terms.empty()) return size;
    auto sum = std::make_shared<Size::Sum>();
    for (const Term& term : terms) {
      Bounds bounds{term.coefficient, term.coefficient};
      sum->hash = mix(sum->hash, term.coefficient);
      for (const AtomPtr& factor : term.factors) {
        bounds = product_of(bounds, factor->bounds);
        sum->hash = mix(sum->hash, factor->hash);
        sum->has_index = sum->has_index || polynomial::has_index(*factor);
      }
      sum->bounds = sum_of(sum->bounds, bounds);
    }
    sum->terms = std::move(terms);
    size.sum_ = std::move(sum);
    return size;
  }
};

std::span<const Term> Size::terms() const {
  return sum_ ? std::span<const Term>(sum_->terms) : std::span<const Term>();
}

Bounds Size::bounds() const {
  const Bounds constant{constant_, constant_};
  return sum_ ? sum_of(sum_->bounds, constant) : constant;
}

bool Size::has_index() const { return sum_ && sum_->has_index; }

size_t Size::hash() const { return mix(sum_ ? sum_->hash : 1, constant_); }

bool operator==(const Size& a, const Size& b) {
  if (a.constant_ != b.constant_) return false;
  return a.sum_ == b.sum_ || (a.hash() == b.hash() && canonical_order(a, b) == 0);
}

std::strong_ordering canonical_order(const Size& a, const Size& b) {
  if (a.sum_ != b.sum_) {
    const auto x = a.terms();
    const auto y = b.terms();
    if (x.size() != y.size()) return x.size() <=> y.size();
    for (size_t i = 0; i < x.size(); ++i) {
      if (const auto by_factors = monomial_order(x[i], y[i]); by_factors != 0) return by_factors;
      if (x[i].coefficient != y[i].coefficient) return x[i].coefficient <=> y[i].coefficient;
    }
  }
  return a.constant_ <=> b.constant_;
}

Size operator-(const Size& a) { return a * -1; }

Size operator*(const Size& a, const Size& b) {
  if (a.is_constant() && b.is_constant()) {
    return polynomial::checked_multiply(a.constant(), b.constant());
  }
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const std::vector<Term> right = terms_and_constant(b);
  for (const Term& x : terms_and_constant(a)) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back();
      term.coefficient = polynomial::checked_multiply(x.coefficient, y.coefficient);
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors), atom_before);
    }
  }
  return polynomial::from_terms(std::move(terms));
}

namespace polynomial {

int64_t checked_add(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) fail_overflow();
  return a;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) fail_overflow();
  return a;
}

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return checked_multiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t floor_remainder(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  const int64_t remainder = a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

int64_t gcd(int64_t a, int64_t b) {
  // Half of the lowest value, whose magnitude does not fit, still divides it.
  const auto fitting = [](int64_t x) { return x == INT64_MIN ? x / 2 : x; };
  return std::gcd(fitting(a), fitting(b));
}

std::strong_ordering order(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.id != b.id) return a.id <=> b.id;
  if (a.kind == Atom::Kind::Opaque && a.name != b.name) return a.name <=> b.name;
  if (a.is_heavy() != b.is_heavy()) return a.is_heavy() <=> b.is_heavy();
  if (a.is_heavy()) {
    if (a.hash != b.hash) return a.hash <=> b.hash;
    if (AtomPairs seen; same_atoms(a, b, seen)) return std::strong_ordering::equal;
  }
  return std::lexicographical_compare_three_way(
      a.arguments.begin(), a.arguments.end(), b.arguments.begin(), b.arguments.end(),
      [](const Size& x, const Size& y) { return canonical_order(x, y); });
}

bool has_index(const Atom& atom) {
  return atom.kind == Atom::Kind::Index || std::ranges::any_of(atom.arguments, &Size::has_index);
}

Size from_terms(std::vector<Term> terms, int64_t constant) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return monomial_order(a, b) < 0; });
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant = checked_add(constant, term.coefficient);
    } else if (!merged.empty() && monomial_order(merged.back(), term) == 0) {
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  return SizeAccess::from_canonical(std::move(merged), constant);
}

Size from_new_atom(Atom atom) {
  if (atom.kind != Atom::Kind::Index && atom.bounds.lo == atom.bounds.hi) return atom.bounds.lo;
  atom.hash = mix(mix(1, static_cast<size_t>(atom.kind)), atom.id);
  if (atom.kind == Atom::Kind::Opaque) {
    for (const char letter : atom.name) atom.hash = mix(atom.hash, letter);
  }
  for (const Size& argument : atom.arguments) {
    atom.hash = mix(atom.hash, argument.hash());
    for (const Term& term : argument.terms()) {
      for (const AtomPtr& inner : term.factors) {
        atom.depth = std::max(atom.depth, inner->depth + 1);
        atom.weight = std::min(atom.weight + inner->weight, Atom::kSharedAtoms);
      }
    }
  }
  return Size::from_atom(std::make_shared<const Atom>(std::move(atom)));
}

Size make_atom(Atom::Kind kind, const Size& a, const Size& b, Bounds bounds) {
  return from_new_atom({.kind = kind, .arguments = {a, b}, .bounds = bounds});
}

Size add(const Size& a, const Size& b) {
  const int64_t constant = checked_add(a.constant(), b.constant());
  if (a.is_constant()) return SizeAccess::with_constant(b, constant);
  if (b.is_constant()) return SizeAccess::with_constant(a, constant);
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return from_terms(std::move(terms), constant);
}

Size subtract(const Size& a, const Size& b) { return add(a, -b); }

Size without_constant(const Size& a) { return SizeAccess::with_constant(a, 0); }

Term without_factor(Term term, size_t position) {
  term.factors.erase(term.factors.begin() + static_cast<ptrdiff_t>(position));
  return term;
}

bool contains(const Size& a, const Term& term) {
  return std::ranges::any_of(a.terms(), [&](const Term& own) {
    return own.coefficient == term.coefficient && monomial_order(own, term) == 0;
  });
}

bool all_negative(const Size& a) {
  return std::ranges::all_of(a.terms(), [](const Term& term) { return term.coefficient < 0; });
}

Term common_factor(const Term& a, const Term& b) {
  Term common{gcd(a.coefficient, b.coefficient), {}};
  std::set_intersection(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                        std::back_inserter(common.factors), atom_before);
  return common;
}

Term content(const Size& a) {
  Term common = a.constant() != 0 || a.is_constant() ? Term{a.constant(), {}} : a.terms()[0];
  common.coefficient = gcd(common.coefficient, 0);
  for (const Term& term : a.terms()) common = common_factor(common, term);
  return common;
}

Division divide(const Size& dividend, const Size& divisor) {
  if (divisor == 0) return {0, dividend};
  Division result{0, dividend};
  if (divisor.is_constant()) {
    result.quotient = floor_quotient(dividend.constant(), divisor.constant());
    result.remainder = SizeAccess::with_constant(
        dividend, floor_remainder(dividend.constant(), divisor.constant()));
  }
  const Term lead = divisor.is_constant() ? Term{divisor.constant(), {}} : divisor.terms()[0];
  while (true) {
    std::vector<Term> parts;
    for (const Term& term : result.remainder.terms()) {
      if (auto part = term_quotient(term, lead)) parts.push_back(std::move(*part));
    }
    if (parts.empty()) return result;
    const Size step = from_terms(std::move(parts));
    result = {add(result.quotient, step), subtract(result.remainder, step * divisor)};
  }
}

}  // namespace polynomial
}  // namespace plumb
