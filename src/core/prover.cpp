#include "core/prover.h"

#include <algorithm>

#include "core/polynomial.h"
#include "plumb/error.h"

namespace plumb::polynomial {
namespace {

using Kind = Atom::Kind;

constexpr int kStepsPerProof = 96;

/// Those with indices first, and outer ones before what they hold, so that an atom's bound can
/// cancel against the atoms that remain.
std::vector<const Atom*> elimination_order(const Size& size) {
  std::vector<const Atom*> atoms;
  for (const Term& term : size.terms()) {
    for (const AtomPtr& factor : term.factors) {
      const auto same = [&](const Atom* atom) { return order(*atom, *factor) == 0; };
      if (std::ranges::none_of(atoms, same)) atoms.push_back(factor.get());
    }
  }
  const auto rank = [](const Atom* atom) {
    return std::tuple(has_index(*atom), atom->kind > Kind::Index, atom->depth);
  };
  std::stable_sort(atoms.begin(), atoms.end(),
                   [&](const Atom* a, const Atom* b) { return rank(a) > rank(b); });
  return atoms;
}

}  // namespace

/// A size written as slope * atom + rest.
struct Prover::Linear {
  Linear(const Size& size, const Atom& variable) : atom(variable) {
    std::vector<Term> with;
    std::vector<Term> without;
    for (const Term& term : size.terms()) {
      const auto found = std::ranges::find_if(
          term.factors, [&](const AtomPtr& factor) { return order(*factor, atom) == 0; });
      if (found == term.factors.end()) {
        without.push_back(term);
      } else {
        with.push_back(without_factor(term, found - term.factors.begin()));
      }
    }
    slope = from_terms(std::move(with));
    rest = from_terms(std::move(without), size.constant());
  }

  Size at(const Size& value) const { return add(slope * value, rest); }

  const Atom& atom;
  Size slope;
  Size rest;
};

void Prover::assume_indices_exist(const Size& size) {
  if (!size.has_index()) return;
  for (const Term& term : size.terms()) {
    for (const AtomPtr& factor : term.factors) {
      if (factor->kind == Kind::Index) assume_positive(factor->arguments[0]);
      for (const Size& argument : factor->arguments) assume_indices_exist(argument);
    }
  }
}

void Prover::assume_positive(const Size& size) {
  if (size.is_constant() || std::ranges::find(positive_, size) != positive_.end()) return;
  // A positive product has positive factors, given that none of them is negative.
  Term common = content(size);
  std::erase_if(common.factors, [](const AtomPtr& factor) { return factor->bounds.lo < 0; });
  for (const AtomPtr& factor : common.factors) lower_bounds_.emplace_back(factor, 1);
  const Size rest = divide(size, from_terms({common})).quotient;
  if (rest.is_constant()) return;
  positive_.push_back(rest);
  const Term& first = rest.terms()[0];
  if (rest.terms().size() == 1 && first.factors.size() == 1 && first.coefficient > 0 &&
      rest.constant() > -kMaxExtent) {
    lower_bounds_.emplace_back(first.factors[0],
                               1 + floor_quotient(-rest.constant(), first.coefficient));
  }
}

bool Prover::non_negative(const Size& size) { return at_least(size, 0); }

bool Prover::at_least(const Size& a, const Size& b) {
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  if (x.lo >= y.hi) return true;
  if (x.hi < y.lo) return false;
  steps_left_ = kStepsPerProof;
  try {
    return prove(subtract(a, b));
  } catch (const InputError&) {
    return false;  // The proof overflowed, which says nothing about the sizes.
  }
}

int64_t Prover::lowest(const Atom& atom) const {
  int64_t lo = atom.bounds.lo;
  for (const auto& [known, bound] : lower_bounds_) {
    if (order(*known, atom) == 0) lo = std::max(lo, bound);
  }
  return lo;
}

int Prover::sign(const Size& size) {
  if (size.bounds().lo >= 0) return 1;
  if (size.bounds().hi <= 0) return -1;
  return prove(size) ? 1 : prove(-size) ? -1 : 0;
}

bool Prover::prove(const Size& size) {
  const Bounds bounds = size.bounds();
  if (bounds.lo >= 0) return true;
  if (bounds.hi < 0 || --steps_left_ < 0) return false;
  for (const Size& known : positive_) {
    const auto [times, rest] = divide(size, known);
    if (times.bounds().lo >= 0 && add(times, rest).bounds().lo >= 0) return true;
  }
  for (const Atom* atom : elimination_order(size)) {
    const Linear form(size, *atom);
    if (const int direction = sign(form.slope)) return prove_by_bounding(form, direction > 0);
  }
  return false;
}

bool Prover::prove_by_bounding(const Linear& form, bool increasing) {
  const Atom& atom = form.atom;
  const auto holds_at = [&](const Size& value) { return prove(form.at(value)); };
  if (atom.kind == Kind::Index) return holds_at(increasing ? 0 : add(atom.arguments[0], -1));

  const int64_t end = increasing ? lowest(atom) : atom.bounds.hi;
  // An end that only says "no dimension is longer" proves nothing of use, and overflows.
  if (end > -kMaxExtent / 1024 && end < kMaxExtent / 1024 && holds_at(end)) return true;
  if (atom.kind == Kind::Symbol || atom.kind == Kind::Opaque) return false;

  const Size& x = atom.arguments[0];
  const Size& y = atom.arguments[1];
  if (atom.kind == Kind::Min || atom.kind == Kind::Max) {
    const bool needs_both = (atom.kind == Kind::Min) == increasing;
    return needs_both ? holds_at(x) && holds_at(y) : holds_at(x) || holds_at(y);
  }
  if (!prove(y)) return false;
  if (atom.kind == Kind::Mod) {
    return increasing ? holds_at(0) : holds_at(add(y, -1)) || (prove(x) && holds_at(x));
  }
  if (has_index(atom)) {
    if (const auto bound = extreme(atom, !increasing); bound && holds_at(*bound)) return true;
  }
  // y * (x / y) lies in [x - y + 1, x], and an integer above -1 is not negative.
  const Size slack = add(y, -1);
  const Size multiple = increasing ? subtract(x, slack) : x;
  return prove(add(add(form.slope * multiple, form.rest * y), slack));
}

std::optional<Size> Prover::extreme(const Size& size, bool upper) {
  if (!size.has_index()) return size;
  const Linear form(size, *elimination_order(size)[0]);
  const int direction = sign(form.slope);
  const auto bound = direction != 0 ? extreme(form.atom, upper == (direction > 0)) : std::nullopt;
  return bound ? extreme(form.at(*bound), upper) : std::nullopt;
}

std::optional<Size> Prover::extreme(const Atom& atom, bool upper) {
  if (atom.kind == Kind::Index) return upper ? add(atom.arguments[0], -1) : 0;
  const Size& x = atom.arguments[0];
  const Size& y = atom.arguments[1];
  if (atom.kind == Kind::Min || atom.kind == Kind::Max) {
    const auto a = extreme(x, upper);
    const auto b = extreme(y, upper);
    if (!a || !b) return std::nullopt;
    return atom.kind == Kind::Min ? min(*a, *b) : max(*a, *b);
  }
  if (y.has_index() || !prove(y)) return std::nullopt;
  if (atom.kind == Kind::Mod) return upper ? add(y, -1) : 0;
  const auto dividend = extreme(x, upper);
  return dividend ? std::optional(floor_div(*dividend, y)) : std::nullopt;
}

}  // namespace plumb::polynomial
