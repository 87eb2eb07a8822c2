#include "quantize/runner.h"

#include <algorithm>

#include "backend/backend.h"
#include "model/edit.h"

namespace plumb::quantization {
namespace {

bool is_gpu(const std::string& device) {
  return device.starts_with("cuda") || (device == "auto" && backend::cuda_device_count() > 0);
}

/// A custom operator may have no code for the CPU, and one call of a huge model may take minutes.
bool suits_cpu(const model::Model& model) {
  constexpr size_t kMostWeightBytes = size_t{2} << 30;
  size_t bytes = 0;
  for (const auto& [name, values] : model.graph.initializers) bytes += values.byte_count();
  return bytes <= kMostWeightBytes &&
         std::ranges::none_of(model::all_nodes(model),
                              [](const model::Node* node) { return node->custom != nullptr; });
}

}  // namespace

Runner::Runner(Model model, const BuildOptions& given, const Monitor& monitor, Seconds patience)
    : model_(std::move(model)),
      options_{.device = "cpu",
               .precision = Precision::FP32,
               .opt_shapes = given.opt_shapes,
               .threads = given.threads},
      later_device_(is_gpu(given.device) ? given.device : "cpu"),
      monitor_{.progress = monitor.progress, .cancelled = monitor.cancelled},
      patience_(suits_cpu(*model_.source()) ? patience : Seconds::zero()) {}

Tensors Runner::run(const Tensors& inputs) {
  if (patience_ <= Seconds::zero() && options_.device != later_device_) {
    options_.device = later_device_;
    context_.reset();
  }
  if (!context_) {
    const Engine engine = build(model_, options_, monitor_);
    outputs_ = engine.outputs();
    context_ = engine.create_context();
  }
  const auto start = std::chrono::steady_clock::now();
  // Where an input is missing, Context::run says so.
  const auto is_given = [&](const TensorInfo& input) { return inputs.contains(input.name); };
  const bool in_place = options_.device == "cpu" && std::ranges::all_of(model_.inputs(), is_given);
  Tensors outputs = in_place ? run_in_place(inputs) : context_->run(inputs);
  patience_ -= std::chrono::steady_clock::now() - start;
  return outputs;
}

// Calibration's outputs are nearly all of the model's tensors, and copies would double its memory.
Tensors Runner::run_in_place(const Tensors& inputs) {
  Context& context = context_.value();
  context.use_default_inputs();
  for (const auto& [name, tensor] : inputs) context.set_input(name, tensor);
  context.execute();
  Tensors outputs;
  for (const TensorInfo& info : outputs_) {
    const DeviceTensor output = context.output(info.name);
    outputs[info.name] = output.data != nullptr
                             ? Tensor::borrow(output.dtype, output.shape, output.data)
                             : Tensor(output.dtype, output.shape);
  }
  return outputs;
}

}  // namespace plumb::quantization
