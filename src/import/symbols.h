#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/size.h"
#include "import/import.h"

namespace plumb::import {

/// Abandons a pass over the model, because something was learned that makes its sizes simpler.
struct Restart {};

/// The symbols of one import, and what has been assumed of them.
///
/// An assumption is kept as a guard. Where it can be, it is also learned: it tightens a symbol's
/// bounds, or rewrites the symbol in terms of others. The next pass over the model then proves it,
/// and only the guards of the last pass go into the signature.
class Symbols {
 public:
  /// A dimension or an element of an input.
  struct Variable {
    std::string name;
    Bounds bounds{0, kMaxExtent};
    std::optional<int64_t> example;
    int64_t preferred = 1;  ///< Where the search for typical values starts.
  };

  /// Only between passes. Gives the symbol's id.
  int add(Variable variable);
  /// As the signature states it, and as the graph uses it.
  Size declared(int id) const;
  Size size(int id) const;

  void begin_pass();
  /// Whether this pass tightened a bound, so that another would give simpler sizes.
  bool learned() const { return learned_; }
  /// Whether this pass has found two symbols to be one. It goes on only to find more such pairs,
  /// since a pass for each would take quadratic time, and its errors mean nothing.
  bool merged() const { return merged_; }

  /// A symbol that gets its value while the model runs. `guess` is a typical one.
  Size fresh(Bounds bounds, Size guess);
  int count() const { return static_cast<int>(inputs_.size() + guesses_.size()); }
  bool depends_on_data(const Size& size) const;

  /// The value for the example, if that has all of its symbols.
  std::optional<int64_t> example_value(const Size& size) const;
  /// "batch = 2, tokens = 7"; empty without an example.
  std::string describe_example() const;

  /// The condition's truth, if it is proved or already assumed.
  std::optional<bool> settled(const Condition& condition) const;
  /// Assumes a condition on the inputs, unless it is false or the example breaks it.
  bool assume(const Condition& condition, std::string_view reason);
  /// Assumes a condition on the inputs or its opposite: as the example has it, else as `likely`
  /// says, else as holds for sizes of no special value.
  bool decide(const Condition& condition, std::optional<bool> likely, std::string_view reason);

  /// Records that the graph's structure hangs on a choice that no example backed.
  void note_risky_guess() { risky_guess_ = true; }
  /// Whether sizes that do not fit may be the fault of a guess rather than of the model.
  bool risky_guess() const { return risky_guess_; }
  bool guessed() const { return guessed_; }

  /// Fills in the guards, the symbol count and the typical values. Throws NeedsExample if it finds
  /// no values that satisfy the guards.
  void complete(Signature& signature) const;

 private:
  struct Entry {
    Variable variable;
    std::optional<Size> replacement;
    int64_t multiple = 1;  ///< The symbol is assumed to be a multiple of this.
  };

  Size bare(int id) const;
  /// In terms of the symbols that remain after this pass's merges.
  Condition after_merges(const Condition& condition) const;
  bool holds_for_generic_sizes(const Condition& condition) const;
  void learn(const Condition& condition);
  bool tighten(const Condition& condition, int id);
  bool solve(const Size& zero);
  bool unify(const Size& zero);
  bool find_multiple(const Size& zero, int id);
  void replace(int id, const Size& by);
  std::vector<Signature::Guard> all_guards() const;

  std::vector<Entry> inputs_;
  std::vector<Size> guesses_;  ///< Of the data-dependent symbols, whose ids follow the inputs'.
  std::vector<Signature::Guard> guards_;
  int tightening_passes_ = 0;
  bool learned_ = false;
  bool merged_ = false;
  bool guessed_ = false;
  bool risky_guess_ = false;
};

}  // namespace plumb::import
