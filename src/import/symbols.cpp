#include "import/symbols.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/text.h"
#include "import/typical.h"

namespace plumb::import {
namespace {

/// Not 0 or 1, and divisible by the strides and windows that networks use.
constexpr int64_t kGenericSize = 224;
constexpr int64_t kLargestGuess = 128;
/// An opaque function is refuted one value at a time, which could go on for ever.
constexpr int kMostTighteningPasses = 6;

Size with_symbol(const Size& size, int id, const Size& value) {
  return size.substitute([&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind == Atom::Kind::Symbol && atom.id == id) return value;
    return std::nullopt;
  });
}

/// How many of the `most` values next to one end of a range are ruled out, by bisection.
int64_t count_excluded(int64_t most, const std::function<bool(int64_t count)>& excluded) {
  if (most == 0 || !excluded(1)) return 0;
  int64_t known = 1;
  while (known < most) {
    const int64_t middle = known + (most - known + 1) / 2;
    if (excluded(middle)) {
      known = middle;
    } else {
      most = middle - 1;
    }
  }
  return known;
}

bool equates_two_symbols(const Condition& condition) {
  const auto terms = condition.expression.terms();
  const auto is_symbol = [](const Term& term) {
    return term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::Symbol;
  };
  return condition.kind == Condition::Kind::Zero && condition.expression.constant() == 0 &&
         terms.size() == 2 && terms[0].coefficient == -terms[1].coefficient &&
         std::ranges::all_of(terms, is_symbol);
}

}  // namespace

int Symbols::add(Variable variable) {
  inputs_.push_back({std::move(variable)});
  return static_cast<int>(inputs_.size()) - 1;
}

Size Symbols::bare(int id) const {
  return Size::symbol(id, inputs_[id].variable.name, inputs_[id].variable.bounds);
}

Size Symbols::declared(int id) const {
  const Entry& entry = inputs_[id];
  if (!entry.replacement) return bare(id);
  return entry.replacement->substitute([&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind != Atom::Kind::Symbol) return std::nullopt;
    return declared(atom.id);
  });
}

Size Symbols::size(int id) const {
  const Entry& entry = inputs_[id];
  if (!entry.replacement) return floor_div(bare(id), entry.multiple) * entry.multiple;
  return entry.replacement->substitute([&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind != Atom::Kind::Symbol) return std::nullopt;
    return size(atom.id);
  });
}

void Symbols::begin_pass() {
  guesses_.clear();
  guards_.clear();
  tightening_passes_ += learned_ ? 1 : 0;
  learned_ = merged_ = false;
}

Condition Symbols::after_merges(const Condition& condition) const {
  if (!merged_) return condition;
  return {condition.kind, condition.expression.substitute([&](const Atom& atom) {
            const bool gone = atom.kind == Atom::Kind::Symbol && atom.id < std::ssize(inputs_) &&
                              inputs_[atom.id].replacement;
            return gone ? std::optional(declared(atom.id)) : std::nullopt;
          })};
}

Size Symbols::fresh(Bounds bounds, Size guess) {
  const int id = count();
  const std::string name = fmt::format("n{}", guesses_.size());
  guesses_.push_back(std::move(guess));
  return Size::symbol(id, name, bounds);
}

bool Symbols::depends_on_data(const Size& size) const {
  const std::vector<int> ids = size.symbol_ids();
  return !ids.empty() && ids.back() >= static_cast<int>(inputs_.size());
}

std::optional<int64_t> Symbols::example_value(const Size& size) const {
  if (depends_on_data(size)) return std::nullopt;
  Bindings values(inputs_.size());
  for (const int id : size.symbol_ids()) {
    if (!inputs_[id].variable.example) return std::nullopt;
    values[id] = *inputs_[id].variable.example;
  }
  return size.evaluate(values);
}

std::string Symbols::describe_example() const {
  std::vector<std::string> parts;
  for (const Entry& entry : inputs_) {
    if (entry.variable.example && !entry.replacement)
      parts.push_back(fmt::format("{} = {}", entry.variable.name, *entry.variable.example));
  }
  return join(parts, ", ");
}

std::optional<bool> Symbols::settled(const Condition& condition) const {
  if (const auto truth = after_merges(condition).decided()) return truth;
  const Condition opposite = condition.negated();
  for (const Signature::Guard& guard : guards_) {
    if (guard.condition == condition) return true;
    if (guard.condition == opposite) return false;
  }
  return std::nullopt;
}

bool Symbols::assume(const Condition& condition, std::string_view reason) {
  if (const auto truth = settled(condition)) return *truth;
  const auto value = example_value(condition.expression);
  if (value && !Condition{condition.kind, *value}.holds({})) return false;
  if (!merged_) guards_.push_back({condition, std::string(reason)});
  learn(condition);
  return true;
}

bool Symbols::decide(const Condition& condition, std::optional<bool> likely,
                     std::string_view reason) {
  if (const auto truth = settled(condition)) return *truth;
  // A guess must see all that is known.
  if (merged_ && !(equates_two_symbols(condition) && likely == true)) throw Restart{};
  bool truth = false;
  if (const auto value = example_value(condition.expression)) {
    truth = Condition{condition.kind, *value}.holds({});
  } else {
    truth = likely ? *likely : holds_for_generic_sizes(condition);
    guessed_ = true;
    // A symbol that is guessed to be a constant no longer shows in the errors that it causes.
    const bool pins = condition.kind == (truth ? Condition::Kind::Zero : Condition::Kind::NonZero);
    risky_guess_ |= pins && condition.expression.symbol_ids().size() == 1;
  }
  assume(truth ? condition : condition.negated(), reason);
  return truth;
}

bool Symbols::holds_for_generic_sizes(const Condition& condition) const {
  Bindings values;
  for (const Entry& entry : inputs_) {
    const Variable& variable = entry.variable;
    values.push_back(variable.example.value_or(
        std::clamp(kGenericSize, variable.bounds.lo, variable.bounds.hi)));
  }
  return condition.holds(values);
}

// A tighter bound leaves the sizes made so far valid, so the pass goes on. The other lessons
// change which sizes are equal.
void Symbols::learn(const Condition& condition) {
  if (equates_two_symbols(condition) && solve(after_merges(condition).expression)) {
    merged_ = true;
    return;
  }
  if (merged_) {
    if (condition.kind == Condition::Kind::Zero) throw Restart{};
    return;
  }
  const std::vector<int> ids = condition.expression.symbol_ids();
  if (condition.kind == Condition::Kind::Zero) {
    const Size& zero = condition.expression;
    if (solve(zero) || unify(zero) || (ids.size() == 1 && find_multiple(zero, ids[0])))
      throw Restart{};
  }
  if (ids.size() == 1 && tightening_passes_ < kMostTighteningPasses)
    learned_ |= tighten(condition, ids[0]);
}

bool Symbols::tighten(const Condition& condition, int id) {
  Variable& variable = inputs_[id].variable;
  const Bounds old = variable.bounds;
  const auto refuted = [&](Bounds within) {
    const Size narrowed = Size::symbol(id, variable.name, within);
    try {
      const Condition there{condition.kind, with_symbol(condition.expression, id, narrowed)};
      return provably(there.negated());
    } catch (const InputError&) {
      return false;  // The square of the largest extent overflows, which proves nothing.
    }
  };
  Bounds& bounds = variable.bounds;
  bounds.lo += count_excluded(old.hi - old.lo,
                              [&](int64_t count) { return refuted({old.lo, old.lo + count - 1}); });
  bounds.hi -= count_excluded(old.hi - bounds.lo,
                              [&](int64_t count) { return refuted({old.hi - count + 1, old.hi}); });
  return bounds != old;
}

// Of the symbols that the equation can be solved for, takes the last whose value is a plain sum:
// mask = past + tokens, and not tokens = mask - past.
bool Symbols::solve(const Size& zero) {
  std::optional<std::pair<int, Size>> best;
  bool best_is_sum = false;
  for (const Term& term : zero.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() != 1 || atom.kind != Atom::Kind::Symbol) continue;
    const Size rest = zero - Size::from_atom(term.factors.front()) * term.coefficient;
    const auto value = divide_exactly(-rest, term.coefficient);
    if (!value || std::ranges::binary_search(value->symbol_ids(), atom.id)) continue;
    const bool is_sum =
        std::ranges::all_of(value->terms(), [](const Term& part) { return part.coefficient > 0; });
    if (!best || std::pair(is_sum, atom.id) > std::pair(best_is_sum, best->first)) {
      best = {atom.id, *value};
      best_is_sum = is_sum;
    }
  }
  if (best) replace(best->first, best->second);
  return best.has_value();
}

// Where two sizes are the same function of two symbols, guesses that the symbols are equal.
bool Symbols::unify(const Size& zero) {
  const std::vector<int> ids = zero.symbol_ids();
  for (size_t later = 1; later < ids.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const Size kept = bare(ids[earlier]);
      const auto difference = example_value(kept - bare(ids[later]));
      if (difference.value_or(0) != 0 || with_symbol(zero, ids[later], kept) != 0) continue;
      replace(ids[later], kept);
      return true;
    }
  }
  return false;
}

// Recognises an equation that holds just where its symbol is a multiple of some number, as where a
// skip connection meets an upsampled map. The graph then writes the symbol as m * (symbol / m).
bool Symbols::find_multiple(const Size& zero, int id) {
  constexpr int64_t kLargestFactor = 64;
  Entry& entry = inputs_[id];
  Bindings values(inputs_.size());
  const auto holds_at = [&](int64_t count) {
    values[id] = count * entry.multiple;
    return zero.evaluate(values) == 0;
  };
  const int64_t first = entry.variable.bounds.lo / entry.multiple + 1;
  for (int64_t factor = 2; factor <= kLargestFactor; ++factor) {
    bool same = true;
    for (int64_t count = first; same && count < first + 4 * kLargestFactor; ++count)
      same = holds_at(count) == (count % factor == 0);
    if (!same || entry.variable.example.value_or(0) % (entry.multiple * factor) != 0) continue;
    entry.multiple *= factor;
    return true;
  }
  return false;
}

void Symbols::replace(int id, const Size& by) {
  const Variable& gone = inputs_[id].variable;
  inputs_[id].replacement = by;
  const Atom* atom = by.as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Symbol) return;
  Entry& kept = inputs_[atom->id];
  const Bounds both{std::max(gone.bounds.lo, kept.variable.bounds.lo),
                    std::min(gone.bounds.hi, kept.variable.bounds.hi)};
  if (both.lo <= both.hi) kept.variable.bounds = both;
  if (!kept.variable.example) kept.variable.example = gone.example;
  kept.multiple = std::lcm(kept.multiple, inputs_[id].multiple);
}

std::vector<Signature::Guard> Symbols::all_guards() const {
  std::vector<Signature::Guard> guards = guards_;
  for (int id = 0; id < static_cast<int>(inputs_.size()); ++id) {
    const auto& [variable, replacement, multiple] = inputs_[id];
    const Size value = declared(id);
    const auto add = [&](const Condition& condition, std::string reason) {
      if (!provably(condition)) guards.push_back({condition, std::move(reason)});
    };
    const std::string& name = variable.name;
    const Bounds bounds = variable.bounds;
    add(equal_to(mod(value, multiple), 0), fmt::format("{} is a multiple of {}", name, multiple));
    add(at_least(value, bounds.lo), fmt::format("{} is at least {}", name, bounds.lo));
    if (bounds.hi < kMaxExtent)
      add(at_least(bounds.hi, value), fmt::format("{} is at most {}", name, bounds.hi));
  }
  return guards;
}

void Symbols::complete(Signature& signature) const {
  signature.guards = all_guards();
  signature.symbol_count = count();
  std::vector<Variable> variables;
  for (const Entry& entry : inputs_) variables.push_back(entry.variable);
  Bindings typical = find_typical(variables, signature.guards);
  for (int id = 0; id < static_cast<int>(inputs_.size()); ++id)
    typical[id] = declared(id).evaluate(typical);
  for (const Size& guess : guesses_)
    typical.push_back(std::clamp<int64_t>(guess.evaluate(typical), 0, kLargestGuess));
  signature.typical = std::move(typical);
}

}  // namespace plumb::import
