#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "model/graph.h"
#include "plumb/error.h"
#include "plumb/monitor.h"

/// ONNX to IR.
///
/// Where the meaning of a node hangs on something that cannot be proved of the symbolic sizes (two
/// sizes being equal or one being 1, a slice's end lying inside, an If on a size), the importer
/// takes the likely case and records it in the Signature. Inputs that break a signature are
/// imported again with those inputs as the example: that gives either a second variant of the
/// program, or an error that names the node whose operands do not fit.
///
/// Where it hangs on a size that depends on data, the importer guesses, and the program checks the
/// guess as it runs. If that fails, the model is imported again with the guess overturned.
namespace plumb::import {

/// The inputs that one import is right for.
struct Signature {
  struct Input {
    std::string name;
    /// The first dimension that is a bare symbol binds it, within its bounds; every other is
    /// checked.
    ir::Type type;
    /// If not empty, one entry per element of this integer input, bound or checked likewise.
    Dims elements;
    /// If defined, the import used these values as constants, and the input must equal them.
    Tensor fixed;
  };
  struct Guard {
    Condition condition;
    std::string reason;
  };

  /// In the order of the graph's parameters: the model's required inputs, then those of its
  /// optional ones that the example gives.
  std::vector<Input> inputs;
  std::vector<Guard> guards;  ///< Over the symbols that the inputs bind.
  int symbol_count = 0;       ///< Of the whole module, data-dependent ones too.
  /// Values that satisfy the signature: the example's, the opt shapes', or small ones. Those of
  /// data-dependent symbols are guesses.
  Bindings typical;
  std::map<std::string, std::string> guesses;  ///< Their names, by the message of their Require.
  std::set<std::string> overturned;
  /// The graph has one more parameter, a U64 scalar: model::random::key_of_call().
  bool takes_random_key = false;
};

struct Module {
  std::unique_ptr<ir::Graph> graph;  ///< Its results are the model's outputs, in order.
  Signature signature;
};

/// The actual inputs of a call.
struct Example {
  Shapes shapes;
  /// An input's values, copied from the device if need be.
  std::function<Tensor(const std::string& name)> values;
  std::set<std::string> overturned;  ///< Names of guesses.
};

struct Request {
  Shapes min_shapes;
  Shapes opt_shapes;
  Shapes max_shapes;
  /// If given, the signature accepts it, or the import throws InputError to say why it cannot run.
  const Example* example = nullptr;
  Monitor monitor;
  /// Whether a recurrent node may be one operator, and not a loop. If empty, all may.
  std::function<bool(const ir::Sources&)> fuses_recurrence;
  /// Whether an If on a Bool input becomes one of its branches, with a guard on that input's value.
  /// If empty, none does.
  std::function<bool(const ir::Sources&)> specializes_branch;
};

/// Thrown, when there is no example, if the program's very structure hangs on an input's values (a
/// reduction whose axes are an input) or rank. The model is compiled when its inputs are known.
class NeedsExample : public Error {
 public:
  using Error::Error;
};

/// Throws UnsupportedError, which lists every unsupported node, or ModelError.
Module import_model(const model::Model& model, const Request& request);

struct OperatorSupport {
  std::string name;
  int first_opset = 1;
  std::string limits;  ///< What is refused; empty if nothing.
};
std::vector<OperatorSupport> supported_operators();

}  // namespace plumb::import
