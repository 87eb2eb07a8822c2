#pragma once

#include "plumb/accuracy.h"
#include "report/json.h"

namespace plumb::accuracy {

/// A loss in the metric of this name: "1.2%" for top1, else "3.40e-03".
std::string loss_figure(double loss, std::string_view metric);
/// The figure, with the number of samples and the upper bound.
std::string loss_text(const Loss& loss, std::string_view metric);
report::Json loss_json(const std::optional<Loss>& loss);

/// What check and explain say of a metric.
std::string task_text(const MetricResult& result, const std::string& subject, CheckVerdict verdict);
report::Json task_json(const std::optional<MetricResult>& result);

}  // namespace plumb::accuracy
