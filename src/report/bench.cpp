#include <fmt/core.h>

#include <algorithm>

#include "plumb/report.h"
#include "report/format.h"
#include "report/table.h"

namespace plumb {
namespace {

using report::Json;

double per_second(double amount, double milliseconds) {
  return milliseconds > 0 ? amount * 1000 / milliseconds : 0;
}

std::string rate_text(double rate, double ceiling, std::string_view unit) {
  if (rate == 0) return "-";
  const std::string text = report::with_prefix(rate, unit);
  return ceiling > 0 ? fmt::format("{} {:3.0f}%", text, 100 * rate / ceiling) : text;
}

std::string profile_text(const BenchResult& result) {
  std::multimap<double, const KernelInfo*, std::greater<>> slowest_first;
  double total = 0;
  for (const KernelTime& time : result.kernels) {
    slowest_first.emplace(time.milliseconds, &time.kernel);
    total += time.milliseconds;
  }
  report::Table table({">ms", ">share", ">arithmetic", ">memory", "kernel", "tactic", "sources"});
  for (const auto& [ms, kernel] : slowest_first) {
    table.add({fmt::format("{:.4f}", ms), fmt::format("{:.1f}%", total > 0 ? 100 * ms / total : 0),
               rate_text(per_second(kernel->flops, ms), result.peak_flops, "FLOP/s"),
               rate_text(per_second(kernel->bytes, ms), result.peak_bytes_per_second, "B/s"),
               kernel->name, kernel->tactic, report::brief_list(kernel->sources)});
  }
  std::string text = fmt::format("\nKernels, slowest first ({}, {:.4g} ms in all)\n{}",
                                 result.kernels.size(), total, table.text());
  if (result.peak_flops > 0) {
    text += fmt::format("Rates are followed by their share of the device's {} and {}.\n",
                        report::with_prefix(result.peak_flops, "FLOP/s"),
                        report::with_prefix(result.peak_bytes_per_second, "B/s"));
  }
  return text;
}

Json kernel_json(const KernelTime& time) {
  Json::Object fields = report::fields_of(time.kernel);
  fields.emplace_back("ms", time.milliseconds);
  fields.emplace_back("flops_per_second", per_second(time.kernel.flops, time.milliseconds));
  fields.emplace_back("bytes_per_second", per_second(time.kernel.bytes, time.milliseconds));
  return fields;
}

}  // namespace

std::string to_text(const BenchResult& result) {
  const BenchResult::Latency& ms = result.latency_ms;
  const std::string text = fmt::format(
      "Latency     {:.4g} ms median (min {:.4g}, mean {:.4g}, p99 {:.4g}, max {:.4g})\n"
      "Throughput  {:.1f} calls/s, over {} calls\n"
      "Device      {}\n",
      ms.median, ms.min, ms.mean, ms.p99, ms.max, result.calls_per_second, result.iterations,
      result.device);
  return result.kernels.empty() ? text : text + profile_text(result);
}

std::string to_json(const BenchResult& result) {
  const BenchResult::Latency& ms = result.latency_ms;
  const Json::Object latency{
      {"min", ms.min}, {"median", ms.median}, {"mean", ms.mean}, {"p99", ms.p99}, {"max", ms.max}};
  const Json::Object fields{{"device", result.device},
                            {"latency_ms", latency},
                            {"calls_per_second", result.calls_per_second},
                            {"iterations", result.iterations},
                            {"peak_flops", result.peak_flops},
                            {"peak_bytes_per_second", result.peak_bytes_per_second},
                            {"kernels", Json::each(result.kernels, kernel_json)}};
  return Json(fields).dump();
}

}  // namespace plumb
