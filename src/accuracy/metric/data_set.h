#pragma once

#include <vector>

#include "plumb/engine.h"
#include "plumb/metric.h"

namespace plumb::accuracy {

/// The inputs of one call, with what the original model makes of them.
struct Batch {
  Tensors inputs;
  Tensors expected;  ///< The outputs that are judged.
  Tensor labels;     ///< I64, or undefined.
};

/// The model in fp32 on this device, and otherwise with default options.
Engine build_in_fp32(const Model& model, const BuildOptions& like, const Monitor& monitor);

/// Random operators draw the same numbers at each such call.
Tensors run_repeatably(Context& context, const Tensors& inputs);

/// The metric with its output named. Throws UsageError if its fields do not fit one another, or
/// the engine.
Metric completed(Metric metric, const Engine& engine);

/// Runs the original on all the inputs. A set that holds a whole data set is first cut into batches
/// of the size that `original` is tuned for. Without a metric, all outputs are judged.
std::vector<Batch> make_data_set(const Engine& original, const std::vector<Tensors>& inputs,
                                 const std::optional<Metric>& metric, const Monitor& monitor);

}  // namespace plumb::accuracy
