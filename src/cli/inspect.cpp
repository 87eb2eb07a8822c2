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
        .options = {inputs_.shapes_option()},
        .examples = {"plumb inspect model.plumb",
                     "plumb inspect model.onnx --precision fp16 --json"}};
    description.add(target_.options());
    return description;
  }

  Status run(Console& console) override {
    const Engine engine = target_.open(console);
    console.report(engine.inspect(inputs_.shapes()), engine.options());
    return Status::Success;
  }

 private:
  Target target_;
  InputFlags inputs_;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace plumb::cli
