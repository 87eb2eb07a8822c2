#pragma once

#include <filesystem>
#include <mutex>
#include <optional>

#include "triton/config.h"
#include "triton/metrics.h"

namespace plumb::triton {

/// What all the backend's models share.
struct BackendState {
  int64_t default_max_batch = 0;
  MetricFamilies families;
};

/// One version of a model, with an engine for each device that its instances are on.
class ServedModel {
 public:
  /// Opens the engine for the first instance, and completes and validates the configuration.
  ServedModel(api::Model* model, const BackendState& backend);

  /// Instances on one device share an engine, and so its weights.
  const PlumbEngine* engine_for(api::InstanceKind kind, int32_t gpu);

  bool is_batched() const { return is_batched_; }
  /// Of a run, in seconds, or 0.
  double deadline() const { return deadline_; }

 private:
  struct DeviceEngine {
    Owned<PlumbEngine, plumb_engine_destroy> engine;
    std::optional<PublishedCheck> check;
  };

  void apply_parameters(const Json& parameters);
  void apply_parameter(const std::string& name, const std::string& value);
  std::string device_of(api::InstanceKind kind, int32_t gpu) const;
  std::string first_device(const Json& config) const;
  DeviceEngine& open(const std::string& device);

  const BackendState& backend_;
  std::string name_;
  std::string version_;
  std::filesystem::path file_;
  bool is_batched_ = false;
  bool is_sampled_ = false;
  double deadline_ = 0;
  std::string own_device_;  ///< The parameter "device".

  std::mutex mutex_;
  Owned<PlumbOptions, plumb_options_destroy> options_;
  std::map<std::string, DeviceEngine> engines_;
};

}  // namespace plumb::triton
