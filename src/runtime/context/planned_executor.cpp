#include "runtime/context/planned_executor.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "runtime/engine/widening.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {
namespace {

constexpr size_t kMostGuesses = 32;
constexpr size_t kMostVariants = 4 + kLastWideningRound + 1;  // With room for one call's cures.

bool is_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % backend::kBufferAlignment == 0;
}

}  // namespace

PlannedExecutor::PlannedExecutor(CallSetup& setup)
    : setup_(setup),
      staging_(setup.outputs.size()),
      addresses_(setup.inputs.size()),
      destinations_(setup.outputs.size()),
      delivered_(setup.outputs.size()) {}

// ---- Choosing a variant

PlannedExecutor::VariantState::VariantState(Execution running)
    : execution(std::move(running)),
      reads_values(runtime::reads_values(execution.variant().signature)) {
  const Variant& variant = execution.variant();
  for (const plan::Port& result : variant.program->main().results) {
    std::vector<bool>& axes = is_settled.emplace_back();
    for (const Size& dim : result.dims)
      axes.push_back(variant.is_settled_by_inputs(dim.symbol_ids()));
  }
}

PlannedExecutor::VariantState& PlannedExecutor::state_of(
    const std::shared_ptr<const Variant>& variant) {
  const auto found = std::ranges::find_if(
      variants_, [&](const VariantState& p) { return &p.execution.variant() == variant.get(); });
  if (found != variants_.end()) {
    variants_.splice(variants_.begin(), variants_, found);
    return variants_.front();
  }
  if (variants_.size() == kMostVariants) drop_oldest_variant();
  return variants_.emplace_front(Execution(variant, setup_.engine.graph(), setup_.resources));
}

void PlannedExecutor::drop_oldest_variant() {
  VariantState& oldest = variants_.back();
  // An input may be one of its outputs.
  for (size_t k = 0; k < setup_.inputs.size(); ++k) {
    if (setup_.inputs.has_memory(k)) usable_input(k, oldest.execution);
  }
  synchronize();
  if (selected_ == &oldest) selected_ = nullptr;
  if (last_run_ == &oldest) last_run_ = nullptr;
  variants_.pop_back();
}

/// The usual case, which needs no names: the last call's variant was the engine's first choice, and
/// takes these shapes too.
PlannedExecutor::VariantState* PlannedExecutor::select_primary() {
  const ContextInputs& inputs = setup_.inputs;
  if (variants_.empty() || inputs.size() != setup_.engine.inputs().size()) return nullptr;
  VariantState& state = variants_.front();
  const import::Signature& signature = state.execution.variant().signature;
  if (state.execution.shared_variant() != setup_.engine.primary() || state.reads_values ||
      signature.inputs.size() != inputs.size() || signature.overturned != overturned_)
    return nullptr;
  shapes_.resize(inputs.size());
  for (size_t k = 0; k < shapes_.size(); ++k) {
    const size_t alike = state.execution.variant().input_alike[k];
    if (inputs.shape(k) != inputs.shape(alike)) return nullptr;
    shapes_[k] = alike == k ? &inputs.shape(k) : nullptr;
  }
  if (!bind_shapes(signature, shapes_, {}, sizes_)) return nullptr;
  std::swap(state.execution.sizes(), sizes_);
  return &state;
}

PlannedExecutor::VariantState& PlannedExecutor::selected(const Globs& cure) {
  ContextInputs& inputs = setup_.inputs;
  inputs.require_all();
  if (inputs.take_reshaped()) {
    selected_ = nullptr;
    overturned_.clear();
  }
  if (!selected_ && cure.empty()) selected_ = select_primary();
  if (selected_ && cure.empty()) return state_of(selected_->execution.shared_variant());

  import::Example example{
      .values = [&](const std::string& name) { return inputs.values(inputs.index_of(name)); }};
  for (size_t k = 0; k < inputs.size(); ++k) example.shapes[inputs.name(k)] = inputs.shape(k);
  // If the model cannot run so, the next call starts from the first guesses again.
  example.overturned = std::exchange(overturned_, {});
  Bindings sizes;
  const auto variant = setup_.engine.variant_for(example, sizes, cure);
  overturned_ = std::move(example.overturned);
  VariantState& state = state_of(variant);
  state.execution.sizes() = std::move(sizes);
  if (cure.empty() && !state.reads_values) selected_ = &state;
  return state;
}

// ---- Running

void PlannedExecutor::enqueue() {
  // A caller that waits by other means, as PyTorch does, never calls synchronize().
  report_queued_overflows();
  setup_.inputs.release_copies();
  has_queued_ = true;
  run_guessing({}, {});
}

Execution& PlannedExecutor::final_execution() {
  const Variant& first = execution().variant();
  const bool may_recover = setup_.overflow == OverflowPolicy::Recover && !first.watched.empty();
  if (may_recover || !first.signature.guesses.empty()) execute();
  return variants_.front().execution;
}

void PlannedExecutor::run_interrupted(std::span<const Interruption> interruptions) {
  VariantState& state = variants_.front();
  run(state, {interruptions});
  setup_.resources.synchronize();
  state.execution.overflows().take();
}

void PlannedExecutor::run_guessing(const Globs& asked, const RunOptions& options) {
  const Globs& cure = asked.empty() ? setup_.state.cure() : asked;
  VariantState* state = &selected(cure);
  bool remembered = !overturned_.empty();
  for (std::vector<std::set<std::string>> tried;; state = &selected(cure)) {
    try {
      return run(*state, options);
    } catch (const WrongGuess& wrong) {
      if (std::exchange(remembered, false)) {
        // What a call accepts must not hang on the one before it.
        overturned_.clear();
      } else {
        tried.push_back(overturned_);
        if (overturned_.erase(wrong.name) == 0) overturned_.insert(wrong.name);
      }
      selected_ = nullptr;
      // A loop may need a guess both ways.
      if (tried.size() == kMostGuesses || std::ranges::count(tried, overturned_) > 0) {
        overturned_.clear();
        throw InputError(wrong.what());
      }
    }
  }
}

/// An input may be the last run's output, as a decoder's cache is, or share memory with this run's.
/// Its copy serves every try of the call, since the first may write outputs over the original.
void* PlannedExecutor::usable_input(size_t index, const Execution& execution) {
  ContextInputs& inputs = setup_.inputs;
  if (!inputs.is_given(index)) return nullptr;  // KeptState::prepare() places it.
  const void* data = inputs.address(index);
  const size_t bytes = byte_count(inputs.tensor(index));
  const auto shares = [&](const Destination& output) {
    return overlap(data, bytes, output.data, output.capacity);
  };
  if (execution.owns(data, bytes)) {
    inputs.move_to_copy(index);
  } else if (bytes > 0 && (!is_aligned(data) || std::ranges::any_of(setup_.outputs, shares))) {
    inputs.read_from_copy(index);
  }
  return inputs.address(index);
}

void PlannedExecutor::run(VariantState& state, const RunOptions& options) {
  const std::span<const Interruption> interruptions = options.interruptions;
  Execution& execution = state.execution;
  execution.stop_at_overflow(options.stops_at_overflow);
  const std::vector<Destination>& bound = setup_.outputs;
  last_run_ = nullptr;
  addresses_.resize(setup_.inputs.size());
  for (size_t k = 0; k < addresses_.size(); ++k) addresses_[k] = usable_input(k, execution);
  setup_.state.prepare(execution, setup_.inputs, addresses_);
  if (execution.variant().signature.takes_random_key) {
    const uint64_t& key = setup_.draws.key;
    addresses_.push_back(setup_.resources.reserve(random_key_, sizeof key));
    setup_.resources.queue().upload(addresses_.back(), &key, sizeof key);
  }
  for (size_t k = 0; k < bound.size(); ++k) {
    if (setup_.state.is_output(k)) {
      delivered_[k] = bound[k].data;
      continue;
    }
    destinations_[k] = bound[k];
    delivered_[k] = is_aligned(bound[k].data) ? nullptr : bound[k].data;
    if (delivered_[k])
      destinations_[k].data = setup_.resources.reserve(staging_[k], bound[k].capacity);
  }

  TapSet* taps = interruptions.empty() && !setup_.taps.empty() ? &taps_of(state) : nullptr;
  execution.run(addresses_, destinations_, taps ? taps->interruptions() : interruptions);
  if (taps) taps->finish_run(setup_.draws.key);
  setup_.state.collect(execution, setup_.inputs, addresses_);

  for (size_t k = 0; k < bound.size(); ++k) {
    if (!delivered_[k]) continue;
    const DeviceTensor tensor = result(execution, k);
    bound[k].check(setup_.engine.outputs()[k].name, byte_count(tensor));
    setup_.resources.queue().copy(delivered_[k], tensor.data, byte_count(tensor));
  }
  last_run_ = &state;
}

std::string PlannedExecutor::describe_indexing(int step_id) const {
  if (variants_.empty()) return Executor::describe_indexing(step_id);
  // A fused kernel has many sources, and only those that index can be at fault.
  const std::vector<const model::Node*> nodes = model::all_nodes(*setup_.engine.model().source());
  const Variant& variant = variants_.front().execution.variant();
  for (const auto& [segment, compiled] : variant.segments) {
    const auto step = std::ranges::find(segment->steps, step_id, &plan::Step::id);
    if (step == segment->steps.end()) continue;
    ir::Sources sources = step->sources;
    std::erase_if(sources, [&](int32_t id) {
      return !nodes[id]->op_type.starts_with("Gather") &&
             !nodes[id]->op_type.starts_with("Scatter");
    });
    return variant.describe(sources.empty() ? step->sources : sources);
  }
  return Executor::describe_indexing(step_id);
}

// ---- Outputs

Shape PlannedExecutor::output_shape(size_t index) {
  VariantState& state = selected({});
  index = state.execution.variant().output_alike[index];
  const Dims& dims = state.execution.variant().program->main().results[index].dims;
  Shape shape(dims.size(), -1);
  for (size_t k = 0; k < dims.size(); ++k) {
    if (state.is_settled[index][k]) shape[k] = dims[k].evaluate(state.execution.sizes());
  }
  return shape;
}

DeviceTensor PlannedExecutor::result(const Execution& execution, size_t index) {
  return setup_.state.is_output(index) ? setup_.state.output(index) : execution.result(index);
}

DeviceTensor PlannedExecutor::output(size_t index) {
  DeviceTensor tensor = result(last_run_->execution, index);
  if (delivered_[index]) tensor.data = delivered_[index];
  return tensor;
}

// ---- Taps

TapSet& PlannedExecutor::taps_of(VariantState& state) {
  if (state.taps) return *state.taps;
  try {
    state.taps.emplace(*setup_.engine.model().source(), state.execution, setup_.resources);
    for (const auto& [name, statistics_only] : setup_.taps) state.taps->add(name, statistics_only);
  } catch (...) {
    state.taps.reset();
    throw;
  }
  return *state.taps;
}

TapOrigin PlannedExecutor::add_tap(const std::string& name) {
  const bool statistics_only = setup_.taps.at(name);
  last_run_ = nullptr;
  if (variants_.empty() && setup_.engine.primary()) state_of(setup_.engine.primary());
  if (variants_.empty()) return TapOrigin::Fused;
  for (VariantState& state : variants_) {
    if (state.taps) state.taps->add(name, statistics_only);
  }
  return taps_of(variants_.front()).add(name, statistics_only);
}

void PlannedExecutor::clear_taps() {
  for (VariantState& state : variants_) state.taps.reset();
}

DeviceTensor PlannedExecutor::tapped(const std::string& name) {
  return taps_of(*last_run_).output(name);
}

TapStatistics PlannedExecutor::tap_statistics(const std::string& name) {
  return taps_of(*last_run_).statistics(name);
}

}  // namespace plumb::runtime
