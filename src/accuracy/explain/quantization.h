#pragma once

#include "accuracy/explain/diagnose.h"
#include "plumb/accuracy.h"

/// A quantised model that is held to its float original differs from it by design. So its kernels
/// are judged against its own graph, and only then is the difference shared out among its layers.
namespace plumb::accuracy {

bool is_quantized_beside_original(const Model& model, const CheckOptions& options);

/// The options that judge the kernels: without the original, and without the limits meant for it.
ExplainOptions against_own_graph(ExplainOptions options);

/// The run, seen after each product of the original that it can show. Its kernels store only codes,
/// which the original does not have.
Run layer_by_layer(Run run, const model::Model& original);

/// The layer whose quantisation costs the outputs most. It is a fault if the outputs have one.
/// Contributions must be measured. No layer counts as failed afterwards.
Finding find_quantization_cost(Trace& trace);

}  // namespace plumb::accuracy
