#pragma once

#include <exception>
#include <list>
#include <map>
#include <set>

#include "runtime/context/executor.h"

namespace plumb::runtime {

/// How one run that was waited for has ended.
struct Attempt {
  std::shared_ptr<const Variant> variant;  ///< Null if it never began.
  WatchedSteps overflowed;
  std::exception_ptr error;  ///< An InputError, which an overflow may have caused.

  /// The steps that the next cure is to be made for.
  WatchedSteps to_cure() const;
};

/// Runs the engine's compiled plan, on the variant that the inputs need.
class PlannedExecutor final : public Executor {
 public:
  explicit PlannedExecutor(CallSetup& setup);

  Shape output_shape(size_t index) override;
  void enqueue() override;
  void execute() override;
  void synchronize() override;
  OverflowCounts overflow_counts() const override { return counts_; }

  bool has_run() const override { return last_run_ != nullptr; }
  DeviceTensor output(size_t index) override;
  DeviceTensor tapped(const std::string& name) override;
  TapStatistics tap_statistics(const std::string& name) override;
  TapOrigin add_tap(const std::string& name) override;
  void clear_taps() override;
  std::string describe_indexing(int step) const override;

  /// The one that a call on the inputs now set starts on.
  Execution& execution() { return selected({}).execution; }
  /// The one that such a call ends on. Where only a run can tell, this makes one.
  Execution& final_execution();
  /// Runs final_execution() and waits. The `interruptions` take the place of the taps.
  void run_interrupted(std::span<const Interruption> interruptions);
  /// Runs once with the nodes of `cure` in fp32, and waits. It reports nothing.
  Attempt attempt(const Globs& cure);

 private:
  /// An execution, with its share of the taps.
  struct VariantState {
    explicit VariantState(Execution running);
    Execution execution;
    bool reads_values;  ///< As its signature does.
    /// By output and axis: whether the size is known before a run.
    std::vector<std::vector<bool>> is_settled;
    std::optional<TapSet> taps;
    /// What widen() has given, by the steps that overflowed and the round.
    std::map<std::pair<WatchedSteps, int>, Globs> cures;
  };
  struct RunOptions {
    std::span<const Interruption> interruptions;
    bool stops_at_overflow = false;
  };

  VariantState& selected(const Globs& cure);
  VariantState* select_primary();
  void drop_oldest_variant();
  VariantState& state_of(const std::shared_ptr<const Variant>& variant);
  TapSet& taps_of(VariantState& state);
  void* usable_input(size_t index, const Execution& execution);
  DeviceTensor result(const Execution& execution, size_t index);
  void run_guessing(const Globs& asked, const RunOptions& options);
  void run(VariantState& state, const RunOptions& options);

  // In recovery.cpp.
  const Globs& next_cure(const Attempt& failed, int round);
  void report_queued_overflows();

  CallSetup& setup_;
  std::list<VariantState> variants_;  ///< The latest first.
  VariantState* selected_ = nullptr;  ///< Bound to the inputs now set, with no cure; or null.
  VariantState* last_run_ = nullptr;  ///< Holds the results; null if there are none.
  std::set<std::string> overturned_;  ///< The guesses that were wrong at these shapes last time.
  std::vector<Allocation> staging_;   ///< By output; for bound memory that is not aligned.
  std::vector<void*> addresses_;      ///< These are members so that a warm run allocates nothing.
  std::vector<Destination> destinations_;
  std::vector<const Shape*> shapes_;
  Bindings sizes_;
  Allocation random_key_;
  std::vector<void*> delivered_;  ///< By output: where a staged one was copied to, or null.
  bool has_queued_ = false;       ///< Whether a run may still be in flight.
  OverflowCounts counts_;
};

}  // namespace plumb::runtime
