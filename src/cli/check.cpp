#include "cli/accuracy_flags.h"
#include "cli/commands.h"

namespace plumb::cli {
namespace {

class Check final : public Command {
 public:
  Description describe() override {
    return {.name = "check",
            .summary = "Compare with the float64 reference, across the shape profile",
            .options = flags_.options(),
            .examples = {
                "plumb check model.plumb",
                "plumb check model.onnx --precision fp16 --inputs in.npz --tolerance 1e-3",
                "plumb check model.onnx --inputs in.npz --against trt.json --against ort.npz"}};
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
    const Engine engine = flags_.target().open(console);
    return check(engine, flags_.check_options(engine.model()), console.monitor());
  }

  AccuracyFlags flags_;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<Check>(); }

}  // namespace plumb::cli
