#include "runtime/context/context_inputs.h"

#include <algorithm>

#include "core/fail.h"
#include "core/log.h"
#include "runtime/context/overflow_report.h"

namespace plumb::runtime {
namespace {

/// Inputs that decide sizes are small, so only small ones are worth keeping on the host as well.
constexpr int64_t kLargestKeptInput = 256;

}  // namespace

DeviceTensor in_place(const Tensor& tensor) {
  return {const_cast<void*>(tensor.data()), tensor.dtype(), tensor.shape()};
}

ContextInputs::ContextInputs(EngineState& engine, ContextResources& resources)
    : engine_(engine), resources_(resources) {
  for (const model::ValueInfo& declared : engine.graph().inputs) {
    required_.emplace(declared.name, inputs_.size());
    inputs_.push_back({&declared, AllowedShapes(declared, engine.options())});
  }
}

const model::ValueInfo& ContextInputs::declared_as(const std::string& name) const {
  const auto found = required_.find(name);
  return found != required_.end() ? *inputs_[found->second].declared
                                  : declared_input(engine_.graph(), name);
}

size_t ContextInputs::index_of(const std::string& name) const {
  const model::ValueInfo* declared = &declared_as(name);
  return std::ranges::find(inputs_, declared, &Input::declared) - inputs_.begin();
}

size_t ContextInputs::place_for(const model::ValueInfo& declared) {
  auto place = std::ranges::find(inputs_, &declared, &Input::declared);
  if (place == inputs_.end()) {
    place = std::ranges::upper_bound(inputs_.begin() + std::ssize(engine_.inputs()), inputs_.end(),
                                     &declared, {}, &Input::declared);
    place = inputs_.insert(place, {.declared = &declared,
                                   .allowed = AllowedShapes(declared, engine_.options()),
                                   .copy = std::move(spare_copies_[declared.name])});
  }
  return place - inputs_.begin();
}

Tensor ContextInputs::checked(const model::ValueInfo& declared, const Tensor& tensor) {
  Tensor converted = convert_input(declared, tensor);
  check_shape(declared, engine_.options(), tensor.shape());
  if (converted.dtype() != tensor.dtype() && noted_conversions_.insert(declared.name).second) {
    log(engine_.monitor(), LogLevel::Note, "input '{}' is {}; converted to the model's {}",
        declared.name, to_string(tensor.dtype()), to_string(converted.dtype()));
  }
  report_input_overflow(engine_, engine_.options().overflow, declared.name, tensor, converted);
  return converted;
}

void ContextInputs::assign(size_t index, void* data, DType dtype, const Shape& shape, Tensor host) {
  Input& input = inputs_[index];
  reshaped_ = reshaped_ || !input.tensor || input.tensor->shape != shape;
  DeviceTensor& tensor = input.tensor ? *input.tensor : input.tensor.emplace();
  tensor.data = data;
  tensor.dtype = dtype;
  tensor.shape = shape;
  input.host = std::move(host);
  input.reads_copy = false;
  input.is_kept = false;
}

Shapes ContextInputs::given_shapes() const {
  Shapes shapes;
  for (size_t k = 0; k < inputs_.size(); ++k) {
    if (is_given(k)) shapes[name(k)] = shape(k);
  }
  return shapes;
}

void ContextInputs::supply(size_t index, void* data, DType dtype, const Shape& shape) {
  const Input& input = inputs_[index];
  if (!input.tensor || input.tensor->shape != shape) input.allowed.check(shape);
  assign(index, data, dtype, shape);
  inputs_[index].is_kept = true;
}

void ContextInputs::set(const std::string& name, const Tensor& tensor) {
  const model::ValueInfo& declared = declared_as(name);
  const Tensor host = checked(declared, tensor);
  const size_t index = place_for(declared);
  inputs_[index].tensor.reset();
  void* data = resources_.reserve(inputs_[index].copy, host.byte_count());
  if (host.count() > 0) resources_.queue().upload(data, host.data(), host.byte_count());
  assign(index, data, host.dtype(), host.shape(),
         host.count() <= kLargestKeptInput ? host.clone() : Tensor());
}

void ContextInputs::bind(const std::string& name, const DeviceTensor& tensor) {
  const model::ValueInfo& declared = declared_as(name);
  if (declared.dtype != tensor.dtype) {
    fail<InputError>("input '{}' is {} but the model takes {}; convert it", name,
                     to_string(tensor.dtype), to_string(declared.dtype.value_or(DType::F32)));
  }
  const size_t count = inputs_.size();
  const size_t index = std::ranges::find(inputs_, &declared, &Input::declared) - inputs_.begin();
  (index < count ? inputs_[index].allowed : AllowedShapes(declared, engine_.options()))
      .check(tensor.shape);
  assign(index < count ? index : place_for(declared), tensor.data, tensor.dtype, tensor.shape);
}

void ContextInputs::lend(const Tensors& inputs) {
  forget();
  for (const auto& [name, tensor] : inputs) {
    if (!engine_.device().is_host()) {
      set(name, tensor);
      continue;
    }
    const model::ValueInfo& declared = declared_as(name);
    const Tensor host = checked(declared, tensor);
    assign(place_for(declared), in_place(host).data, host.dtype(), host.shape(), host);
  }
}

void ContextInputs::forget_optional() {
  for (; inputs_.size() > engine_.inputs().size(); inputs_.pop_back()) {
    spare_copies_[inputs_.back().declared->name] = std::move(inputs_.back().copy);
    reshaped_ = true;
  }
}

void ContextInputs::forget() {
  forget_optional();
  for (Input& input : inputs_) {
    input.tensor.reset();
    input.host = {};
  }
}

void ContextInputs::require_all() const {
  for (size_t k = 0; k < inputs_.size(); ++k) {
    if (inputs_[k].tensor) continue;
    if (k >= engine_.inputs().size()) fail<InputError>("input '{}' could not be set", name(k));
    const TensorInfo& info = engine_.inputs()[k];
    fail<InputError>("input '{}' ({}, rank {}) is missing", info.name, to_string(info.dtype),
                     info.shape.size());
  }
}

const DeviceTensor& ContextInputs::tensor(size_t index) const {
  const DeviceTensor& tensor = inputs_[index].tensor.value();
  if (!tensor.data && byte_count(tensor) > 0) {
    fail<InputError>("input '{}' has a shape but no memory", name(index));
  }
  return tensor;
}

Tensor ContextInputs::values(size_t index) {
  const Input& input = inputs_[index];
  if (input.host.defined() && !input.reads_copy) return input.host;
  return resources_.download({address(index), tensor(index).dtype, shape(index)});
}

void* ContextInputs::address(size_t index) const {
  return inputs_[index].reads_copy ? inputs_[index].copy.data() : tensor(index).data;
}

void ContextInputs::read_from_copy(size_t index) {
  Input& input = inputs_[index];
  const void* from = address(index);
  if (from == input.copy.data()) return;
  const size_t bytes = byte_count(tensor(index));
  resources_.queue().copy(resources_.reserve(input.copy, bytes), from, bytes);
  input.reads_copy = true;
}

void ContextInputs::release_copies() {
  for (Input& input : inputs_) input.reads_copy = false;
}

void ContextInputs::move_to_copy(size_t index) {
  read_from_copy(index);
  inputs_[index].tensor.value().data = inputs_[index].copy.data();
}

}  // namespace plumb::runtime
