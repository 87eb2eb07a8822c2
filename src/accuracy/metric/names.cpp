#include "core/fail.h"
#include "plumb/metric.h"

namespace plumb {

std::string_view to_string(MetricKind kind) {
  switch (kind) {
    case MetricKind::Top1: return "top1";
    case MetricKind::Cosine: return "cosine";
    case MetricKind::KL: return "kl";
    case MetricKind::Function: break;
  }
  return "function";
}

Metric parse_metric(std::string_view text) {
  const size_t split = text.rfind(':');
  for (const MetricKind kind : {MetricKind::Top1, MetricKind::Cosine, MetricKind::KL}) {
    if (text.substr(split + 1) == to_string(kind))
      return {kind, std::string(split == text.npos ? "" : text.substr(0, split))};
  }
  fail<UsageError>(
      "unknown metric '{}'; choose top1, cosine or kl, or one of an output as OUTPUT:kl", text);
}

}  // namespace plumb
