#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "accuracy/check/check.h"
#include "accuracy/explain/contribution.h"
#include "accuracy/explain/diagnose.h"
#include "accuracy/search/forecast.h"
#include "accuracy/verdict/compare.h"
#include "core/fail.h"
#include "core/log.h"

namespace plumb {
namespace {

using namespace accuracy;

/// In multiply-adds of the reference, for each round of attribution.
constexpr double kContributionBudget = 8e10;
constexpr int kMostRounds = 5;
constexpr int kMostRemovals = 8;
constexpr int kMostSplitTrials = 7;
/// Any change moves the error by about this much, since what is still narrow then rounds otherwise.
constexpr double kSplitSlack = 1.15;
constexpr int kSeededInputs = 3;
/// Each round aims this far under the target, since contributions only roughly add in squares.
constexpr double kAim = 0.7;
/// Trimming stops this far under the tolerance, since each step fits the mix closer to these
/// inputs.
constexpr double kHeadroom = 0.8;
/// Inputs that the search has not seen may miss the tolerance by this much.
constexpr double kLeeway = 1.5;
/// In fp32 a GPU does about this many operations in the time that it moves a byte.
constexpr double kFlopsPerByte = 16;

double work_of(const KernelInfo& kernel) { return kernel.flops / kFlopsPerByte + kernel.bytes + 1; }

/// Nodes that are widened together, and what that is expected to cost.
struct Choice {
  WidenedNodes widened;
  double work = 0;
  /// What would be faster than fp32 on tensor cores, if anything.
  std::optional<Precision> split;
};
using Choices = std::vector<Choice>;

struct Outcome {
  Engine engine;
  Errors errors;

  double error() const { return errors.largest(); }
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
      // Sums are longest there, and so likeliest to overflow.
      if (!options_.max_shapes.empty() &&
          runtime::fits_compiled_plan(plain, plain.complete_shapes(options_.max_shapes)))
        inputs.front() = plain.sample_inputs(options_.max_shapes);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      report_progress(monitor_, "reference", i, inputs.size());
      const Run first = run_engine(plain, inputs[i]);
      judges_.push_back(judge_of(*model_.source(), first.outputs, first.inputs, standard_));
    }
    searched_ = inputs.size() - (inputs.size() + 1) / 3;

    forecast_ = Forecast(measure(plain, 0, judges_.size()).errors.each);
    Outcome best = measure(plain, 0, searched_);
    ToleranceResult result{.engine = plain, .tolerance = tolerance_, .initial_error = best.error()};
    Choices chosen;
    bool reachable = best.error() <= tolerance_ || improve(best, chosen);
    // A held-out set that misses joins the search, and so no longer validates it.
    while (searched_ < judges_.size()) {
      const Outcome held_out = measure(best.engine, searched_, judges_.size());
      if (held_out.error() <= tolerance_ || !reachable) {
        result.validation_error = held_out.error();
        break;
      }
      log(monitor_, LogLevel::Note,
          "held-out inputs have an error of {:.2e}, so they join the search", held_out.error());
      std::swap(judges_[searched_], judges_[searched_ + held_out.errors.worst()]);
      ++searched_;
      best = measure(best.engine, 0, searched_);
      reachable = improve(best, chosen);
    }
    result.error = best.error();
    result.met = std::max(best.error(), result.validation_error.value_or(0)) <= tolerance_;
    result.engine = best.engine;
    result.search_inputs = static_cast<int>(searched_);
    result.validation_inputs = static_cast<int>(judges_.size() - searched_);
    for (const Choice& choice : chosen) result.widened.push_back(choice.widened);
    result.widened_work = widened_work_;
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
      if (builds_ == 1 && begin == 0 && end == searched_) warn_if_inconclusive(verdict, monitor_);
      // Wrong indices miss any tolerance.
      const double error =
          !verdict.passed() && verdict.error() <= tolerance_ ? HUGE_VAL : verdict.error();
      outcome.errors.each.push_back(error);
      outcome.errors.l2 = std::max(outcome.errors.l2, verdict.l2_error());
    }
    return outcome;
  }

  Outcome attempt(const Choices& choices) {
    BuildOptions options = options_;
    std::vector<NodePrecision> pins;
    for (const Choice& choice : choices) {
      for (const std::string& node : choice.widened.nodes)
        pins.push_back({node, choice.widened.precision});
    }
    // The user's own come last, and so win.
    options.node_precisions.insert(options.node_precisions.begin(), pins.begin(), pins.end());
    Outcome outcome = measure(build_with(options), 0, searched_);
    log(monitor_, LogLevel::Verbose, "{} nodes wide: error {:.2e}", pins.size(), outcome.error());
    forecast_.learn(outcome.errors);
    return outcome;
  }

  double expected_error(const Outcome& outcome) const {
    return forecast_.without_luck(outcome.errors);
  }
  bool meets(const Outcome& outcome, double share = 1) const {
    return expected_error(outcome) <= share * tolerance_ &&
           forecast_.on_others(outcome.errors) <= kLeeway * tolerance_;
  }

  /// False if no mix meets the tolerance; `best` is then the fp32 engine.
  bool improve(Outcome& best, Choices& chosen) {
    if (!fp32_) {
      BuildOptions options = options_;
      options.precision = Precision::FP32;
      fp32_ = build_with(options);
    }
    const Outcome widest = measure(*fp32_, 0, searched_);
    for (int round = 0; round < kMostRounds && widest.error() <= tolerance_; ++round) {
      const size_t too_few = chosen.size();
      extend(chosen, best, round + 1 < kMostRounds ? tolerance_ : 0);
      if (chosen.size() == too_few) continue;
      best = attempt(chosen);
      if (!meets(best)) continue;
      trim(chosen, too_few, best);
      widened_work_ = share_in_fp32(best.engine);
      split_products(chosen, best);
      return true;
    }
    for (const NodePrecision& pin : options_.node_precisions) {
      if (pin.precision == Precision::FP32) continue;
      log(monitor_, LogLevel::Warning, "'{}' stayed in {}, as asked, which may be what misses",
          pin.nodes, to_string(pin.precision));
    }
    best = widest;
    widened_work_ = 1;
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
    Trace trace(*model_.source(),
                run_engine(current.engine, judges_[current.errors.worst()].inputs()), standard,
                unjudged);
    std::set<std::string> taken;
    for (const Choice& choice : chosen)
      taken.insert(choice.widened.nodes.begin(), choice.widened.nodes.end());
    const auto take = [&](Choice choice) {
      std::vector<std::string>& nodes = choice.widened.nodes;
      std::erase_if(nodes, [&](const std::string& node) { return !taken.insert(node).second; });
      if (!nodes.empty()) chosen.push_back(choice);
      return !nodes.empty();
    };
    // Overflow drowns every other contribution, so it is dealt with in a round of its own.
    const bool may_overflow = !(current.error() < 1) && options_.precision != Precision::BF16;
    for (const Reach reach : {Reach::Narrowed, Reach::All}) {
      if (!may_overflow) break;
      const bool took =
          take({{nodes_too_large_for_fp16(trace, reach), "values are too large for fp16"},
                0,
                Precision::BF16X3});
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
    const double allowed =
        total * std::pow(kAim * target /
                             std::max(expected_error(current),
                                      forecast_.on_others(current.errors) / kLeeway),
                         2);
    double left = total;
    for (const size_t k : order) {
      if (left <= allowed && target > 0) break;
      left -= squared(k);
      const Diagnosis why = diagnose_rounding(trace, k);
      const std::string through =
          why.cause == Cause::Rounding
              ? ""
              : fmt::format(" ({} at '{}')", to_string(why.cause), why.node);
      take({{trace.nodes(k),
             fmt::format("it added {:.1e} to the L2 error{}", kernels[k].contribution, through)},
            work_of(kernels[k].kernel),
            split_for(kernels[k].kernel, why.cause)});
    }
  }

  std::optional<Precision> split_for(const KernelInfo& kernel, Cause cause) const {
    if (kernel.kind != "conv" && kernel.kind != "matmul") return std::nullopt;
    const bool needs_range = cause == Cause::Overflow || cause == Cause::Underflow;
    return needs_range || options_.precision == Precision::BF16 ? Precision::BF16X3
                                                                : Precision::FP16X3;
  }

  /// Moves the wide products back to the tensor cores, in three parts: all of them, or if that
  /// misses, each half of them, and so on.
  void split_products(Choices& chosen, Outcome& best) {
    if (best.engine.options().device == "cpu") return;
    const double share =
        std::clamp(kSplitSlack * expected_error(best) / tolerance_, kHeadroom, 1.0);
    std::deque<std::vector<size_t>> groups(1);
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (chosen[i].split && chosen[i].widened.precision == Precision::FP32) groups[0].push_back(i);
    }
    for (int trial = 0; trial < kMostSplitTrials && !groups.empty() && !groups[0].empty();
         ++trial) {
      const std::vector<size_t> group = std::move(groups.front());
      groups.pop_front();
      Choices faster = chosen;
      for (const size_t i : group) faster[i].widened.precision = *faster[i].split;
      if (const Outcome outcome = attempt(faster); meets(outcome, share)) {
        best = outcome;
        chosen = std::move(faster);
      } else if (const auto middle = group.begin() + std::ssize(group) / 2; group.size() > 1) {
        groups.emplace_back(group.begin(), middle);
        groups.emplace_back(middle, group.end());
      }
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
  Forecast forecast_;
  double widened_work_ = 0;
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
