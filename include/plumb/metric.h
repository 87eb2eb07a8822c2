#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plumb/tensor.h"

// What a narrower precision loses on a task, over a data set. A sample is one index of an output's
// first axis. Classes lie along the last axis up to rank 3, and else along axis 1.
namespace plumb {

enum class MetricKind : uint8_t {
  /// The share of samples whose class changes or, with labels, the fall in accuracy. An output of
  /// integers is taken to hold the classes themselves.
  Top1,
  Cosine,  ///< 1 less the cosine of the angle between the two outputs of a sample.
  /// The Kullback-Leibler divergence from the original's classes, in nats. Outputs are logits,
  /// unless the original's sum to 1.
  KL,
  Function,
};
/// "top1", "cosine", "kl" or "function".
PLUMB_API std::string_view to_string(MetricKind kind);

/// Gives the loss of each sample of one call, or one loss for them all; 0 means that nothing is
/// lost. `expected` are the original's outputs. `labels` is undefined if there are none.
using LossFunction = std::function<std::vector<double>(const Tensors& got, const Tensors& expected,
                                                       const Tensor& labels)>;

struct Metric {
  MetricKind kind = MetricKind::Top1;
  std::string output;  ///< The one to judge; the model's first if this is empty.
  LossFunction function;
  /// For Top1 and Function: the right class of each sample (or of each of its positions), in the
  /// order of the inputs. Top1 leaves out a negative one.
  std::vector<int64_t> labels;
  std::optional<double> max_loss;  ///< The most that the mean loss may be.
  /// If given, the samples must show with this confidence that the loss on others like them is
  /// within max_loss. Otherwise it is enough that their own mean is.
  std::optional<double> confidence;
};

/// Takes "top1", "cosine" or "kl", or "OUTPUT:top1". Throws UsageError.
PLUMB_API Metric parse_metric(std::string_view text);

/// Reads whole numbers from an .npy file, an .npz file of one array, or a text file that has them
/// between spaces, commas or line ends. Throws FileError.
PLUMB_API std::vector<int64_t> read_labels(const std::string& path);

struct Loss {
  double value = 0;  ///< The samples' mean. Under a tolerance, their largest error.
  int64_t sample_count = 0;
  /// With `confidence`, the mean of all samples like these is at most this. Under a tolerance, that
  /// share of further inputs is expected to stay below it.
  double upper_bound = 0;
  double confidence = 0;
  /// For Top1 with labels.
  std::optional<double> accuracy;
  std::optional<double> original_accuracy;
};

/// What quantising one layer costs. Layers that read the same tensor count as one.
struct LayerLoss {
  std::vector<std::string> nodes;
  double error = 0;  ///< The relative L2 error of the judged outputs if it alone is quantised.
  double share = 0;  ///< Of the sum of the squares of all the layers' errors.
};

struct MetricResult {
  MetricKind kind = MetricKind::Top1;
  std::string output;
  std::optional<double> max_loss;
  Loss loss;
  /// For a quantised model beside its original: the loss if the quantised graph is computed rightly
  /// and in fp32. The rest of `loss` comes from the engine's rounding, or from a wrong kernel.
  std::optional<Loss> quantization_loss;
  /// Whether a kernel failed against float64, on the inputs that lose most.
  bool wrong_kernel = false;
  std::vector<LayerLoss> layers;  ///< From explain(): the costliest first.
};

}  // namespace plumb
