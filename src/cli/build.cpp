#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/target.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

class Build final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "build",
        .summary = "Compile a model and save the engine",
        .options = {{"-o,--output", &output_, "FILE", "The engine file to write", true}},
        .examples = {"plumb build model.onnx -o model.plumb",
                     "plumb build model.onnx -o model.plumb --precision fp16 --tolerance 1e-3 "
                     "--inputs in.npz",
                     "plumb build model.onnx -o model.plumb --precision int8 --inputs samples/",
                     "plumb build model.onnx -o model.plumb --precision fp16 \\\n"
                     "      --min-shapes x:1x3x224x224 --max-shapes x:32x3x224x224"}};
    description.add(target_.options(&inputs_));
    description.add({target_.tolerance_option()});
    description.add(inputs_.options());
    return description;
  }

  Status run(Console& console) override {
    check_output_path(output_, target_.files_read(inputs_));
    if (const std::optional<ToleranceResult> result = target_.search(console, inputs_)) {
      if (result->met) save(result->engine, console);
      console.report(*result);
      return result->met ? Status::Success : Status::Inaccurate;
    }
    const Engine engine = target_.open(console);
    if (inputs_.has_files() && !quantizes_activations(engine.options()))
      console.log(LogLevel::Warning, "without --tolerance, build does not use --inputs");
    const Shapes shapes = inputs_.shapes();
    save(engine, console);
    if (console.json) console.report(engine.inspect(shapes), engine.options());
    return Status::Success;
  }

 private:
  void save(const Engine& engine, Console& console) const {
    engine.save(output_);
    console.say(fmt::format("Saved {} (device {}, precision {})", output_, engine.options().device,
                            to_string(engine.options().precision)));
  }

  Target target_;
  InputFlags inputs_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> build_command() { return std::make_unique<Build>(); }

}  // namespace plumb::cli
