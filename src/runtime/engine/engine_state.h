#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "core/fork.h"
#include "plumb/engine.h"
#include "runtime/engine/call_observer.h"
#include "runtime/engine/state_copies.h"
#include "runtime/engine/variant.h"
#include "runtime/files/cache.h"
#include "runtime/inputs/input_roles.h"

namespace plumb::runtime {

class ContextState;

/// What the copies of an Engine share. Safe across threads.
class EngineState {
 public:
  /// Opens the device, and compiles nothing yet.
  EngineState(Model model, BuildOptions options, const Monitor& monitor);
  ~EngineState();

  /// Before compile(): has the overflow watch flag this magnitude, and not fp16's own limit.
  void set_overflow_limit(int limit) { overflow_limit_ = limit; }
  void compile(const Monitor& monitor);

  const Model& model() const { return model_; }
  const model::Graph& graph() const { return model_.source()->graph; }
  const BuildOptions& options() const { return options_; }
  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  const std::vector<TensorInfo>& outputs() const { return outputs_; }
  bool is_reference() const { return options_.device == "reference"; }
  backend::Device& device() const { return *device_; }
  EngineCache& cache() const { return *cache_; }
  /// For notes from later runs.
  const Monitor& monitor() const { return monitor_; }

  /// What the build compiled; null for the reference, or if the program hangs on input values.
  const std::shared_ptr<const Variant>& primary() const { return primary_; }
  /// The signature that tells which inputs are valid, if the model has one. The reference never
  /// runs by it.
  const import::Signature* signature();
  const Dims& index_limits() const { return index_limits_; }

  /// A variant that accepts the inputs, with their sizes; null if none is compiled. The nodes
  /// of `cure` are in fp32 in it.
  std::shared_ptr<const Variant> find_variant(const import::Example& example, Bindings& sizes,
                                              const Globs& cure = {});
  /// The same, compiled if need be. Throws InputError if the model cannot take the inputs.
  std::shared_ptr<const Variant> variant_for(const import::Example& example, Bindings& sizes,
                                             const Globs& cure = {});

  /// Those of the variants that there are beside the primary one, cures aside.
  std::vector<VariantExample> variant_examples();
  /// Compiles the variants for these, before any call. One that cannot be compiled is left out.
  void compile_ahead(const std::vector<VariantExample>& examples, const Monitor& monitor);

  const std::vector<plan::StateLink>& state_links() const { return state_links_; }
  /// By input. Empty for an engine that keeps no state.
  const std::vector<InputRole>& input_roles() const { return input_roles_; }
  const StateCopy& state_copy(const StateCopy::Kind& kind) {
    return state_copies_.get(kind, *device_, overflow_limit_, monitor_);
  }

  /// True once for each `subject`, so that a warning is not repeated.
  bool is_first_warning(std::string subject);

  Tensors run_in_pooled_context(const Tensors& inputs);
  ObserverSlot& observer() { return observer_; }

 private:
  void open_device();
  void describe_outputs();
  void compile_state_copies();
  std::shared_ptr<Variant> compile_for(const import::Example& example, const Globs& cure,
                                       const Monitor& monitor);
  void keep(std::shared_ptr<const Variant> variant);

  Model model_;
  BuildOptions options_;
  Monitor monitor_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::shared_ptr<EngineCache> cache_ = std::make_shared<EngineCache>();
  std::unique_ptr<backend::Device> device_;
  rewrite::Target target_;
  int overflow_limit_;
  std::vector<plan::StateLink> state_links_;
  std::vector<InputRole> input_roles_;
  StateCopies state_copies_;

  std::once_flag imported_;
  std::optional<import::Signature> signature_;
  Dims index_limits_;
  std::shared_ptr<const Variant> primary_;

  WorkLock compiling_;  ///< Held for long, so never taken by a call whose variant exists.
  ForkSafeMutex mutex_;
  std::vector<std::shared_ptr<const Variant>> later_variants_;
  std::vector<std::unique_ptr<ContextState>> idle_contexts_;
  std::atomic<uint64_t> pooled_contexts_ = 0;
  std::set<std::string> warned_of_;
  ObserverSlot observer_;
};

}  // namespace plumb::runtime
