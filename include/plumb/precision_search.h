#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plumb/engine.h"
#include "plumb/metric.h"
#include "plumb/quantize.h"

// What `--precision auto` does. Times are measured on the device that the engine is built for.
namespace plumb {

struct PrecisionSearchOptions {
  /// Half of them, drawn by lot, calibrate and steer the search. The rest only validate it. Without
  /// any, a tolerance is met on seeded data, and no activation is quantised.
  std::vector<Tensors> inputs;
  /// Give a metric with its max_loss, or else a tolerance: the largest max|got - exact| /
  /// max|exact| of any output.
  std::optional<Metric> metric;
  std::optional<double> tolerance;
  int64_t block_size = QuantizeOptions().block_size;
};

enum class TrialOutcome : uint8_t {
  Chosen,
  Slower,   ///< Than the chosen one. Its loss may not have been measured.
  Missed,   ///< On the inputs of the search.
  TooNear,  ///< Its loss there is within the bound, but on other inputs it well may not be.
  FailedValidation,  ///< On the held-out inputs.
  Overflowed,
};
/// "chosen", "slower", "missed", "too_near", "failed_validation" or "overflowed".
PLUMB_API std::string_view to_string(TrialOutcome outcome);

/// An engine that the search built.
struct PrecisionTrial {
  std::string name;  ///< "fp16", "int4 weights", or for a mix "17 int8, 4 fp16".
  double milliseconds = 0;
  /// On the inputs of the search, or on as many of them as it took to rule it out.
  std::optional<Loss> loss;
  std::optional<Loss> validation;
  TrialOutcome outcome = TrialOutcome::Slower;
};

/// What a layer got. Layers that read the same tensor count as one.
struct LayerPrecision {
  std::vector<std::string> nodes;
  std::string precision;  ///< A float precision, "int8", "fp8", "int8 weights" or "int4 weights".
  std::string reason;
};

struct PrecisionSearch {
  /// Its model() is the quantised graph. If the bound is not met, the fp32 engine.
  Engine engine;
  bool met = false;
  std::string metric;  ///< As to_string(MetricKind) gives it, or "error" for a tolerance.
  double bound = 0;
  Shapes shapes;  ///< What the times are for.
  std::vector<PrecisionTrial> trials;
  size_t chosen = 0;  ///< An index of `trials`.
  std::vector<LayerPrecision> layers;
  std::vector<std::string> notes;  ///< What was not tried, and why.
};

/// The fastest engine that the search finds within the bound, among each single precision and mixes
/// of them by layer. `build.precision` is not used. Nodes that `build.node_precisions` gives a
/// float type keep it. Times are taken at `build.opt_shapes`, or else at the inputs' median size.
PLUMB_API PrecisionSearch search_precisions(const Model& model, const BuildOptions& build,
                                            const PrecisionSearchOptions& options,
                                            const Monitor& monitor = {});

PLUMB_API std::string to_text(const PrecisionSearch& result);
PLUMB_API std::string to_json(const PrecisionSearch& result);
/// A plot of each trial's time against its loss.
PLUMB_API std::string to_svg(const PrecisionSearch& result);

}  // namespace plumb
