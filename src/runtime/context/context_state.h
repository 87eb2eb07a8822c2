#pragma once

#include "runtime/context/planned_executor.h"

namespace plumb::runtime {

/// The inputs, outputs and taps of one Context; plumb/context.h says what each method does.
class ContextState {
 public:
  /// `owner` keeps the engine alive, and is null for a context that the engine itself holds.
  ContextState(EngineState& engine, std::shared_ptr<EngineState> owner);
  ~ContextState();

  /// With `hands_over`, outputs are not copied where that can be avoided, and the context no longer
  /// has them afterwards. None may be bound.
  Tensors run(const Tensors& inputs, bool hands_over = false);
  /// Sets all inputs. On the host they are read in place, until forget_inputs().
  void lend_inputs(const Tensors& inputs) { setup_.inputs.lend(inputs); }
  void forget_inputs() { setup_.inputs.forget(); }
  void set_input(const std::string& name, const Tensor& tensor);
  void bind_input(const std::string& name, const DeviceTensor& tensor) {
    setup_.inputs.bind(name, tensor);
  }
  void bind_output(const std::string& name, const Destination& destination);
  Shape output_shape(const std::string& name);

  void use_default_inputs();
  void set_seed(uint64_t seed) { setup_.draws = {.seed = seed}; }

  void enqueue();
  void execute();
  void execute_unobserved();
  void synchronize();
  OverflowCounts overflow_counts() const { return executor_->overflow_counts(); }
  /// For tools that want to see what an overflow does: it is neither recovered from nor reported.
  void ignore_overflows() { setup_.overflow = OverflowPolicy::Off; }

  /// Once it is known how the queued calls have ended.
  KeptState& settled_state();
  /// For tools that repeat one call: each starts from the state that there is now.
  void hold_state() { holds_state_ = true; }

  DeviceTensor output(const std::string& name);
  Tensor fetch(const std::string& name);
  Tensors fetch_outputs();
  /// Copies, on the host, of all that the next call will read, state included.
  Tensors copy_inputs();
  TapOrigin tap(const std::string& name, bool statistics_only);
  void clear_taps();
  TapStatistics tap_statistics(const std::string& name);

  ContextResources& resources() { return resources_; }
  /// For tools that look at kernels, which the reference does not have.
  PlannedExecutor& planned() { return dynamic_cast<PlannedExecutor&>(*executor_); }

 private:
  void require_run(const std::string& name) const;
  /// Those outputs that can be computed straight into a new tensor on the host.
  Tensors bind_new_outputs();
  size_t output_index(const std::string& name) const;

  std::shared_ptr<EngineState> owner_;
  EngineState& engine_;
  ContextResources resources_;
  CallSetup setup_;
  std::unique_ptr<Executor> executor_;
  std::unordered_map<std::string_view, size_t> output_indices_;
  bool holds_state_ = false;
};

}  // namespace plumb::runtime
