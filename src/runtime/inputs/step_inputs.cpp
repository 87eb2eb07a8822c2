#include "runtime/inputs/step_inputs.h"

#include <algorithm>
#include <cstring>

#include "runtime/engine/engine_state.h"
#include "runtime/inputs/samples.h"

namespace plumb::runtime {
namespace {

/// Few, so that a cache of a fixed size has room for what follows.
constexpr int64_t kPromptTokens = 3;

bool is_state_input(const Engine& engine, const std::string& name) {
  return std::ranges::count(engine.state_pairs(), name, &StatePair::input) > 0;
}

/// What a decoder attends to stays the same throughout a sequence.
bool is_of_encoder(const std::string& name) { return name.find("encoder") != std::string::npos; }

/// An attention operator appends by itself, to a cache of batch x heads x length x depth.
int growing_axis(const TensorInfo& input, const InputRole& role) {
  const Shape& shape = input.shape;
  const bool is_of_heads = shape.size() == 4 && shape[1] >= 0 && shape[2] < 0 && shape[3] >= 0;
  return role.cache_axis < 0 && is_of_heads ? 2 : role.cache_axis;
}

bool is_any_mask(Role role) { return role == Role::Mask || role == Role::AdditiveMask; }

/// The example's elements from `start` on, which are valid wherever the example's are.
Tensor cycled(const Tensor& example, const Shape& shape, int64_t start) {
  Tensor tensor(example.dtype(), shape);
  const size_t width = byte_size(example.dtype());
  for (int64_t k = 0; k < tensor.count() && example.count() > 0; ++k) {
    std::memcpy(static_cast<char*>(tensor.data()) + k * width,
                static_cast<const char*>(example.data()) + (start + k) % example.count() * width,
                width);
  }
  return tensor;
}

Tensor raised_by(const Tensor& example, int64_t amount) {
  Tensor tensor = example.to(DType::I64).clone();
  for (int64_t& value : tensor.values<int64_t>()) value += amount;
  return tensor.to(example.dtype());
}

}  // namespace

StepInputs::StepInputs(const Engine& engine, Tensors example)
    : engine_(engine), example_(std::move(example)), roles_(engine.state()->input_roles()) {
  int64_t start = 0;
  for (size_t k = roles_.size(); k-- > 0;) {
    const TensorInfo& input = engine.inputs()[k];
    const auto given = example_.find(input.name);
    if (is_of_encoder(input.name)) continue;
    const int axis = growing_axis(input, roles_[k]);
    if (axis >= 0 && is_state_input(engine, input.name)) {
      appends_ = is_decoder_ = true;
      start = given == example_.end() ? 0 : given->second.shape().at(axis);
    } else if (roles_[k].role == Role::Position && given != example_.end()) {
      is_decoder_ = true;
      if (given->second.count() > 0 && !appends_)
        start = given->second.to(DType::I64).values<int64_t>()[0];
    }
  }
  for (const StatePair& pair : engine.state_pairs()) example_.erase(pair.input);
  for (size_t k = roles_.size(); k-- > 0;) {
    const int axis = token_axis(k);
    if (axis < 0 || is_any_mask(roles_[k].role)) continue;
    example_tokens_ = example_.at(engine.inputs()[k].name).shape().at(axis);
    has_open_tokens_ = engine.inputs()[k].shape[axis] < 0;
  }
  length_ = example_end_ = start + example_tokens_;
}

int StepInputs::token_axis(size_t input) const {
  const TensorInfo& info = engine_.inputs()[input];
  if (!is_decoder_ || !example_.contains(info.name) || is_of_encoder(info.name)) return -1;
  const int rank = static_cast<int>(info.shape.size());
  switch (roles_[input].role) {
    case Role::Position: return rank - 1;
    case Role::Index:
    case Role::Data: return rank == 2 || rank == 3 ? 1 : -1;
    case Role::Mask:
    case Role::AdditiveMask: return rank > 2 ? rank - 2 : -1;
    default: return -1;
  }
}

Tensor StepInputs::invent(size_t input, int64_t tokens) const {
  const TensorInfo& info = engine_.inputs()[input];
  const Tensor& example = example_.at(info.name);
  const Role role = roles_[input].role;
  SampleRequest request{info.name, example.dtype(), example.shape(), roles_[input]};
  if (const int axis = token_axis(input); axis >= 0 && info.shape[axis] < 0)
    request.shape[axis] = tokens;

  if (role == Role::Index || role == Role::Data) return cycled(example, request.shape, calls_);
  if (role == Role::Position) {
    request.first_position = length_;
    request.role.limit = 0;
    return sample_tensor(request);
  }
  if (is_any_mask(role) && is_decoder_ && !info.shape.empty()) {
    if (appends_ && info.shape.back() < 0) request.shape.back() = length_ + tokens;
    request.variety = Variety::Plain;
    return sample_tensor(request);
  }
  if (role == Role::Length && is_decoder_)
    return raised_by(example, length_ + tokens - example_end_);
  if (role == Role::Switch && info.name.find("cache") != std::string::npos)
    return raised_by(Tensor(example.dtype(), example.shape()), length_ > 0 ? 1 : 0);
  return example;
}

Tensors StepInputs::call_with(int64_t tokens) {
  Tensors inputs = example_;
  for (size_t k = 0; k < roles_.size(); ++k) {
    const std::string& name = engine_.inputs()[k].name;
    if (inputs.contains(name) && !is_of_encoder(name)) inputs[name] = invent(k, tokens);
  }
  length_ += tokens;
  ++calls_;
  return inputs;
}

Tensors StepInputs::restart() {
  length_ = calls_ = 0;
  return call_with(has_open_tokens_ ? std::min(example_tokens_, kPromptTokens) : example_tokens_);
}

Tensors StepInputs::next() {
  calls_ = std::max<int64_t>(calls_, 1);
  return call_with(has_open_tokens_ ? 1 : example_tokens_);
}

}  // namespace plumb::runtime
