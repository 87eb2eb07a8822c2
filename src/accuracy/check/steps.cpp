#include "accuracy/check/steps.h"

#include <algorithm>

#include "accuracy/check/cases.h"
#include "accuracy/verdict/compare.h"
#include "core/fail.h"
#include "core/log.h"
#include "runtime/inputs/step_inputs.h"
#include "runtime/tools/sequence.h"

namespace plumb::accuracy {
namespace {

/// Throws InputError if the engine refuses the step even with its state given as inputs.
Run stateless_step(const Engine& engine, runtime::Sequence& sequence, const Tensors& inputs,
                   const CheckOptions& options) {
  return run_engine(engine, sequence.with_state(inputs), options.reference_model.has_value(),
                    runtime::Overflows::Handled);
}

/// Puts what the context with state gives in place of the outputs of the stateless step.
void take_step(runtime::Sequence& sequence, const Tensors& inputs, Run& run) {
  Tensors outputs = sequence.run(inputs);
  run.is_repeatable = std::ranges::all_of(outputs, [&](const auto& output) {
    return compare(output.second, run.outputs.at(output.first)).error == 0;
  });
  run.outputs = std::move(outputs);
}

void for_each_given_step(const Engine& engine, const CheckOptions& options,
                         const RunVisitor& visit) {
  runtime::Sequence sequence(engine, runtime::Overflows::Handled);
  for (const Tensors& inputs : options.inputs) {
    Run run = stateless_step(engine, sequence, inputs, options);
    take_step(sequence, inputs, run);
    visit(run);
  }
}

void for_each_invented_step(const Engine& engine, const Tensors& example,
                            const CheckOptions& options, const Monitor& monitor,
                            const RunVisitor& visit) {
  runtime::Sequence sequence(engine, runtime::Overflows::Handled);
  std::string refusal;
  const auto takes = [&](const Tensors& inputs) {
    std::optional<Run> run;
    try {
      run = stateless_step(engine, sequence, inputs, options);
    } catch (const InputError& error) {
      refusal = error.what();
      return false;
    }
    take_step(sequence, inputs, *run);
    visit(*run);
    return true;
  };

  runtime::StepInputs steps(engine, example);
  int64_t done = takes(steps.restart()) ? 1 : 0;
  // The model or the profile may not allow an empty cache.
  if (done == 0 && takes(example)) {
    steps = runtime::StepInputs(engine, example);
    done = 1;
  }
  while (done > 0 && done < options.steps && takes(steps.next())) ++done;
  if (done < options.steps) {
    log(monitor, LogLevel::Warning,
        "only {} of {} calls in a row are checked, since the next is refused: {}", done,
        options.steps, refusal);
  }
}

}  // namespace

std::vector<Shapes> for_each_run(const Engine& engine, const CheckOptions& options,
                                 const Monitor& monitor, const RunVisitor& visit) {
  if (options.steps < 0) fail<UsageError>("cannot check {} steps", options.steps);
  CheckOptions cases = options;
  const bool is_given = runtime::is_sequence(engine, options.inputs);
  if (is_given) {
    for_each_given_step(engine, options, visit);
    if (!options.sweep) return {};
    cases.inputs.clear();
  }
  std::optional<Tensors> first;
  std::vector<Shapes> left_out = for_each_case(engine, cases, monitor, [&](const Tensors& inputs) {
    if (!first) first = inputs;
    visit(run_engine(engine, inputs, options.reference_model.has_value(),
                     runtime::Overflows::Handled));
    return true;
  });
  if (first && !is_given && !engine.state_pairs().empty() && options.steps > 0)
    for_each_invented_step(engine, *first, options, monitor, visit);
  return left_out;
}

}  // namespace plumb::accuracy
