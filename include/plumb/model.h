#pragma once

#include <map>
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

/// The keys and values that a model's author stored in it, such as class names or an alphabet.
using Metadata = std::map<std::string, std::string>;

/// What an ONNX file says of itself. A text that the file lacks is empty.
struct ModelProperties {
  std::string producer_name;  ///< The exporter: "pytorch".
  std::string producer_version;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  int64_t version = 0;  ///< The author's own number for the model.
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
  /// The inputs that have a default value in the file, and so are not among inputs(). A call may
  /// give them. The first that does compiles a variant, in which they are not constants.
  std::vector<TensorInfo> optional_inputs() const;

  const Metadata& metadata() const;
  ModelProperties properties() const;

  // For Plumb's own layers.
  explicit Model(std::shared_ptr<const model::Model> source) : source_(std::move(source)) {}
  const std::shared_ptr<const model::Model>& source() const { return source_; }

 private:
  std::shared_ptr<const model::Model> source_;
};

}  // namespace plumb
