#include "accuracy/report/losses.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "report/format.h"
#include "report/table.h"

namespace plumb::accuracy {
namespace {

constexpr size_t kCostliestShown = 10;

std::string verdict_line(const MetricResult& result, CheckVerdict verdict) {
  if (result.wrong_kernel)
    return "Failed. The engine misses the exact result of its own graph, whatever the loss.";
  if (!result.max_loss) {
    return verdict == CheckVerdict::Passed ? "The kernels are right. No --max-loss bounds the loss."
                                           : "Inconclusive. The kernels were not shown to be "
                                             "right, and no --max-loss is given.";
  }
  const std::string bound = loss_figure(*result.max_loss, to_string(result.kind));
  if (verdict == CheckVerdict::Passed) return fmt::format("Passed. The loss is within {}.", bound);
  if (verdict == CheckVerdict::Failed)
    return fmt::format("Failed. The loss is over {}, though no kernel is wrong.", bound);
  return fmt::format(
      "Inconclusive. The loss is within {}, but these samples are too few to show that with {:g}% "
      "confidence.",
      bound, 100 * result.loss.confidence);
}

std::string costliest_text(const std::vector<LayerLoss>& layers) {
  if (layers.empty()) return "";
  report::Table table({">share", ">L2 error alone", "layer"});
  for (size_t k = 0; k < std::min(layers.size(), kCostliestShown); ++k) {
    table.add({fmt::format("{:.1f}%", 100 * layers[k].share),
               fmt::format("{:.2e}", layers[k].error), report::brief_list(layers[k].nodes)});
  }
  return fmt::format(
      "\nThe layers whose quantisation costs most\n{}"
      "Keep one as floats with --node-precision NAME=fp32, or let --precision auto choose.\n",
      table.text());
}

}  // namespace

std::string loss_figure(double loss, std::string_view metric) {
  if (loss == 0) return "0";
  return metric == "top1" ? fmt::format("{:.3g}%", 100 * loss) : fmt::format("{:.2e}", loss);
}

std::string loss_text(const Loss& loss, std::string_view metric) {
  const std::string value = loss_figure(loss.value, metric),
                    bound = loss_figure(loss.upper_bound, metric);
  if (loss.sample_count == 1) return value + " on one sample";
  if (metric == "error") {
    return fmt::format("at most {} on {} sets of inputs; 19 of 20 others should stay under {}",
                       value, loss.sample_count, bound);
  }
  return fmt::format("{} on {} samples; at most {}, with {:g}% confidence", value,
                     loss.sample_count, bound, 100 * loss.confidence);
}

report::Json loss_json(const std::optional<Loss>& loss) {
  if (!loss) return {};
  return report::Json::Object{{"value", loss->value},
                              {"sample_count", loss->sample_count},
                              {"upper_bound", loss->upper_bound},
                              {"confidence", loss->confidence},
                              {"accuracy", loss->accuracy},
                              {"original_accuracy", loss->original_accuracy}};
}

std::string task_text(const MetricResult& result, const std::string& subject,
                      CheckVerdict verdict) {
  const std::string_view name = to_string(result.kind);
  const Loss& loss = result.loss;
  report::Table table({"", ""});
  table.add({"loss", loss_text(loss, name)});
  if (loss.accuracy && loss.original_accuracy) {
    table.add({"accuracy", fmt::format("{:.2f}%, and the original's {:.2f}%", 100 * *loss.accuracy,
                                       100 * *loss.original_accuracy)});
  }
  if (result.quantization_loss)
    table.add({"from quantisation alone", loss_figure(result.quantization_loss->value, name)});
  const std::string what = result.kind == MetricKind::Function
                               ? "the given function"
                               : fmt::format("{} of '{}'", name, result.output);
  return printable(fmt::format("{}\n\nJudged {} by {}, beside the original in fp32\n",
                               verdict_line(result, verdict), subject, what)) +
         table.text() + costliest_text(result.layers);
}

report::Json task_json(const std::optional<MetricResult>& result) {
  using report::Json;
  if (!result) return {};
  const auto layer_json = [](const LayerLoss& layer) {
    return Json::Object{{"nodes", layer.nodes}, {"error", layer.error}, {"share", layer.share}};
  };
  return Json::Object{{"name", to_string(result->kind)},
                      {"output", result->output},
                      {"max_loss", result->max_loss},
                      {"loss", loss_json(result->loss)},
                      {"quantization_loss", loss_json(result->quantization_loss)},
                      {"wrong_kernel", result->wrong_kernel},
                      {"layers", Json::each(result->layers, layer_json)}};
}

}  // namespace plumb::accuracy
