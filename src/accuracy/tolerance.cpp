#include <algorithm>
#include <cmath>
#include <set>

#include "accuracy/compare.h"
#include "accuracy/contribution.h"
#include "accuracy/diagnose.h"
#include "core/fail.h"
#include "core/log.h"

namespace plumb {
namespace {

using namespace accuracy;

/// In multiply-adds of the reference, for each round of attribution.
constexpr double kContributionBudget = 8e10;
constexpr int kMostRounds = 5;
constexpr int kMostRemovals = 8;
constexpr int kSeededInputs = 3;
/// Each round aims this far under the target, since contributions only roughly add in squares.
constexpr double kAim = 0.7;
/// Trimming stops this far under the tolerance, since each step fits the mix closer to these
/// inputs.
constexpr double kHeadroom = 0.8;
/// In fp32 a GPU does about this many operations in the time that it moves a byte.
constexpr double kFlopsPerByte = 16;

double work_of(const KernelInfo& kernel) { return kernel.flops / kFlopsPerByte + kernel.bytes + 1; }

/// Nodes that are widened together, and what that is expected to cost.
struct Choice {
  WidenedNodes widened;
  double work = 0;
};
using Choices = std::vector<Choice>;

struct Outcome {
  Engine engine;
  double error = 0;
  double l2_error = 0;
  size_t worst_input = 0;
};

class Search {
 public:
  Search(const Model& model, const BuildOptions& options, double tolerance, const Monitor& monitor)
      : model_(model),
        options_(options),
        tolerance_(tolerance),
        monitor_(monitor),
        standard_(*model.source(), options, {.limits = {tolerance}}, monitor) {
    standard_.reports_floors = false;
  }

  ToleranceResult run(std::vector<Tensors> inputs) {
    const Engine plain = build_with(options_);
    if (inputs.empty()) {
      log(monitor_, LogLevel::Note,
          "searching on seeded data, whose errors may differ from those of real inputs");
      for (int seed = 0; seed < kSeededInputs; ++seed)
        inputs.push_back(plain.sample_inputs({}, seed));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      report_progress(monitor_, "reference", i, inputs.size());
      const Run first = run_engine(plain, inputs[i]);
      judges_.push_back(judge_of(*model_.source(), first.outputs, first.inputs, standard_));
    }
    searched_ = inputs.size() - (inputs.size() + 1) / 3;

    Outcome best = measure(plain, 0, searched_);
    ToleranceResult result{.engine = plain, .tolerance = tolerance_, .initial_error = best.error};
    Choices chosen;
    bool reachable = meets(best) || improve(best, chosen);
    // A held-out set that misses joins the search, and so no longer validates it.
    while (searched_ < judges_.size()) {
      const Outcome held_out = measure(best.engine, searched_, judges_.size());
      if (held_out.error <= tolerance_ || !reachable) {
        result.validation_error = held_out.error;
        break;
      }
      log(monitor_, LogLevel::Note,
          "held-out inputs have an error of {:.2e}, so they join the search", held_out.error);
      std::swap(judges_[searched_++], judges_[held_out.worst_input]);
      best = measure(best.engine, 0, searched_);
      reachable = improve(best, chosen);
    }
    result.error = best.error;
    result.met = std::max(best.error, result.validation_error.value_or(0)) <= tolerance_;
    result.engine = best.engine;
    result.search_inputs = static_cast<int>(searched_);
    result.validation_inputs = static_cast<int>(judges_.size() - searched_);
    for (const Choice& choice : chosen) result.widened.push_back(choice.widened);
    result.widened_work = chosen.empty() ? 0 : share_in_fp32(best.engine);
    result.builds = builds_;
    return result;
  }

 private:
  Engine build_with(const BuildOptions& options) {
    report_progress(monitor_, "searching precisions", ++builds_, 0);
    return build(model_, options, {.cancelled = monitor_.cancelled});
  }

  Outcome measure(const Engine& engine, size_t begin, size_t end) {
    Outcome outcome{engine};
    for (size_t i = begin; i < end; ++i) {
      const Run run = run_engine(engine, judges_[i].inputs());
      const Verdict verdict = judges_[i].judge(run.outputs, run.probe);
      // Wrong indices miss any tolerance.
      const double error =
          !verdict.passed() && verdict.error() <= tolerance_ ? HUGE_VAL : verdict.error();
      if (error > outcome.error) outcome.worst_input = i;
      outcome.error = std::max(outcome.error, error);
      outcome.l2_error = std::max(outcome.l2_error, verdict.l2_error());
    }
    return outcome;
  }

  Outcome attempt(const Choices& choices) {
    BuildOptions options = options_;
    std::vector<NodePrecision> pins;
    for (const Choice& choice : choices) {
      for (const std::string& node : choice.widened.nodes) pins.push_back({node, Precision::FP32});
    }
    // The user's own come last, and so win.
    options.node_precisions.insert(options.node_precisions.begin(), pins.begin(), pins.end());
    Outcome outcome = measure(build_with(options), 0, searched_);
    log(monitor_, LogLevel::Verbose, "{} nodes in fp32: error {:.2e}", pins.size(), outcome.error);
    if (std::isfinite(outcome.error) && outcome.l2_error > 0)
      peakedness_.push_back(outcome.error / outcome.l2_error);
    return outcome;
  }

  /// Of many trials, some have a small largest error by luck, which other inputs will not share.
  /// The L2 error is steadier, so the largest error that it implies must meet the tolerance too.
  double expected_error(const Outcome& outcome) const {
    if (peakedness_.empty()) return outcome.error;
    return std::max(outcome.error, std::min(outcome.l2_error * peakedness_[peakedness_.size() / 2],
                                            1.5 * outcome.error));
  }
  bool meets(const Outcome& outcome, double share = 1) {
    std::ranges::sort(peakedness_);
    return expected_error(outcome) <= share * tolerance_;
  }

  /// False if no mix meets the tolerance; `best` is then the fp32 engine.
  bool improve(Outcome& best, Choices& chosen) {
    if (!fp32_) {
      BuildOptions options = options_;
      options.precision = Precision::FP32;
      fp32_ = build_with(options);
    }
    const Outcome widest = measure(*fp32_, 0, searched_);
    for (int round = 0; round < kMostRounds && widest.error <= tolerance_; ++round) {
      const size_t too_few = chosen.size();
      extend(chosen, best, round + 1 < kMostRounds ? tolerance_ : 0);
      if (chosen.size() == too_few) continue;
      best = attempt(chosen);
      if (!meets(best)) continue;
      trim(chosen, too_few, best);
      return true;
    }
    best = widest;
    chosen = {{{{"*"}, "no narrower mix meets the tolerance"}}};
    return false;
  }

  /// Adds the kernels that remove the most squared error for their cost, until the rest should do.
  void extend(Choices& chosen, const Outcome& current, double target) {
    const Standard standard(*model_.source(), current.engine.options(), {.limits = {tolerance_}},
                            monitor_);
    Standard unjudged = standard;
    unjudged.limits = {HUGE_VAL};
    unjudged.reports_floors = false;
    Trace trace(*model_.source(), run_engine(current.engine, judges_[current.worst_input].inputs()),
                standard, unjudged);
    std::set<std::string> taken;
    for (const Choice& choice : chosen)
      taken.insert(choice.widened.nodes.begin(), choice.widened.nodes.end());
    const auto take = [&](std::vector<std::string> nodes, std::string reason, double work) {
      std::erase_if(nodes, [&](const std::string& node) { return !taken.insert(node).second; });
      if (!nodes.empty()) chosen.push_back({{nodes, std::move(reason)}, work});
      return !nodes.empty();
    };
    // Overflow drowns every other contribution, so it is dealt with in a round of its own.
    const bool may_overflow = !(current.error < 1) && options_.precision != Precision::BF16;
    for (const Reach reach : {Reach::Narrowed, Reach::All}) {
      if (!may_overflow) break;
      const bool took =
          take(nodes_too_large_for_fp16(trace, reach), "values are too large for fp16", 0);
      if (took && target > 0) return;
    }

    measure_contributions(trace, kContributionBudget);
    const std::vector<KernelError>& kernels = trace.kernels();
    const auto squared = [&](size_t k) {
      return std::pow(std::min(kernels[k].contribution, 1e3), 2);
    };
    std::vector<size_t> order = by_contribution(kernels);
    std::ranges::stable_sort(order, std::greater(),
                             [&](size_t k) { return squared(k) / work_of(kernels[k].kernel); });
    double total = 0;
    for (const size_t k : order) total += squared(k);
    const double allowed = total * std::pow(kAim * target / expected_error(current), 2);
    double left = total;
    for (const size_t k : order) {
      if (left <= allowed && target > 0) break;
      left -= squared(k);
      const Diagnosis why = diagnose_rounding(trace, k);
      const std::string through =
          why.cause == Cause::Rounding
              ? ""
              : fmt::format(" ({} at '{}')", to_string(why.cause), why.node);
      take(trace.nodes(k),
           fmt::format("it added {:.1e} to the L2 error{}", kernels[k].contribution, through),
           work_of(kernels[k].kernel));
    }
  }

  /// Finds the shortest start of the list that still meets the tolerance, then tries without each
  /// of the costliest.
  void trim(Choices& chosen, size_t too_few, Outcome& best) {
    const auto adopt_if_good = [&](Choices fewer) {
      const Outcome outcome = attempt(fewer);
      if (!meets(outcome, kHeadroom)) return false;
      best = outcome;
      chosen = std::move(fewer);
      return true;
    };
    while (chosen.size() > too_few + 1) {
      const size_t middle = (too_few + chosen.size()) / 2;
      if (!adopt_if_good({chosen.begin(), chosen.begin() + static_cast<int64_t>(middle)}))
        too_few = middle;
    }
    Choices costliest = chosen;
    std::ranges::stable_sort(costliest, std::greater(), &Choice::work);
    for (size_t i = 0; i < std::min<size_t>(costliest.size(), kMostRemovals) && chosen.size() > 1;
         ++i) {
      Choices fewer = chosen;
      std::erase_if(fewer, [&](const Choice& choice) {
        return choice.widened.nodes == costliest[i].widened.nodes;
      });
      adopt_if_good(std::move(fewer));
    }
  }

  double share_in_fp32(const Engine& engine) const {
    double wide = 0, all = 0;
    for (const KernelInfo& kernel : engine.inspect(shapes_of(judges_[0].inputs())).kernels) {
      all += work_of(kernel);
      if (kernel.precision == DType::F32) wide += work_of(kernel);
    }
    return ratio(wide, all);
  }

  const Model& model_;
  const BuildOptions& options_;
  const double tolerance_;
  const Monitor& monitor_;
  Standard standard_;
  std::vector<Judge> judges_;
  size_t searched_ = 0;
  std::optional<Engine> fp32_;
  std::vector<double> peakedness_;
  int builds_ = 0;
};

}  // namespace

ToleranceResult build_to_tolerance(const Model& model, const BuildOptions& options,
                                   double tolerance, const std::vector<Tensors>& inputs,
                                   const Monitor& monitor) {
  if (!(tolerance >= 0))
    fail<UsageError>("the tolerance is {}, but must not be negative", tolerance);
  return Search(model, options, tolerance, monitor).run(inputs);
}

}  // namespace plumb
