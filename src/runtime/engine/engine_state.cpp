#include "runtime/engine/engine_state.h"

#include <malloc.h>

#include <algorithm>
#include <charconv>

#include "backend/architectures.h"
#include "core/fail.h"
#include "core/log.h"
#include "model/mapped_files.h"
#include "plan/half_range.h"
#include "reference/reference.h"
#include "runtime/context/context_state.h"
#include "runtime/engine/state_pairs.h"
#include "runtime/engine/widening.h"
#include "runtime/inputs/samples.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {
namespace {

constexpr int kMostLaterVariants = 32;
constexpr int kMostCures = 8;
constexpr int kMostThreads = 4096;

int cuda_ordinal(std::string_view device) {
  constexpr std::string_view kPrefix = "cuda:";
  int ordinal = -1;
  if (device.starts_with(kPrefix)) {
    const char* end = device.data() + device.size();
    if (std::from_chars(device.data() + kPrefix.size(), end, ordinal).ptr != end) ordinal = -1;
  }
  if (ordinal < 0) {
    fail<UsageError>("unknown device '{}'; choose auto, cpu, cuda, cuda:N or reference", device);
  }
  return ordinal;
}

}  // namespace

EngineState::EngineState(Model model, BuildOptions options, const Monitor& monitor)
    : model_(std::move(model)),
      options_(std::move(options)),
      monitor_{.log = monitor.log},
      inputs_(model_.inputs()),
      outputs_(model_.outputs()),
      overflow_limit_(options_.overflow == OverflowPolicy::Off ? 0 : plan::kHalfOverflow) {
  if (options_.threads < 0 || options_.threads > kMostThreads) {
    fail<UsageError>("cannot run on {} threads; give 1 to {}, or 0 for all cores", options_.threads,
                     kMostThreads);
  }
  for (Shapes* shapes : {&options_.min_shapes, &options_.opt_shapes, &options_.max_shapes})
    *shapes = expand_globs(graph(), *shapes);
  options_.state = resolve_state(model_, options_.state);
  state_links_ = link_state(graph(), options_.state);
  if (!state_links_.empty()) input_roles_ = find_input_roles(*model_.source());
  open_device();
}

EngineState::~EngineState() = default;

void EngineState::open_device() {
  std::string& name = options_.device;
  const std::string& as_gpu = options_.as_gpu;
  const int architecture = as_gpu.empty() ? 90 : backend::parse_architecture(as_gpu).number;
  if (name == "auto" && !as_gpu.empty()) name = "cuda";
  if (name == "auto") {
    name = backend::cuda_device_count() > 0 ? "cuda" : "cpu";
    if (const auto obstacle = backend::cuda_obstacle())
      log(monitor_, LogLevel::Warning, "running on the CPU and not on a GPU: {}", *obstacle);
  }
  if (name == "cuda") name = "cuda:0";
  if (name == "cpu" || name == "cpu:gpu-plan" || is_reference()) {
    device_ = backend::open_cpu(options_.threads);
  } else {
    device_ = backend::open_cuda(cuda_ordinal(name), cache_, as_gpu);
  }
  target_ = name == "cpu:gpu-plan" ? backend::gpu_target(architecture) : device_->target();
  cache_->set_fingerprint(device_->fingerprint());
}

void EngineState::compile(const Monitor& monitor) {
  const model::Model& source = *model_.source();
  if (is_reference()) {
    reference::check_supported(source);
  } else {
    try {
      primary_ = model::MappedFiles(source).read([&] {
        return compile_variant(source, import_for(source, options_, nullptr, monitor), options_,
                               target_, *device_, overflow_limit_, monitor);
      });
      signature_ = primary_->signature;
      index_limits_ = primary_->index_limits;
      if (!options_.max_shapes.empty()) tune_across_profile(*primary_, monitor);
      compile_state_copies();
    } catch (const import::NeedsExample& cause) {
      log(monitor, LogLevel::Note, "the model will be compiled when its inputs are known: {}",
          cause.what());
    }
  }
  describe_outputs();
}

void EngineState::compile_state_copies() {
  for (const plan::InPlaceState& state : primary_->program->main().in_place) {
    const plan::StateFormat& kept = state.format;
    const plan::StateFormat declared =
        declared_format(inputs_[state.link.parameter].dtype, kept.order.size());
    if (!kept.order.empty()) state_copy({kept, kept, 0});
    if (kept == declared) continue;
    state_copy({declared, kept});
    state_copy({kept, declared});
  }
}

void EngineState::describe_outputs() {
  for (size_t k = 0; k < outputs_.size(); ++k) {
    TensorInfo& info = outputs_[k];
    if (is_reference() && is_float(info.dtype)) info.dtype = DType::F64;
    if (!primary_) continue;
    const plan::Block& block = primary_->program->main();
    info = {info.name, block.buffers[block.results[k].buffer].dtype};
    for (const Size& dim : block.results[k].dims) {
      info.shape.push_back(dim.is_constant() ? dim.constant() : -1);
      info.dim_names.push_back(dim.is_constant() ? "" : dim.str());
    }
  }
}

const import::Signature* EngineState::signature() {
  if (is_reference()) {
    std::call_once(imported_, [&] {
      try {
        import::Module module = import_for(*model_.source(), options_, nullptr, {});
        index_limits_ = find_index_limits(*module.graph);
        signature_ = std::move(module.signature);
      } catch (const Cancelled&) {
        throw;
      } catch (const Error& cause) {
        log(monitor_, LogLevel::Verbose, "the inputs' sizes are as declared: {}", cause.what());
      }
    });
  }
  return signature_ ? &*signature_ : nullptr;
}

std::shared_ptr<const Variant> EngineState::find_variant(const import::Example& example,
                                                         Bindings& sizes, const Globs& cure) {
  if (cure.empty() && primary_ && bind_inputs(primary_->signature, example, sizes)) return primary_;
  std::unique_lock lock(mutex_);
  const auto variants = later_variants_;
  lock.unlock();
  for (const auto& variant : variants) {
    if (variant->cure == cure && bind_inputs(variant->signature, example, sizes)) return variant;
  }
  return nullptr;
}

std::shared_ptr<const Variant> EngineState::variant_for(const import::Example& example,
                                                        Bindings& sizes, const Globs& cure) {
  if (auto variant = find_variant(example, sizes, cure)) return variant;
  const std::scoped_lock compiling(compiling_);
  if (auto variant = find_variant(example, sizes, cure)) return variant;

  // A cure would only repeat the notes of the variant that overflowed.
  const std::shared_ptr<const Variant> variant =
      compile_for(example, cure, cure.empty() ? monitor_ : Monitor{});
  if (primary_ && cure.empty()) {
    log(monitor_, LogLevel::Note,
        "these inputs are outside what the compiled plan assumes, so a second plan is compiled; an "
        "engine that is saved now, or built with them as --inputs, has it ready");
  }
  ensure(bind_inputs(variant->signature, example, sizes), "a signature accepts its own example");
  keep(variant);
  // The variant's small objects lie scattered in the heap that its weights were packed in, and
  // would keep that resident.
  ::malloc_trim(0);
  return variant;
}

std::shared_ptr<Variant> EngineState::compile_for(const import::Example& example, const Globs& cure,
                                                  const Monitor& monitor) {
  const model::Model& source = *model_.source();
  // It serves every shape that the primary variant does, if that one takes the example.
  Bindings sizes;
  const bool is_usual = primary_ && bind_inputs(primary_->signature, example, sizes);
  const std::shared_ptr<Variant> variant = model::MappedFiles(source).read([&] {
    return compile_variant(source,
                           import_for(source, options_, is_usual ? nullptr : &example, monitor),
                           with_fp32(options_, cure), target_, *device_, overflow_limit_, monitor);
  });
  variant->cure = cure;
  if (!cure.empty()) return variant;
  variant->example = {example.shapes, {}, example.overturned};
  for (const import::Signature::Input& input : variant->signature.inputs) {
    if (input.fixed.defined() || !input.elements.empty())
      variant->example.values[input.name] = example.values(input.name).clone();
  }
  if (!options_.max_shapes.empty()) tune_across_profile(*variant, monitor);
  return variant;
}

std::vector<VariantExample> EngineState::variant_examples() {
  std::vector<VariantExample> examples;
  const std::scoped_lock lock(mutex_);
  for (const auto& variant : later_variants_) {
    if (variant->cure.empty()) examples.push_back(variant->example);
  }
  return examples;
}

void EngineState::compile_ahead(const std::vector<VariantExample>& examples,
                                const Monitor& monitor) {
  if (is_reference()) return;
  for (const VariantExample& saved : examples) {
    const auto values = [&](const std::string& name) {
      const auto found = saved.values.find(name);
      if (found == saved.values.end()) fail<InputError>("the values of '{}' are not known", name);
      return found->second;
    };
    const import::Example example{saved.shapes, values, saved.overturned};
    try {
      for (const auto& [name, shape] : saved.shapes) {
        const model::ValueInfo& declared = declared_input(graph(), name);
        check_shape(declared, options_, shape);
        if (saved.values.contains(name) && values(name).dtype() != declared.dtype)
          fail<InputError>("the values of '{}' are of another type", name);
      }
      Bindings sizes;
      if (!find_variant(example, sizes)) keep(compile_for(example, {}, monitor));
    } catch (const Cancelled&) {
      throw;
    } catch (const Error& error) {
      log(monitor, LogLevel::Verbose, "a further plan is not compiled ahead: {}", error.what());
    }
  }
}

/// The oldest variant of the same kind makes room.
void EngineState::keep(std::shared_ptr<const Variant> variant) {
  const bool is_cure = !variant->cure.empty();
  const auto is_alike = [&](const auto& other) { return other->cure.empty() != is_cure; };
  std::shared_ptr<const Variant> dropped;  // Freed once the lock is released.
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count_if(later_variants_, is_alike) ==
      (is_cure ? kMostCures : kMostLaterVariants)) {
    const auto oldest = std::ranges::find_if(later_variants_, is_alike);
    dropped = std::move(*oldest);
    later_variants_.erase(oldest);
  }
  later_variants_.push_back(std::move(variant));
}

bool EngineState::is_first_warning(std::string subject) {
  const std::scoped_lock lock(mutex_);
  return warned_of_.insert(std::move(subject)).second;
}

Tensors EngineState::run_in_pooled_context(const Tensors& inputs) {
  for (const StatePair& pair : options_.state) {
    if (inputs.contains(pair.input)) continue;
    fail<InputError>(
        "input '{}' is missing; it is state, which only a context keeps, so give it or call run() "
        "on create_context()",
        pair.input);
  }
  std::unique_ptr<ContextState> context;
  {
    const std::scoped_lock lock(mutex_);
    if (!idle_contexts_.empty()) {
      context = std::move(idle_contexts_.back());
      idle_contexts_.pop_back();
    }
  }
  if (!context) {
    context = std::make_unique<ContextState>(*this, nullptr);
    context->set_seed(pooled_contexts_++);  // So that two threads do not draw the same numbers.
  }
  // If this throws, the context and its memory are dropped.
  Tensors outputs = context->run(inputs, /*hands_over=*/true);
  const std::scoped_lock lock(mutex_);
  idle_contexts_.push_back(std::move(context));
  return outputs;
}

}  // namespace plumb::runtime
