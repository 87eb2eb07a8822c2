// The overflow watch, set to a lower limit, finds the tensors that have too little headroom.

#include "plumb/headroom.h"

#include "core/log.h"
#include "runtime/context/context_state.h"
#include "runtime/engine/widening.h"
#include "runtime/tools/sequence.h"

namespace plumb {
namespace {

/// A quarter of fp16's range, since later inputs may be larger than any of the samples.
constexpr int kHeadroomLimit = 1 << 14;
/// A build can afford more rounds than a call, and so makes fewer guesses.
constexpr int kPatientRounds = 8;

Engine build_probe(const Model& model, BuildOptions options, const Monitor& monitor) {
  options.overflow = OverflowPolicy::Recover;
  auto state = std::make_shared<runtime::EngineState>(model, std::move(options), monitor);
  state->set_overflow_limit(kHeadroomLimit);
  state->compile(monitor);
  return Engine(std::move(state));
}

/// The wider cure that the first input with too little headroom needs; nothing if all have enough.
/// `incurable` gets the position of an input that has too little where no option can widen the
/// tensor.
std::optional<runtime::Globs> next_cure(const Engine& probe, const std::vector<Tensors>& inputs,
                                        const runtime::Globs& cure, int round,
                                        std::optional<size_t>& incurable, const Monitor& monitor) {
  runtime::ContextState context(*probe.state(), probe.state());
  for (size_t k = 0; k < inputs.size(); ++k) {
    report_progress(monitor, "measuring ranges", static_cast<int64_t>(k), std::ssize(inputs));
    context.lend_inputs(inputs[k]);
    const runtime::Attempt attempt = context.planned().attempt({});
    if (const runtime::WatchedSteps steps = attempt.to_cure(); !steps.empty())
      return runtime::widen(*probe.model().source(), *attempt.variant, steps, cure, round);
    if (!attempt.overflowed.empty()) incurable = k;
    if (attempt.error) std::rethrow_exception(attempt.error);
  }
  return std::nullopt;
}

bool may_use_fp16(const Engine& engine) {
  const auto& primary = engine.state()->primary();
  return engine.options().precision == Precision::FP16 || !primary || !primary->watched.empty();
}

/// Gives how many there were. Only a run shows a guess about the data to be wrong.
int compile_plans_for(const Engine& engine, const std::vector<Tensors>& inputs,
                      const Monitor& monitor) {
  const size_t before = engine.state()->variant_examples().size();
  Context context = runtime::create_context(engine, runtime::Overflows::Ignored);
  for (size_t k = 0; k < inputs.size(); ++k) {
    report_progress(monitor, "compiling for the inputs", static_cast<int64_t>(k),
                    std::ssize(inputs));
    context.run(inputs[k]);
  }
  return static_cast<int>(engine.state()->variant_examples().size() - before);
}

}  // namespace

HeadroomResult build_with_headroom(const Model& model, const BuildOptions& options,
                                   const std::vector<Tensors>& inputs, const Monitor& monitor) {
  if (options.device == "reference") return {build(model, options, monitor)};
  // Only the last build speaks, or its notes would come several times.
  const Monitor quiet{.progress = monitor.progress, .cancelled = monitor.cancelled};
  runtime::Globs cure;
  bool uses_fp16 = false;
  std::vector<Tensors> whole;
  std::optional<size_t> incurable;
  for (int round = -kPatientRounds; round <= runtime::kLastWideningRound; ++round) {
    const Engine probe = build_probe(model, runtime::with_fp32(options, cure), quiet);
    uses_fp16 = uses_fp16 || may_use_fp16(probe);
    if (!uses_fp16) break;
    if (whole.empty()) whole = runtime::with_state(probe, inputs);
    std::optional<runtime::Globs> wider =
        next_cure(probe, whole, cure, std::max(round, 0), incurable, quiet);
    if (!wider) break;
    cure = std::move(*wider);
  }
  if (!cure.empty()) {
    log(monitor, LogLevel::Note, "on these inputs fp16 overflows, or nearly does; building with {}",
        runtime::flags_for_fp32(cure));
  }
  Engine engine = build(model, runtime::with_fp32(options, cure), monitor);
  const int further_plans = compile_plans_for(engine, inputs, monitor);
  // If that input really overflows, the run says so.
  if (incurable) engine.run(whole[*incurable]);
  return {std::move(engine), cure, uses_fp16, further_plans};
}

}  // namespace plumb
