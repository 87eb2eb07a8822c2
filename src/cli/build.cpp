#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/target.h"
#include "plumb/headroom.h"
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
        .examples = {
            "plumb build model.onnx -o model.plumb",
            "plumb build model.onnx -o model.plumb --precision fp16 --inputs in.npz",
            ("plumb build model.onnx -o model.plumb --precision fp16 --tolerance 1e-3 "
             "--inputs in.npz"),
            "plumb build model.onnx -o model.plumb --precision int8 --inputs samples/",
            ("plumb build model.onnx -o model.plumb --precision auto --inputs samples/ \\\n"
             "      --metric top1 --max-loss 0.01"),
            ("plumb build model.onnx -o model.plumb --precision fp16 \\\n"
             "      --min-shapes x:1x3x224x224 --max-shapes x:32x3x224x224")}};
    description.add(target_.options(&inputs_));
    description.add(target_.search_options());
    description.add(inputs_.options());
    return description;
  }

  Status run(Console& console) override {
    check_output_path(output_, target_.files_read(inputs_));
    if (target_.is_auto()) return finish(target_.search_auto(console, inputs_), console);
    if (const auto result = target_.search(console, inputs_)) return finish(*result, console);
    const Engine engine = inputs_.has_files() ? build_for_inputs(console) : target_.open(console);
    const Shapes shapes = inputs_.shapes();
    save(engine, console);
    if (console.json) console.report(engine.inspect(shapes), engine.options());
    return Status::Success;
  }

 private:
  template <class Search>
  Status finish(const Search& result, Console& console) const {
    if (result.met) save(result.engine, console);
    console.report(result);
    return result.met ? Status::Success : Status::Inaccurate;
  }

  Engine build_for_inputs(Console& console) const {
    const auto [model, options] = target_.source(console);
    if (quantizes_activations(options)) return build(model, options, console.monitor());
    const HeadroomResult result =
        build_with_headroom(model, options, inputs_.read(model), console.monitor());
    if (!result.uses_fp16 && result.further_plans == 0) {
      console.log(LogLevel::Warning,
                  "without --tolerance, build does not use --inputs: nothing is stored in fp16, "
                  "and they need no further plan");
    }
    return result.engine;
  }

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
