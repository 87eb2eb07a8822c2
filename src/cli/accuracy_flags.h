#pragma once

#include <string>
#include <vector>

#include "cli/target.h"
#include "plumb/accuracy.h"

namespace plumb::cli {

/// What check, explain and reduce share: the target, the inputs, the verdict, and saved runs.
class AccuracyFlags {
 public:
  std::vector<Option> options();
  std::vector<Option> metric_options() { return target_.metric_options(); }

  const Target& target() const { return target_; }
  FilesRead files_read() const;
  bool has_saved_runs() const { return !against_.empty(); }

  CheckOptions check_options(const Model& model) const;

  /// The engine to judge, and how. A metric, or a search's tolerance, holds a model that the flags
  /// quantise to the model as it was given.
  std::pair<Engine, CheckOptions> open(Console& console) const;

  struct Saved {
    Model model;
    BuildOptions build;
    std::vector<SavedRun> runs;
    CheckOptions options;
  };
  /// The --against files, with the inputs that they were computed from.
  Saved saved(Console& console) const;

 private:
  Target target_;
  InputFlags inputs_;
  bool sweep_ = false;
  double seconds_ = CheckOptions().seconds;
  int64_t steps_ = CheckOptions().steps;
  std::vector<std::string> tolerances_;
  std::vector<std::string> atols_;
  std::vector<std::string> rtols_;
  std::vector<std::string> against_;
  std::string reference_model_;
};

}  // namespace plumb::cli
