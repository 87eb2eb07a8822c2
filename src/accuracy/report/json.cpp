#include <algorithm>
#include <set>

#include "accuracy/explain/contribution.h"
#include "accuracy/report/flags.h"
#include "accuracy/report/losses.h"
#include "accuracy/verdict/compare.h"
#include "core/fail.h"
#include "core/half.h"
#include "report/format.h"

namespace plumb {
namespace {

using report::Json;

Json part_json(const FailedPart& part) {
  const auto unless_negative = [](int64_t n) { return n < 0 ? Json() : Json(n); };
  return Json::Object{{"name", part.name},
                      {"axis", unless_negative(part.axis)},
                      {"index", unless_negative(part.index)},
                      {"count", part.count},
                      {"error", part.error},
                      {"floor", part.floor}};
}

Json comparison_json(const Comparison& c) {
  Json::Object shares;
  const int64_t count = c.shape == c.exact_shape ? element_count(c.shape) : 0;
  int64_t past = count;
  for (size_t i = 0; i < c.kThresholds.size() && count > 0; ++i) {
    past -= c.histogram[i];
    shares.emplace_back(fmt::format("{:g}", c.kThresholds[i]),
                        static_cast<double>(past) / static_cast<double>(count));
  }
  const Json::Object histogram{
      {"upper_edges", Json::Array(c.kThresholds.begin(), c.kThresholds.end())},
      {"counts", Json::Array(c.histogram.begin(), c.histogram.end())}};
  return Json::Object{
      {"passed", c.passed},
      {"verdict", c.verdict},
      {"inconclusive", c.inconclusive ? Json(to_string(*c.inconclusive)) : Json()},
      {"failed_part", c.failed_part ? part_json(*c.failed_part) : Json()},
      {"dtype", to_string(c.dtype)},
      {"shape", c.shape},
      {"exact_shape", c.exact_shape},
      {"error", c.error},
      {"floor", c.floor},
      {"absolute_floor", c.absolute_floor},
      {"l2_error", c.l2_error},
      {"l2_floor", c.l2_floor},
      {"max_absolute", c.max_absolute},
      {"mean_absolute", c.mean_absolute},
      {"rms_absolute", c.rms_absolute},
      {"max_relative", c.max_relative},
      {"cosine", c.cosine},
      {"exact_max", c.exact_max},
      {"exact_rms", c.exact_rms},
      {"worst",
       Json::Object{{"index", c.worst_index}, {"got", c.worst_got}, {"exact", c.worst_exact}}},
      {"worst_channel", c.worst_channel < 0 ? Json() : Json(c.worst_channel)},
      {"unequal_count", c.unequal_count},
      {"nan_count", c.nan_count},
      {"inf_count", c.inf_count},
      {"exact_nan_count", c.exact_nan_count},
      {"exact_inf_count", c.exact_inf_count},
      {"share_past", shares},
      {"histogram", histogram}};
}

Json outputs_json(const std::map<std::string, Comparison>& outputs) {
  Json::Object fields;
  for (const auto& [name, comparison] : outputs)
    fields.emplace_back(name, comparison_json(comparison));
  return fields;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json tie_json(const Tie& tie) { return Json::Object{{"node", tie.node}, {"count", tie.count}}; }

Json case_json(const CheckedCase& c) {
  return Json::Object{{"shapes", c.shapes},
                      {"verdict", to_string(c.verdict)},
                      {"passed", c.passed},
                      {"error", c.error},
                      {"failure", text_or_null(c.failure)},
                      {"ties", Json::each(c.ties, tie_json)}};
}

Json check_json(const CheckResult& result) {
  std::set<Shapes> distinct;
  for (const CheckedCase& c : result.cases) distinct.insert(c.shapes);
  return Json::Object{{"subject", result.subject},
                      {"verdict", to_string(result.verdict)},
                      {"passed", result.passed},
                      {"shapes_checked", distinct.size()},
                      {"left_out", result.left_out},
                      {"metric", accuracy::task_json(result.metric)},
                      {"outputs", outputs_json(result.outputs)},
                      {"cases", Json::each(result.cases, case_json)},
                      {"others", Json::each(result.others, check_json)},
                      {"nearest", text_or_null(result.nearest)}};
}

Json kernel_json(const KernelError& k) {
  Json::Object fields = report::fields_of(k.kernel);
  const auto measured = [&](const Json& value) { return k.tensor.empty() ? Json() : value; };
  fields.insert(fields.end(), {{"tensor", text_or_null(k.tensor)},
                               {"own_error", measured(k.own.error)},
                               {"inherited_error", measured(k.inherited_error)},
                               {"total_error", measured(k.total_error)},
                               {"total_l2_error", measured(k.total_l2_error)},
                               {"total_l2_floor", measured(k.total_l2_floor)},
                               {"contribution", k.contribution},
                               {"contribution_measured", k.contribution_measured},
                               {"own", measured(comparison_json(k.own))}});
  return fields;
}

Json trial_json(const Trial& trial) {
  return Json::Object{{"flags", trial.flags},
                      {"text", accuracy::shell_text(trial.flags)},
                      {"keywords", accuracy::keywords_of(trial.flags)},
                      {"python", accuracy::python_text(trial.flags)},
                      {"cured", trial.cured},
                      {"error", trial.error}};
}

Json range_json(const TensorRange& range) {
  const FloatFormat format = float_format(range.stored);
  return Json::Object{{"tensor", range.tensor},
                      {"kernel", range.kernel},
                      {"stored", to_string(range.stored)},
                      {"low", range.low},
                      {"median", range.median},
                      {"largest", range.largest},
                      {"type_smallest_normal", format.smallest_normal},
                      {"type_largest", format.largest}};
}

Json explanation_json(const Explanation& result) {
  const Diagnosis& diagnosis = result.diagnosis;
  const bool cured = !result.trials.empty() && result.trials.back().cured;
  return Json::Object{{"subject", result.subject},
                      {"model", result.model},
                      {"verdict", to_string(result.verdict)},
                      {"first_fault", result.first_fault},
                      {"node", text_or_null(diagnosis.node)},
                      {"cause", to_string(diagnosis.cause)},
                      {"detail", diagnosis.detail},
                      {"suspects", diagnosis.suspects},
                      {"cure", cured ? trial_json(result.trials.back()) : Json()},
                      {"trials", Json::each(result.trials, trial_json)},
                      {"culprit", text_or_null(result.culprit.value_or(""))},
                      {"shapes", result.shapes},
                      {"outputs", outputs_json(result.outputs)},
                      {"ties", Json::each(result.ties, tie_json)},
                      {"contributors", accuracy::by_contribution(result.kernels)},
                      {"kernels", Json::each(result.kernels, kernel_json)},
                      {"ranges", Json::each(result.ranges, range_json)},
                      {"metric", accuracy::task_json(result.metric)},
                      {"others", Json::each(result.others, explanation_json)},
                      {"nearest", text_or_null(result.nearest)}};
}

}  // namespace

std::string to_json(const CheckResult& result) { return check_json(result).dump(); }

std::string to_json(const Explanation& result) { return explanation_json(result).dump(); }

std::string to_json(const ToleranceResult& result) {
  const auto widened_json = [](const WidenedNodes& w) {
    return Json::Object{
        {"nodes", w.nodes}, {"precision", to_string(w.precision)}, {"reason", w.reason}};
  };
  return Json(Json::Object{{"met", result.met},
                           {"tolerance", result.tolerance},
                           {"initial_error", result.initial_error},
                           {"error", result.error},
                           {"validation_error", result.validation_error},
                           {"search_inputs", result.search_inputs},
                           {"validation_inputs", result.validation_inputs},
                           {"widened", Json::each(result.widened, widened_json)},
                           {"widened_work", result.widened_work},
                           {"builds", result.builds},
                           {"flags", accuracy::flags_of(result.engine.options())}})
      .dump();
}

std::string to_json(const Reduction& result) {
  return Json(Json::Object{{"failed", result.failed},
                           {"failure", text_or_null(result.failure)},
                           {"original_nodes", result.original_nodes},
                           {"nodes", result.nodes},
                           {"shapes", accuracy::shapes_of(result.inputs)},
                           {"flags", accuracy::flags_of(result.options)}})
      .dump();
}

}  // namespace plumb
