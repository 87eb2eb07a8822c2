#include "triton/metrics.h"

#include <chrono>
#include <condition_variable>
#include <mutex>

namespace plumb::triton {
namespace {

constexpr std::chrono::milliseconds kPublishingPeriod{250};

struct Figure {
  const char* name;
  const char* description;
  api::MetricKind kind;
  double (*read)(const PlumbSamplingMetrics&);
};

template <auto kField>
double read_field(const PlumbSamplingMetrics& metrics) {
  return static_cast<double>(metrics.*kField);
}

using M = PlumbSamplingMetrics;
constexpr auto kCounter = api::MetricKind::Counter;
constexpr auto kGauge = api::MetricKind::Gauge;
constexpr Figure kFigures[] = {
    {"plumb_calls_total", "Batches run", kCounter, read_field<&M::calls>},
    {"plumb_checks_total", "Batches checked against the reference", kCounter,
     read_field<&M::checked>},
    {"plumb_checks_failed_total", "Checks that failed", kCounter, read_field<&M::failed>},
    {"plumb_checks_inconclusive_total", "Checks that were inconclusive", kCounter,
     read_field<&M::inconclusive>},
    {"plumb_checks_skipped_total", "Batches chosen, but over the budget", kCounter,
     read_field<&M::skipped>},
    {"plumb_checks_aborted_total", "Checks that ended in an error", kCounter,
     read_field<&M::aborted>},
    {"plumb_check_seconds_total", "Time spent on checks", kCounter, read_field<&M::seconds>},
    {"plumb_overflows_total", "Batches that met a value too large for fp16", kCounter,
     read_field<&M::overflows>},
    {"plumb_overflows_recovered_total", "Overflows that were run again in fp32", kCounter,
     read_field<&M::overflows_recovered>},
    {"plumb_last_error", "The latest check's max|got - exact| / max|exact|", kGauge,
     read_field<&M::last_error>},
    {"plumb_worst_error", "The largest error since the model was loaded", kGauge,
     read_field<&M::worst_error>},
};

}  // namespace

MetricFamilies create_metric_families() {
  MetricFamilies families;
  for (const Figure& figure : kFigures) {
    api::MetricFamily* family = nullptr;
    check(api::TRITONSERVER_MetricFamilyNew(&family, figure.kind, figure.name, figure.description));
    families.emplace_back(family);
  }
  return families;
}

PublishedCheck::PublishedCheck(const PlumbEngine* engine, const PlumbOptions* options,
                               const MetricFamilies& families,
                               const std::map<std::string, std::string>& labels) {
  PlumbSamplingCheck* created = nullptr;
  check(plumb_sampling_check_create(engine, options, &created));
  check_.reset(created);

  std::vector<Owned<api::Parameter, api::TRITONSERVER_ParameterDelete>> owned;
  std::vector<const api::Parameter*> parameters;
  for (const auto& [name, value] : labels) {
    owned.emplace_back(
        api::TRITONSERVER_ParameterNew(name.c_str(), api::kStringParameter, value.c_str()));
    parameters.push_back(owned.back().get());
  }
  for (const auto& family : families) {
    api::Metric* series = nullptr;
    check(api::TRITONSERVER_MetricNew(&series, family.get(), parameters.data(), parameters.size()));
    series_.emplace_back(series);
  }
  publisher_ = std::jthread([this](const std::stop_token& stop) { publish_until(stop); });
}

void PublishedCheck::publish_until(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopping;
  do {
    stopping.wait_for(lock, stop, kPublishingPeriod, [] { return false; });
    publish();
  } while (!stop.stop_requested());
}

/// Counters go up by their differences, since a model that is reloaded shares their series.
void PublishedCheck::publish() {
  PlumbSamplingMetrics now;
  if (plumb_sampling_check_metrics(check_.get(), &now) != PLUMB_OK) return;
  for (size_t k = 0; k < series_.size(); ++k) {
    const Figure& figure = kFigures[k];
    const double value = figure.read(now);
    api::Metric* series = series_[k].get();
    log_if_failed(figure.kind == kGauge
                      ? api::TRITONSERVER_MetricSet(series, value)
                      : api::TRITONSERVER_MetricIncrement(series, value - figure.read(published_)));
  }
  published_ = now;
}

}  // namespace plumb::triton
