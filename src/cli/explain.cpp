#include <algorithm>

#include "cli/accuracy_flags.h"
#include "cli/commands.h"
#include "plumb/error.h"
#include "plumb/options_file.h"

namespace plumb::cli {
namespace {

class Explain final : public Command {
 public:
  Description describe() override {
    Description description{
        .name = "explain",
        .summary = "Say where the error comes from, why, and which flag cures it",
        .options = {{"--html", &page_, "FILE", "Also write the report as one web page"},
                    {"--save-cure", &cure_file_, "FILE", "Write the cure, for --options FILE"},
                    {"--bisect", &bisect_, "", "Find the one rewrite or tactic behind a failure"},
                    {"--no-cure", &no_cure_, "", "Do not build more engines to find a cure"}},
        .examples = {"plumb explain model.onnx --precision fp16 --inputs in.npz --html report.html",
                     "plumb explain model.onnx --precision fp16 --save-cure cure.json",
                     "plumb explain model.plumb --tolerance 1e-3 --bisect",
                     "plumb explain model.onnx --inputs in.npz --against all_tensors.json"}};
    description.add(flags_.options());
    description.add(flags_.metric_options());
    return description;
  }

  Status run(Console& console) override {
    if (!page_.empty()) check_output_path(page_, flags_.files_read());
    if (!cure_file_.empty()) check_cure_file();
    const Explanation result = investigate(console);
    console.report(result);
    if (!page_.empty()) save_html(result, page_);
    if (!cure_file_.empty()) save_cure(result, console);
    const auto passed = [](const Explanation& run) { return run.verdict == CheckVerdict::Passed; };
    return passed(result) && std::ranges::all_of(result.others, passed) ? Status::Success
                                                                        : Status::Inaccurate;
  }

 private:
  void check_cure_file() const {
    if (flags_.has_saved_runs() || (no_cure_ && !bisect_)) {
      throw UsageError(
          "--save-cure needs a search for a cure, and there is none with --against or --no-cure");
    }
    if (cure_file_ == page_) throw UsageError("--save-cure and --html name the same file");
    check_output_path(cure_file_, flags_.files_read());
  }

  void save_cure(const Explanation& result, Console& console) const {
    if (result.trials.empty() || !result.trials.back().cured) {
      console.log(LogLevel::Warning,
                  "'" + cure_file_ + "' was not written, since " +
                      (result.first_fault ? "no cure was found" : "there is no fault to cure"));
      return;
    }
    write_options(cure_file_, result.trials.back().options);
    console.say("Saved the cure; build with --options " + cure_file_);
  }

  Explanation investigate(Console& console) const {
    if (flags_.has_saved_runs()) {
      const auto saved = flags_.saved(console);
      return explain(saved.model, saved.build, saved.runs, {saved.options, false, bisect_},
                     console.monitor());
    }
    const auto [engine, options] = flags_.open(console);
    return explain(engine, {options, !no_cure_, bisect_}, console.monitor());
  }

  AccuracyFlags flags_;
  std::string page_;
  std::string cure_file_;
  bool bisect_ = false;
  bool no_cure_ = false;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<Explain>(); }

}  // namespace plumb::cli
