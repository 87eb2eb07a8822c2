#include "runtime/engine/variant.h"

#include <algorithm>

#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "model/custom.h"
#include "plan/choices.h"
#include "plan/step_facts.h"
#include "rewrite/rewrite.h"
#include "runtime/engine/profile_points.h"
#include "runtime/engine/state_pairs.h"
#include "runtime/engine/switches.h"
#include "runtime/inputs/samples.h"

namespace plumb::runtime {
namespace {

std::vector<std::string> node_labels(const model::Model& model) {
  std::vector<std::string> labels;
  for (const model::Node* node : model::all_nodes(model)) labels.push_back(node->label);
  return labels;
}

/// The importer has obeyed these switches already. Asking again tells the journal that they
/// matched.
void note_import_switches(const model::Model& model, rewrite::Journal& journal) {
  for (const model::Node* node : model::all_nodes(model)) {
    if (node->op_type.ends_with("LSTM") || node->op_type == "GRU" || node->op_type == "RNN")
      journal.allows(plan::kFuseRecurrence, {node->id});
    if (node->op_type == "If") journal.allows(plan::kUpdateInPlace, {node->id});
  }
}

void check_custom_operators(const Variant& variant, const backend::Device& device) {
  plan::for_each_stage(variant.program->main(), [&](const plan::Block&, const plan::Stage& stage) {
    const auto* host = std::get_if<plan::HostStep>(&stage);
    const auto* custom = host ? std::get_if<ir::Custom>(&host->op) : nullptr;
    if (!custom || (device.is_host() ? custom->binding->op.cpu : custom->binding->op.cuda)) return;
    fail<UnsupportedError>("{}: the custom operator '{}' has no {} code",
                           variant.describe(host->sources), custom->binding->op.name,
                           device.is_host() ? "CPU" : "CUDA");
  });
}

void log_kernels(const std::vector<backend::Unit>& units, const Variant& variant,
                 const Monitor& monitor) {
  if (!monitor.log) return;
  for (const backend::Unit& unit : units) {
    for (const plan::Step& step : unit.segment->steps) {
      log(monitor, LogLevel::Verbose, "kernel {} ({}): {}", step.name, to_string(step.precision),
          join(variant.labels_of(step.sources), ", "));
    }
  }
}

template <class Items, class DimsOf>
std::vector<size_t> first_alike(const Items& items, const DimsOf& dims_of) {
  std::vector<size_t> firsts;
  firsts.reserve(items.size());
  for (const auto& item : items)
    firsts.push_back(std::ranges::find(items, dims_of(item), dims_of) - items.begin());
  return firsts;
}

std::vector<bool> symbols_of_inputs(const import::Signature& signature) {
  std::vector<bool> found(signature.symbol_count);
  for (const import::Signature::Input& input : signature.inputs) {
    for (const Dims* sizes : {&input.type.dims, &input.elements}) {
      for (const Size& size : *sizes) {
        if (const std::vector<int> ids = size.symbol_ids(); ids.size() == 1) found[ids[0]] = true;
      }
    }
  }
  return found;
}

}  // namespace

std::vector<CompiledSegment> compile_segments(std::span<const backend::Unit> units,
                                              backend::Device& device, const Bindings& typical,
                                              const Monitor& monitor) {
  auto executables = device.compile(units, typical, monitor);
  std::vector<CompiledSegment> compiled;
  compiled.reserve(units.size());
  for (size_t k = 0; k < units.size(); ++k) {
    std::map<int, size_t> uses;
    for (const plan::Step& step : units[k].segment->steps) {
      for (const int id : plan::symbols_of(step, *units[k].buffers)) ++uses[id];
    }
    CompiledSegment& segment = compiled.emplace_back(
        CompiledSegment{units[k].buffers, units[k].segment, std::move(executables[k])});
    for (const auto& [id, steps] : uses) {
      segment.symbols.push_back(id);
      segment.steps_using.push_back(steps);
    }
  }
  return compiled;
}

bool Variant::is_settled_by_inputs(const std::vector<int>& symbols) const {
  return std::ranges::all_of(symbols, [&](int id) { return bound_by_inputs[id]; });
}

std::vector<std::string> Variant::labels_of(const ir::Sources& sources) const {
  std::vector<std::string> names;
  names.reserve(sources.size());
  for (const int32_t id : sources) names.push_back(labels[id]);
  return names;
}

std::string Variant::describe(const ir::Sources& sources) const {
  return fmt::format("node{} '{}'", sources.size() == 1 ? "" : "s",
                     join(labels_of(sources), "', '"));
}

import::Module import_for(const model::Model& model, const BuildOptions& options,
                          const import::Example* example, const Monitor& monitor) {
  report_progress(monitor, "importing", 0, 1);
  std::optional<rewrite::Journal> switches;
  const auto allows = [&](const rewrite::RuleInfo& choice, const ir::Sources& sources) {
    if (!switches) switches.emplace(reaching_into_subgraphs(model, options), node_labels(model));
    return switches->allows(choice, sources);
  };
  import::Request request{options.min_shapes,
                          options.opt_shapes,
                          options.max_shapes,
                          example,
                          monitor,
                          std::bind_front(allows, plan::kFuseRecurrence)};
  // A merged decoder appends to its caches inside an If, where they could not be updated in place.
  if (!options.state.empty())
    request.specializes_branch = std::bind_front(allows, plan::kUpdateInPlace);
  return import::import_model(model, request);
}

void tune_across_profile(const Variant& variant, const Monitor& monitor) {
  const std::vector<int> bounded = bounded_symbols(variant.signature);
  const std::vector<Bindings> points = profile_points(variant.signature);
  plan::for_each_stage(variant.program->main(), [&](const plan::Block&, const plan::Stage& stage) {
    if (const auto* segment = std::get_if<plan::Segment>(&stage))
      variant.segments.at(segment).executable->tune_ahead(points, bounded, monitor);
  });
}

std::shared_ptr<Variant> compile_variant(const model::Model& model, import::Module module,
                                         const BuildOptions& options, const rewrite::Target& target,
                                         backend::Device& device, int overflow_limit,
                                         const Monitor& monitor) {
  auto variant = std::make_shared<Variant>();
  variant->signature = std::move(module.signature);
  variant->signature.typical.resize(variant->signature.symbol_count);
  variant->bound_by_inputs = symbols_of_inputs(variant->signature);
  const Bindings& typical = variant->signature.typical;
  variant->index_limits = find_index_limits(*module.graph);
  variant->labels = node_labels(model);

  report_progress(monitor, "rewriting", 0, 1);
  const BuildOptions floats = with_float_precisions(options);
  rewrite::Journal journal(reaching_into_subgraphs(model, floats), variant->labels, monitor);
  rewrite::optimize(*module.graph, target, journal);
  rewrite::legalize(*module.graph, target);
  report_progress(monitor, "planning", 0, 1);
  variant->program = std::make_unique<plan::Program>(
      std::move(module.graph),
      plan::Options{floats.precision, target, typical, options.disable,
                    link_state(model.graph, options.state)},
      journal);
  variant->input_alike = first_alike(
      variant->signature.inputs, [](const auto& input) -> const Dims& { return input.type.dims; });
  variant->output_alike =
      first_alike(variant->program->main().results, std::mem_fn(&plan::Port::dims));
  variant->rewrites = journal.entries();
  note_import_switches(model, journal);
  check_switches(options, journal, variant->labels, !device.is_host(), monitor);
  check_custom_operators(*variant, device);
  if (overflow_limit > 0) variant->watched = find_watched_steps(*variant->program);

  std::vector<backend::Unit> units;
  plan::for_each_stage(variant->program->main(), [&](const auto& block, const plan::Stage& stage) {
    if (const auto* segment = std::get_if<plan::Segment>(&stage)) {
      units.push_back({&block.buffers, segment, overflow_limit});
    }
  });
  log_kernels(units, *variant, monitor);
  const auto queue = device.create_queue();
  for (CompiledSegment& compiled : compile_segments(units, device, typical, monitor)) {
    if (variant->is_settled_by_inputs(compiled.symbols))
      compiled.executable->bind(*queue, typical, monitor);
    variant->segments.emplace(compiled.segment, std::move(compiled));
  }
  return variant;
}

}  // namespace plumb::runtime
