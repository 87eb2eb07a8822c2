#include "triton/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

namespace plumb::triton {
namespace {

using Infos = std::vector<PlumbTensorInfo>;

bool is_optional(const PlumbTensorInfo& info) { return (info.flags & PLUMB_TENSOR_OPTIONAL) != 0; }

const PlumbTensorInfo& info_for(const Json& entry, const Infos& infos, const char* side) {
  const std::string name = entry.at("name");
  std::vector<std::string> names;
  for (const PlumbTensorInfo& info : infos) {
    if (name == info.name) return info;
    if (!is_optional(info)) names.emplace_back(info.name);
  }
  refuse("the configuration has the {} '{}', but the model has only: {}", side, name,
         fmt::join(names, ", "));
}

const Json* entry_for(const PlumbTensorInfo& info, const Json& entries) {
  for (const Json& entry : entries) {
    if (entry.at("name") == info.name) return &entry;
  }
  return nullptr;
}

/// The sizes that a configuration lists: those after the batch's.
Dims listed_dims(const PlumbTensorInfo& info, bool is_batched) {
  if (is_batched && (info.rank == 0 || info.shape[0] != -1)) {
    refuse("'{}' has no dynamic first axis to batch along; set max_batch_size to 0", info.name);
  }
  return {info.shape + (is_batched ? 1 : 0), info.shape + info.rank};
}

/// The most rows that the engine's profile allows, if it has one.
std::optional<int64_t> profile_rows(const Signature& signature) {
  std::optional<int64_t> rows;
  for (const PlumbTensorInfo& input : signature.inputs) {
    if (input.max_shape && input.rank > 0 && !is_optional(input))
      rows = std::min(rows.value_or(input.max_shape[0]), input.max_shape[0]);
  }
  return rows;
}

// ---- Completing

bool has_independent_rows(const Json& config, const PlumbEngine* engine) {
  const PlumbStatus status = plumb_engine_test_batching(engine);
  if (status != PLUMB_UNSUPPORTED_ERROR) {
    check(status);
    return true;
  }
  const std::string name = config.at("name");
  if (config.contains("dynamic_batching") && config.at("max_batch_size") > 1) {
    log(api::LogLevel::Warning,
        fmt::format("{}: requests are batched as configured, though {}", name, plumb_last_error()));
  } else {
    log(api::LogLevel::Info,
        fmt::format("{}: requests are not batched, since {}", name, plumb_last_error()));
  }
  return false;
}

void complete_batching(Json& config, const PlumbEngine* engine, int64_t default_rows) {
  // Sizes that are given say whether there is a batch axis, so then a 0 is meant.
  const auto has_dims = [](const Json& entry) { return !entry.at("dims").empty(); };
  const bool is_open = config.at("max_batch_size") == 0 &&
                       std::ranges::none_of(config.at("input"), has_dims) &&
                       std::ranges::none_of(config.at("output"), has_dims);
  const int64_t rows = is_open ? default_rows : config.at("max_batch_size").get<int64_t>();
  if (rows <= 1 || !has_independent_rows(config, engine)) return;
  config["max_batch_size"] = rows;
  if (!config.contains("dynamic_batching")) config["dynamic_batching"] = Json::object();
}

void complete_entry(Json& entry, const PlumbTensorInfo& info, bool is_batched) {
  if (entry.value("data_type", "TYPE_INVALID") == "TYPE_INVALID")
    entry["data_type"] = type_of(info).in_config;
  if (!entry["dims"].empty()) return;
  const Dims dims = listed_dims(info, is_batched);
  // Triton has no scalars. It can drop the 1 that stands for one only from a batch.
  entry["dims"] = dims.empty() ? Dims{1} : dims;
  if (dims.empty() && is_batched) entry["reshape"] = {{"shape", Json::array()}};
}

// ---- Validating

void validate_entry(const Json& entry, const PlumbTensorInfo& info, bool is_batched) {
  if (const std::string type = entry.at("data_type"); type != type_of(info).in_config) {
    refuse("'{}' is {} in the configuration, but {} in the model", info.name, type,
           type_of(info).in_config);
  }
  Dims own = listed_dims(info, is_batched);
  if (info.rank == 0) own = {1};
  const Dims given = entry.contains("reshape") ? entry["reshape"].at("shape") : entry.at("dims");
  const auto agree = [](int64_t a, int64_t b) { return a == b || a == -1 || b == -1; };
  if (!std::ranges::equal(given, own, agree)) {
    refuse("'{}' has the dims [{}] in the configuration, but [{}] in the model{}", info.name,
           fmt::join(given, ", "), fmt::join(own, ", "), is_batched ? ", after the batch's" : "");
  }
}

void validate_inputs_given(const Json& entries, const Infos& inputs) {
  for (const PlumbTensorInfo& input : inputs) {
    const Json* entry = entry_for(input, entries);
    // Otherwise a request would be answered from what the one before it had sent.
    if (!is_optional(input) && (!entry || entry->value("optional", false)))
      refuse("the configuration must require the input '{}', as the model does", input.name);
  }
}

}  // namespace

Json parse_message(api::Message* message) {
  const char* text = nullptr;
  size_t size = 0;
  check(api::TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return Json::parse(text, text + size);
}

void complete_config(Json& config, const PlumbEngine* engine, int64_t default_max_batch) {
  const Signature signature(engine);
  complete_batching(config, engine, profile_rows(signature).value_or(default_max_batch));
  Json& inputs = config["input"];
  Json& outputs = config["output"];
  // An optional input is left out unless it is listed: in old files, every weight is one.
  for (const PlumbTensorInfo& input : signature.inputs) {
    if (!is_optional(input) && !entry_for(input, inputs)) inputs.push_back({{"name", input.name}});
  }
  if (outputs.empty()) {
    for (const PlumbTensorInfo& output : signature.outputs)
      outputs.push_back({{"name", output.name}});
  }
  const bool is_batched = config.at("max_batch_size") > 0;
  for (Json& entry : inputs)
    complete_entry(entry, info_for(entry, signature.inputs, "input"), is_batched);
  for (Json& entry : outputs)
    complete_entry(entry, info_for(entry, signature.outputs, "output"), is_batched);
}

void validate_config(const Json& config, const PlumbEngine* engine) {
  const Signature signature(engine);
  const int64_t rows = config.at("max_batch_size");
  if (const int64_t most = profile_rows(signature).value_or(rows); rows > most)
    refuse("max_batch_size is {}, but the engine's max_shapes allow {} rows", rows, most);
  for (const Json& entry : config.at("input"))
    validate_entry(entry, info_for(entry, signature.inputs, "input"), rows > 0);
  for (const Json& entry : config.at("output"))
    validate_entry(entry, info_for(entry, signature.outputs, "output"), rows > 0);
  validate_inputs_given(config.at("input"), signature.inputs);
}

}  // namespace plumb::triton
