#include <fmt/core.h>

#include <cmath>

#include "plumb/report.h"
#include "report/json.h"
#include "report/table.h"

namespace plumb {
namespace {

using report::Json;

TapStatistics statistics_of(std::span<const double> values) {
  TapStatistics result{.count = std::ssize(values)};
  int64_t finite = 0;
  double sum = 0;
  double squares = 0;
  for (const double value : values) {
    result.nan_count += std::isnan(value);
    result.inf_count += std::isinf(value);
    if (!std::isfinite(value)) continue;
    if (finite == 0 || value < result.min) result.min = value;
    if (finite == 0 || value > result.max) result.max = value;
    sum += value;
    squares += value * value;
    ++finite;
  }
  if (finite > 0) {
    result.mean = sum / double(finite);
    result.rms = std::sqrt(squares / double(finite));
  }
  return result;
}

std::string table_text(const std::vector<TensorSummary>& run) {
  report::Table table(
      {"tensor", "type", "shape", ">min", ">max", ">mean", ">rms", ">NaN", ">Inf", ""});
  const auto number = [](double value) { return fmt::format("{:.6g}", value); };
  for (const auto& [name, info, origin, statistics] : run) {
    table.add({name, info ? std::string(to_string(info->dtype)) : "",
               info ? shape_text(*info) : fmt::format("{} values", statistics.count),
               number(statistics.min), number(statistics.max), number(statistics.mean),
               number(statistics.rms), std::to_string(statistics.nan_count),
               std::to_string(statistics.inf_count),
               origin ? fmt::format("tap, {}", to_string(*origin)) : ""});
  }
  return table.text();
}

Json summary_json(const TensorSummary& tensor) {
  const TapStatistics& statistics = tensor.statistics;
  Json::Object fields{{"count", statistics.count},
                      {"nan_count", statistics.nan_count},
                      {"inf_count", statistics.inf_count},
                      {"min", statistics.min},
                      {"max", statistics.max},
                      {"mean", statistics.mean},
                      {"rms", statistics.rms}};
  if (tensor.info) {
    fields.emplace_back("dtype", to_string(tensor.info->dtype));
    fields.emplace_back("shape", tensor.info->shape);
  }
  if (tensor.origin) fields.emplace_back("origin", to_string(*tensor.origin));
  return fields;
}

Json run_json(const std::vector<TensorSummary>& run) {
  Json::Object outputs;
  Json::Object taps;
  for (const TensorSummary& tensor : run) {
    (tensor.origin ? taps : outputs).emplace_back(tensor.name, summary_json(tensor));
  }
  return Json::Object{{"outputs", outputs}, {"taps", taps}};
}

}  // namespace

std::string_view to_string(TapOrigin origin) {
  if (origin == TapOrigin::Stored) return "stored";
  return origin == TapOrigin::Fused ? "fused" : "recomputed";
}

TensorSummary summarize(const std::string& name, const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::F64);
  return {.name = name,
          .info = TensorInfo{.name = name, .dtype = tensor.dtype(), .shape = tensor.shape()},
          .statistics = statistics_of(wide.values<double>())};
}

std::string to_text(const std::vector<std::vector<TensorSummary>>& runs) {
  std::string text;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (runs.size() > 1) text += fmt::format("Iteration {}\n", i);
    text += table_text(runs[i]);
  }
  return text;
}

std::string to_json(const std::vector<std::vector<TensorSummary>>& runs) {
  return Json(Json::Object{{"iterations", Json::each(runs, run_json)}}).dump();
}

}  // namespace plumb
