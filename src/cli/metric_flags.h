#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/command.h"
#include "plumb/metric.h"

namespace plumb::cli {

/// The flags that name a task's metric, and bound the loss in it.
class MetricFlags {
 public:
  std::vector<Option> options();

  const std::string& labels_file() const { return labels_; }
  /// Nothing without --metric, which the other flags need.
  std::optional<Metric> metric() const;

 private:
  std::string name_;
  std::optional<double> max_loss_;
  std::string labels_;
  std::optional<double> confidence_;
};

}  // namespace plumb::cli
