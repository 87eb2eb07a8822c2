#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/overwrite.h"
#include "cli/quantize_flags.h"
#include "plumb/accuracy.h"
#include "plumb/engine.h"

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

  /// --tolerance as a build flag, which search() obeys.
  Option tolerance_option();

  FilesRead files_read(const InputFlags& inputs) const;

  /// Loads an engine file, or builds an ONNX file. Build flags given with an engine file add to
  /// those that it remembers, and make it build again from its source graph.
  Engine open(Console& console) const;
  /// With --tolerance, searches for the precisions that meet it on the inputs.
  std::optional<ToleranceResult> search(Console& console, const InputFlags& inputs) const;
  /// The engine that search() finds, or else open()'s. Throws Inaccurate if it misses.
  Engine open(Console& console, const InputFlags& inputs) const;

  /// The model, and the options that open() would build it with, without building an ONNX file.
  std::pair<Model, BuildOptions> source(Console& console) const;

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
  const InputFlags* calibration_ = nullptr;
};

}  // namespace plumb::cli
