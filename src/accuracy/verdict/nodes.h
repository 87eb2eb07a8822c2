#pragma once

#include <string>
#include <vector>

#include "model/graph.h"

/// What the analysis knows about operators.
namespace plumb::accuracy {

/// By model::operator_name.
bool is_one_of(const model::Node& node, std::initializer_list<std::string_view> types);

/// A convolution, a matrix product, attention or a recurrent layer.
bool is_product(const model::Node& node);
/// A Fourier transform, which counts as a product too.
bool is_transform(const model::Node& node);
/// Divides by a deviation or a length, and has an epsilon.
bool is_norm(const model::Node& node);
/// Sums many elements, but is neither of the above.
bool is_reduction(const model::Node& node);
/// A reduction over whole axes.
bool is_long_sum(const model::Node& node);
/// A scatter that adds or multiplies the updates which meet in one place.
bool is_accumulating_scatter(const model::Node& node);
/// A product or a sum with no division or library function in it, and so exact on small integers.
bool only_adds_and_multiplies(const model::Node& node);
/// Implemented by an approximation that is good to a few units in the last place.
bool is_approximated(const model::Node& node);
/// A function that runtimes compute from values near 1, so that its error does not shrink as its
/// result nears zero.
bool has_flat_tail(const model::Node& node);
bool is_comparison(const model::Node& node);
/// Makes some elements zero, with a jump between those and the rest.
bool is_gate(const model::Node& node);
/// Interpolates an image at coordinates that it computes.
bool is_resampling(const model::Node& node);
/// Whether the operand tells such a node where to sample, and is not an image.
bool is_coordinate(const model::Node& node, const std::string& operand);
/// One of TensorRT's suppression plugins, whose outputs are a count and padded lists of detections.
bool gives_detections(const model::Node& node);
/// Gives its first operand's elements in their order, if perhaps in another type or shape.
bool keeps_elements(const model::Node& node);

/// The type that a Cast gives; fp32 for one that Plumb lacks.
DType cast_type(const model::Node& node);

/// How many products go into each element of the result; 1 for a node that is not a product.
int64_t summed_terms(const model::Node& node, const std::vector<Shape>& operands);

std::vector<std::string> labels_of(const model::Graph& graph);
/// Null if the tensor is an input or an initializer.
const model::Node* producer_of(const model::Graph& graph, const std::string& tensor);
/// Whether a node of the graph has the tensor as an input.
bool is_read(const model::Graph& graph, const std::string& tensor);
/// The tensors of the graph that depend on none of its inputs are those not in this list.
std::vector<std::string> tensors_from_inputs(const model::Graph& graph);

}  // namespace plumb::accuracy
