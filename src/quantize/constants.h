#pragma once

#include <string>
#include <unordered_set>

#include "model/graph.h"

namespace plumb::quantization {

/// A model's initializers, and the tensors that exporters leave between one and its layer.
class Constants {
 public:
  explicit Constants(const model::Model& model);

  bool has(const std::string& name) const { return names_.contains(name); }
  /// In its declared type.
  Tensor value(const std::string& name) const;

 private:
  const model::Model& model_;
  std::unordered_set<std::string> names_;
};

}  // namespace plumb::quantization
