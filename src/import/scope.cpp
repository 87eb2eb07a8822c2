#include "core/log.h"
#include "core/text.h"
#include "import/call.h"
#include "import/operators.h"
#include "import/random_bits.h"
#include "model/limits.h"

namespace plumb::import {
namespace {

std::string describe_operands(const Call& call) {
  constexpr size_t kMost = 8;
  std::vector<std::string> parts;
  for (size_t i = 0; i < std::min(call.operands().size(), kMost); ++i) {
    const Expr x = call.operands()[i].tensor;
    if (!x) continue;
    parts.push_back(fmt::format("'{}' is {}{}", printable(call.node().inputs[i]),
                                to_string(x.dtype()), to_string(x.dims())));
  }
  return parts.empty() ? "" : "; " + join(parts, ", ");
}

std::string with_node(const model::Node& node, const Error& error) {
  const std::string text = error.what();
  return text.starts_with(node.describe()) ? text : node.describe() + ": " + text;
}

Operands import_call(const Call& call) {
  const model::Node& node = call.node();
  try {
    Operands results = importer_for(node)(call);
    for (size_t i = results.size(); i < node.outputs.size(); ++i)
      if (call.wants(i)) fail<ModelError>("the operator has no output {}", i);
    for (const Operand& result : results) {
      if (result.tensor && result.tensor.rank() > model::limits::kRank)
        fail<ModelError>("a result has {} dimensions; the limit is {}", result.tensor.rank(),
                         model::limits::kRank);
    }
    return results;
  } catch (const Located<UnsupportedError>&) {
    throw;
  } catch (const Located<ModelError>&) {
    throw;
  } catch (const UnsupportedError& error) {
    throw Located<UnsupportedError>(with_node(node, error));
  } catch (const ModelError& error) {
    throw Located<ModelError>(with_node(node, error) + describe_operands(call));
  } catch (const InputError& error) {  // Arithmetic on sizes overflowed.
    throw Located<ModelError>(with_node(node, error) + describe_operands(call));
  }
}

}  // namespace

const Operand& Scope::bind(const std::string& name, const Operand& operand) {
  if (outer_ == nullptr && operand.tensor) operand.tensor.value()->names.push_back(name);
  return names_[name] = operand;
}

const Operand& Scope::find(const std::string& name) {
  if (const auto found = names_.find(name); found != names_.end()) return found->second;
  if (const auto found = graph_.initializers.find(name); found != graph_.initializers.end())
    return bind(name, emitter_.weight(found->second));
  if (outer_ == nullptr) fail<ModelError>("tensor '{}' is not defined", printable(name));
  return outer_->find(name);
}

void Scope::import_node(const model::Node& node) {
  poll(monitor_);
  emitter_.set_origin({{node.id}, node.describe()});
  const Operands results = import_call(Call(*this, node));
  for (size_t i = 0; i < node.outputs.size(); ++i)
    if (node.has_output(i)) bind(node.outputs[i], results[i]);
}

Operands Scope::run(const NamedOperands& inputs) {
  for (const auto& [name, operand] : inputs) bind(name, operand);
  for (const model::Node& node : graph_.nodes) {
    if (!node.dead) import_node(node);
  }
  Operands outputs;
  for (const model::ValueInfo& output : graph_.outputs) outputs.push_back(find(output.name));
  return outputs;
}

Operands Scope::run_subgraph(const model::Graph& graph, const Operands& inputs, Expr trip) {
  if (inputs.size() != graph.inputs.size())
    fail<ModelError>("the subgraph has {} inputs, not {}", graph.inputs.size(), inputs.size());
  NamedOperands named;
  for (size_t i = 0; i < inputs.size(); ++i) named.emplace_back(graph.inputs[i].name, inputs[i]);
  const Emitter::Origin origin = emitter_.origin();
  Scope inner(emitter_, graph, this, monitor_);
  inner.trip_ = trip;
  Operands outputs = inner.run(named);
  emitter_.set_origin(origin);
  return outputs;
}

Expr Scope::random_key() const {
  if (outer_ == nullptr) return emitter_.random_key();
  const Expr next = outer_->random_key() + 1.0;
  return mix_bits(trip_ ? next + cast(trip_, DType::U64) : next);
}

}  // namespace plumb::import
