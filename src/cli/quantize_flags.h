#pragma once

#include <string>
#include <vector>

#include "cli/command.h"
#include "plumb/quantize.h"

namespace plumb::cli {

/// The flags that quantise a model before it is built, besides --precision.
class QuantizeFlags {
 public:
  std::vector<Option> options();

  bool any() const { return !weights_.empty() || slim_ || !onnx_path_.empty(); }
  bool quantizes(const BuildOptions& build) const;
  const std::string& onnx_path() const { return onnx_path_; }
  int64_t block_size() const { return block_size_; }

  /// The model that is to be built, which --save-onnx has then saved. `files` are to calibrate on.
  Model apply(Model model, const BuildOptions& build, const std::vector<std::string>& files,
              const Shapes& shapes, Console& console) const;
  /// Does what --save-onnx asks, if it is given.
  void save(const Model& model, Console& console) const;

 private:
  std::string weights_;
  int64_t block_size_ = QuantizeOptions().block_size;
  bool slim_ = false;
  std::string onnx_path_;
};

}  // namespace plumb::cli
