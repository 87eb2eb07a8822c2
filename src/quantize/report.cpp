#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "plumb/quantize.h"
#include "report/format.h"
#include "report/json.h"
#include "report/table.h"

namespace plumb {
namespace {

constexpr size_t kLayersShown = 5;

std::string percent(double share) { return fmt::format("{:.2f}%", 100 * share); }

std::string worst_layers(std::vector<QuantizedLayer> layers) {
  std::ranges::stable_sort(layers, std::greater(), [](const QuantizedLayer& layer) {
    return std::hypot(layer.weight_error, layer.input_error.value_or(0));
  });
  layers.resize(std::min(layers.size(), kLayersShown));
  report::Table table({"layer", "weights", ">error", "input", ">error"});
  for (const QuantizedLayer& layer : layers) {
    table.add({layer.node, std::string(to_string(layer.weights)), percent(layer.weight_error),
               layer.input ? std::string(to_string(*layer.input)) : "float",
               layer.input_error ? percent(*layer.input_error) : ""});
  }
  return "The layers with the largest errors:\n" + table.text();
}

}  // namespace

std::string to_text(const Quantization& result) {
  if (result.layers.empty()) return "No further layer is quantised.\n";
  std::string text = fmt::format("Quantised {} of {} layers", result.layers.size(),
                                 result.layers.size() + result.skipped.size());
  if (result.sample_count > 0)
    text += fmt::format(", calibrated on {} sets of inputs", result.sample_count);
  text += ".\n";
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const auto& [node, reason] : result.skipped) by_reason[reason].push_back(node);
  for (const auto& [reason, nodes] : by_reason)
    text += fmt::format("Not quantised, as {}: {}\n", reason, printable(report::brief_list(nodes)));
  text += worst_layers(result.layers);
  for (const auto& [name, error] : result.output_errors) {
    text +=
        fmt::format("On the first inputs, output '{}' is {} from the original's (relative L2).\n",
                    printable(name), percent(error));
  }
  return text;
}

std::string to_json(const Quantization& result) {
  using report::Json;
  const auto layer_fields = [](const QuantizedLayer& layer) {
    return Json::Object{{"node", layer.node},
                        {"weights", to_string(layer.weights)},
                        {"weight_error", layer.weight_error},
                        {"input", layer.input ? Json(to_string(*layer.input)) : Json()},
                        {"input_error", layer.input_error},
                        {"smoothed", layer.smoothed},
                        {"bias_corrected", layer.bias_corrected}};
  };
  Json::Object ranges;
  for (const auto& [name, range] : result.ranges)
    ranges.emplace_back(name, Json::Array{range.low, range.high});
  return Json(Json::Object{{"layers", Json::each(result.layers, layer_fields)},
                           {"skipped", result.skipped},
                           {"ranges", std::move(ranges)},
                           {"sample_count", result.sample_count},
                           {"output_errors", result.output_errors}})
      .dump();
}

}  // namespace plumb
