#include "cli/accuracy_flags.h"
#include "cli/commands.h"
#include "plumb/error.h"
#include "plumb/io.h"

namespace plumb::cli {
namespace {

class Reduce final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "reduce",
        .summary = "Shrink a failing model to the few nodes that still fail",
        .options = {{"-o,--output", &output_, "FILE",
                     "The model to write; small.onnx gets its inputs in small.inputs.npz", true}},
        .examples = {
            "plumb reduce model.onnx --precision fp16 --inputs in.npz -o small.onnx",
            "plumb reduce model.onnx --inputs in.npz --against all_tensors.npz -o small.onnx"}};
    description.add(flags_.options());
    return description;
  }

  Status run(Console& console) override {
    check_output_path(output_, flags_.files_read());
    for (const char* suffix : {kInputs, kAgainst, kReference})
      check_output_path(beside(suffix), flags_.files_read());
    const Reduction result = shrink(console);
    console.report(result);
    if (!result.failed) return Status::Success;
    result.model.save(output_);
    console.say("Saved " + output_);
    const auto announced = [&](const char* suffix, const char* flag) {
      const std::string path = beside(suffix);
      console.say("  with " + std::string(flag) + " " + path);
      return path;
    };
    write_inputs(announced(kInputs, "--inputs"), {result.inputs});
    if (!result.saved.empty()) write_outputs(announced(kAgainst, "--against"), {result.saved});
    if (result.reference_model)
      result.reference_model->save(announced(kReference, "--reference-model"));
    return Status::Success;
  }

 private:
  static constexpr const char* kInputs = ".inputs.npz";
  static constexpr const char* kAgainst = ".against.npz";
  static constexpr const char* kReference = ".reference.onnx";

  std::string beside(const char* suffix) const {
    return output_.substr(0, output_.size() - (output_.ends_with(".onnx") ? 5 : 0)) + suffix;
  }

  Reduction shrink(Console& console) const {
    if (flags_.has_saved_runs()) {
      const auto saved = flags_.saved(console);
      if (saved.runs.size() > 1) throw UsageError("reduce takes one --against file");
      return reduce(saved.model, saved.build, saved.runs.front(), saved.options, console.monitor());
    }
    const auto [model, options] = flags_.target().source(console);
    return reduce(model, options, flags_.check_options(model), console.monitor());
  }

  AccuracyFlags flags_;
  std::string output_;
};

}  // namespace

std::unique_ptr<Command> reduce_command() { return std::make_unique<Reduce>(); }

}  // namespace plumb::cli
