#include <algorithm>
#include <random>

#include "accuracy/auto/mixing.h"
#include "accuracy/report/losses.h"
#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "model/quantized.h"
#include "plumb/accuracy.h"
#include "plumb/headroom.h"
#include "runtime/engine/engine_state.h"

namespace plumb::accuracy {
namespace {

using quantization::Format;

constexpr uint64_t kSeededSets = 6;
/// How many sets of inputs the searches among float types get, which look inside each kernel.
constexpr size_t kInspectedSets = 8;
constexpr int kMostRetreats = 3;

void check_search(const BuildOptions& build, const PrecisionSearchOptions& options) {
  LossBound::check(options);
  if (build.device == "reference")
    fail<UsageError>("the precision auto goes by measured time, so choose the device cpu or cuda");
  if (quantizes_activations({.node_precisions = build.node_precisions}))
    fail<UsageError>("with the precision auto, a node can be given only a float precision");
}

/// In an order drawn by lot, since a data set is often sorted by class.
std::vector<Batch> shuffled_data_set(const Engine& original, std::vector<Tensors> inputs,
                                     const LossBound& bound, const Monitor& monitor) {
  if (inputs.empty()) {
    log(monitor, LogLevel::Note,
        "searching on seeded data, whose errors may differ from those of real inputs");
    for (uint64_t seed = 0; seed < kSeededSets; ++seed)
      inputs.push_back(original.sample_inputs({}, seed));
  }
  std::vector<Batch> batches = make_data_set(original, inputs, bound.metric(), monitor);
  // Unlike std::shuffle, this gives the same order with every standard library.
  std::mt19937_64 lot(batches.size());
  for (size_t k = batches.size(); k > 1; --k) std::swap(batches[k - 1], batches[lot() % k]);
  return batches;
}

Tensors inputs_to_time(const Engine& original, const BuildOptions& build,
                       std::vector<Batch> batches) {
  if (!build.opt_shapes.empty()) return original.sample_inputs();
  std::ranges::stable_sort(batches, {}, [](const Batch& batch) {
    int64_t count = 0;
    for (const auto& [name, tensor] : batch.inputs) count += tensor.count();
    return count;
  });
  return batches[batches.size() / 2].inputs;
}

Engine build_original(const Model& model, BuildOptions build, bool in_float64,
                      const Monitor& monitor) {
  if (in_float64) build.device = "reference";
  return build_in_fp32(model, build, monitor);
}

class PrecisionSearcher {
 public:
  PrecisionSearcher(const Model& model, const BuildOptions& build,
                    const PrecisionSearchOptions& options, const Engine& original,
                    const Monitor& monitor)
      : model_(model),
        build_(build),
        options_(options),
        monitor_(monitor),
        bound_(options, original),
        batches_(shuffled_data_set(original, options.inputs, bound_, monitor)),
        searched_(std::span(batches_).first(batches_.size() - batches_.size() / 2)),
        trials_(bound_, searched_, std::span(batches_).subspan(searched_.size()),
                inputs_to_time(original, build, batches_), monitor) {
    bound_.require_enough(std::span(batches_).subspan(searched_.size()));
    if (const auto& metric = bound_.metric();
        metric && !metric->function && original.outputs().size() > 1)
      notes_.push_back(fmt::format("Of the outputs, only '{}' is judged.", metric->output));
    for (const TensorInfo& input : original.inputs()) {
      const Shape& shape = shapes_[input.name] = trials_.timed_inputs().at(input.name).shape();
      if (build.opt_shapes.empty() && shape != input.shape) build_.opt_shapes[input.name] = shape;
    }
  }

  PrecisionSearch run() {
    Candidate& widest = add_floats(Precision::FP32);
    widest.is_original = bound_.metric() && build_.node_precisions.empty();
    const Engine fp32 = widest.engine.value();
    if (fp32.options().device != "cpu") add_halves();
    if (const Candidate* floats = trials_.fastest()) {
      mixing_.emplace(*floats, formats_to_try(fp32), options_.block_size, searched_, trials_,
                      monitor_);
      mixing_->improve_on(*trials_.fastest());
    }
    Candidate* chosen = fastest_validated();
    if (!chosen) return report(widest, fp32);
    chosen->report.outcome = TrialOutcome::Chosen;
    warn_if_unproven(chosen->report);
    return report(*chosen, chosen->engine.value());
  }

 private:
  Monitor quiet() const { return {.cancelled = monitor_.cancelled}; }

  BuildOptions in(Precision precision) const {
    BuildOptions options = build_;
    options.precision = precision;
    return options;
  }

  std::vector<Tensors> inspected_inputs() const {
    std::vector<Tensors> inputs;
    for (const Batch& batch : searched_.first(std::min(searched_.size(), kInspectedSets)))
      inputs.push_back(batch.inputs);
    return inputs;
  }

  Candidate& add_floats(Precision precision) {
    return trials_.add(std::string(to_string(precision)), build(model_, in(precision), quiet()));
  }

  void add_halves() {
    const HeadroomResult halves =
        build_with_headroom(model_, in(Precision::FP16), inspected_inputs(), quiet());
    fp16_ = &trials_.add(halves.widened.empty() ? "fp16" : "fp16, with headroom", halves.engine);
    if (!trials_.meets(*fp16_)) add_wider_floats();
  }

  /// None of these is faster than fp16, so they are only tried if that will not do.
  void add_wider_floats() {
    for (const Precision precision : {Precision::BF16, Precision::TF32, Precision::FP16X3})
      add_floats(precision);
    if (!options_.tolerance) return;
    const ToleranceResult mixed = build_to_tolerance(model_, in(Precision::FP16), bound_.limit(),
                                                     inspected_inputs(), quiet());
    if (mixed.met && !mixed.widened.empty()) trials_.add("fp16, in part wider", mixed.engine);
  }

  std::vector<Format> formats_to_try(const Engine& engine) {
    if (model::is_quantized(*model_.source())) {
      notes_.emplace_back(
          "The model is quantised already; give the float model to choose formats.");
      return {};
    }
    const rewrite::Target target = engine.state()->device().target();
    std::vector<Format> formats;
    std::vector<std::string> lacking;
    for (const auto& [format, has_kernels] :
         {std::pair(Format::Int8, target.int8_products),
          std::pair(Format::Fp8, target.fp8_products),
          std::pair(Format::Int8Weights, target.int8_weights),
          std::pair(Format::Int4Weights, target.int4_weights)}) {
      if (!has_kernels) lacking.emplace_back(quantization::name_of(format));
      if (has_kernels && !(has_input_codes(format) && options_.inputs.empty()))
        formats.push_back(format);
    }
    if (!lacking.empty())
      notes_.push_back(fmt::format("This device has no kernels for {}.", join(lacking, ", ")));
    if (options_.inputs.empty())
      notes_.emplace_back("Without --inputs to calibrate on, activations stay floats.");
    return formats;
  }

  Candidate* fastest_validated() {
    while (true) {
      trials_.time_again();
      Candidate* best = trials_.fastest();
      if (!best || trials_.validate(*best)) return best;
      if (best == fp16_) add_wider_floats();
      if (mixing_ && !best->mix.empty() && trials_.failed_validations() <= kMostRetreats)
        mixing_->retreat_from(*best);
    }
  }

  void warn_if_unproven(const PrecisionTrial& chosen) const {
    if (!chosen.validation) {
      log(monitor_, LogLevel::Warning,
          "one set of inputs leaves none to validate on, so others may well lose more");
    } else if (bound_.metric() && chosen.validation->upper_bound > bound_.limit()) {
      log(monitor_, LogLevel::Note,
          "the held-out samples meet the bound, but leave room for a loss of {}; give more, or "
          "--confidence {:g} to insist on proof",
          loss_figure(chosen.validation->upper_bound, bound_.name()), bound_.confidence());
    }
  }

  PrecisionSearch report(const Candidate& chosen, const Engine& engine) {
    PrecisionSearch result{engine, chosen.report.outcome == TrialOutcome::Chosen, bound_.name(),
                           bound_.limit(), shapes_};
    for (const Candidate& candidate : trials_.all()) {
      if (&candidate == &chosen) result.chosen = result.trials.size();
      result.trials.push_back(candidate.report);
    }
    result.notes = notes_;
    if (!mixing_ || !result.met) return result;
    result.layers = mixing_->describe(chosen);
    result.notes.insert(result.notes.end(), mixing_->notes().begin(), mixing_->notes().end());
    return result;
  }

  const Model& model_;
  BuildOptions build_;
  const PrecisionSearchOptions& options_;
  const Monitor& monitor_;
  LossBound bound_;
  std::vector<Batch> batches_;
  std::span<const Batch> searched_;
  Trials trials_;
  Shapes shapes_;
  Candidate* fp16_ = nullptr;
  std::optional<Mixing> mixing_;
  std::vector<std::string> notes_;
};

}  // namespace
}  // namespace plumb::accuracy

namespace plumb {

PrecisionSearch search_precisions(const Model& model, const BuildOptions& build,
                                  const PrecisionSearchOptions& options, const Monitor& monitor) {
  using namespace accuracy;
  check_search(build, options);
  // The original's engine is freed as soon as its outputs are known.
  PrecisionSearcher searcher(model, build, options,
                             build_original(model, build, options.tolerance.has_value(), monitor),
                             monitor);
  return searcher.run();
}

}  // namespace plumb
