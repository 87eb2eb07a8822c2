#include "runtime/files/engine_file.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "core/fail.h"
#include "model/identify.h"
#include "model/serialize.h"
#include "runtime/files/sections.h"

namespace plumb::runtime {
namespace {

using nlohmann::json;

constexpr SectionFormat kFormat{"PLUMBENG", 1, "engine file"};

json encode_variants(const std::vector<VariantExample>& variants) {
  json list = json::array();
  for (const VariantExample& variant : variants) {
    json values = json::object();
    for (const auto& [name, tensor] : variant.values) {
      const auto* bytes = static_cast<const uint8_t*>(tensor.data());
      values[name] = {{"type", to_string(tensor.dtype())},
                      {"bytes", std::vector(bytes, bytes + tensor.byte_count())}};
    }
    list.push_back(
        {{"shapes", variant.shapes}, {"values", values}, {"overturned", variant.overturned}});
  }
  return list;
}

VariantExample decode_variant(const json& fields) {
  VariantExample variant;
  fields.at("shapes").get_to(variant.shapes);
  fields.at("overturned").get_to(variant.overturned);
  for (const auto& [name, value] : fields.at("values").get_ref<const json::object_t&>()) {
    const auto shape = fields.at("shapes").at(name).get<Shape>();
    const auto bytes = value.at("bytes").get<std::vector<uint8_t>>();
    const std::optional<DType> dtype = parse_dtype(value.at("type").get<std::string>());
    if (!dtype || element_count(shape) * byte_size(*dtype) != bytes.size())
      fail<UsageError>("the values of '{}' do not fit their type and shape", name);
    variant.values[name] = Tensor::copy_of(*dtype, shape, std::as_bytes(std::span(bytes)));
  }
  return variant;
}

std::string encode(const EngineRecord& record) {
  const BuildOptions& options = record.options;
  json pins = json::array();
  for (const NodePrecision& pin : options.node_precisions) {
    pins.push_back(json::array({pin.nodes, to_string(pin.precision)}));
  }
  json state = json::array();
  for (const StatePair& pair : options.state)
    state.push_back(json::array({pair.output, pair.input}));
  const json fields{{"release", record.release},
                    {"device_name", record.device_name},
                    {"fingerprint", record.fingerprint},
                    {"device", options.device},
                    {"as_gpu", options.as_gpu},
                    {"precision", to_string(options.precision)},
                    {"node_precisions", pins},
                    {"min_shapes", options.min_shapes},
                    {"opt_shapes", options.opt_shapes},
                    {"max_shapes", options.max_shapes},
                    {"overflow", to_string(options.overflow)},
                    {"state", state},
                    {"variants", encode_variants(record.variants)},
                    {"fusion", options.fusion},
                    {"disable", options.disable},
                    {"threads", options.threads}};
  return fields.dump(-1, ' ', false, json::error_handler_t::replace);
}

EngineRecord decode(std::string_view text) {
  constexpr int kDeepest = 8;
  const json fields = json::parse(text, [](int depth, json::parse_event_t, json& value) {
    if (value.is_number_float()) throw UsageError("a number in them is not whole");
    if (depth > kDeepest) throw UsageError("they nest too deeply");
    return true;
  });
  EngineRecord record;
  BuildOptions& options = record.options;
  fields.at("release").get_to(record.release);
  fields.at("device_name").get_to(record.device_name);
  fields.at("fingerprint").get_to(record.fingerprint);
  fields.at("device").get_to(options.device);
  options.as_gpu = fields.value("as_gpu", "");
  options.precision = parse_precision(fields.at("precision").get<std::string>());
  for (const json& pin : fields.at("node_precisions")) {
    options.node_precisions.push_back(
        {pin.at(0).get<std::string>(), parse_precision(pin.at(1).get<std::string>())});
  }
  fields.at("min_shapes").get_to(options.min_shapes);
  fields.at("opt_shapes").get_to(options.opt_shapes);
  fields.at("max_shapes").get_to(options.max_shapes);
  // Older files have no policy.
  options.overflow = parse_overflow_policy(fields.value("overflow", "recover"));
  for (const json& pair : fields.value("state", json::array()))
    options.state.push_back({pair.at(0).get<std::string>(), pair.at(1).get<std::string>()});
  for (const json& variant : fields.value("variants", json::array()))
    record.variants.push_back(decode_variant(variant));
  fields.at("fusion").get_to(options.fusion);
  fields.at("disable").get_to(options.disable);
  fields.at("threads").get_to(options.threads);
  return record;
}

size_t padding_after(size_t bytes) { return -bytes % kSectionAlignment; }

}  // namespace

void write_engine_file(const Sink& sink, const EngineRecord& record, const model::Model& model,
                       const std::function<void(const Sink&)>& write_compiled) {
  SectionWriter writer(sink, kFormat);
  writer.add("record", encode(record));

  std::vector<Tensor> weights;
  uint64_t end = 0;
  writer.add("graph", [&](const Sink& section) {
    model::write_graph(model, section, [&](const Tensor& tensor) {
      weights.push_back(tensor);
      return std::exchange(end, end + tensor.byte_count() + padding_after(tensor.byte_count()));
    });
  });
  writer.add("weights", [&](const Sink& section) {
    for (const Tensor& tensor : weights) {
      section({static_cast<const char*>(tensor.data()), tensor.byte_count()});
      section(std::string(padding_after(tensor.byte_count()), '\0'));
      evict(tensor.owner(), tensor.data(), tensor.byte_count());
    }
  });
  writer.add("compiled", write_compiled);
  writer.finish();
}

EngineFile read_engine_file(const Bytes& file, const std::string& origin) {
  if (!starts_as_engine(file)) {
    if (file.text().starts_with("version https://git-lfs"))
      fail<FileError>("'{}' {}", origin, model::identify(file.text()).value_or(""));
    fail<FileError>(
        "'{}' is not a Plumb engine file; make one from the ONNX model with `plumb build`. An "
        "engine of TensorRT's cannot be converted, since it no longer holds its source graph",
        origin);
  }
  const auto sections = read_sections(file, kFormat, origin);
  const auto section = [&](const std::string& tag) {
    if (!sections.contains(tag)) {
      fail<FileError>("the engine file '{}' is damaged: it has no section '{}'", origin, tag);
    }
    return sections.at(tag);
  };
  const auto refuse = [&](const std::exception& error) {
    fail<FileError>("the engine file '{}' has options that cannot be read: {}", origin,
                    error.what());
  };
  EngineFile engine;
  try {
    engine.record = decode(section("record").text());
  } catch (const json::exception& error) {
    refuse(error);
  } catch (const Error& error) {
    refuse(error);
  }
  engine.model = model::read_graph(section("graph"), section("weights"), origin);
  if (sections.contains("compiled")) engine.compiled = sections.at("compiled");
  return engine;
}

bool starts_as_engine(const Bytes& file) { return has_magic(file, kFormat); }

}  // namespace plumb::runtime
