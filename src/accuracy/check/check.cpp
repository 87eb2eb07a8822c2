#include "accuracy/check/check.h"

#include <algorithm>

#include "accuracy/check/steps.h"
#include "accuracy/metric/task_check.h"
#include "accuracy/verdict/tally.h"
#include "core/fail.h"
#include "core/log.h"
#include "report/format.h"

namespace plumb {
namespace accuracy {

void say_what_is_not_judged(const Engine& engine, const CheckOptions& options,
                            const Monitor& monitor) {
  const std::vector<TensorInfo>& outputs = engine.outputs();
  const auto gives = [&](const std::string& name) {
    return std::ranges::count(outputs, name, &TensorInfo::name) > 0;
  };
  for (const auto& [name, limits] : options.output_limits) {
    if (!gives(name))
      fail<UsageError>(
          "a limit is given for '{}', which is not an output; only saved runs can be judged by an "
          "inner tensor",
          name);
  }
  for (const model::ValueInfo& output : true_model(engine.model(), options).graph.outputs) {
    if (!gives(output.name))
      log(monitor, LogLevel::Warning, "the reference model gives '{}', but this one does not",
          output.name);
  }
  for (const Shapes& corner : {engine.options().min_shapes, engine.options().max_shapes}) {
    try {
      if (!corner.empty() && !runtime::fits_compiled_plan(engine, engine.complete_shapes(corner)))
        engine.inspect(corner);
    } catch (const InputError& error) {
      log(monitor, LogLevel::Warning, "the profile allows {}, but the model cannot run there: {}",
          report::shapes_text(corner), error.what());
    }
  }
}

void warn_if_inconclusive(const Verdict& verdict, const Monitor& monitor) {
  for (const auto& [name, doubt] : verdict.doubts)
    log(monitor, LogLevel::Warning, "'{}' is inconclusive: {}", name, doubt.reason);
}

Verdict judge_run(const model::Model& truth, const Run& run, const Standard& standard) {
  Standard own = standard;
  own.judges_codes &= run.is_repeatable;
  return judge_of(truth, run.outputs, run.inputs, own).judge(run.outputs, run.probe);
}

Run first_failing(size_t count, const std::function<Run(size_t)>& run_at, const model::Model& truth,
                  const Standard& standard) {
  for (size_t i = 0; i < count && count > 1; ++i) {
    report_progress(standard.monitor, "checking", i, count);
    if (Run run = run_at(i); judge_run(truth, run, standard).has_fault()) return run;
  }
  return run_at(0);
}

Run first_failing(const Engine& engine, const CheckOptions& options, const model::Model& truth,
                  const Standard& standard) {
  std::optional<Run> chosen;
  const bool is_alone = has_one_case(engine, options);
  for_each_case(engine, options, standard.monitor, [&](const Tensors& inputs) {
    Run run = run_engine(engine, inputs, options.reference_model.has_value());
    const bool passed = is_alone || !judge_run(truth, run, standard).has_fault();
    if (!chosen || !passed) chosen = std::move(run);
    return passed;
  });
  return *chosen;
}

std::string nearest_run(
    const std::vector<std::pair<std::string, std::map<std::string, Comparison>>>& runs) {
  if (runs.empty()) fail<UsageError>("there is no saved run to judge");
  std::vector<double> errors(runs.size());
  for (const auto& [name, unused] : runs.front().second) {
    if (!std::ranges::all_of(runs, [&](const auto& run) { return run.second.contains(name); }))
      continue;
    for (size_t i = 0; i < runs.size(); ++i) errors[i] += runs[i].second.at(name).l2_error;
  }
  const auto least = std::ranges::min_element(errors);
  return runs.size() > 1 && std::ranges::count(errors, *least) == 1
             ? runs[least - errors.begin()].first
             : "";
}

}  // namespace accuracy

using namespace accuracy;

CheckResult check(const Engine& engine, const CheckOptions& options, const Monitor& monitor) {
  if (options.metric) return check_task(engine, options, monitor);
  const model::Model& truth = true_model(engine.model(), options);
  say_what_is_not_judged(engine, options, monitor);
  const Standard standard(truth, engine.options(), options, monitor);
  CheckTally tally(subject_name(engine.options()));
  const auto judge = [&](const Run& run) {
    tally.add(shapes_of(run.inputs), judge_run(truth, run, standard),
              tally.size() < options.inputs.size() ? Inputs::Given : Inputs::Seeded);
  };
  const std::vector<Shapes> left_out = for_each_run(engine, options, monitor, judge);
  CheckResult result = tally.result();
  result.left_out = left_out;
  return result;
}

CheckResult check(const Model& model, const BuildOptions& build, const std::vector<SavedRun>& runs,
                  const CheckOptions& options, const Monitor& monitor) {
  const model::Model& truth = true_model(model, options);
  const Standard standard = Standard(truth, build, options, monitor).for_saved_runs();
  std::vector<CheckResult> results;
  RunJudge judge(truth, standard);
  CheckVerdict worst = CheckVerdict::Passed;
  for (const SavedRun& saved : runs) {
    CheckTally tally(saved.name);
    for (Run& run : saved_runs(model, build, saved, options, monitor)) {
      for (runtime::Observation& step : run.observe()) run.outputs.merge(step.stored);
      tally.add(shapes_of(run.inputs), judge.judge(run), run.origin);
    }
    worst = worse_of(worst, results.emplace_back(tally.result()).verdict);
  }
  CheckResult result = with_others(std::move(results));
  result.verdict = worst;
  result.passed = worst == CheckVerdict::Passed;
  return result;
}

}  // namespace plumb
