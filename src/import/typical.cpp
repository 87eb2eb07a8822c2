#include "import/typical.h"

#include <algorithm>
#include <bit>

#include "core/fail.h"

namespace plumb::import {
namespace {

/// The values to try for a variable, best first: round ones before odd ones, near before far.
std::vector<int64_t> candidates(const Symbols::Variable& variable) {
  constexpr int64_t kSpan = 4096;
  const Bounds bounds = variable.bounds;
  const int64_t wanted = std::clamp(variable.preferred, bounds.lo, bounds.hi);
  const int64_t first = std::max(bounds.lo, std::min<int64_t>(bounds.hi, 1));
  std::vector<int64_t> values;
  for (int64_t value = first; value <= std::min(bounds.hi, first + kSpan); ++value)
    values.push_back(value);
  if (bounds.lo <= 0 && bounds.hi > 0) values.push_back(0);
  const auto cost = [&](int64_t value) {
    if (value == 0) return std::numeric_limits<int64_t>::max();
    const int roundness = wanted >= 32 ? std::countr_zero(static_cast<uint64_t>(value) | 32) : 5;
    const int64_t distance = value > wanted ? 4 * (value - wanted) : wanted - value;
    return distance + int64_t{16} * (5 - roundness);
  };
  std::ranges::stable_sort(values, {}, cost);
  return values;
}

/// A greedy search: each step mends one guard, and must leave fewer broken than it found.
class Search {
 public:
  Search(const std::vector<Symbols::Variable>& variables,
         const std::vector<Signature::Guard>& guards)
      : variables_(variables), guards_(guards) {
    for (const Symbols::Variable& variable : variables) {
      const int64_t wanted = variable.example.value_or(variable.preferred);
      values_.push_back(std::clamp(wanted, variable.bounds.lo, variable.bounds.hi));
    }
  }

  Bindings run() {
    while (std::ranges::any_of(guards_, [&](const auto& guard) { return mend(guard); })) {
    }
    for (const Signature::Guard& guard : guards_) {
      if (!guard.condition.holds(values_))
        fail<NeedsExample>("no input sizes were found for which {} ({}); give the input shapes",
                           guard.condition.str(), guard.reason);
    }
    return values_;
  }

 private:
  int64_t broken(const Bindings& values) const {
    return std::ranges::count_if(guards_,
                                 [&](const auto& guard) { return !guard.condition.holds(values); });
  }

  bool mend(const Signature::Guard& guard) {
    if (guard.condition.holds(values_)) return false;
    std::vector<int> free = guard.condition.expression.symbol_ids();
    std::erase_if(free, [&](int id) { return variables_[id].example.has_value(); });
    if (free.empty()) return false;
    // Moving all together first keeps images square.
    std::vector<std::vector<int>> moves;
    if (free.size() > 1) moves.push_back(free);
    for (auto id = free.rbegin(); id != free.rend(); ++id) moves.push_back({*id});

    const int64_t before = broken(values_);
    int64_t fewest = before;
    Bindings best = values_;
    for (const std::vector<int>& moved : moves) {
      Bindings trial = values_;
      for (const int64_t value : candidates(variables_[moved.back()])) {
        if (fewest == 0) break;
        for (const int id : moved)
          trial[id] = std::clamp(value, variables_[id].bounds.lo, variables_[id].bounds.hi);
        if (!guard.condition.holds(trial)) continue;
        if (const int64_t left = broken(trial); left < fewest) {
          fewest = left;
          best = trial;
        }
      }
    }
    values_ = best;
    return fewest < before;
  }

  const std::vector<Symbols::Variable>& variables_;
  const std::vector<Signature::Guard>& guards_;
  Bindings values_;
};

}  // namespace

Bindings find_typical(const std::vector<Symbols::Variable>& variables,
                      const std::vector<Signature::Guard>& guards) {
  return Search(variables, guards).run();
}

}  // namespace plumb::import
