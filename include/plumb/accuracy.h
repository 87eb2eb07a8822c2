#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plumb/engine.h"
#include "plumb/metric.h"

// How far results are from the exact ones, and why. "Exact" is the source graph evaluated in
// float64, and a tensor's error is max|got - exact| / max|exact|.
namespace plumb {

/// What a tensor must meet. With none of these set, its error is held against the rounding floor:
/// the error that rounding to the engine's precision explains.
struct Limits {
  std::optional<double> tolerance;  ///< The largest error.
  /// An element fails if |got - exact| > atol + rtol · |exact|.
  std::optional<double> atol;
  std::optional<double> rtol;
};

struct CheckOptions {
  /// If empty, seeded data: at `shapes` if those are given, else across the engine's dynamic sizes.
  std::vector<Tensors> inputs;
  Shapes shapes;
  uint64_t seed = 0;
  bool sweep = false;  ///< Go across the dynamic sizes even if inputs or shapes are given.

  /// For float outputs. Integers must be equal, ties aside, unless output_limits names them.
  Limits limits;
  std::map<std::string, Limits> output_limits;

  /// Take the exact results from this model and not from the engine's own: the original of a model
  /// that another tool has changed. Tensors are matched by name.
  std::optional<Model> reference_model;

  /// The time to spend on going across the dynamic sizes, which may be infinite. Given inputs and
  /// shapes are always checked.
  double seconds = 20;

  /// If the engine keeps state, check() also judges this many calls in a row on one context. Given
  /// inputs that leave the state out are such a sequence themselves.
  int64_t steps = 4;

  /// For check and explain of an engine: judge the mean loss over all of `inputs`, beside the
  /// original (reference_model, or else the engine's own graph) in fp32. Only the inputs that lose
  /// most are then compared with float64, to tell whether the kernels are right.
  std::optional<Metric> metric;
};

/// Tensors that another runtime computed: outputs, inner tensors or both, by their source names.
struct SavedRun {
  std::string name;
  std::vector<Tensors> iterations;  ///< One for each of CheckOptions::inputs.
};

enum class CheckVerdict : uint8_t {
  Passed,
  Failed,
  Inconclusive,  ///< Nothing was found wrong, but the result was not shown to be right either.
};
/// "passed", "failed" or "inconclusive".
PLUMB_API std::string_view to_string(CheckVerdict verdict);

enum class InconclusiveCause : uint8_t {
  EmptyOutput,  ///< Seeded data gave nothing to compare.
  HighFloor,    ///< The rounding floor is so high that any result would meet it.
  LargeError,   ///< The error is over a tenth, though the precision explains it.
};
/// "empty_output", "high_floor" or "large_error".
PLUMB_API std::string_view to_string(InconclusiveCause cause);

/// Some of a tensor's elements, such as a channel or a sample, that are wrong by their own measure.
struct FailedPart {
  std::string name;    ///< "index 4 of axis 1".
  int axis = -1;       ///< Negative if the elements were chosen by their magnitude.
  int64_t index = -1;  ///< The first that it takes along the axis.
  int64_t count = 1;   ///< How many parts of this kind fail. This one is the worst.
  double error = 0;    ///< max|got - exact| / max|exact|, both within the part.
  double floor = 0;
};

/// One tensor beside its exact value.
struct Comparison {
  /// Of |got - exact| / max|exact|. Bin i counts those up to kThresholds[i]; the last, the rest.
  static constexpr std::array kThresholds = {0.0,  1e-8, 1e-7, 1e-6, 1e-5,
                                             1e-4, 1e-3, 1e-2, 1e-1, 1.0};

  bool passed = true;   ///< False if it failed, and if it is inconclusive.
  std::string verdict;  ///< Why, in words.

  DType dtype = DType::F32;
  Shape shape;
  Shape exact_shape;
  double exact_max = 0;  ///< Of the finite magnitudes.
  double exact_rms = 0;

  /// Infinite if the shapes differ, or if one side has an Inf or NaN that the other lacks.
  double error = 0;
  double l2_error = 0;  ///< ‖got - exact‖ / ‖exact‖.
  /// These leave out the elements that are not finite.
  double max_absolute = 0;
  double mean_absolute = 0;
  double rms_absolute = 0;
  double max_relative = 0;  ///< Element by element, where the exact value is not 0.
  double cosine = 1;
  /// The error and the L2 error that rounding alone explains.
  double floor = 0;
  double l2_floor = 0;

  Shape worst_index;
  double worst_got = 0;
  double worst_exact = 0;
  /// The index with the largest sum of squared errors: along the last axis up to rank 3, else along
  /// axis 1. Negative if there is no error, or the rank is under 2.
  int64_t worst_channel = -1;

  int64_t unequal_count = 0;
  int64_t nan_count = 0;
  int64_t inf_count = 0;
  int64_t exact_nan_count = 0;
  int64_t exact_inf_count = 0;
  std::array<int64_t, kThresholds.size() + 1> histogram{};

  std::optional<InconclusiveCause> inconclusive;
  std::optional<FailedPart> failed_part;
  double absolute_floor = 0;  ///< `floor` in the units of the values, as `max_absolute` is.
};

/// A discrete choice (an ArgMax, a TopK, a comparison, a rounding) that differs from the exact one
/// only where the candidates are too close to tell apart. The exact result then follows it.
struct Tie {
  std::string node;
  int64_t count = 0;  ///< The elements that differ.
};

struct CheckedCase {
  Shapes shapes;
  bool passed = true;
  double error = 0;     ///< The largest of its float outputs'.
  std::string failure;  ///< The first reason for not passing.
  std::vector<Tie> ties;
  CheckVerdict verdict = CheckVerdict::Passed;
};

struct CheckResult {
  std::string subject;  ///< The device and the precision, or a saved run's name.
  bool passed = true;   ///< Whether `verdict` is Passed.
  std::vector<CheckedCase> cases;
  std::map<std::string, Comparison> outputs;  ///< Each in its worst case.

  /// Given several saved runs, the fields above are the first's, but the verdict is the worst.
  std::vector<CheckResult> others;
  std::string nearest;  ///< The run with the least error.

  CheckVerdict verdict = CheckVerdict::Passed;
  std::vector<Shapes> left_out;  ///< The shapes that CheckOptions::seconds left no time for.
  std::optional<MetricResult> metric;
};

PLUMB_API CheckResult check(const Engine& engine, const CheckOptions& options = {},
                            const Monitor& monitor = {});

/// Judges other runtimes' tensors. Of `build`, only the precisions that those ran in and the
/// threads matter. Without CheckOptions::inputs, the runs must hold the inputs too.
PLUMB_API CheckResult check(const Model& model, const BuildOptions& build,
                            const std::vector<SavedRun>& runs, const CheckOptions& options = {},
                            const Monitor& monitor = {});

enum class Cause : uint8_t {
  Rounding,
  Overflow,
  Underflow,
  Cancellation,
  SmallVariance,  ///< Beside the mean, or beside epsilon.
  FlippedChoice,
  WrongKernel,
  Quantization,  ///< The kernels are right, and the quantised model differs from its original.
};
/// "rounding", "small_variance" and so on.
PLUMB_API std::string_view to_string(Cause cause);

/// One kernel, or the nodes between two saved tensors.
struct KernelError {
  KernelInfo kernel;
  std::string tensor;  ///< Of those that it stores, the one furthest from its floor.
  /// Against the reference fed this kernel's actual inputs.
  Comparison own;
  /// What the error would be had this kernel been exact.
  double inherited_error = 0;
  /// Against the exact value, beside what rounding all the way from the inputs explains.
  double total_error = 0;
  double total_l2_error = 0;
  double total_l2_floor = 0;
  /// The L2 error that its own error causes in the outputs. In a large model it is measured for
  /// runs of kernels, and shared out among them by their own errors.
  double contribution = 0;
  bool contribution_measured = false;  ///< For this kernel alone.
};

struct Diagnosis {
  std::string node;
  Cause cause = Cause::Rounding;
  std::string detail;
  std::vector<std::string> suspects;  ///< All the nodes that the evidence cannot tell from `node`.
};

/// A change of build options, and what came of trying it.
struct Trial {
  std::vector<std::string> flags;  ///< Command-line arguments, to add to those of the build.
  BuildOptions options;
  bool cured = false;
  double error = 0;
};

/// The magnitudes of a stored tensor's exact values, zeros and infinities aside.
struct TensorRange {
  std::string tensor;
  int64_t kernel = 0;         ///< The one that stores it, as an index of Explanation::kernels.
  DType stored = DType::F32;  ///< The type that the kernel stores it in.
  double low = 0;             ///< The first percentile, from a sample.
  double median = 0;          ///< From a sample.
  double largest = 0;
};

struct ExplainOptions : CheckOptions {
  bool find_cure = true;
  bool bisect = false;  ///< Search all rewrites and tactics for the one behind a failure.
};

struct Explanation {
  std::string subject;
  /// Of the case that is explained: the first that fails, or else the first.
  Shapes shapes;
  std::map<std::string, Comparison> outputs;
  std::vector<Tie> ties;
  std::vector<KernelError> kernels;  ///< In the order they run.

  std::optional<std::string> first_fault;  ///< A source node.
  /// Of the first fault, or without one, of the largest contribution.
  Diagnosis diagnosis;
  std::vector<Trial> trials;  ///< If one cured the fault, it is the last.
  /// With `bisect`: the rewrite or tactic to disable, or empty if no single one is to blame.
  std::optional<std::string> culprit;

  /// As in CheckResult.
  std::vector<Explanation> others;
  std::string nearest;

  /// Of this run alone. A faulty kernel makes it Failed, even if the outputs pass.
  CheckVerdict verdict = CheckVerdict::Passed;
  std::string model;  ///< The name of the model's file, or else of its graph.
  std::vector<TensorRange> ranges;
  std::optional<MetricResult> metric;
};

PLUMB_API Explanation explain(const Engine& engine, const ExplainOptions& options = {},
                              const Monitor& monitor = {});
PLUMB_API Explanation explain(const Model& model, const BuildOptions& build,
                              const std::vector<SavedRun>& runs, const ExplainOptions& options = {},
                              const Monitor& monitor = {});

struct WidenedNodes {
  std::vector<std::string> nodes;
  std::string reason;
  Precision precision = Precision::FP32;
};

struct ToleranceResult {
  /// If the tolerance is not met, the fp32 engine.
  Engine engine;
  bool met = false;
  double tolerance = 0;
  double initial_error = 0;                ///< With the options as given.
  double error = 0;                        ///< On the inputs that the search used.
  std::optional<double> validation_error;  ///< On those that it did not.
  int search_inputs = 0;
  int validation_inputs = 0;
  std::vector<WidenedNodes> widened;  ///< What is kept wide.
  double widened_work = 0;            ///< Their share of the estimated time in fp32.
  int builds = 0;
};

/// The fastest mix of options.precision and wider ones that the search finds whose error is within
/// `tolerance`. Of several sets of inputs, the last third are held out to validate it; one that
/// misses joins the search. Without any, it uses seeded data.
PLUMB_API ToleranceResult build_to_tolerance(const Model& model, const BuildOptions& options,
                                             double tolerance, const std::vector<Tensors>& inputs,
                                             const Monitor& monitor = {});

/// A small model that fails as the large one did, when it is built with `options`.
struct Reduction {
  bool failed = false;  ///< If not, there was nothing to reduce, and `model` is the whole.
  Model model;
  Tensors inputs;
  BuildOptions options;
  std::string failure;
  int64_t original_nodes = 0;
  std::vector<std::string> nodes;
  /// The same part of CheckOptions::reference_model, or of the saved run.
  std::optional<Model> reference_model;
  Tensors saved;
};

/// A failure is a failed check, an error over a tenth that makes it inconclusive, a fault that
/// explain finds, or an internal error of Plumb's.
PLUMB_API Reduction reduce(const Model& model, const BuildOptions& build,
                           const CheckOptions& options = {}, const Monitor& monitor = {});
/// Cuts as closely round the first fault as the saved tensors allow.
PLUMB_API Reduction reduce(const Model& model, const BuildOptions& build, const SavedRun& run,
                           const CheckOptions& options = {}, const Monitor& monitor = {});

PLUMB_API std::string to_text(const CheckResult& result);
PLUMB_API std::string to_json(const CheckResult& result);
PLUMB_API std::string to_text(const Explanation& result);
PLUMB_API std::string to_json(const Explanation& result);
/// One page that needs no other file.
PLUMB_API std::string to_html(const Explanation& result);
PLUMB_API void save_html(const Explanation& result, const std::string& path);
PLUMB_API std::string to_text(const ToleranceResult& result);
PLUMB_API std::string to_json(const ToleranceResult& result);
PLUMB_API std::string to_text(const Reduction& result);
PLUMB_API std::string to_json(const Reduction& result);

}  // namespace plumb
