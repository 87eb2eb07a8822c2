#include "accuracy/check/batching.h"
#include "c_api/handles.h"
#include "core/log.h"
#include "plumb/options_file.h"

namespace plumb::c_api {
namespace {

Model quantized(const Model& model, const BuildOptions& build, const PlumbOptions& options) {
  const bool has_codes = quantizes_activations(build);
  if (!has_codes && !options.quantize.weights && !options.quantize.slim) return model;
  InputStream samples;
  if (has_codes && !options.input_files.empty())
    samples = stream_inputs(options.input_files, model.inputs(), options.check.shapes);
  return quantize(model, build, options.quantize, samples, options.monitor).model;
}

Engine build_with(const Model& model, BuildOptions base, const PlumbOptions& options) {
  if (!options.load.device.empty()) base.device = options.load.device;
  if (options.load.threads > 0) base.threads = options.load.threads;
  base.timing_cache = options.timing_cache;
  for (const auto& change : options.build_changes) change(base);
  if (!options.options_file.empty()) base = read_options(options.options_file, base);
  return build(quantized(model, base, options), base, options.monitor);
}

Engine from_source(const Model& model, const PlumbOptions& options) {
  const CustomOperators& operators = options.load.operators;
  return build_with(operators.empty() ? model : with_operators(model, operators), {}, options);
}

Engine with_changes(const Engine& loaded, const PlumbOptions& options) {
  if (options.build_changes.empty() && options.options_file.empty() && !options.quantize.weights &&
      !options.quantize.slim)
    return loaded;
  log(options.monitor, LogLevel::Note,
      "building the engine again from its source graph, with these options");
  return build_with(loaded.model(), loaded.options(), options);
}

template <class Open>
PlumbStatus create_engine(const PlumbOptions* options, PlumbEngine** engine, const Open& open) {
  return create(engine, [&] {
    const PlumbOptions& settings = or_defaults(options);
    const Cancellation cancellation(settings.deadline, settings.monitor.cancelled);
    return PlumbEngine{std::make_shared<const DescribedEngine>(open(settings))};
  });
}

std::string copy_of_bytes(const void* bytes, size_t size) {
  return {static_cast<const char*>(given(bytes, "bytes")), size};
}

}  // namespace
}  // namespace plumb::c_api

using namespace plumb::c_api;

PlumbStatus plumb_engine_build(const char* path, const PlumbOptions* options,
                               PlumbEngine** engine) {
  return create_engine(options, engine, [&](const PlumbOptions& settings) {
    return from_source(plumb::Model::load(given(path, "path")), settings);
  });
}

PlumbStatus plumb_engine_build_from_memory(const void* bytes, size_t size,
                                           const PlumbOptions* options, PlumbEngine** engine) {
  return create_engine(options, engine, [&](const PlumbOptions& settings) {
    return from_source(plumb::Model::parse(copy_of_bytes(bytes, size)), settings);
  });
}

PlumbStatus plumb_engine_load(const char* path, const PlumbOptions* options, PlumbEngine** engine) {
  return create_engine(options, engine, [&](const PlumbOptions& settings) {
    return with_changes(plumb::load(given(path, "path"), settings.load, settings.monitor),
                        settings);
  });
}

PlumbStatus plumb_engine_load_from_memory(const void* bytes, size_t size,
                                          const PlumbOptions* options, PlumbEngine** engine) {
  return create_engine(options, engine, [&](const PlumbOptions& settings) {
    return with_changes(
        plumb::deserialize(copy_of_bytes(bytes, size), settings.load, settings.monitor), settings);
  });
}

PlumbStatus plumb_engine_save(const PlumbEngine* engine, const char* path) {
  return guarded([&] { described(engine).engine.save(given(path, "path")); });
}

void plumb_engine_destroy(PlumbEngine* engine) { delete engine; }

int32_t plumb_engine_gpu(const PlumbEngine* engine) {
  constexpr std::string_view kPrefix = "cuda:";
  if (!engine) return -1;
  const std::string& device = described(engine).engine.options().device;
  return device.starts_with(kPrefix) ? std::stoi(device.substr(kPrefix.size())) : -1;
}

size_t plumb_engine_input_count(const PlumbEngine* engine) {
  return engine ? described(engine).inputs.size() : 0;
}

size_t plumb_engine_output_count(const PlumbEngine* engine) {
  return engine ? described(engine).outputs.size() : 0;
}

PlumbStatus plumb_engine_input(const PlumbEngine* engine, size_t index, PlumbTensorInfo* info) {
  return guarded([&] { *given(info, "info") = described(engine).inputs.describe(index); });
}

PlumbStatus plumb_engine_output(const PlumbEngine* engine, size_t index, PlumbTensorInfo* info) {
  return guarded([&] { *given(info, "info") = described(engine).outputs.describe(index); });
}

PlumbStatus plumb_engine_find_input(const PlumbEngine* engine, const char* name, size_t* index) {
  return guarded(
      [&] { *given(index, "index") = described(engine).inputs.index_of(given(name, "name")); });
}

PlumbStatus plumb_engine_find_output(const PlumbEngine* engine, const char* name, size_t* index) {
  return guarded(
      [&] { *given(index, "index") = described(engine).outputs.index_of(given(name, "name")); });
}

const char* plumb_engine_metadata(const PlumbEngine* engine, const char* key) {
  if (!engine || !key) return nullptr;
  const plumb::Metadata& metadata = described(engine).engine.model().metadata();
  const auto found = metadata.find(key);
  return found == metadata.end() ? nullptr : found->second.c_str();
}

PlumbStatus plumb_engine_test_batching(const PlumbEngine* engine) {
  return guarded([&] { plumb::accuracy::require_independent_rows(described(engine).engine); });
}
