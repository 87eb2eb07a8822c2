#pragma once

#include "accuracy/verdict/judge.h"
#include "runtime/tools/observe.h"

namespace plumb::accuracy {

/// One run of whatever is being judged: an engine, or another runtime that saved its tensors.
struct Run {
  Tensors inputs;
  Tensors outputs;
  Probe probe;
  /// What each kernel stored. For saved tensors, each is a kernel of its own.
  std::function<std::vector<runtime::Observation>()> observe;
  /// False if the probe repeats the call on other kernels, which gave other outputs.
  bool is_repeatable = true;
  Inputs origin = Inputs::Given;  ///< Of a saved run.
};

/// If `with_recomputed`, the probe always shows such values. A recovery from an overflow would hide
/// the fault from whoever looks for its cause or its cure, so only `check` asks for it.
Run run_engine(const Engine& engine, const Tensors& inputs, bool with_recomputed = false,
               runtime::Overflows overflows = runtime::Overflows::Ignored);

/// The same, where the engine has given its outputs already.
Run run_that_gave(Tensors outputs, const Engine& engine, const Tensors& inputs,
                  bool with_recomputed, runtime::Overflows overflows);

/// One run for each iteration. Its outputs are the model's that were saved, and the saved tensors
/// that lead to no other. Inputs that were neither given nor saved are taken to be seeded ones.
/// Throws UsageError if the tensors do not belong to the model or the inputs.
std::vector<Run> saved_runs(const Model& own, const BuildOptions& build, const SavedRun& saved,
                            const CheckOptions& options, const Monitor& monitor);

/// The model that gives the exact results. Throws UsageError if the options name a tensor it lacks,
/// or have a metric, which needs no exact results.
const model::Model& true_model(const Model& own, const CheckOptions& options);

/// A judge of exactly these tensors of the model.
Judge judge_of(const model::Model& model, const Tensors& tensors, const Tensors& inputs,
               const Standard& standard,
               const std::function<void(const std::string&, const Tensor&)>& watch = {});

/// Judges run after run. Those that have the same inputs and tensors as the one before share its
/// exact results and its floors.
class RunJudge {
 public:
  RunJudge(const model::Model& model, const Standard& standard)
      : model_(model), standard_(standard) {}

  Verdict judge(const Run& run);

 private:
  const model::Model& model_;
  const Standard& standard_;
  std::optional<Judge> judge_;
  Tensors inputs_;
};

/// "cuda:0, fp16".
std::string subject_name(const BuildOptions& options);

std::vector<std::string> names_of(const Tensors& tensors);
Shapes shapes_of(const Tensors& tensors);

}  // namespace plumb::accuracy
