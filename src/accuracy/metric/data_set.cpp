#include "accuracy/metric/data_set.h"

#include <algorithm>
#include <cmath>

#include "accuracy/metric/sample_losses.h"
#include "accuracy/metric/statistics.h"
#include "accuracy/verdict/compare.h"
#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "quantize/batches.h"
#include "reference/array.h"

namespace plumb::accuracy {
namespace {

Tensors rows_between(Tensors set, int64_t begin, int64_t end) {
  for (auto& [name, tensor] : set) tensor = reference::slice(tensor, 0, begin, end - begin);
  return set;
}

/// The extent of the first axis, if all the inputs share it and the model leaves it open; else 0.
int64_t open_rows(const Tensors& set, const Engine& engine) {
  int64_t rows = 0;
  for (const TensorInfo& input : engine.inputs()) {
    const auto given = set.find(input.name);
    if (given == set.end() || given->second.rank() < 2 || input.shape.empty() ||
        input.shape[0] >= 0 || (rows != 0 && rows != given->second.shape()[0]))
      return 0;
    rows = given->second.shape()[0];
  }
  return set.size() == engine.inputs().size() ? rows : 0;
}

/// Whether the second batch gives the same results without the first, as steps in time would not.
bool rows_are_samples(const Tensors& set, int64_t batch, const Engine& engine) {
  constexpr double kRounding = 1e-3;
  const Tensors alone = engine.run(rows_between(set, batch, 2 * batch));
  return std::ranges::all_of(engine.run(rows_between(set, 0, 2 * batch)), [&](const auto& output) {
    const auto& [name, both] = output;
    return both.rank() > 0 && both.shape()[0] == 2 * batch &&
           compare(reference::slice(both, 0, batch, batch), alone.at(name)).error < kRounding;
  });
}

std::vector<Tensors> in_batches(const std::vector<Tensors>& sets, const Engine& engine,
                                const Monitor& monitor) {
  std::vector<Tensors> batches;
  for (const Tensors& set : sets) {
    const int64_t rows = sets.size() == 1 ? open_rows(set, engine) : 0;
    const int64_t size = rows > 0 ? engine.complete_shapes().begin()->second.at(0) : 0;
    if (size > 0 && rows >= 2 * size && rows_are_samples(set, size, engine)) {
      log(monitor, LogLevel::Note,
          "taking {} samples in batches of {}; --opt-shapes sets another size", rows, size);
      for (int64_t row = 0; row < rows; row += size)
        batches.push_back(rows_between(set, row, std::min(row + size, rows)));
      continue;
    }
    const int64_t count = quantization::batches_in(set, engine.inputs());
    for (int64_t k = 0; k < count; ++k) batches.push_back(quantization::batch_of(set, k, count));
  }
  return batches;
}

/// Whether the output is a list with an entry for each of the inputs' samples.
bool is_by_sample(const Tensor& output, const Tensors& inputs) {
  return output.rank() == 1 && std::ranges::all_of(inputs, [&](const auto& input) {
           return input.second.rank() >= 2 && input.second.shape()[0] == output.count();
         });
}

void check_judgeable(const Tensor& output, const Tensors& inputs, const Metric& metric) {
  if (output.count() == 0) fail<InputError>("output '{}' is empty", metric.output);
  if (compare(output, output).nan_count > 0)
    fail<InputError>("output '{}' has NaN even in fp32", metric.output);
  const bool has_scores = is_float(output.dtype());
  if (metric.kind != MetricKind::Top1 && !has_scores) {
    fail<UsageError>("output '{}' holds {}, and {} needs floats; name another, as OUTPUT:NAME",
                     metric.output, to_string(output.dtype()), to_string(metric.kind));
  }
  const int64_t values =
      metric.kind == MetricKind::Cosine ? output.count() / samples_in(output) : classes_in(output);
  if (has_scores && (values < 2 || is_by_sample(output, inputs))) {
    fail<UsageError>(
        "output '{}' is {}, with one value for each sample, so {} would miss any loss; give a "
        "tolerance, or in Python a function",
        metric.output, to_string(output.shape()), to_string(metric.kind));
  }
}

/// Labels in the wrong order would make every engine look as good as the original.
void warn_of_chance_accuracy(const std::vector<Batch>& batches, const Metric& metric,
                             const Monitor& monitor) {
  std::vector<double> wrong;
  for (const Batch& batch : batches) {
    const auto shares =
        shares_wrong(batch.expected.at(metric.output), batch.labels.values<int64_t>());
    wrong.insert(wrong.end(), shares.begin(), shares.end());
  }
  if (wrong.empty()) fail<UsageError>("every label is negative, which leaves its sample out");
  const Tensor& output = batches.front().expected.at(metric.output);
  const double chance = is_float(output.dtype()) ? 1 / static_cast<double>(classes_in(output)) : 0;
  const double accuracy = 1 - Moments(wrong).mean;
  if (accuracy > chance + 0.15 * (1 - chance)) return;
  log(monitor, LogLevel::Warning,
      "even in fp32 only {:.1f}% of the labels are met; they must count from 0, in the order of "
      "the inputs (in a folder, '10.npz' comes before '2.npz')",
      100 * accuracy);
}

void share_out_labels(std::vector<Batch>& batches, const Metric& metric) {
  const auto needed_by = [&](const Batch& batch) {
    const Tensor& output = batch.expected.at(metric.output);
    return metric.kind == MetricKind::Top1 ? positions_in(output) : samples_in(output);
  };
  int64_t needed = 0;
  for (const Batch& batch : batches) needed += needed_by(batch);
  if (needed != std::ssize(metric.labels)) {
    fail<UsageError>("there are {} labels, but output '{}' needs {} for these inputs",
                     metric.labels.size(), metric.output, needed);
  }
  auto next = metric.labels.begin();
  for (Batch& batch : batches) {
    const std::vector<int64_t> labels(next, next + needed_by(batch));
    next += std::ssize(labels);
    batch.labels = reference::vector_of(labels);
    const Tensor& output = batch.expected.at(metric.output);
    if (metric.kind == MetricKind::Top1 && is_float(output.dtype()) &&
        std::ranges::max(labels) >= classes_in(output)) {
      fail<UsageError>("a label is {}, but output '{}' has the classes 0 to {}",
                       std::ranges::max(labels), metric.output, classes_in(output) - 1);
    }
  }
}

}  // namespace

Engine build_in_fp32(const Model& model, const BuildOptions& like, const Monitor& monitor) {
  return build(model,
               {.device = like.device,
                .precision = Precision::FP32,
                .opt_shapes = like.opt_shapes.empty() ? like.min_shapes : like.opt_shapes,
                .threads = like.threads},
               {.cancelled = monitor.cancelled});
}

Tensors run_repeatably(Context& context, const Tensors& inputs) {
  context.set_seed(0);
  return context.run(inputs);
}

Metric completed(Metric metric, const Engine& engine) {
  if ((metric.kind == MetricKind::Function) != static_cast<bool>(metric.function))
    fail<UsageError>("a metric has a function if, and only if, that is its kind");
  if (!metric.labels.empty() && !metric.function && metric.kind != MetricKind::Top1)
    fail<UsageError>("labels serve the metric top1, and not {}", to_string(metric.kind));
  if (metric.max_loss && !(*metric.max_loss >= 0))
    fail<UsageError>("the largest loss is {}, but must not be negative", *metric.max_loss);
  if (metric.kind == MetricKind::Top1 && metric.max_loss >= 1.0)
    fail<UsageError>("the largest loss in top1 is a share, so write 1% as 0.01");
  if (metric.confidence && !(*metric.confidence >= 0.5 && *metric.confidence < 1))
    fail<UsageError>("the confidence is {}, but must be from 0.5 to below 1", *metric.confidence);
  std::vector<std::string> names;
  for (const TensorInfo& output : engine.outputs()) names.push_back(output.name);
  if (metric.output.empty()) metric.output = names.at(0);
  if (std::ranges::count(names, metric.output) == 0) {
    fail<UsageError>("the metric is of '{}', but the outputs are: {}", metric.output,
                     join(names, ", "));
  }
  return metric;
}

std::vector<Batch> make_data_set(const Engine& original, const std::vector<Tensors>& inputs,
                                 const std::optional<Metric>& metric, const Monitor& monitor) {
  std::vector<Tensors> sets = in_batches(inputs, original, monitor);
  std::vector<Batch> batches;
  Context context = original.create_context();
  for (Tensors& set : sets) {
    report_progress(monitor, "running the original", std::ssize(batches), std::ssize(sets));
    try {
      Tensors outputs = run_repeatably(context, set);
      if (metric && !metric->function) {
        outputs = {{metric->output, outputs.at(metric->output)}};
        check_judgeable(outputs.at(metric->output), set, *metric);
      }
      batches.push_back({std::move(set), std::move(outputs)});
    } catch (const InputError& error) {
      fail<InputError>("input {} (counting from 1): {}", batches.size() + 1, error.what());
    }
  }
  if (!metric || metric->labels.empty()) return batches;
  share_out_labels(batches, *metric);
  if (metric->kind == MetricKind::Top1) warn_of_chance_accuracy(batches, *metric, monitor);
  return batches;
}

}  // namespace plumb::accuracy
