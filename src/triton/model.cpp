#include "triton/model.h"

#include <algorithm>
#include <sstream>

namespace plumb::triton {
namespace {

namespace fs = std::filesystem;
using OwnedMessage = Owned<api::Message, api::TRITONSERVER_MessageDelete>;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

Json read_config(api::Model* model) {
  api::Message* message = nullptr;
  check(api::TRITONBACKEND_ModelConfig(model, api::kConfigVersion, &message));
  return parse_message(OwnedMessage(message).get());
}

void write_config(api::Model* model, const Json& config) {
  const std::string text = config.dump();
  api::Message* message = nullptr;
  check(api::TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  check(api::TRITONBACKEND_ModelSetConfig(model, api::kConfigVersion, OwnedMessage(message).get()));
}

fs::path find_model_file(const fs::path& folder, const std::string& configured) {
  // Triton names "model.plumb" by itself for a model called NAME.plumb that has no configuration.
  if (!configured.empty() && configured != "model.plumb") return folder / configured;
  for (const char* name : {"model.plumb", "model.onnx", "model.onnx/model.onnx"}) {
    if (fs::is_regular_file(folder / name)) return folder / name;
  }
  refuse("'{}' holds neither model.plumb nor model.onnx", folder.string());
}

void log_for_model(void* name, PlumbLogLevel level, const char* message) {
  const api::LogLevel theirs = level == PLUMB_LOG_VERBOSE ? api::LogLevel::Verbose
                               : level == PLUMB_LOG_NOTE  ? api::LogLevel::Info
                                                          : api::LogLevel::Warning;
  log(theirs, fmt::format("{}: {}", *static_cast<const std::string*>(name), message));
}

}  // namespace

ServedModel::ServedModel(api::Model* model, const BackendState& backend) : backend_(backend) {
  Json config = read_config(model);
  if (config.contains("sequence_batching"))
    refuse("sequence_batching is not supported; have each request send the model's state");
  uint64_t version = 0;
  int artifact_type = 0;
  const char* folder = nullptr;
  check(api::TRITONBACKEND_ModelVersion(model, &version));
  check(api::TRITONBACKEND_ModelRepository(model, &artifact_type, &folder));
  name_ = config.at("name");
  version_ = std::to_string(version);
  file_ = find_model_file(fs::path(folder) / version_, config.value("default_model_filename", ""));
  apply_parameters(config.value("parameters", Json::object()));

  const PlumbEngine* engine = open(first_device(config)).engine.get();
  bool may_complete = false;
  check(api::TRITONBACKEND_ModelAutoCompleteConfig(model, &may_complete));
  if (may_complete) complete_config(config, engine, backend.default_max_batch);
  validate_config(config, engine);
  if (may_complete) write_config(model, config);
  is_batched_ = config.at("max_batch_size") > 0;
}

void ServedModel::apply_parameters(const Json& parameters) {
  PlumbOptions* options = nullptr;
  check(plumb_options_create(&options));
  options_.reset(options);
  check(plumb_options_set_log(options, log_for_model, &name_));
  for (const auto& item : parameters.items()) {
    std::string name = item.key();
    if (name.starts_with("TRITON_")) continue;  // The server's own.
    std::ranges::replace(name, '-', '_');
    // A name can stand only once, so ';' parts the values of a flag that may be repeated.
    std::istringstream values(item.value().at("string_value").get<std::string>());
    for (std::string value; std::getline(values >> std::ws, value, ';');)
      apply_parameter(name, value);
  }
}

void ServedModel::apply_parameter(const std::string& name, const std::string& value) {
  if (is_among(name, {"seed", "sweep", "seconds", "state"}))
    refuse("the parameter '{}' has no meaning in a server", name);
  const bool is_models_file = is_among(name, {"operators", "options", "inputs", "reference_model"});
  const std::string resolved = is_models_file ? (file_.parent_path() / value).string() : value;
  check(plumb_options_set(options_.get(), name.c_str(), resolved.c_str()));

  if (name == "device") own_device_ = value;
  if (name == "deadline") {
    deadline_ = std::stod(value);
    check(plumb_options_set(options_.get(), "deadline", "0"));  // It bounds runs, not the build.
  }
  is_sampled_ |= is_among(name, {"check_rate", "check_budget", "save_failures", "max_saved",
                                 "tolerance", "atol", "rtol", "reference_model"});
}

std::string ServedModel::device_of(api::InstanceKind kind, int32_t gpu) const {
  if (kind == api::InstanceKind::Model) return own_device_;
  std::string device = kind == api::InstanceKind::Gpu ? fmt::format("cuda:{}", gpu) : "cpu";
  const bool agrees = own_device_ == "auto" || device.starts_with(own_device_);
  if (!agrees) {
    refuse(
        "the parameter 'device' is {}, but an instance is on {}; give its group the kind "
        "KIND_MODEL, or drop the parameter",
        own_device_, device);
  }
  return device;
}

/// Triton has already given every model a group, and every group a kind.
std::string ServedModel::first_device(const Json& config) const {
  const Json& group = config.at("instance_group").at(0);
  if (group.at("kind") == "KIND_GPU") return device_of(api::InstanceKind::Gpu, group["gpus"].at(0));
  return device_of(
      group.at("kind") == "KIND_MODEL" ? api::InstanceKind::Model : api::InstanceKind::Cpu, 0);
}

ServedModel::DeviceEngine& ServedModel::open(const std::string& device) {
  DeviceEngine& opened = engines_[device];
  if (opened.engine) return opened;
  check(plumb_options_set(options_.get(), "device", device.c_str()));
  const auto create = file_.extension() == ".onnx" ? plumb_engine_build : plumb_engine_load;
  PlumbEngine* engine = nullptr;
  check(create(file_.c_str(), options_.get(), &engine));
  opened.engine.reset(engine);
  return opened;
}

const PlumbEngine* ServedModel::engine_for(api::InstanceKind kind, int32_t gpu) {
  const std::scoped_lock lock(mutex_);
  const std::string device = device_of(kind, gpu);
  DeviceEngine& opened = open(device);
  if (is_sampled_ && !opened.check) {
    const std::map<std::string, std::string> labels{
        {"model", name_}, {"version", version_}, {"device", device.empty() ? "auto" : device}};
    opened.check.emplace(opened.engine.get(), options_.get(), backend_.families, labels);
  }
  return opened.engine.get();
}

}  // namespace plumb::triton
