#pragma once

#include "bindings.h"
#include "plumb/metric.h"

namespace plumb::python {

/// From plumb.metrics.Metric, which must outlive the result, or from None.
std::optional<Metric> metric_of(nb::handle metric);

}  // namespace plumb::python
