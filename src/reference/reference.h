#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/graph.h"
#include "plumb/monitor.h"

/// Evaluates the ONNX graph as written, in float64. It shares no importer, shape rule or kernel
/// with the compiler.
namespace plumb::reference {

/// The significand lengths, hidden bit included, that a node's floats are rounded to. Their range
/// stays that of float64.
struct Rounding {
  int operand_bits = 53;
  int result_bits = 53;
};

struct Options {
  /// Called with each tensor that a node of the main graph gives (floats as float64), and the type
  /// declared for it. It may replace the tensor, and later nodes then read the replacement.
  std::function<void(const model::Node& node, const std::string& name, DType declared,
                     Tensor& value)>
      on_tensor;
  int threads = 0;
  Monitor monitor;
  /// If set, imitates a narrower format. `declared` is the type of the operand or result
  /// being rounded. Arithmetic on sizes is left as it is.
  std::function<Rounding(const model::Node& node, const std::vector<Shape>& operands,
                         DType declared)>
      rounding;
  bool watches_subgraphs = false;  ///< on_tensor gets their tensors too.
  /// See model/random.h. By default random nodes draw as in a new context's first call.
  uint64_t random_key = 0;
};

/// Throws UnsupportedError, listing every node that the reference cannot evaluate.
void check_supported(const model::Model& model);

/// The graph's outputs, floats as float64. A tensor is freed after its last use. `inputs` may
/// include optional ones.
Tensors evaluate(const model::Model& model, const Tensors& inputs, const Options& options = {});

/// Floats, as float64, rounded to nearest even with `bits` of significand.
Tensor round_significands(const Tensor& tensor, int bits);

}  // namespace plumb::reference
