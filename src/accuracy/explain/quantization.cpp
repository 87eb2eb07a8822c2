#include "accuracy/explain/quantization.h"

#include <fmt/core.h>

#include <algorithm>

#include "accuracy/explain/contribution.h"
#include "accuracy/verdict/nodes.h"
#include "model/quantized.h"

namespace plumb::accuracy {

bool is_quantized_beside_original(const Model& model, const CheckOptions& options) {
  return options.reference_model && model::is_quantized(*model.source()) &&
         !model::is_quantized(*options.reference_model->source());
}

ExplainOptions against_own_graph(ExplainOptions options) {
  options.reference_model.reset();
  options.limits = {};
  options.output_limits.clear();
  return options;
}

Run layer_by_layer(Run run, const model::Model& original) {
  std::vector<std::string> products;
  for (const model::Node& node : original.graph.nodes) {
    if (is_product(node) && node.has_output(0)) products.push_back(node.outputs[0]);
  }
  Tensors seen = run.outputs;
  seen.merge(run.probe(products, Recomputed::Show));
  std::vector<runtime::Observation> steps;
  for (const model::Node& node : original.graph.nodes) {
    Tensors stored;
    for (const std::string& name : node.outputs) {
      if (seen.contains(name)) stored[name] = seen.at(name);
    }
    if (stored.empty()) continue;
    const DType type = stored.begin()->second.dtype();
    steps.push_back({{.name = node.label, .kind = node.op_type, .precision = type}, stored});
  }
  run.observe = [steps] { return steps; };
  return run;
}

Finding find_quantization_cost(Trace& trace) {
  for (KernelError& layer : trace.kernels()) {
    if (layer.own.passed) continue;
    layer.own.passed = true;
    layer.own.verdict = "quantised";
  }
  const std::vector<size_t> order = by_contribution(trace.kernels());
  if (order.empty()) return find_fault(trace);
  const KernelError& worst = trace.kernels()[order.front()];
  Diagnosis diagnosis{
      worst.kernel.name, Cause::Quantization,
      fmt::format(
          "the quantised graph is computed rightly, and quantising costs most here: '{}' is "
          "{:.2e} from the original's (relative L2), given the same inputs",
          worst.tensor, worst.own.l2_error)};
  // Products whose results have other names in the quantised model are measured with the next.
  for (const model::Node& node : trace.truth().graph.nodes) {
    if (is_product(node) && node.label != diagnosis.node &&
        std::ranges::count(worst.kernel.sources, node.label) > 0)
      diagnosis.suspects.push_back(node.label);
  }
  return {std::move(diagnosis), order.front(), trace.verdict().has_fault()};
}

}  // namespace plumb::accuracy
