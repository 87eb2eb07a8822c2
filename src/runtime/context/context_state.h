#pragma once

#include <list>
#include <set>

#include "runtime/context/tap_set.h"
#include "runtime/engine/engine_state.h"

namespace plumb::runtime {

/// The inputs, outputs and taps of one Context; plumb/context.h says what each method does.
class ContextState {
 public:
  /// `owner` keeps the engine alive, and is null for a context that the engine itself holds.
  ContextState(EngineState& engine, std::shared_ptr<EngineState> owner);
  ~ContextState();

  Tensors run(const Tensors& inputs);
  /// Sets all inputs. On the host they are read in place, until forget_inputs().
  void lend_inputs(const Tensors& inputs);
  void forget_inputs();
  void set_input(const std::string& name, const Tensor& tensor);
  void bind_input(const std::string& name, const DeviceTensor& tensor);
  void bind_output(const std::string& name, const Destination& destination);
  Shape output_shape(const std::string& name);

  /// If `interruptions` are given, they take the place of the taps.
  void enqueue(std::span<const Interruption> interruptions = {});

  DeviceTensor output(const std::string& name);
  Tensors fetch_outputs();
  TapOrigin tap(const std::string& name, bool statistics_only);
  void clear_taps();
  TapStatistics tap_statistics(const std::string& name);

  ContextResources& resources() { return resources_; }
  /// The one for the inputs now set. Not for the reference.
  Execution& execution();

 private:
  struct Input {
    std::optional<DeviceTensor> tensor;
    Tensor host;      ///< Its values, where they are known without a download.
    Allocation copy;  ///< For set_input, and for memory that cannot be used in place.
  };
  struct Output {
    Destination bound;
    Allocation staging;  ///< For bound memory that cannot be used in place.
  };
  /// An execution, with its share of the taps.
  struct VariantState {
    explicit VariantState(Execution running) : execution(std::move(running)) {}
    Execution execution;
    std::optional<TapSet> taps;
  };

  Tensor checked(size_t index, const Tensor& tensor);
  void assign(size_t index, const DeviceTensor& tensor, Tensor host = {});
  const DeviceTensor& with_data(size_t index) const;
  Tensor values_of(size_t index);
  void require_inputs() const;
  VariantState& state_of(const std::shared_ptr<const Variant>& variant);
  TapSet& taps_of(VariantState& state);
  void* usable_input(size_t index, const Execution& execution);
  void run_planned(std::span<const Interruption> interruptions);
  void run_reference();
  std::string describe_fault(int step) const;

  std::shared_ptr<EngineState> owner_;
  EngineState& engine_;
  ContextResources resources_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::set<size_t> noted_conversions_;
  TapRequests tap_requests_;

  std::list<VariantState> variants_;  ///< The latest first.
  bool sizes_known_ = false;          ///< The first program is bound to the inputs now set.
  std::set<std::string> overturned_;  ///< The guesses that were wrong at these shapes last time.
  bool has_run_ = false;
  std::vector<void*> addresses_;  ///< These two are members so that a warm run allocates nothing.
  std::vector<Destination> destinations_;
  std::map<std::string, DeviceTensor> delivered_;  ///< Outputs that were not computed in place.
  Tensors reference_results_;
};

}  // namespace plumb::runtime
