#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/graph.h"
#include "plumb/monitor.h"

/// Evaluates the ONNX graph as written, in float64. It shares no importer, shape rule or kernel
/// with the compiler.
namespace plumb::reference {

/// A float operand that a node is about to read, or a result that it has just given.
struct RoundingSite {
  const model::Node& node;
  const std::vector<Shape>& operands;  ///< The shapes of all that the node reads.
  const std::string& tensor;
  DType declared;
  bool is_result;
};

struct Options {
  /// Called with each tensor that a node of the main graph gives (floats as float64), and the type
  /// declared for it. It may replace the tensor, and later nodes then read the replacement.
  std::function<void(const model::Node& node, const std::string& name, DType declared,
                     Tensor& value)>
      on_tensor;
  int threads = 0;
  Monitor monitor;
  /// If set, imitates a narrower format: it gives the values to use in place of those at the site.
  /// Arithmetic on sizes is left as it is.
  std::function<Tensor(const RoundingSite& site, const Tensor& values)> rounding;
  bool watches_subgraphs = false;  ///< on_tensor gets their tensors too.
  /// See model/random.h. By default random nodes draw as in a new context's first call.
  uint64_t random_key = 0;
  /// on_tensor can do without the tensors between attention's two products, where they are large.
  /// Those are then computed in blocks, as they are when there is no on_tensor.
  bool may_omit_scores = false;
  /// Called in place of on_tensor for each tensor so omitted.
  std::function<void(const std::string& name, DType declared, const Shape& shape,
                     const Tensor& first_row)>
      on_omitted;
};

/// Throws UnsupportedError, listing every node that the reference cannot evaluate.
void check_supported(const model::Model& model);

/// The graph's outputs, floats as float64. A tensor is freed after its last use. `inputs` may
/// include optional ones.
Tensors evaluate(const model::Model& model, const Tensors& inputs, const Options& options = {});

}  // namespace plumb::reference
