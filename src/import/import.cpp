#include "import/import.h"

#include "core/text.h"
#include "import/inputs.h"
#include "import/operators.h"
#include "import/tidy.h"

namespace plumb::import {
namespace {

void add_results(ir::Graph& graph, const model::Graph& source, const Operands& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const model::ValueInfo& info = source.outputs[i];
    const Expr x = outputs[i].tensor;
    if (!x) fail<UnsupportedError>("output '{}' is not a tensor", printable(info.name));
    if (info.dtype && *info.dtype != x.dtype())
      fail<ModelError>("output '{}' is declared as {}, but the model computes it as {}",
                       printable(info.name), to_string(*info.dtype), to_string(x.dtype()));
    graph.add_result(x.value());
  }
}

/// Gives nothing if what it learned calls for another pass.
std::unique_ptr<ir::Graph> import_once(const model::Graph& source, Inputs& inputs, Symbols& symbols,
                                       const Request& request, Signature& signature) {
  auto graph = std::make_unique<ir::Graph>();
  symbols.begin_pass();
  Emitter emitter(symbols, *graph, signature.overturned);
  emitter.fuses_recurrence = request.fuses_recurrence;
  emitter.specializes_branch = request.specializes_branch;
  try {
    add_results(*graph, source,
                Scope(emitter, source, nullptr, request.monitor).run(inputs.declare(emitter)));
  } catch (const Restart&) {
    return nullptr;
  } catch (const NeedsValues& needs) {
    if (!symbols.merged()) inputs.expose(needs);
    return nullptr;
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    if (!symbols.merged()) throw;
  }
  if (symbols.learned() || symbols.merged()) return nullptr;
  tidy(*graph, emitter);
  signature.guesses = emitter.guesses();
  signature.takes_random_key = emitter.takes_random_key();
  return graph;
}

/// Throws the error of sizes that do not fit as the fault of whoever chose them.
[[noreturn]] void blame(const ModelError& error, const Request& request, const Symbols& symbols) {
  const std::string values = symbols.describe_example();
  const std::string text = error.what() + (values.empty() ? "" : "; here " + values);
  if (request.example != nullptr) fail<InputError>("the inputs do not fit the model: {}", text);
  if (symbols.risky_guess()) throw NeedsExample(text);
  throw ModelError(text);
}

}  // namespace

Module import_model(const model::Model& model, const Request& request) {
  check_supported(model);
  Symbols symbols;
  Inputs inputs(model.graph, request, symbols);
  Module module;
  if (request.example != nullptr) module.signature.overturned = request.example->overturned;
  try {
    // Each further pass has fewer symbols, tighter bounds or more inputs exposed, so this ends.
    while (!module.graph)
      module.graph = import_once(model.graph, inputs, symbols, request, module.signature);
  } catch (const UnsupportedError&) {
    throw;
  } catch (const ModelError& error) {
    blame(error, request, symbols);
  }
  module.signature.inputs = inputs.signature();
  symbols.complete(module.signature);
  return module;
}

}  // namespace plumb::import
