#include "plumb/precision_search.h"

#include <fmt/core.h>

#include <algorithm>

#include "accuracy/report/losses.h"
#include "core/text.h"
#include "report/format.h"
#include "report/table.h"

namespace plumb {
namespace {

using accuracy::loss_figure;

std::string search_summary(const PrecisionSearch& result) {
  const PrecisionTrial& chosen = result.trials.at(result.chosen);
  const std::string bound =
      fmt::format("the {} of {}", result.metric == "error" ? "tolerance" : result.metric + " loss",
                  loss_figure(result.bound, result.metric));
  report::Table table({"", ""});
  table.add(
      {"time", fmt::format("{:.3g} ms on {}, at {}", chosen.milliseconds,
                           result.engine.options().device, report::shapes_text(result.shapes))});
  if (const auto& loss = chosen.validation) {
    table.add({"held out", accuracy::loss_text(*loss, result.metric)});
    if (loss->accuracy && loss->original_accuracy)
      table.add({"accuracy", fmt::format("{:.2f}%, and the original's {:.2f}%",
                                         100 * *loss->accuracy, 100 * *loss->original_accuracy)});
  }
  const std::string title =
      result.met ? fmt::format("Chose {}, the fastest within {}.", chosen.name, bound)
                 : fmt::format("Even fp32 misses {}.", bound);
  return title + "\n" + table.text();
}

std::string trials_text(const PrecisionSearch& result) {
  std::vector<PrecisionTrial> trials = result.trials;
  std::ranges::stable_sort(trials, {}, &PrecisionTrial::milliseconds);
  const auto shown = [&](const std::optional<Loss>& loss) {
    return loss ? loss_figure(loss->value, result.metric) : "";
  };
  report::Table table({"precision", ">ms", ">loss", ">held out", ""});
  for (const PrecisionTrial& trial : trials) {
    std::string outcome(to_string(trial.outcome));
    std::ranges::replace(outcome, '_', ' ');
    table.add({trial.name, fmt::format("{:.3g}", trial.milliseconds), shown(trial.loss),
               shown(trial.validation), outcome});
  }
  return "\nEngines tried\n" + table.text();
}

std::string layers_text(const std::vector<LayerPrecision>& layers) {
  report::Table table({"", "", ""});
  for (const LayerPrecision& layer : layers) {
    const size_t more = layer.nodes.size() - 1;
    table.add({layer.nodes.front() + (more > 0 ? fmt::format(" and {} more", more) : ""),
               layer.precision, layer.reason});
  }
  return table.empty() ? "" : "\nLayers\n" + table.text();
}

}  // namespace

std::string_view to_string(TrialOutcome outcome) {
  switch (outcome) {
    case TrialOutcome::Chosen: return "chosen";
    case TrialOutcome::Slower: return "slower";
    case TrialOutcome::Missed: return "missed";
    case TrialOutcome::TooNear: return "too_near";
    case TrialOutcome::FailedValidation: return "failed_validation";
    case TrialOutcome::Overflowed: break;
  }
  return "overflowed";
}

std::string to_text(const PrecisionSearch& result) {
  std::string text = search_summary(result) + trials_text(result) + layers_text(result.layers);
  if (!result.notes.empty()) text += printable("\n" + join(result.notes, "\n") + "\n");
  return text;
}

std::string to_json(const PrecisionSearch& result) {
  using accuracy::loss_json;
  using report::Json;
  const auto fields_of_trial = [](const PrecisionTrial& trial) {
    return Json::Object{{"name", trial.name},
                        {"milliseconds", trial.milliseconds},
                        {"loss", loss_json(trial.loss)},
                        {"validation", loss_json(trial.validation)},
                        {"outcome", to_string(trial.outcome)}};
  };
  const auto fields_of_layer = [](const LayerPrecision& layer) {
    return Json::Object{
        {"nodes", layer.nodes}, {"precision", layer.precision}, {"reason", layer.reason}};
  };
  return Json(Json::Object{{"met", result.met},
                           {"metric", result.metric},
                           {"bound", result.bound},
                           {"device", result.engine.options().device},
                           {"shapes", result.shapes},
                           {"chosen", fields_of_trial(result.trials.at(result.chosen))},
                           {"trials", Json::each(result.trials, fields_of_trial)},
                           {"layers", Json::each(result.layers, fields_of_layer)},
                           {"notes", result.notes}})
      .dump();
}

}  // namespace plumb
