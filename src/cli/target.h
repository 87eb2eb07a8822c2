#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/metric_flags.h"
#include "cli/overwrite.h"
#include "cli/quantize_flags.h"
#include "plumb/accuracy.h"
#include "plumb/engine.h"
#include "plumb/precision_search.h"

namespace plumb::cli {

/// The flags that say what to feed a model.
class InputFlags {
 public:
  std::vector<Option> options();
  /// --shapes alone.
  Option shapes_option();

  bool has_files() const { return !files_.empty(); }
  const std::vector<std::string>& files() const { return files_; }
  Shapes shapes() const;
  uint64_t seed() const { return seed_; }

  /// The iterations of the --inputs files; none without the flag.
  std::vector<Tensors> read(const Model& model) const;
  /// The same, or without the flag one seeded set at --shapes.
  std::vector<Tensors> read_or_sample(const Engine& engine) const;
  /// The files' iterations, or seeded sets if --shapes or --seed says which.
  std::vector<Tensors> for_search(const Model& model, BuildOptions options) const;

 private:
  std::vector<std::string> files_;
  std::string shapes_;
  int64_t seed_ = 0;
};

/// TARGET, an ONNX file or an engine file, and the flags that say how to build or load it.
class Target {
 public:
  /// All but --tolerance, whose meaning is each command's own. `calibration`, which must outlive
  /// this, is what 8-bit activations are calibrated on.
  std::vector<Option> options(const InputFlags* calibration = nullptr);

  /// The bounds of a search among precisions: --tolerance as a build flag, and a metric's flags.
  std::vector<Option> search_options();
  /// A metric's flags alone.
  std::vector<Option> metric_options() { return metric_.options(); }
  std::optional<Metric> metric() const { return metric_.metric(); }
  bool is_auto() const { return precision_ == "auto"; }

  FilesRead files_read(const InputFlags& inputs) const;

  /// Loads an engine file, or builds an ONNX file. Build flags given with an engine file add to
  /// those that it remembers, and make it build again from its source graph.
  Engine open(Console& console) const;
  /// With --tolerance, searches for the precisions that meet it on the inputs.
  std::optional<ToleranceResult> search(Console& console, const InputFlags& inputs) const;
  /// What --precision auto finds, which --save-onnx and --plot have then saved. A command that has
  /// a --tolerance of its own gives that.
  PrecisionSearch search_auto(Console& console, const InputFlags& inputs,
                              std::optional<double> tolerance = std::nullopt) const;
  /// The engine that either search finds, or else open()'s. Throws Inaccurate if it misses.
  Engine open(Console& console, const InputFlags& inputs) const;

  /// The model, and the options that open() would build it with, without building an ONNX file.
  std::pair<Model, BuildOptions> source(Console& console) const;
  /// The model before the flags quantise it; nothing if they do not.
  std::optional<Model> unquantized(Console& console) const;

 private:
  std::pair<Model, BuildOptions> source_as_given(Console& console) const;
  Engine load_file(Console& console) const;
  CustomOperators operators() const;
  bool changes_engine() const;
  BuildOptions applied_to(BuildOptions options) const;

  std::string path_;
  std::string device_;
  std::string as_gpu_;
  std::string precision_;
  std::vector<std::string> node_precisions_;
  std::string overflow_;
  std::vector<std::string> state_;
  std::string min_shapes_;
  std::string opt_shapes_;
  std::string max_shapes_;
  std::optional<double> tolerance_;
  bool no_fusion_ = false;
  std::vector<std::string> disable_;
  int threads_ = 0;
  std::string timing_cache_;
  std::string options_file_;
  std::vector<std::string> operator_libraries_;
  bool strict_ = false;
  bool ignore_compiled_ = false;
  QuantizeFlags quantize_;
  MetricFlags metric_;
  std::string plot_path_;
  const InputFlags* calibration_ = nullptr;
};

/// The search's engine, once its report is shown. Throws Inaccurate if it misses its bound.
template <class Search>
Engine engine_of(const Search& result, Console& console) {
  if (!result.met) throw Inaccurate(to_text(result));
  console.say(to_text(result));
  return result.engine;
}

}  // namespace plumb::cli
