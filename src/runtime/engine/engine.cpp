#include "plumb/engine.h"

#include "core/fail.h"
#include "core/log.h"
#include "core/mapping.h"
#include "model/mapped_files.h"
#include "model/quantized.h"
#include "model/standard_forms.h"
#include "plumb/doctor.h"
#include "runtime/context/context_state.h"
#include "runtime/engine/fp16_hint.h"
#include "runtime/files/engine_file.h"
#include "runtime/inputs/foreseen_calls.h"

namespace plumb {
namespace {

void write_engine(runtime::EngineState& state, const Sink& sink) {
  const runtime::EngineRecord record{state.options(), version(), state.device().name(),
                                     state.device().fingerprint(), state.variant_examples()};
  const model::Model& source = *state.model().source();
  model::MappedFiles(source).read([&] {
    runtime::write_engine_file(sink, record, source,
                               [&](const Sink& section) { state.cache().write_own(section); });
  });
}

/// Why the file's compiled part does not fit this release and device; empty if it does.
std::string mismatch(const runtime::EngineRecord& record, const backend::Device& device) {
  if (record.release != version()) {
    return fmt::format("was built by Plumb {}, and this is {}", record.release, version());
  }
  if (record.device_name != device.name()) {
    return fmt::format("was built for {}, and this is {}", record.device_name, device.name());
  }
  if (record.fingerprint != device.fingerprint()) {
    return fmt::format("was built with {}, and this machine has {}", record.fingerprint,
                       device.fingerprint());
  }
  return {};
}

Engine open(const Bytes& bytes, const std::string& origin, const LoadOptions& options,
            const Monitor& monitor) {
  runtime::EngineFile file = runtime::read_engine_file(bytes, origin);
  BuildOptions built = file.record.options;
  if (!options.device.empty()) built.device = options.device;
  if (options.threads != 0) built.threads = options.threads;
  Model model(std::make_shared<const model::Model>(std::move(file.model)));
  if (!options.operators.empty()) model = with_operators(model, options.operators);

  auto state = std::make_shared<runtime::EngineState>(model, built, monitor);
  if (const std::string cause = mismatch(file.record, state->device()); !cause.empty()) {
    if (options.strict) {
      fail<FileError>("the engine '{}' {}; build it again, or load it without --strict", origin,
                      cause);
    }
    log(monitor, LogLevel::Note, "the engine '{}' {}; recompiling", origin, cause);
  } else if (file.compiled && !options.ignore_compiled) {
    state->cache().read_own(*file.compiled, origin);
  }
  state->compile(monitor);
  state->compile_ahead(file.record.variants, monitor);
  return Engine(std::move(state));
}

}  // namespace

const std::vector<TensorInfo>& Engine::inputs() const { return state_->inputs(); }
const std::vector<TensorInfo>& Engine::outputs() const { return state_->outputs(); }
const Model& Engine::model() const { return state_->model(); }
const BuildOptions& Engine::options() const { return state_->options(); }

Tensors Engine::run(const Tensors& inputs) const { return state_->run_in_pooled_context(inputs); }

Context Engine::create_context() const {
  return Context(std::make_unique<runtime::ContextState>(*state_, state_));
}

void Engine::save(const std::string& path) const {
  write_atomically(path, [&](const Sink& sink) { write_engine(*state_, sink); });
}

std::string Engine::serialize() const {
  std::string bytes;
  write_engine(*state_, [&](std::string_view part) { bytes += part; });
  return bytes;
}

Engine build(const Model& model, const BuildOptions& options, const Monitor& monitor) {
  auto state = std::make_shared<runtime::EngineState>(model, options, monitor);
  model::warn_of_undefined_parts(*model.source(), monitor);
  const bool eight_bits =
      options.precision == Precision::INT8 || options.precision == Precision::FP8;
  if (eight_bits && !model::is_quantized(*model.source()))
    log(monitor, LogLevel::Warning,
        "the model is not quantised, so it runs in floats; see quantize()");
  const std::string& timings = options.timing_cache;
  if (!timings.empty()) state->cache().read_timing_cache(timings, monitor);
  state->compile(monitor);
  state->compile_ahead(runtime::foreseen_calls(Engine(state)), monitor);
  if (!timings.empty()) state->cache().write_timing_cache(timings);
  runtime::hint_at_fp16(*state, monitor);
  return Engine(std::move(state));
}

Engine load(const std::string& path, const LoadOptions& options, const Monitor& monitor) {
  const Bytes file = map_weights(path);
  return model::MappedFiles(file.owner).read([&] { return open(file, path, options, monitor); });
}

Engine deserialize(std::string bytes, const LoadOptions& options, const Monitor& monitor) {
  return open(Bytes::adopt(std::move(bytes)), "<memory>", options, monitor);
}

bool is_engine_file(const std::string& path) {
  return runtime::starts_as_engine(map_weights(path));
}

}  // namespace plumb
