#pragma once

#include <list>
#include <set>

#include "runtime/context/executor.h"

namespace plumb::runtime {

/// Runs the engine's compiled plan, on the variant that the inputs need.
class PlannedExecutor final : public Executor {
 public:
  explicit PlannedExecutor(CallSetup& setup);

  Shape output_shape(size_t index) override;
  void enqueue() override { enqueue({}); }
  /// If `interruptions` are given, they take the place of the taps.
  void enqueue(std::span<const Interruption> interruptions);

  bool has_run() const override { return last_run_ != nullptr; }
  DeviceTensor output(size_t index) override;
  DeviceTensor tapped(const std::string& name) override;
  TapStatistics tap_statistics(const std::string& name) override;
  TapOrigin add_tap(const std::string& name) override;
  void clear_taps() override;
  std::string describe_indexing(int step) const override;

  /// The one for the inputs now set.
  Execution& execution() { return selected().execution; }

 private:
  /// An execution, with its share of the taps.
  struct VariantState {
    explicit VariantState(Execution running) : execution(std::move(running)) {}
    Execution execution;
    std::optional<TapSet> taps;
  };

  VariantState& selected();
  VariantState& state_of(const std::shared_ptr<const Variant>& variant);
  TapSet& taps_of(VariantState& state);
  void* usable_input(size_t index, const Execution& execution);
  void run(VariantState& state, std::span<const Interruption> interruptions);

  CallSetup& setup_;
  std::list<VariantState> variants_;  ///< The latest first.
  VariantState* selected_ = nullptr;  ///< Bound to the inputs now set; null if none is known to be.
  VariantState* last_run_ = nullptr;  ///< Holds the results; null if there are none.
  std::set<std::string> overturned_;  ///< The guesses that were wrong at these shapes last time.
  std::vector<Allocation> staging_;   ///< By output; for bound memory that is not aligned.
  std::vector<void*> addresses_;      ///< These are members so that a warm run allocates nothing.
  std::vector<Destination> destinations_;
  Allocation random_key_;
  std::vector<void*> delivered_;  ///< By output: where a staged one was copied to, or null.
};

}  // namespace plumb::runtime
