#include "cli/commands.h"
#include "cli/target.h"
#include "plumb/io.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

class Run final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "run",
        .summary = "Run a model, and summarise or save its outputs",
        .options = {{"--save-outputs", &outputs_path_, "FILE",
                     "Write the outputs and taps: .npz, .npy, .bin or Polygraphy .json"},
                    {"--save-inputs", &inputs_path_, "FILE", "Write the inputs, likewise"},
                    {"--tap", &taps_, "TENSOR", "Also keep an inner tensor of the source graph"},
                    {"--tap-stats", &statistics_taps_, "TENSOR",
                     "Show only an inner tensor's statistics"}},
        .examples = {"plumb run model.plumb --inputs in.npz --save-outputs out.npz",
                     "plumb run model.onnx --shapes x:8x3x224x224 --tap /layer1/Relu_output_0"}};
    description.add(target_.options(&inputs_));
    description.add(target_.search_options());
    description.add(inputs_.options());
    return description;
  }

  Status run(Console& console) override {
    if (!outputs_path_.empty()) check_output_path(outputs_path_, target_.files_read(inputs_));
    if (!inputs_path_.empty()) check_output_path(inputs_path_, target_.files_read(inputs_));
    const Engine engine = target_.open(console, inputs_);
    const std::vector<Tensors> inputs = inputs_.read_or_sample(engine);
    Context context = engine.create_context();
    context.set_seed(inputs_.seed());
    for (const std::string& name : statistics_taps_) origins_[name] = context.tap(name, true);
    for (const std::string& name : taps_) origins_[name] = context.tap(name);

    std::vector<Tensors> outputs;
    std::vector<std::vector<TensorSummary>> summaries;
    for (const Tensors& iteration : inputs) {
      Tensors& results = outputs.emplace_back(context.run(iteration));
      for (const std::string& name : taps_) results[name] = context.fetch(name);
      summaries.push_back(summarize_run(engine, context, results));
    }
    if (!inputs_path_.empty()) write_inputs(inputs_path_, inputs);
    if (!outputs_path_.empty()) write_outputs(outputs_path_, outputs);
    console.report(summaries);
    return Status::Success;
  }

 private:
  std::vector<TensorSummary> summarize_run(const Engine& engine, Context& context,
                                           const Tensors& results) const {
    std::vector<TensorSummary> summaries;
    for (const TensorInfo& output : engine.outputs()) {
      if (!results.contains(output.name)) continue;  // It is state, and stayed in the context.
      summaries.push_back(summarize(output.name, results.at(output.name)));
    }
    for (const auto& [name, origin] : origins_) {
      summaries.push_back(
          results.contains(name)
              ? summarize(name, results.at(name))
              : TensorSummary{.name = name, .statistics = context.tap_statistics(name)});
      summaries.back().origin = origin;
    }
    return summaries;
  }

  Target target_;
  InputFlags inputs_;
  std::string outputs_path_;
  std::string inputs_path_;
  std::vector<std::string> taps_;
  std::vector<std::string> statistics_taps_;
  std::map<std::string, TapOrigin> origins_;
};

}  // namespace

std::unique_ptr<Command> run_command() { return std::make_unique<Run>(); }

}  // namespace plumb::cli
