#include "fuzz/fuzz.h"
#include "model/serialize.h"

/// What is read can be written, and reads back with as many nodes.
void plumb::fuzz(const Bytes& input) {
  const auto itself = [&](const std::string&) { return input; };
  const model::Model first = model::read_model(input, itself, "fuzz.onnx");
  std::string written;
  model::write_graph(first, [&](std::string_view part) { written += part; }, nullptr);
  try {
    const model::Model second = model::read_graph(Bytes::adopt(written), {}, "again.onnx");
    require(model::all_nodes(second).size() == model::all_nodes(first).size());
  } catch (const Error& error) {
    throw InternalError(error.what());
  }
}
