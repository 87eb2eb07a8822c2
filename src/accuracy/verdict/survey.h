#pragma once

#include <map>
#include <string>

#include "model/graph.h"

namespace plumb::accuracy {

/// What the exact evaluation saw of one tensor.
struct TensorFacts {
  DType declared = DType::F32;
  Shape shape;
  double largest = 0;
  Tensor sample;
  double l2_floor = 0;  ///< Of the sample; known once a floor has been measured.
};
/// Of a graph's inputs, and of each tensor that one of its nodes gives.
using Survey = std::map<std::string, TensorFacts>;

/// The most elements in TensorFacts::sample.
inline constexpr int64_t kSurveySampleSize = 2048;

TensorFacts facts_of(const Tensor& tensor, DType declared);

/// The declared type of a surveyed tensor or an initializer. Any other name counts as an integer.
DType declared_type(const model::Graph& graph, const Survey& survey, const std::string& tensor);
/// Empty if it is neither.
Shape shape_of(const model::Graph& graph, const Survey& survey, const std::string& tensor);
/// Some of its elements, in float64. Undefined if it is neither.
Tensor sample_of(const model::Graph& graph, const Survey& survey, const std::string& tensor);

}  // namespace plumb::accuracy
