#pragma once

#include <optional>
#include <vector>

#include "core/size.h"

namespace plumb::polynomial {

/// Proves inequalities between sizes by replacing one atom after another with a bound on it. It is
/// sound, not complete, and its effort is bounded. Divisors are taken not to be zero.
class Prover {
 public:
  /// Assumes that the extent of each index in `size` is at least 1.
  void assume_indices_exist(const Size& size);
  void assume_positive(const Size& size);

  bool non_negative(const Size& size);
  bool at_least(const Size& a, const Size& b);

 private:
  struct Linear;

  bool prove(const Size& size);
  bool prove_by_bounding(const Linear& form, bool increasing);
  /// 1 if it is never negative, -1 if never positive, else 0.
  int sign(const Size& size);
  /// A bound with no index in it.
  std::optional<Size> extreme(const Size& size, bool upper);
  std::optional<Size> extreme(const Atom& atom, bool upper);
  int64_t lowest(const Atom& atom) const;

  std::vector<Size> positive_;
  std::vector<std::pair<std::shared_ptr<const Atom>, int64_t>> lower_bounds_;
  int steps_left_ = 0;
};

}  // namespace plumb::polynomial
