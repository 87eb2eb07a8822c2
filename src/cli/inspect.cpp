#include "cli/commands.h"
#include "cli/target.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

class Inspect final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "inspect",
        .summary = "Show inputs, outputs, profile, kernels, tactics, rewrites and memory",
        .examples = {"plumb inspect model.plumb",
                     "plumb inspect model.onnx --precision fp16 --json"}};
    description.add(target_.options(&inputs_));
    description.add(target_.search_options());
    description.add(inputs_.options());
    return description;
  }

  Status run(Console& console) override {
    const Engine engine = target_.open(console, inputs_);
    Shapes shapes = inputs_.shapes();
    for (const Tensors& iteration : inputs_.read(engine.model())) {
      for (const auto& [name, tensor] : iteration) shapes.emplace(name, tensor.shape());
    }
    console.report(engine.inspect(shapes), engine.options());
    return Status::Success;
  }

 private:
  Target target_;
  InputFlags inputs_;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace plumb::cli
