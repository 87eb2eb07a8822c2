#pragma once

#include <map>
#include <thread>

#include "triton/support.h"

// The sampling check's figures, among those that Triton gives to Prometheus.
namespace plumb::triton {

/// The whole backend has one set: two families of one name would delete each other's series.
using MetricFamilies = std::vector<Owned<api::MetricFamily, api::TRITONSERVER_MetricFamilyDelete>>;
MetricFamilies create_metric_families();

/// An engine's sampling check, with a thread that publishes its figures.
class PublishedCheck {
 public:
  PublishedCheck(const PlumbEngine* engine, const PlumbOptions* options,
                 const MetricFamilies& families, const std::map<std::string, std::string>& labels);

 private:
  void publish_until(const std::stop_token& stop);
  void publish();

  Owned<PlumbSamplingCheck, plumb_sampling_check_destroy> check_;
  std::vector<Owned<api::Metric, api::TRITONSERVER_MetricDelete>> series_;
  PlumbSamplingMetrics published_{};
  std::jthread publisher_;  ///< Last, so that it ends first.
};

}  // namespace plumb::triton
