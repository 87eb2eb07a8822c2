#include "accuracy/sampling/call_judge.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "accuracy/check/check.h"
#include "accuracy/verdict/tally.h"
#include "core/fail.h"
#include "plumb/io.h"
#include "reference/reference.h"

namespace plumb::accuracy {
namespace {

bool may_draw(const model::Node* node) {
  const std::string& op = node->op_type;
  const bool may_be_training = op == "Dropout" && node->inputs.size() > 2;
  return op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial" || may_be_training;
}

Standard standard_for(const Engine& engine, const Model& exact, const SamplingOptions& options) {
  const CheckOptions check{.limits = options.limits, .output_limits = options.output_limits};
  const model::Model& truth = true_model(exact, check);
  for (const TensorInfo& output : engine.outputs()) {
    if (std::ranges::count(truth.graph.outputs, output.name, &model::ValueInfo::name) == 0)
      fail<UsageError>("the reference model has no output '{}'", output.name);
  }
  reference::check_supported(truth);
  Standard standard(truth, engine.options(), check, {});
  standard.threads = 1;
  standard.reports_floors = false;
  standard.judges_codes = false;
  return standard;
}

}  // namespace

CallJudge::CallJudge(const Engine& engine, const SamplingOptions& options)
    : engine_(engine),
      exact_(options.reference_model.value_or(engine.model())),
      standard_(standard_for(engine, exact_, options)),
      draws_at_random_(std::ranges::any_of(model::all_nodes(*engine.model().source()), may_draw)) {}

CheckedCase CallJudge::judge(RecordedCall& call) const {
  constexpr auto kOverflows = runtime::Overflows::Handled;
  if (draws_at_random_) call.outputs = run_engine(engine_, call.inputs, false, kOverflows).outputs;
  const bool is_another_model = exact_.source() != engine_.model().source();
  const Run run = run_that_gave(call.outputs, engine_, call.inputs, is_another_model, kOverflows);
  CheckTally tally("");
  tally.add(shapes_of(run.inputs), judge_run(*exact_.source(), run, standard_), Inputs::Given);
  return tally.result().cases.front();
}

std::string save_call(const RecordedCall& call, const std::string& folder) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const std::string stem = fmt::format("{}/{}-{}", folder, now.count(), ::gettid());
  // The inputs come last, so that whoever watches for them finds both files.
  write_outputs(stem + ".outputs.npz", {call.outputs});
  write_inputs(stem + ".inputs.npz", {call.inputs});
  return stem + ".inputs.npz";
}

}  // namespace plumb::accuracy
