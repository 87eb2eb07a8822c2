#include <algorithm>

#include "accuracy/check/check.h"
#include "accuracy/explain/contribution.h"
#include "accuracy/explain/diagnose.h"
#include "accuracy/reduce/cut.h"
#include "accuracy/verdict/nodes.h"
#include "core/fail.h"
#include "core/log.h"

namespace plumb {
namespace {

using namespace accuracy;
using Nodes = std::vector<const model::Node*>;

constexpr double kContributionBudget = 1e10;

Model shared(model::Model model) {
  return Model(std::make_shared<const model::Model>(std::move(model)));
}

Reduction unreduced(const Model& model, const BuildOptions& build) {
  return {.model = model,
          .options = build,
          .original_nodes = std::ssize(model.source()->graph.nodes),
          .nodes = labels_of(model.source()->graph)};
}

/// Shrinks a set of nodes for as long as the model that they make still fails in the same way.
class Reducer {
 public:
  Reducer(const Model& model, const BuildOptions& build, const CheckOptions& options,
          const Monitor& monitor)
      : own_(*model.source()),
        truth_(true_model(model, options)),
        build_(build),
        options_(options),
        monitor_(monitor),
        best_(unreduced(model, build)) {}

  Reduction run(const Model& model) {
    Nodes likeliest;
    if (!find_failure(model, likeliest)) return best_;
    const Nodes all = record_values();
    std::erase_if(likeliest,
                  [&](const model::Node* node) { return std::ranges::count(all, node) == 0; });
    for (const bool dynamic : {false, true}) {
      dynamic_ = dynamic;
      Nodes named = likeliest;
      std::erase_if(named, [&](const model::Node* node) { return node->label != blamed_; });
      for (const Nodes& start : {named, likeliest, all}) {
        if (!fails(start)) continue;
        shrink(start);
        return best_;
      }
    }
    return best_;
  }

 private:
  bool find_failure(const Model& model, Nodes& likeliest) {
    const Standard standard(truth_, build_, options_, monitor_);
    try {
      Trace trace(truth_, first_failing(build(model, build_, monitor_), options_, truth_, standard),
                  standard, standard.without_limits());
      best_.inputs = trace.run().inputs;
      measure_contributions(trace, kContributionBudget);
      const Finding finding = find_fault(trace);
      if (!finding.is_fault) {
        warn_if_inconclusive(trace.verdict(), monitor_);
        return false;
      }
      best_.failure = finding.diagnosis.detail;
      blamed_ = finding.diagnosis.node;
      if (finding.kernel < trace.kernels().size()) {
        // A kernel that is wrong by itself is so whatever the user's limits are.
        by_floor_ = !trace.kernels()[finding.kernel].own.passed;
        for (const model::Node& node : truth_.graph.nodes) {
          if (node.label == finding.diagnosis.node ||
              std::ranges::count(trace.nodes(finding.kernel), node.label) > 0)
            likeliest.push_back(&node);
        }
      }
    } catch (const InternalError& error) {
      crashes_ = true;
      best_.failure = error.what();
      best_.inputs =
          options_.inputs.empty()
              ? build(model, {.device = "reference"}).sample_inputs(options_.shapes, options_.seed)
              : options_.inputs[0];
    }
    return best_.failed = true;
  }

  /// Keeps the exact value of each tensor, in its declared type. Gives the nodes that are not
  /// constant.
  Nodes record_values() {
    const std::vector<std::string> live = tensors_from_inputs(truth_.graph);
    const std::set<std::string> varying(live.begin(), live.end());
    values_ = best_.inputs;
    reference::evaluate(
        truth_, best_.inputs,
        {.on_tensor =
             [&](const model::Node&, const std::string& name, DType declared, Tensor& value) {
               if (varying.contains(name)) values_[name] = value.to(declared);
             },
         .threads = build_.threads});
    for (const auto& [name, tensor] : values_) survey_[name] = {tensor.dtype(), tensor.shape()};
    Nodes nodes;
    for (const model::Node& node : truth_.graph.nodes) {
      if (std::ranges::any_of(node.outputs,
                              [&](const auto& name) { return values_.contains(name); }))
        nodes.push_back(&node);
    }
    return nodes;
  }

  /// The nodes' own tensors are computed, and all others are given. Those that none of them reads,
  /// and the model's outputs, are the results.
  Reduction candidate(const Nodes& nodes) const {
    Tensors given = values_;
    std::set<std::string> read;
    for (const model::Node* node : nodes)
      std::ranges::copy(model::names_read(*node), std::inserter(read, read.end()));
    for (const model::ValueInfo& output : truth_.graph.outputs) read.erase(output.name);
    std::vector<std::string> outputs;
    for (const model::Node* node : nodes) {
      for (const std::string& name : node->outputs) {
        if (given.erase(name) > 0 && !read.contains(name)) outputs.push_back(name);
      }
    }
    Reduction result = best_;
    result.model = shared(cut_out(own_, given, outputs, survey_, dynamic_));
    const model::Model& part = *result.model.source();
    result.options = options_for(part, own_, build_);
    result.nodes = labels_of(part.graph);
    result.inputs.clear();
    for (const model::ValueInfo& input : part.graph.inputs)
      result.inputs[input.name] = given.at(input.name);
    if (options_.reference_model)
      result.reference_model = shared(cut_out(truth_, given, outputs, survey_, dynamic_));
    return result;
  }

  bool fails(const Nodes& nodes) {
    if (nodes.empty()) return false;
    report_progress(monitor_, "reducing", ++trials_, 0);
    std::optional<Reduction> part;
    std::string failure;
    try {
      part = candidate(nodes);
      const Engine engine = build(part->model, part->options, {.cancelled = monitor_.cancelled});
      const model::Model& truth = *part->reference_model.value_or(part->model).source();
      const Standard standard(truth, part->options, options_, monitor_);
      const Run run = run_engine(engine, part->inputs, options_.reference_model.has_value());
      if (!crashes_)
        failure = judge_run(truth, run, by_floor_ ? standard.without_limits() : standard).fault();
      // The small model has to fail when it is checked, and a check would recover.
      if (!failure.empty() && runtime::overflows_on(engine, part->inputs))
        part->options.overflow = OverflowPolicy::Off;
    } catch (const Cancelled&) {
      throw;
    } catch (const InternalError& error) {
      if (crashes_ && part) failure = error.what();
    } catch (const Error& error) {
      log(monitor_, LogLevel::Verbose, "a cut of {} nodes is not valid: {}", nodes.size(),
          error.what());
    }
    if (failure.empty()) return false;
    best_ = std::move(*part);
    best_.failure = std::move(failure);
    return true;
  }

  /// Removes ever smaller runs of nodes, the last ones first, until no single node can go.
  void shrink(Nodes nodes) {
    for (int64_t run = (std::ssize(nodes) + 1) / 2;; run = (run + 1) / 2) {
      const size_t before = nodes.size();
      for (int64_t end = std::ssize(nodes); end > 0; end -= run) {
        Nodes fewer = nodes;
        fewer.erase(fewer.begin() + std::max<int64_t>(end - run, 0), fewer.begin() + end);
        if (fails(fewer)) nodes = std::move(fewer);
      }
      if (run == 1 && nodes.size() == before) return;
    }
  }

  const model::Model& own_;
  const model::Model& truth_;
  const BuildOptions& build_;
  const CheckOptions& options_;
  const Monitor& monitor_;
  Reduction best_;
  Tensors values_;
  Survey survey_;
  std::string blamed_;
  bool crashes_ = false;
  bool by_floor_ = false;
  bool dynamic_ = false;
  int trials_ = 0;
};

}  // namespace

Reduction reduce(const Model& model, const BuildOptions& build, const CheckOptions& options,
                 const Monitor& monitor) {
  return Reducer(model, build, options, monitor).run(model);
}

Reduction reduce(const Model& model, const BuildOptions& build, const SavedRun& run,
                 const CheckOptions& options, const Monitor& monitor) {
  const model::Model& truth = true_model(model, options);
  const Standard standard = Standard(truth, build, options, monitor).for_saved_runs();
  const std::vector<Run> cases = saved_runs(model, build, run, options, monitor);
  Trace trace(truth,
              first_failing(
                  cases.size(), [&](size_t i) { return cases[i]; }, truth, standard),
              standard, standard.without_limits());
  measure_contributions(trace, kContributionBudget);
  const Finding finding = find_fault(trace);
  Reduction result = unreduced(model, build);
  result.inputs = trace.run().inputs;
  result.failed = finding.is_fault;
  result.failure = finding.is_fault ? finding.diagnosis.detail : "";
  if (!result.failed || finding.kernel >= trace.kernels().size() ||
      trace.kernels()[finding.kernel].own.passed)
    return result;

  Tensors given = trace.known_before(finding.kernel);
  for (auto& [name, tensor] : given) tensor = tensor.to(trace.judge().declared_type(name));
  const std::string& wrong = trace.kernels()[finding.kernel].tensor;
  result.model = shared(cut_out(truth, given, {wrong}, trace.judge().survey(), false));
  const model::Model& part = *result.model.source();
  result.options = options_for(part, truth, build);
  result.nodes = labels_of(part.graph);
  result.inputs.clear();
  for (const model::ValueInfo& input : part.graph.inputs)
    result.inputs[input.name] = given.at(input.name);
  result.saved = {{wrong, trace.stored(finding.kernel).at(wrong)}};
  return result;
}

}  // namespace plumb
