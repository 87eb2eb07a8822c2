#include <algorithm>

#include "cli/accuracy_flags.h"
#include "cli/commands.h"

namespace plumb::cli {
namespace {

class Explain final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "explain",
        .summary = "Say where the error comes from, why, and which flag cures it",
        .options = {{"--html", &page_, "FILE", "Also write the report as one web page"},
                    {"--bisect", &bisect_, "", "Find the one rewrite or tactic behind a failure"},
                    {"--no-cure", &no_cure_, "", "Do not build more engines to find a cure"}},
        .examples = {"plumb explain model.onnx --precision fp16 --inputs in.npz --html report.html",
                     "plumb explain model.plumb --tolerance 1e-3 --bisect",
                     "plumb explain model.onnx --inputs in.npz --against all_tensors.json"}};
    description.add(flags_.options());
    return description;
  }

  Status run(Console& console) override {
    if (!page_.empty()) check_output_path(page_, flags_.files_read());
    const Explanation result = investigate(console);
    console.report(result);
    if (!page_.empty()) save_html(result, page_);
    const auto faulty = [](const Explanation& run) { return run.first_fault.has_value(); };
    return faulty(result) || std::ranges::any_of(result.others, faulty) ? Status::Inaccurate
                                                                        : Status::Success;
  }

 private:
  Explanation investigate(Console& console) const {
    if (flags_.has_saved_runs()) {
      const auto saved = flags_.saved(console);
      return explain(saved.model, saved.build, saved.runs, {saved.options, false, bisect_},
                     console.monitor());
    }
    const Engine engine = flags_.target().open(console);
    return explain(engine, {flags_.check_options(engine.inputs()), !no_cure_, bisect_},
                   console.monitor());
  }

  AccuracyFlags flags_;
  std::string page_;
  bool bisect_ = false;
  bool no_cure_ = false;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<Explain>(); }

}  // namespace plumb::cli
