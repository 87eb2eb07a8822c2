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
  if (!context_) context_ = build(model_, options_, monitor_).create_context();
  const auto start = std::chrono::steady_clock::now();
  Tensors outputs = context_->run(inputs);
  patience_ -= std::chrono::steady_clock::now() - start;
  return outputs;
}

}  // namespace plumb::quantization
