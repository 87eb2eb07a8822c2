#include "plumb/context.h"

#include "runtime/context/context_state.h"

namespace plumb {

Context::Context(std::unique_ptr<runtime::ContextState> state) : state_(std::move(state)) {}
Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

Tensors Context::run(const Tensors& inputs) { return state_->run(inputs); }

void Context::reset_state() { state_->settled_state().reset(); }

Tensor Context::read_state(const std::string& input) { return state_->settled_state().read(input); }

void Context::set_state(const std::string& input, const Tensor& tensor) {
  state_->settled_state().set(input, tensor);
  state_->resources().queue().end_call();
}

void Context::reorder_state(std::span<const int64_t> rows, int axis) {
  state_->settled_state().reorder(rows, axis);
  state_->resources().queue().end_call();
}

void Context::set_stream(void* stream) { state_->resources().queue().set_stream(stream); }

void Context::set_seed(uint64_t seed) { state_->set_seed(seed); }

void Context::use_default_inputs() { state_->use_default_inputs(); }

void Context::set_input(const std::string& name, const Tensor& tensor) {
  state_->set_input(name, tensor);
}

void Context::bind_input(const std::string& name, const DeviceTensor& tensor) {
  state_->bind_input(name, tensor);
}

void Context::bind_output(const std::string& name, void* data, size_t capacity_bytes) {
  state_->bind_output(name, {data, capacity_bytes});
}

Shape Context::output_shape(const std::string& name) { return state_->output_shape(name); }

void Context::enqueue() { state_->enqueue(); }

void Context::synchronize() { state_->synchronize(); }

void Context::execute() { state_->execute(); }

OverflowCounts Context::overflow_counts() const { return state_->overflow_counts(); }

DeviceTensor Context::output(const std::string& name) const { return state_->output(name); }

Tensor Context::fetch(const std::string& name) { return state_->fetch(name); }

TapOrigin Context::tap(const std::string& name, bool statistics_only) {
  return state_->tap(name, statistics_only);
}

void Context::clear_taps() { state_->clear_taps(); }

TapStatistics Context::tap_statistics(const std::string& name) {
  return state_->tap_statistics(name);
}

}  // namespace plumb
