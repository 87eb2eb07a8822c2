#include "accuracy/metric/task_check.h"

#include <algorithm>

#include "accuracy/explain/quantization.h"
#include "accuracy/metric/layer_losses.h"
#include "accuracy/metric/scores.h"
#include "accuracy/verdict/verdict.h"
#include "core/fail.h"
#include "core/log.h"
#include "model/quantized.h"

namespace plumb::accuracy {
namespace {

void check_request(const Engine& engine, const CheckOptions& options, const Monitor& monitor) {
  if (options.inputs.empty())
    fail<UsageError>("a metric needs real samples to judge by; give them with --inputs");
  if (any_set(options.limits) || !options.output_limits.empty() || options.sweep)
    fail<UsageError>(
        "a metric goes with --max-loss, not with --tolerance, --atol, --rtol or --sweep");
  if (!options.reference_model && model::is_quantized(*engine.model().source())) {
    log(monitor, LogLevel::Warning,
        "the model is compared with its own quantised graph, so the loss leaves out what "
        "quantisation costs; give the float model with --reference-model");
  }
}

/// An engine's loss over a data set.
class TaskCheck {
 public:
  TaskCheck(const Engine& engine, const CheckOptions& options, const Monitor& monitor)
      : engine_(engine),
        original_(options.reference_model.value_or(engine.model())),
        is_quantized_(is_quantized_beside_original(engine.model(), options)),
        monitor_(monitor) {
    check_request(engine, options, monitor);
    const Engine baseline = build_in_fp32(original_, engine.options(), monitor);
    metric_ = completed(options.metric.value_or(Metric()), baseline);
    batches_ = make_data_set(baseline, options.inputs, metric_, monitor);
    const Scores scores = score(engine, batches_, &metric_, monitor);
    loss_ = scores.loss(confidence());
    worst_batch_ = scores.worst_batch();
  }

  bool is_quantized() const { return is_quantized_; }
  const Tensors& worst_inputs() const { return batches_[worst_batch_].inputs; }

  MetricResult result(bool wrong_kernel) const {
    MetricResult result{metric_.kind, metric_.output, metric_.max_loss, loss_};
    result.wrong_kernel = wrong_kernel;
    if (is_quantized_) result.quantization_loss = quantization_loss(wrong_kernel);
    return result;
  }

  /// `kernels` is the verdict against float64.
  CheckVerdict verdict(CheckVerdict kernels) const {
    if (kernels == CheckVerdict::Failed || !metric_.max_loss) return kernels;
    if (loss_.value > *metric_.max_loss) return CheckVerdict::Failed;
    const bool is_shown = !metric_.confidence || loss_.upper_bound <= *metric_.max_loss;
    return is_shown ? CheckVerdict::Passed : CheckVerdict::Inconclusive;
  }

  std::vector<LayerLoss> layer_losses() const {
    return measure_layer_losses(engine_.model(), original_, engine_.options(), batches_, monitor_);
  }

 private:
  double confidence() const { return metric_.confidence.value_or(kUsualConfidence); }

  Loss quantization_loss(bool wrong_kernel) const {
    BuildOptions options = engine_.options();
    const bool is_in_fp32 =
        options.device == "cpu" && options.node_precisions.empty() &&
        (options.precision == Precision::INT8 || options.precision == Precision::FP32);
    if (is_in_fp32 && !wrong_kernel) return loss_;
    // The same kernel might be wrong in fp32 too.
    if (wrong_kernel) options.device = "reference";
    return score(build_in_fp32(engine_.model(), options, monitor_), batches_, &metric_, monitor_)
        .loss(confidence());
  }

  const Engine& engine_;
  Model original_;
  bool is_quantized_;
  const Monitor& monitor_;
  Metric metric_;
  std::vector<Batch> batches_;
  Loss loss_;
  size_t worst_batch_ = 0;
};

/// For a model whose graph another tool has rearranged: from the reference, on one set of inputs.
std::vector<LayerLoss> layer_losses_by_reference(const Engine& engine,
                                                 const ExplainOptions& options,
                                                 const Monitor& monitor) {
  std::vector<LayerLoss> layers;
  for (const KernelError& layer : explain(engine, options, monitor).kernels) {
    if (layer.contribution > 0) layers.push_back({{layer.kernel.name}, layer.contribution});
  }
  return ranked(std::move(layers));
}

}  // namespace

CheckResult check_task(const Engine& engine, const CheckOptions& options, const Monitor& monitor) {
  const TaskCheck task(engine, options, monitor);
  CheckResult result = check(engine, {.inputs = {task.worst_inputs()}}, monitor);
  result.metric = task.result(result.verdict == CheckVerdict::Failed);
  result.verdict = task.verdict(result.verdict);
  result.passed = result.verdict == CheckVerdict::Passed;
  return result;
}

Explanation explain_task(const Engine& engine, const ExplainOptions& options,
                         const Monitor& monitor) {
  const TaskCheck task(engine, options, monitor);
  ExplainOptions worst{{.inputs = {task.worst_inputs()}}, options.find_cure, options.bisect};
  Explanation result = explain(engine, worst, monitor);
  MetricResult metric = task.result(result.verdict == CheckVerdict::Failed);
  result.verdict = task.verdict(result.verdict);
  if (task.is_quantized() && !metric.wrong_kernel) {
    worst.reference_model = options.reference_model;
    worst.find_cure = worst.bisect = false;
    metric.layers = task.layer_losses();
    if (metric.layers.empty()) metric.layers = layer_losses_by_reference(engine, worst, monitor);
  }
  // If quantisation alone would do no harm, the engine's own rounding has to answer for the loss.
  const bool is_by_rounding = result.verdict == CheckVerdict::Failed && metric.quantization_loss &&
                              metric.quantization_loss->value < metric.loss.value / 2;
  if (!metric.layers.empty() && !is_by_rounding) {
    const LayerLoss& costliest = metric.layers.front();
    result.diagnosis = {costliest.nodes.front(),
                        Cause::Quantization,
                        fmt::format("the kernels are right, and this layer makes {:.0f}% of the "
                                    "error that quantisation adds",
                                    100 * costliest.share),
                        {costliest.nodes.begin() + 1, costliest.nodes.end()}};
    result.trials.clear();
    result.first_fault.reset();
    if (result.verdict == CheckVerdict::Failed) result.first_fault = costliest.nodes.front();
  }
  result.metric = std::move(metric);
  return result;
}

}  // namespace plumb::accuracy
