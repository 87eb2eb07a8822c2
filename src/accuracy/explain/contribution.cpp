#include "accuracy/explain/contribution.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/nodes.h"
#include "core/log.h"
#include "plumb/error.h"

namespace plumb::accuracy {
namespace {

constexpr int64_t kSampleSize = 1 << 15;
constexpr int kLeastEvaluations = 3;
/// What an element and a node cost the reference beside their products, in multiply-adds.
constexpr double kElementCost = 40;
constexpr double kNodeCost = 1e5;

double evaluation_cost(const Judge& judge) {
  const model::Graph& graph = judge.model().graph;
  const auto shape_of = [&](const std::string& name) {
    if (const auto facts = judge.survey().find(name); facts != judge.survey().end())
      return facts->second.shape;
    const auto constant = graph.initializers.find(name);
    return constant == graph.initializers.end() ? Shape() : constant->second.shape();
  };
  double cost = 0;
  for (const model::Node& node : graph.nodes) {
    std::vector<Shape> operands;
    for (const std::string& name : node.inputs) operands.push_back(shape_of(name));
    const auto elements =
        static_cast<double>(node.outputs.empty() ? 0 : element_count(shape_of(node.outputs[0])));
    cost +=
        kNodeCost + elements * (kElementCost + static_cast<double>(summed_terms(node, operands)));
    if (is_product(node) && operands.size() > 1)
      cost += kElementCost * static_cast<double>(element_count(operands[1]));
  }
  return cost;
}

Tensors sampled(const Tensors& tensors) {
  Tensors samples;
  for (const auto& [name, tensor] : tensors) samples[name] = sample_of(tensor, kSampleSize);
  return samples;
}

/// The kernels from `begin` to `end`, and the outputs with and without their errors.
struct Span {
  size_t begin;
  size_t end;
  Tensors before;
  Tensors after;
  double added = 0;
};

class Splitter {
 public:
  explicit Splitter(Trace& trace) : trace_(trace) {
    for (const KernelError& kernel : trace.kernels())
      weights_.push_back(std::pow(std::min(kernel.own.l2_error, 1.0), 2));
    add({0, weights_.size(), sampled(trace.judge().exact()), sampled(trace.run().outputs)});
  }

  /// The share of the kernels that it evaluated, or nothing if there is nothing left to split.
  std::optional<double> split_largest() {
    const auto worth = [&](const Span& span) { return erring(span) > 1 ? span.added : 0; };
    const auto largest = std::ranges::max_element(spans_, {}, worth);
    if (worth(*largest) == 0) return std::nullopt;
    Span span = std::move(*largest);
    spans_.erase(largest);
    const size_t middle = midpoint(span);
    const Tensors between = outputs_from(middle);
    add({span.begin, middle, span.before, between});
    add({middle, span.end, between, span.after});
    return 1 - static_cast<double>(middle) / static_cast<double>(weights_.size());
  }

  void share_out() {
    for (const Span& span : spans_) {
      const double total = weight(span.begin, span.end);
      for (size_t k = span.begin; k < span.end; ++k) {
        trace_.kernels()[k].contribution =
            weights_[k] > 0 ? span.added * std::sqrt(weights_[k] / total) : 0;
        trace_.kernels()[k].contribution_measured = weights_[k] == 0 || erring(span) == 1;
      }
    }
  }

 private:
  void add(Span span) {
    const Verdict& verdict = trace_.verdict();
    for (const auto& [name, after] : span.after) {
      if (!verdict.passed() && verdict.tensors.at(name).passed) continue;
      span.added = std::hypot(span.added, compare(after, span.before.at(name)).l2_error);
    }
    spans_.push_back(std::move(span));
  }

  double weight(size_t begin, size_t end) const {
    return std::accumulate(weights_.begin() + begin, weights_.begin() + end, 0.0);
  }

  int64_t erring(const Span& span) const {
    return std::count_if(weights_.begin() + span.begin, weights_.begin() + span.end,
                         [](double w) { return w > 0; });
  }

  /// Halves the squared own error, and leaves some of it on each side.
  size_t midpoint(const Span& span) const {
    size_t last = span.end - 1;
    while (weights_[last] == 0) --last;
    const double half = weight(span.begin, span.end) / 2;
    size_t middle = span.begin;
    for (double sum = 0; middle < last && sum < half; ++middle) sum += weights_[middle];
    return middle;
  }

  Tensors outputs_from(size_t kernel) const {
    const Region rest = trace_.region(trace_.known_before(kernel), names_of(trace_.run().outputs));
    try {
      return sampled(reference::evaluate(rest.model, rest.inputs,
                                         trace_.judge().standard().reference_options()));
    } catch (const InputError&) {
      // What the earlier kernels stored is beyond use, so all of the error is theirs.
      return sampled(trace_.run().outputs);
    }
  }

  Trace& trace_;
  std::vector<double> weights_;
  std::vector<Span> spans_;
};

}  // namespace

void measure_contributions(Trace& trace, double budget) {
  const double evaluations =
      std::max<double>(budget / evaluation_cost(trace.judge()), kLeastEvaluations);
  Splitter splitter(trace);
  for (double spent = 0; spent < evaluations;) {
    report_progress(trace.judge().standard().monitor, "contributions",
                    std::llround(100 * spent / evaluations), 100);
    const auto share = splitter.split_largest();
    if (!share) break;
    spent += *share;
  }
  splitter.share_out();
}

std::vector<size_t> by_contribution(const std::vector<KernelError>& kernels) {
  std::vector<size_t> order;
  for (size_t k = 0; k < kernels.size(); ++k) {
    if (kernels[k].contribution > 0) order.push_back(k);
  }
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t k) { return kernels[k].contribution; });
  return order;
}

}  // namespace plumb::accuracy
