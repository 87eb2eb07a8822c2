#include "accuracy/check/subject.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <set>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/nodes.h"
#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "model/edit.h"
#include "report/format.h"
#include "runtime/inputs/signature.h"

namespace plumb::accuracy {
namespace {

Tensors tapped(const Engine& engine, const Tensors& inputs, const std::vector<std::string>& names,
               bool with_recomputed, runtime::Overflows overflows) {
  if (names.empty()) return {};
  Context context = runtime::create_context(engine, overflows);
  std::vector<std::string> shown;
  for (const std::string& name : names) {
    try {
      if (context.tap(name) != TapOrigin::Recomputed || with_recomputed) shown.push_back(name);
    } catch (const UsageError&) {
      // The engine's own model has no such tensor.
      continue;
    }
  }
  Tensors values;
  if (!shown.empty()) context.run(inputs);
  for (const std::string& name : shown) values[name] = context.fetch(name);
  return values;
}

Tensors picked(const Tensors& tensors, const std::vector<std::string>& names) {
  Tensors result;
  for (const std::string& name : names) {
    if (const auto found = tensors.find(name); found != tensors.end()) result.insert(*found);
  }
  return result;
}

Run saved_run(const model::Model& model, const std::string& file, Tensors saved, Tensors inputs) {
  if (saved.contains("") && model.graph.outputs.size() == 1)
    saved[model.graph.outputs[0].name] = saved.at("");
  std::vector<runtime::Observation> steps;
  std::vector<std::string> known, outputs;
  for (const model::Node& node : model.graph.nodes) {
    std::ranges::copy_if(node.outputs, std::back_inserter(known),
                         [](const auto& name) { return !name.empty(); });
    Tensors stored = picked(saved, node.outputs);
    stored.erase("");
    if (stored.empty()) continue;
    steps.push_back(
        {{.name = node.label, .kind = node.op_type, .precision = stored.begin()->second.dtype()},
         stored});
  }
  if (steps.empty()) {
    const std::vector<std::string> names = names_of(saved);
    fail<UsageError>("'{}' holds none of the model's tensors, only: {}{}", file,
                     report::brief_list(names), names.empty() ? "" : suggestion(names[0], known));
  }
  for (const model::ValueInfo& output : model.graph.outputs) outputs.push_back(output.name);
  Run run{
      std::move(inputs), picked(saved, outputs),
      [saved](const std::vector<std::string>& names, Recomputed) { return picked(saved, names); },
      [steps] { return steps; }};
  // A saved tensor that leads to no saved output is one itself, or nothing would judge it.
  std::set<std::string> needed;
  for (const auto& [name, tensor] : run.outputs) needed.insert(name);
  for (const model::Node& node : std::views::reverse(model.graph.nodes)) {
    const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
    if (std::ranges::none_of(node.outputs, is_needed)) {
      Tensors ends = picked(saved, node.outputs);
      ends.erase("");
      if (ends.empty()) continue;
      run.outputs.merge(ends);
    }
    for (const std::string& name : model::names_read(node)) needed.insert(name);
  }
  return run;
}

void note_missing(const model::Model& model, const std::string& file, const Run& run,
                  const Monitor& monitor) {
  std::vector<std::string> missing;
  for (const model::ValueInfo& output : model.graph.outputs) {
    if (!run.outputs.contains(output.name)) missing.push_back(output.name);
  }
  if (!missing.empty())
    log(monitor, LogLevel::Warning, "not judged, since '{}' lacks them: the outputs {}", file,
        report::brief_list(missing));
}

void note_strangers(const model::Model& model, const SavedRun& saved, const Monitor& monitor) {
  Tensors strangers = saved.iterations.front();
  strangers.erase("");
  for (const model::ValueInfo& input : model.graph.inputs) strangers.erase(input.name);
  for (const model::Node& node : model.graph.nodes) {
    for (const std::string& name : node.outputs) strangers.erase(name);
  }
  if (strangers.empty()) return;
  log(monitor, LogLevel::Note, "left out, since the model has no such tensors: {} of '{}'",
      report::brief_list(names_of(strangers)), saved.name);
}

/// Without `all_inputs`, each iteration holds its own.
std::vector<Run> runs_on(const std::vector<Tensors>& all_inputs, const model::Model& model,
                         const SavedRun& saved, const Monitor& monitor) {
  if (saved.iterations.empty() ||
      (!all_inputs.empty() && all_inputs.size() != saved.iterations.size())) {
    fail<UsageError>("'{}' holds {} iterations, but there are {} sets of inputs", saved.name,
                     saved.iterations.size(), all_inputs.size());
  }
  std::vector<Run> runs;
  for (size_t i = 0; i < saved.iterations.size(); ++i) {
    const Tensors& given = all_inputs.empty() ? saved.iterations[i] : all_inputs[i];
    Tensors inputs;
    for (const model::ValueInfo& input : model.graph.inputs) {
      if (!given.contains(input.name)) {
        fail<UsageError>("input '{}' is missing; give the inputs that '{}' was computed from",
                         input.name, saved.name);
      }
      inputs[input.name] = runtime::convert_input(input, given.at(input.name));
      const auto own = saved.iterations[i].find(input.name);
      // Another runtime may have saved the input in a half type.
      if (own != saved.iterations[i].end() &&
          compare(own->second, inputs[input.name]).error > 1e-2) {
        log(monitor, LogLevel::Warning, "'{}' holds another '{}' than the one that it is judged on",
            saved.name, input.name);
      }
    }
    for (const model::ValueInfo& input : model.graph.optional_inputs) {
      if (given.contains(input.name))
        inputs[input.name] = runtime::convert_input(input, given.at(input.name));
    }
    runs.push_back(saved_run(model, saved.name, saved.iterations[i], std::move(inputs)));
  }
  note_strangers(model, saved, monitor);
  note_missing(model, saved.name, runs.front(), monitor);
  return runs;
}

}  // namespace

Run run_engine(const Engine& engine, const Tensors& inputs, bool with_recomputed,
               runtime::Overflows overflows) {
  // A new context makes the same random draws as the reference does.
  return run_that_gave(runtime::create_context(engine, overflows).run(inputs), engine, inputs,
                       with_recomputed, overflows);
}

Run run_that_gave(Tensors outputs, const Engine& engine, const Tensors& inputs,
                  bool with_recomputed, runtime::Overflows overflows) {
  Run run{.outputs = std::move(outputs)};
  // The engine converts what it is given, and the reference must start from the same values.
  for (const auto& [name, tensor] : inputs) {
    const model::Graph& graph = engine.model().source()->graph;
    run.inputs[name] = runtime::convert_input(runtime::declared_input(graph, name), tensor);
  }
  run.probe = [=](const std::vector<std::string>& names, Recomputed recomputed) {
    return tapped(engine, inputs, names, with_recomputed || recomputed == Recomputed::Show,
                  overflows);
  };
  run.observe = [=] {
    std::vector<runtime::Observation> steps;
    runtime::observe(
        engine, inputs, [&](const runtime::Observation& step) { steps.push_back(step); },
        overflows);
    return steps;
  };
  return run;
}

std::vector<Run> saved_runs(const Model& own, const BuildOptions& build, const SavedRun& saved,
                            const CheckOptions& options, const Monitor& monitor) {
  const model::Model& model = true_model(own, options);
  const auto is_saved = [&](const model::ValueInfo& input) {
    return saved.iterations.front().contains(input.name);
  };
  if (!options.inputs.empty() || saved.iterations.size() != 1 ||
      std::ranges::all_of(model.graph.inputs, is_saved))
    return runs_on(options.inputs, model, saved, monitor);
  log(monitor, LogLevel::Warning,
      "without --inputs, the tensors of '{}' are taken to come from Plumb's seeded data",
      saved.name);
  BuildOptions on_reference = build;
  on_reference.device = "reference";
  const Tensors seeded =
      plumb::build(own, on_reference).sample_inputs(options.shapes, options.seed);
  std::vector<Run> runs = runs_on({seeded}, model, saved, monitor);
  runs.front().origin = Inputs::Seeded;
  return runs;
}

const model::Model& true_model(const Model& own, const CheckOptions& options) {
  if (options.metric)
    fail<UsageError>("a metric serves to check or explain an engine, not saved tensors or reduce");
  const model::Model& model = *(options.reference_model ? *options.reference_model : own).source();
  std::vector<std::string> outputs;
  for (const model::ValueInfo& output : model.graph.outputs) outputs.push_back(output.name);
  for (const auto& [name, limits] : options.output_limits) {
    if (std::ranges::count(outputs, name) > 0 || producer_of(model.graph, name)) continue;
    fail<UsageError>("a limit is given for '{}', but the model has no such output{}", name,
                     suggestion(name, outputs));
  }
  return model;
}

Judge judge_of(const model::Model& model, const Tensors& tensors, const Tensors& inputs,
               const Standard& standard,
               const std::function<void(const std::string&, const Tensor&)>& watch) {
  return {model::extract(model, {}, names_of(tensors)), inputs, standard, watch};
}

Verdict RunJudge::judge(const Run& run) {
  const auto is_same = [](const auto& a, const auto& b) {
    const Tensor &x = a.second, &y = b.second;
    return a.first == b.first && x.dtype() == y.dtype() && x.shape() == y.shape() &&
           (x.count() == 0 || std::memcmp(x.data(), y.data(), x.byte_count()) == 0);
  };
  if (!judge_ || names_of(judge_->exact()) != names_of(run.outputs) ||
      !std::ranges::equal(inputs_, run.inputs, is_same)) {
    judge_.reset();
    judge_ = judge_of(model_, run.outputs, run.inputs, standard_);
    inputs_ = run.inputs;
  }
  return judge_->judge(run.outputs, run.probe);
}

std::string subject_name(const BuildOptions& options) {
  return fmt::format("{}, {} precision", options.device, to_string(options.precision));
}

std::vector<std::string> names_of(const Tensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

Shapes shapes_of(const Tensors& tensors) {
  Shapes shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape();
  return shapes;
}

}  // namespace plumb::accuracy
