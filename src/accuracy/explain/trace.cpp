#include "accuracy/explain/trace.h"

#include <algorithm>
#include <cmath>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/nodes.h"
#include "core/log.h"
#include "plumb/error.h"

namespace plumb::accuracy {

Trace::Trace(const model::Model& truth, Run run, const Standard& outputs, const Standard& own)
    : truth_(truth), run_(std::move(run)), steps_(run_.observe()) {
  Tensors exact;
  for (const runtime::Observation& step : steps_) {
    for (const auto& [name, tensor] : step.stored) exact[name];
  }
  report_progress(outputs.monitor, "reference", 0, 1);
  judge_ = judge_of(truth, run_.outputs, run_.inputs, outputs,
                    [&](const std::string& name, const Tensor& value) {
                      if (exact.contains(name)) exact[name] = value;
                    });
  regions_.emplace(*judge_);
  verdict_ = judge_->judge(run_.outputs, run_.probe);

  // A part of an inner tensor matters only if some output shows the harm.
  Standard of_kernels = own;
  of_kernels.judges_parts = !verdict_.passed();
  of_kernels.judges_codes = false;
  Tensors known = run_.inputs;
  for (size_t k = 0; k < steps_.size(); ++k) {
    report_progress(outputs.monitor, "kernels", k, steps_.size());
    Tensors& stored = steps_[k].stored;
    std::erase_if(stored, [&](const auto& entry) { return !exact.at(entry.first).defined(); });
    kernels_.push_back({steps_[k].kernel});
    nodes_.push_back(steps_[k].kernel.sources);
    if (stored.empty()) {
      std::ranges::copy(nodes_[k], std::back_inserter(silent_nodes_));
      continue;
    }
    try {
      measure(k, known, exact, of_kernels);
    } catch (const InputError& error) {
      kernels_[k].own.verdict =
          fmt::format("not measured, since its inputs are invalid: {}", error.what());
    }
    for (const auto& [name, tensor] : stored) {
      known[name] = tensor;
      exact[name] = {};
    }
  }
}

void Trace::measure(size_t kernel, const Tensors& known, const Tensors& exact,
                    const Standard& own) {
  Tensors& stored = steps_[kernel].stored;
  Region part = region(known, names_of(stored));
  const std::vector<std::string> labels = labels_of(part.model.graph);
  KernelError& result = kernels_[kernel];
  if (result.kernel.sources.empty()) result.kernel.sources = labels;
  nodes_[kernel].clear();
  for (const std::string& label : labels) {
    if (std::erase(silent_nodes_, label) > 0 ||
        std::ranges::count(result.kernel.sources, label) > 0)
      nodes_[kernel].push_back(label);
  }

  Judge judge(std::move(part.model), std::move(part.inputs), own);
  const Verdict verdict = judge.judge(stored, run_.probe);
  const auto badness = [](const Comparison& c) {
    return std::tuple(!c.passed, floor_ratio(c), c.error);
  };
  std::tie(result.tensor, result.own) = *std::ranges::max_element(
      verdict.tensors, {}, [&](const auto& entry) { return badness(entry.second); });

  const Comparison total = compare(stored.at(result.tensor), exact.at(result.tensor));
  result.total_error = total.error;
  result.total_l2_error = total.l2_error;
  result.total_l2_floor = judge_->survey().at(result.tensor).l2_floor;
  result.inherited_error = compare(judge.exact().at(result.tensor), exact.at(result.tensor)).error;
  if (!result.own.passed && std::isinf(result.inherited_error) && result.own.exact_nan_count > 0) {
    result.own.passed = true;
    result.own.verdict = "not judged, since its inputs are already not finite";
  }
}

Tensors Trace::known_before(size_t kernel) const {
  Tensors known = run_.inputs;
  for (size_t k = 0; k < kernel; ++k)
    known.insert(steps_[k].stored.begin(), steps_[k].stored.end());
  return known;
}

}  // namespace plumb::accuracy
