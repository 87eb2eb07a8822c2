#include "accuracy/metric/layer_losses.h"

#include <algorithm>
#include <cmath>

#include "accuracy/metric/sample_losses.h"
#include "accuracy/metric/scores.h"
#include "accuracy/verdict/compare.h"
#include "core/log.h"
#include "quantize/gates.h"

namespace plumb::accuracy {
namespace {

/// Each batch costs a run for each layer. An error is steady enough to rank by once it is a mean
/// over this many samples, and this many values.
std::span<const Batch> enough_to_rank(std::span<const Batch> batches) {
  constexpr int64_t kSamples = 3, kValues = 64;
  int64_t samples = 0, values = 0;
  size_t taken = 0;
  for (; taken < batches.size() && (samples < kSamples || values < kValues); ++taken) {
    samples += samples_in(batches[taken].expected.begin()->second);
    for (const auto& [name, output] : batches[taken].expected) values += output.count();
  }
  return batches.first(taken);
}

}  // namespace

std::vector<LayerLoss> measure_layer_losses(const Model& quantized, const Model& original,
                                            const BuildOptions& options,
                                            std::span<const Batch> batches,
                                            const Monitor& monitor) {
  const auto gated = quantization::with_gates(*quantized.source(), *original.source());
  if (!gated) return {};
  Context context = build_in_fp32(gated->model, options, monitor).create_context();
  const int64_t count = std::ssize(gated->layers);
  batches = enough_to_rank(batches);
  std::vector<double> squares(count);
  int64_t done = 0;
  for (const Batch& batch : batches) {
    const auto run_with = [&](std::optional<int64_t> open) {
      Tensors inputs = batch.inputs;
      Tensor& gates = inputs[gated->input] = Tensor(DType::Bool, {count});
      if (open) static_cast<uint8_t*>(gates.data())[*open] = 1;
      return run_repeatably(context, inputs);
    };
    // Another tool may also have quantised tensors that belong to no layer.
    Tensors plain = run_with(std::nullopt);
    std::erase_if(plain,
                  [&](const auto& output) { return !batch.expected.contains(output.first); });
    for (int64_t k = 0; k < count; ++k) {
      report_progress(monitor, "ranking layers", done++, count * std::ssize(batches));
      squares[k] += squared_error(run_with(k), plain) / static_cast<double>(batches.size());
    }
  }
  std::vector<LayerLoss> layers;
  layers.reserve(count);
  for (int64_t k = 0; k < count; ++k) layers.push_back({gated->layers[k], std::sqrt(squares[k])});
  return ranked(std::move(layers));
}

std::vector<LayerLoss> ranked(std::vector<LayerLoss> layers) {
  double total = 0;
  for (const LayerLoss& layer : layers) total += layer.error * layer.error;
  for (LayerLoss& layer : layers) layer.share = ratio(layer.error * layer.error, total);
  std::ranges::stable_sort(layers, std::greater(), &LayerLoss::error);
  return layers;
}

}  // namespace plumb::accuracy
