#include "accuracy/verdict/survey.h"

#include <cmath>

#include "accuracy/verdict/compare.h"
#include "core/align.h"

namespace plumb::accuracy {

TensorFacts facts_of(const Tensor& tensor, DType declared) {
  return {declared, tensor.shape(), largest_magnitude(tensor, HUGE_VAL),
          sample_of(tensor, kSurveySampleSize)};
}

DType declared_type(const model::Graph& graph, const Survey& survey, const std::string& tensor) {
  if (const auto facts = survey.find(tensor); facts != survey.end()) return facts->second.declared;
  const auto constant = graph.initializers.find(tensor);
  return constant == graph.initializers.end() ? DType::I64 : constant->second.dtype();
}

Shape shape_of(const model::Graph& graph, const Survey& survey, const std::string& tensor) {
  if (const auto facts = survey.find(tensor); facts != survey.end()) return facts->second.shape;
  const auto constant = graph.initializers.find(tensor);
  return constant == graph.initializers.end() ? Shape() : constant->second.shape();
}

Tensor sample_of(const model::Graph& graph, const Survey& survey, const std::string& tensor) {
  if (const auto facts = survey.find(tensor); facts != survey.end()) return facts->second.sample;
  const auto constant = graph.initializers.find(tensor);
  if (constant == graph.initializers.end()) return {};
  return sample_of(aligned(constant->second), kSurveySampleSize);
}

}  // namespace plumb::accuracy
