#include "cli/accuracy_flags.h"
#include "cli/commands.h"

namespace plumb::cli {
namespace {

class Check final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "check",
        .summary = "Compare with the float64 reference, across the shape profile",
        .options = flags_.options(),
        .examples = {"plumb check model.plumb",
                     "plumb check model.onnx --precision fp16 --inputs in.npz --tolerance 1e-3",
                     "plumb check model.onnx --inputs in.npz --against trt.json --against ort.npz",
                     "plumb check int8.plumb --reference-model model.onnx --inputs samples/ \\\n"
                     "      --metric top1 --max-loss 0.01"}};
    description.add(flags_.metric_options());
    return description;
  }

  Status run(Console& console) override {
    const CheckResult result = judge(console);
    console.report(result);
    return result.passed ? Status::Success : Status::Inaccurate;
  }

 private:
  CheckResult judge(Console& console) const {
    if (flags_.has_saved_runs()) {
      const auto saved = flags_.saved(console);
      return check(saved.model, saved.build, saved.runs, saved.options, console.monitor());
    }
    const auto [engine, options] = flags_.open(console);
    return check(engine, options, console.monitor());
  }

  AccuracyFlags flags_;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<Check>(); }

}  // namespace plumb::cli
