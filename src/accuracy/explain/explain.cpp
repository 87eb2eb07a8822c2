#include <algorithm>
#include <filesystem>

#include "accuracy/check/check.h"
#include "accuracy/explain/contribution.h"
#include "accuracy/explain/cure.h"
#include "accuracy/explain/quantization.h"
#include "accuracy/explain/ranges.h"
#include "accuracy/metric/task_check.h"
#include "core/fail.h"

namespace plumb {
namespace {

using namespace accuracy;

/// In multiply-adds: a few seconds of the reference on two cores.
constexpr double kContributionBudget = 3e10;

std::string name_of(const model::Model& model) {
  const std::string file = std::filesystem::path(model.origin).filename().string();
  return file.empty() ? model.graph.name : file;
}

Explanation summarize(std::string subject, const Model& model, const Trace& trace,
                      const Finding& finding, Inputs inputs) {
  Explanation result{
      .subject = std::move(subject),
      .shapes = shapes_of(trace.run().inputs),
      .outputs = trace.verdict().reported(inputs),
      .ties = trace.verdict().ties,
      .kernels = trace.kernels(),
      .first_fault = finding.is_fault ? std::optional(finding.diagnosis.node) : std::nullopt,
      .diagnosis = finding.diagnosis,
      .model = name_of(*model.source()),
      .ranges = ranges_of(trace)};
  const bool kernel_failed = finding.is_fault && finding.kernel < trace.kernels().size() &&
                             !trace.kernels()[finding.kernel].own.passed;
  result.verdict = kernel_failed ? CheckVerdict::Failed : verdict_of(result.outputs);
  return result;
}

}  // namespace

Explanation explain(const Engine& engine, const ExplainOptions& options, const Monitor& monitor) {
  if (options.metric) return explain_task(engine, options, monitor);
  const model::Model& truth = true_model(engine.model(), options);
  const bool quantized = is_quantized_beside_original(engine.model(), options);
  if (quantized) {
    Explanation of_kernels = explain(engine, against_own_graph(options), monitor);
    if (of_kernels.first_fault) return of_kernels;
  }
  say_what_is_not_judged(engine, options, monitor);
  const Standard standard(truth, engine.options(), options, monitor);
  const Run run = first_failing(engine, options, truth, standard);
  Trace trace(truth, quantized ? layer_by_layer(run, truth) : run, standard,
              standard.without_limits());
  measure_contributions(trace, kContributionBudget);
  const Finding finding = quantized ? find_quantization_cost(trace) : find_fault(trace);
  Explanation result = summarize(subject_name(engine.options()), engine.model(), trace, finding,
                                 options.inputs.empty() ? Inputs::Seeded : Inputs::Given);
  if (!finding.is_fault || quantized) return result;

  CureSearch cures(engine, options, trace, finding);
  if (options.bisect) {
    const std::optional<Trial> trial = cures.bisect();
    result.culprit = trial ? trial->flags.back() : "";
    if (trial) result.trials = {*trial};
  }
  if (options.find_cure && result.trials.empty()) result.trials = cures.find_cure();
  return result;
}

Explanation explain(const Model& model, const BuildOptions& build,
                    const std::vector<SavedRun>& runs, const ExplainOptions& options,
                    const Monitor& monitor) {
  if (options.bisect) fail<UsageError>("saved tensors have no rewrites or tactics to bisect");
  const model::Model& truth = true_model(model, options);
  const bool quantized = is_quantized_beside_original(model, options);
  if (quantized) {
    Explanation of_kernels = explain(model, build, runs, against_own_graph(options), monitor);
    if (of_kernels.first_fault) return of_kernels;
  }
  const Standard standard = Standard(truth, build, options, monitor).for_saved_runs();
  std::vector<Explanation> results;
  for (const SavedRun& saved : runs) {
    const std::vector<Run> cases = saved_runs(model, build, saved, options, monitor);
    const Run run =
        first_failing(cases.size(), [&](size_t i) { return cases[i]; }, truth, standard);
    Trace trace(truth, run, standard, standard.without_limits());
    measure_contributions(trace, kContributionBudget);
    const Finding finding = quantized ? find_quantization_cost(trace) : find_fault(trace);
    results.push_back(summarize(saved.name, model, trace, finding, run.origin));
  }
  return with_others(std::move(results));
}

std::string_view to_string(Cause cause) {
  switch (cause) {
    case Cause::Rounding: return "rounding";
    case Cause::Overflow: return "overflow";
    case Cause::Underflow: return "underflow";
    case Cause::Cancellation: return "cancellation";
    case Cause::SmallVariance: return "small_variance";
    case Cause::FlippedChoice: return "flipped_choice";
    case Cause::Quantization: return "quantization";
    case Cause::WrongKernel: break;
  }
  return "wrong_kernel";
}

}  // namespace plumb
