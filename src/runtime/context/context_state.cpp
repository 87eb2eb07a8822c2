#include "runtime/context/context_state.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "runtime/context/reference_executor.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {

ContextState::ContextState(EngineState& engine, std::shared_ptr<EngineState> owner)
    : owner_(std::move(owner)),
      engine_(engine),
      resources_(engine.device(), engine.monitor(),
                 [this](int step) {
                   setup_.state.abandon_queued();
                   return executor_->describe_indexing(step) + ": an index is out of range";
                 }),
      setup_{engine, resources_, ContextInputs(engine, resources_),
             std::vector<Destination>(engine.outputs().size())},
      executor_(engine.is_reference() ? make_reference_executor(setup_)
                                      : std::make_unique<PlannedExecutor>(setup_)) {
  const std::vector<model::ValueInfo>& outputs = engine.graph().outputs;
  for (size_t k = 0; k < outputs.size(); ++k) output_indices_.emplace(outputs[k].name, k);
}

ContextState::~ContextState() {
  // This is the last chance to tell of a queued call's overflow, and no place to throw.
  if (setup_.overflow == OverflowPolicy::Error) setup_.overflow = OverflowPolicy::Warn;
  try {
    resources_.queue().leave_stream();
    synchronize();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // A device that has failed, or has met a bad index, has nothing left running.
  }
}

Tensors ContextState::run(const Tensors& inputs, bool hands_over) {
  // Whatever happens, nothing may go on pointing into the caller's tensors.
  const auto release = [hands_over](ContextState* self) {
    self->forget_inputs();
    if (hands_over) std::ranges::fill(self->setup_.outputs, Destination{});
  };
  const std::unique_ptr<ContextState, decltype(release)> lent(this, release);
  lend_inputs(inputs);
  Tensors outputs = hands_over ? bind_new_outputs() : Tensors();
  execute();
  for (size_t k = 0; k < engine_.outputs().size(); ++k) {
    if (!setup_.state.stayed_inside(k) && !(hands_over && setup_.outputs[k].data))
      outputs[engine_.outputs()[k].name] = resources_.download(executor_->output(k));
  }
  return outputs;
}

Tensors ContextState::bind_new_outputs() {
  if (!engine_.device().is_host() || engine_.is_reference() || !engine_.state_links().empty())
    return {};
  const Variant& variant = planned().execution().variant();
  // A guess that proves wrong may change any shape.
  if (!variant.signature.guesses.empty()) return {};
  const plan::Block& block = variant.program->main();
  Tensors outputs;
  for (size_t k = 0; k < engine_.outputs().size(); ++k) {
    const Shape shape = executor_->output_shape(k);
    if (std::ranges::any_of(shape, [](int64_t extent) { return extent <= 0; })) continue;
    Tensor tensor = Tensor::uninitialized(block.buffers[block.results[k].buffer].dtype, shape);
    if (outputs.emplace(engine_.outputs()[k].name, tensor).second)
      setup_.outputs[k] = {tensor.data(), tensor.byte_count()};
  }
  return outputs;
}

void ContextState::use_default_inputs() {
  setup_.inputs.forget_optional();
  for (const plan::StateLink& link : engine_.state_links()) setup_.inputs.release(link.parameter);
}

KeptState& ContextState::settled_state() {
  if (setup_.state.has_queued()) synchronize();
  return setup_.state;
}

void ContextState::execute_unobserved() {
  settled_state().supply(setup_.inputs);
  setup_.draws.begin_call();
  executor_->execute();
  holds_state_ ? setup_.state.keep_format() : setup_.state.advance(setup_.inputs);
}

void ContextState::synchronize() {
  executor_->synchronize();
  setup_.state.confirm_queued();
}

void ContextState::set_input(const std::string& name, const Tensor& tensor) {
  setup_.inputs.set(name, tensor);
  resources_.queue().end_call();
}

void ContextState::enqueue() {
  setup_.draws.begin_call();
  try {
    setup_.state.supply(setup_.inputs);
    executor_->enqueue();
  } catch (...) {
    resources_.queue().end_call();  // Part of the run may be queued.
    throw;
  }
  resources_.queue().end_call();
  if (holds_state_) return setup_.state.keep_format();
  setup_.state.advance(setup_.inputs);
  setup_.state.note_queued();
}

void ContextState::require_run(const std::string& name) const {
  if (!executor_->has_run())
    fail<UsageError>("'{}' has not been computed: call enqueue() first", name);
}

// ---- Outputs

size_t ContextState::output_index(const std::string& name) const {
  const auto found = output_indices_.find(name);
  return found != output_indices_.end() ? found->second
                                        : position_of(engine_.graph().outputs, name, "output");
}

void ContextState::bind_output(const std::string& name, const Destination& destination) {
  setup_.outputs[output_index(name)] = destination.data ? destination : Destination{};
}

Shape ContextState::output_shape(const std::string& name) {
  const size_t index = output_index(name);
  setup_.inputs.release_copies();
  setup_.state.supply(setup_.inputs);
  return executor_->output_shape(index);
}

DeviceTensor ContextState::output(const std::string& name) {
  const bool is_tap = setup_.taps.contains(name) && !output_indices_.contains(name);
  const size_t index = is_tap ? 0 : output_index(name);
  require_run(name);
  return is_tap ? executor_->tapped(name) : executor_->output(index);
}

Tensor ContextState::fetch(const std::string& name) {
  const DeviceTensor tensor = output(name);
  synchronize();
  return resources_.download(tensor);
}

Tensors ContextState::fetch_outputs() {
  Tensors outputs;
  for (const TensorInfo& info : engine_.outputs()) {
    outputs[info.name] = resources_.download(output(info.name));
  }
  return outputs;
}

// ---- Taps

TapOrigin ContextState::tap(const std::string& name, bool statistics_only) {
  check_tensor_name(engine_.graph(), name);
  bool& request = setup_.taps.try_emplace(name, true).first->second;
  request = request && statistics_only;
  return executor_->add_tap(name);
}

void ContextState::clear_taps() {
  resources_.synchronize();
  setup_.taps.clear();
  executor_->clear_taps();
}

TapStatistics ContextState::tap_statistics(const std::string& name) {
  if (!setup_.taps.contains(name)) fail<UsageError>("'{}' is not tapped", name);
  require_run(name);
  return executor_->tap_statistics(name);
}

}  // namespace plumb::runtime
