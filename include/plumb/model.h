#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "plumb/tensor.h"

namespace plumb {

namespace model {
struct Model;
}

/// An input or output.
struct TensorInfo {
  std::string name;
  DType dtype = DType::F32;
  Shape shape;                         ///< -1 where the size is dynamic.
  std::vector<std::string> dim_names;  ///< One per dimension; empty where the size is fixed.
};

/// A source graph with its weights. Immutable, and cheap to copy.
class PLUMB_API Model {
 public:
  /// Reads an ONNX file. Weights, external ones too, are memory-mapped.
  static Model load(const std::string& path);
  /// Reads a serialised ModelProto, whose external data is looked for in `folder`.
  static Model parse(std::string bytes, const std::string& folder = "");

  /// Writes ONNX atomically; past 2 GB the weights go to `path`.data.
  void save(const std::string& path) const;
  std::string serialize() const;

  /// As declared. An engine reports the inferred ones.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;

  // For Plumb's own layers.
  explicit Model(std::shared_ptr<const model::Model> source) : source_(std::move(source)) {}
  const std::shared_ptr<const model::Model>& source() const { return source_; }

 private:
  std::shared_ptr<const model::Model> source_;
};

}  // namespace plumb
