#include "cli/metric_flags.h"

#include "plumb/error.h"

namespace plumb::cli {

std::vector<Option> MetricFlags::options() {
  const char* group = "Task metric";
  return {{"--metric", &name_, "[OUTPUT:]NAME", "top1, cosine or kl, over all of --inputs", false,
           group},
          {"--max-loss", &max_loss_, "L", "The most that the mean loss may be", false, group},
          {"--labels", &labels_, "FILE", "Each sample's class, to bound the fall in top1 accuracy",
           false, group},
          {"--confidence", &confidence_, "C", "Insist that the samples show the bound so surely",
           false, group}};
}

std::optional<Metric> MetricFlags::metric() const {
  if (name_.empty()) {
    if (max_loss_ || confidence_ || !labels_.empty())
      throw UsageError("--max-loss, --labels and --confidence need --metric top1, cosine or kl");
    return std::nullopt;
  }
  Metric metric = parse_metric(name_);
  metric.max_loss = max_loss_;
  metric.confidence = confidence_;
  if (!labels_.empty()) metric.labels = read_labels(labels_);
  return metric;
}

}  // namespace plumb::cli
