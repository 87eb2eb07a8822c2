#include "runtime/context/context_state.h"

#include <algorithm>
#include <utility>

#include "core/align.h"
#include "core/fail.h"
#include "core/log.h"
#include "reference/reference.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {
namespace {

constexpr size_t kMostGuesses = 32;
constexpr size_t kMostVariants = 4;
/// Inputs that decide sizes are small, so only small ones are worth keeping on the host as well.
constexpr int64_t kLargestKeptInput = 256;

bool is_aligned(const void* data) {
  return reinterpret_cast<uintptr_t>(data) % backend::kBufferAlignment == 0;
}

DeviceTensor in_place(const Tensor& tensor) {
  return {const_cast<void*>(tensor.data()), tensor.dtype(), tensor.shape()};
}

}  // namespace

ContextState::ContextState(EngineState& engine, std::shared_ptr<EngineState> owner)
    : owner_(std::move(owner)),
      engine_(engine),
      resources_(engine.device(), engine.monitor(),
                 [this](int step) { return describe_fault(step); }),
      inputs_(engine.inputs().size()),
      outputs_(engine.outputs().size()),
      addresses_(inputs_.size()),
      destinations_(outputs_.size()) {}

ContextState::~ContextState() {
  try {
    resources_.queue().synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A device that has failed has nothing left running.
  }
}

// ---- Inputs

Tensor ContextState::checked(size_t index, const Tensor& tensor) {
  const model::ValueInfo& declared = engine_.graph().inputs[index];
  Tensor converted = convert_input(declared, tensor);
  check_shape(declared, engine_.options(), tensor.shape());
  if (converted.dtype() != tensor.dtype() && noted_conversions_.insert(index).second) {
    log(engine_.monitor(), LogLevel::Note, "input '{}' is {}; converted to the model's {}",
        declared.name, to_string(tensor.dtype()), to_string(converted.dtype()));
  }
  return converted;
}

void ContextState::assign(size_t index, const DeviceTensor& tensor, Tensor host) {
  Input& input = inputs_[index];
  if (!input.tensor || input.tensor->shape != tensor.shape) {
    sizes_known_ = false;
    overturned_.clear();
  }
  input.tensor = tensor;
  input.host = std::move(host);
}

void ContextState::set_input(const std::string& name, const Tensor& tensor) {
  const size_t index = position_of(engine_.graph().inputs, name, "input");
  const Tensor host = checked(index, tensor);
  inputs_[index].tensor.reset();
  void* data = resources_.reserve(inputs_[index].copy, host.byte_count());
  if (host.count() > 0) resources_.queue().upload(data, host.data(), host.byte_count());
  assign(index, {data, host.dtype(), host.shape()},
         host.count() <= kLargestKeptInput ? host.clone() : Tensor());
}

void ContextState::bind_input(const std::string& name, const DeviceTensor& tensor) {
  const size_t index = position_of(engine_.graph().inputs, name, "input");
  const model::ValueInfo& declared = engine_.graph().inputs[index];
  if (declared.dtype != tensor.dtype) {
    fail<InputError>("input '{}' is {} but the model takes {}; convert it", name,
                     to_string(tensor.dtype), to_string(engine_.inputs()[index].dtype));
  }
  check_shape(declared, engine_.options(), tensor.shape);
  assign(index, tensor);
}

void ContextState::lend_inputs(const Tensors& inputs) {
  forget_inputs();
  for (const auto& [name, tensor] : inputs) {
    if (!engine_.device().is_host()) {
      set_input(name, tensor);
      continue;
    }
    const size_t index = position_of(engine_.graph().inputs, name, "input");
    const Tensor host = checked(index, tensor);
    assign(index, in_place(host), host);
  }
}

void ContextState::forget_inputs() {
  for (Input& input : inputs_) {
    input.tensor.reset();
    input.host = {};
  }
}

void ContextState::require_inputs() const {
  for (size_t k = 0; k < inputs_.size(); ++k) {
    if (inputs_[k].tensor) continue;
    const TensorInfo& info = engine_.inputs()[k];
    fail<InputError>("input '{}' ({}, rank {}) is missing", info.name, to_string(info.dtype),
                     info.shape.size());
  }
}

const DeviceTensor& ContextState::with_data(size_t index) const {
  const DeviceTensor& tensor = inputs_[index].tensor.value();
  if (!tensor.data && byte_count(tensor) > 0) {
    fail<InputError>("input '{}' has a shape but no memory", engine_.inputs()[index].name);
  }
  return tensor;
}

Tensor ContextState::values_of(size_t index) {
  const Input& input = inputs_[index];
  return input.host.defined() ? input.host : resources_.download(with_data(index));
}

// ---- Running

ContextState::VariantState& ContextState::state_of(const std::shared_ptr<const Variant>& variant) {
  const auto found = std::ranges::find_if(
      variants_, [&](const VariantState& p) { return &p.execution.variant() == variant.get(); });
  if (found != variants_.end()) {
    if (found != variants_.begin()) has_run_ = false;
    variants_.splice(variants_.begin(), variants_, found);
    return variants_.front();
  }
  if (variants_.size() == kMostVariants) {
    resources_.synchronize();
    variants_.pop_back();
  }
  has_run_ = false;
  return variants_.emplace_front(Execution(variant, engine_.graph(), resources_));
}

Execution& ContextState::execution() {
  require_inputs();
  if (!sizes_known_) {
    import::Example example{.values = [&](const std::string& name) {
      return values_of(position_of(engine_.graph().inputs, name, "input"));
    }};
    for (size_t k = 0; k < inputs_.size(); ++k) {
      example.shapes[engine_.inputs()[k].name] = inputs_[k].tensor.value().shape;
    }
    // If the model cannot run so, the next call starts from the first guesses again.
    example.overturned = std::exchange(overturned_, {});
    Bindings sizes;
    const auto variant = engine_.variant_for(example, sizes);
    overturned_ = std::move(example.overturned);
    state_of(variant).execution.sizes() = std::move(sizes);
    sizes_known_ = !reads_values(variant->signature);
  }
  return variants_.front().execution;
}

/// An input may be the last run's output, as a decoder's cache is, or share memory with this run's.
void* ContextState::usable_input(size_t index, const Execution& execution) {
  void* data = with_data(index).data;
  const size_t bytes = byte_count(with_data(index));
  const auto shares = [&](const Output& output) {
    return overlap(data, bytes, output.bound.data, output.bound.capacity);
  };
  if (bytes == 0 || (is_aligned(data) && !execution.owns(data, bytes) &&
                     std::ranges::none_of(outputs_, shares))) {
    return data;
  }
  void* copy = resources_.reserve(inputs_[index].copy, bytes);
  resources_.queue().copy(copy, data, bytes);
  // This run may free memory of our own, and the input has to last until another is set.
  if (execution.owns(data, bytes)) inputs_[index].tensor->data = copy;
  return copy;
}

void ContextState::enqueue(std::span<const Interruption> interruptions) {
  if (engine_.is_reference()) return run_reference();
  std::ranges::fill(addresses_, nullptr);
  bool remembered = !overturned_.empty();
  for (std::vector<std::set<std::string>> tried;;) {
    try {
      return run_planned(interruptions);
    } catch (const WrongGuess& wrong) {
      if (std::exchange(remembered, false)) {
        // What a call accepts must not hang on the one before it.
        overturned_.clear();
      } else {
        tried.push_back(overturned_);
        if (overturned_.erase(wrong.name) == 0) overturned_.insert(wrong.name);
      }
      sizes_known_ = false;
      // Interruptions belong to one variant, and a loop may need a guess both ways.
      if (!interruptions.empty() || tried.size() == kMostGuesses ||
          std::ranges::count(tried, overturned_) > 0) {
        overturned_.clear();
        throw InputError(wrong.what());
      }
    }
  }
}

void ContextState::run_planned(std::span<const Interruption> interruptions) {
  Execution& running = execution();
  has_run_ = false;
  for (size_t k = 0; k < inputs_.size(); ++k) {
    // A try that guessed wrong may have written outputs over the input that it had copied.
    const bool copied = addresses_[k] && addresses_[k] == inputs_[k].copy.data();
    if (!copied) addresses_[k] = usable_input(k, running);
  }
  for (size_t k = 0; k < outputs_.size(); ++k) {
    Output& output = outputs_[k];
    destinations_[k] = output.bound;
    if (!is_aligned(output.bound.data)) {
      destinations_[k].data = resources_.reserve(output.staging, output.bound.capacity);
    }
  }

  TapSet* taps =
      interruptions.empty() && !tap_requests_.empty() ? &taps_of(variants_.front()) : nullptr;
  running.run(addresses_, destinations_, taps ? taps->interruptions() : interruptions);
  if (taps) taps->finish_run();

  delivered_.clear();
  for (size_t k = 0; k < outputs_.size(); ++k) {
    if (destinations_[k].data == outputs_[k].bound.data) continue;
    DeviceTensor result = running.result(k);
    resources_.queue().copy(outputs_[k].bound.data, result.data, byte_count(result));
    result.data = outputs_[k].bound.data;
    delivered_[engine_.outputs()[k].name] = std::move(result);
  }
  has_run_ = true;
}

void ContextState::run_reference() {
  require_inputs();
  has_run_ = false;
  const model::Graph& graph = engine_.graph();
  Tensors inputs;
  for (size_t k = 0; k < inputs_.size(); ++k) inputs[graph.inputs[k].name] = values_of(k);

  Tensors results;
  for (const auto& [name, statistics_only] : tap_requests_) {
    if (inputs.contains(name)) results[name] = inputs[name].clone();
    if (graph.initializers.contains(name)) results[name] = aligned(graph.initializers.at(name));
  }
  const auto keep = [&](const model::Node&, const std::string& name, DType, const Tensor& value) {
    if (tap_requests_.contains(name)) results[name] = value;
  };
  const reference::Options options{keep, engine_.options().threads, engine_.monitor()};
  for (auto& [name, tensor] : reference::evaluate(*engine_.model().source(), inputs, options)) {
    results[name] = std::move(tensor);
  }

  reference_results_ = std::move(results);
  delivered_.clear();
  for (const auto& [name, tensor] : reference_results_) delivered_[name] = in_place(tensor);
  for (size_t k = 0; k < outputs_.size(); ++k) {
    const Destination& bound = outputs_[k].bound;
    DeviceTensor& result = delivered_.at(graph.outputs[k].name);
    if (!bound.data) continue;
    bound.check(graph.outputs[k].name, byte_count(result));
    resources_.queue().copy(bound.data, result.data, byte_count(result));
    result.data = bound.data;
  }
  has_run_ = true;
}

Tensors ContextState::run(const Tensors& inputs) {
  // Whatever happens, nothing may go on pointing into the caller's tensors.
  const std::unique_ptr<ContextState, void (*)(ContextState*)> lent(
      this, [](ContextState* self) { self->forget_inputs(); });
  lend_inputs(inputs);
  enqueue();
  return fetch_outputs();
}

std::string ContextState::describe_fault(int step_id) const {
  // A fused kernel has many sources, and only those that index can be at fault.
  const std::vector<const model::Node*> nodes = model::all_nodes(*engine_.model().source());
  const auto indexing_nodes = [&](const plan::Step& step) {
    ir::Sources sources = step.sources;
    std::erase_if(sources, [&](int32_t id) {
      return !nodes[id]->op_type.starts_with("Gather") &&
             !nodes[id]->op_type.starts_with("Scatter");
    });
    return sources.empty() ? step.sources : sources;
  };
  std::string where = "a node";
  if (!variants_.empty()) {
    const Variant& variant = variants_.front().execution.variant();
    for (const auto& [segment, compiled] : variant.segments) {
      const auto step = std::ranges::find(segment->steps, step_id, &plan::Step::id);
      if (step != segment->steps.end()) where = variant.describe(indexing_nodes(*step));
    }
  }
  return where + ": an index is out of range";
}

// ---- Outputs

void ContextState::bind_output(const std::string& name, const Destination& destination) {
  outputs_[position_of(engine_.graph().outputs, name, "output")].bound =
      destination.data ? destination : Destination{};
}

Shape ContextState::output_shape(const std::string& name) {
  const size_t index = position_of(engine_.graph().outputs, name, "output");
  if (engine_.is_reference()) return engine_.outputs()[index].shape;
  Execution& bound = execution();
  Shape shape;
  for (const Size& dim : bound.variant().program->main().results[index].dims) {
    const bool known = bound.variant().is_settled_by_inputs(dim.symbol_ids());
    shape.push_back(known ? dim.evaluate(bound.sizes()) : -1);
  }
  return shape;
}

DeviceTensor ContextState::output(const std::string& name) {
  const auto& declared = engine_.graph().outputs;
  const bool is_tap = tap_requests_.contains(name) &&
                      std::ranges::find(declared, name, &model::ValueInfo::name) == declared.end();
  const size_t index = is_tap ? 0 : position_of(declared, name, "output");
  if (!has_run_) fail<UsageError>("'{}' has not been computed: call enqueue() first", name);
  if (const auto found = delivered_.find(name); found != delivered_.end()) return found->second;
  if (engine_.is_reference()) fail<UsageError>("'{}' is not a tensor", name);
  VariantState& state = variants_.front();
  return is_tap ? taps_of(state).output(name) : state.execution.result(index);
}

Tensors ContextState::fetch_outputs() {
  Tensors outputs;
  for (const TensorInfo& info : engine_.outputs()) {
    outputs[info.name] = resources_.download(output(info.name));
  }
  return outputs;
}

// ---- Taps

TapSet& ContextState::taps_of(VariantState& state) {
  if (state.taps) return *state.taps;
  try {
    state.taps.emplace(*engine_.model().source(), state.execution, resources_);
    for (const auto& [name, statistics_only] : tap_requests_)
      state.taps->add(name, statistics_only);
  } catch (...) {
    state.taps.reset();
    throw;
  }
  return *state.taps;
}

TapOrigin ContextState::tap(const std::string& name, bool statistics_only) {
  check_tensor_name(engine_.graph(), name);
  bool& request = tap_requests_.try_emplace(name, true).first->second;
  request = request && statistics_only;
  has_run_ = false;
  if (variants_.empty() && engine_.primary()) state_of(engine_.primary());
  if (variants_.empty()) return engine_.is_reference() ? TapOrigin::Stored : TapOrigin::Fused;
  for (VariantState& state : variants_) {
    if (state.taps) state.taps->add(name, request);
  }
  return taps_of(variants_.front()).add(name, request);
}

void ContextState::clear_taps() {
  resources_.synchronize();
  tap_requests_.clear();
  for (VariantState& state : variants_) state.taps.reset();
}

TapStatistics ContextState::tap_statistics(const std::string& name) {
  if (!tap_requests_.contains(name)) fail<UsageError>("'{}' is not tapped", name);
  if (!has_run_) fail<UsageError>("'{}' has not been computed: call enqueue() first", name);
  if (engine_.is_reference()) return statistics_of(resources_.download(output(name)));
  return taps_of(variants_.front()).statistics(name);
}

}  // namespace plumb::runtime
