#pragma once

#include <functional>
#include <string>

#include "core/file.h"
#include "model/graph.h"

namespace plumb::model {

/// Gives the whole of the file that a tensor's external data names.
using ExternalFiles = std::function<Bytes(const std::string& location)>;

/// Reads, normalises and validates a ModelProto. Tensors borrow from the bytes where those are
/// aligned. Throws FileError for what is not ONNX, and ModelError for what is not valid.
Model read_model(const Bytes& proto, const ExternalFiles& files, std::string origin);

/// Gives the offset at which the caller will store a tensor's bytes.
using Placement = std::function<uint64_t(const Tensor&)>;

/// Writes a ModelProto whose large tensors are external, in the file `location`. Every call of
/// `place` comes before the first of `sink`. Without `place`, all tensors are written inline.
/// A tensor of a type that Plumb lacks keeps only its type.
void write_graph(const Model& model, const Sink& sink, const Placement& place,
                 const std::string& location = "weights");

/// The inverse of write_graph: ids, labels and each node's opset are as they were.
Model read_graph(const Bytes& proto, const Bytes& weights, std::string origin);

/// Reads a TensorProto, as in a .pb file. `name` may be null.
Tensor read_tensor_proto(const Bytes& proto, std::string* name);

}  // namespace plumb::model
