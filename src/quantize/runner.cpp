#include "quantize/runner.h"

#include <algorithm>

#include "backend/backend.h"
#include "model/edit.h"

namespace plumb::quantization {
namespace {

bool is_gpu(const std::string& device) {
  return device.starts_with("cuda") || (device == "auto" && backend::cuda_device_count() > 0);
}

/// A custom operator may have no code for the CPU.
bool has_custom_operators(const Model& model) {
  return std::ranges::any_of(model::all_nodes(*model.source()),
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
      patience_(has_custom_operators(model_) ? Seconds::zero() : patience) {}

Tensors Runner::run(const Tensors& inputs) {
  if (patience_ <= Seconds::zero() && options_.device != later_device_) {
    options_.device = later_device_;
    context_.reset();
  }
  if (!context_) context_ = build(model_, options_, monitor_).create_context();
  const auto start = std::chrono::steady_clock::now();
  Tensors outputs = context_->run(inputs);
  patience_ -= std::chrono::steady_clock::now() - start;
  return outputs;
}

}  // namespace plumb::quantization
