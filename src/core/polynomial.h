#pragma once

#include <optional>
#include <vector>

#include "core/size.h"

/// The inside of the Size algebra: sizes as plain polynomials in their atoms. Nothing here looks
/// into an atom, so none of it calls back into the simplifier.
namespace plumb::polynomial {

using AtomPtr = std::shared_ptr<const Atom>;

// Checked arithmetic, which throws InputError. Division by zero gives 0.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
int64_t floor_quotient(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);
int64_t gcd(int64_t a, int64_t b);

std::strong_ordering order(const Atom& a, const Atom& b);
bool has_index(const Atom& atom);

/// Sorts the terms and merges like ones. A term without factors joins the constant.
Size from_terms(std::vector<Term> terms, int64_t constant = 0);
/// Completes the atom's hash. Bounds that allow one value give that constant, but for an index.
Size from_new_atom(Atom atom);
Size make_atom(Atom::Kind kind, const Size& a, const Size& b, Bounds bounds);

Size add(const Size& a, const Size& b);
Size subtract(const Size& a, const Size& b);
Size without_constant(const Size& a);
Term without_factor(Term term, size_t position);
/// Whether `a` has this term, coefficient and all.
bool contains(const Size& a, const Term& term);
bool all_negative(const Size& a);

/// The greatest term that divides both; its coefficient is positive.
Term common_factor(const Term& a, const Term& b);
/// The greatest term that divides `a`.
Term content(const Size& a);

/// dividend == quotient * divisor + remainder, and the divisor's first term divides none of the
/// remainder's. Under a positive constant divisor the remainder's constant is in [0, divisor).
struct Division {
  Size quotient;
  Size remainder;
};
Division divide(const Size& dividend, const Size& divisor);

}  // namespace plumb::polynomial
