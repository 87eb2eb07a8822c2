#include "accuracy/check/cases.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "accuracy/check/sweep.h"
#include "core/log.h"
#include "plumb/error.h"
#include "report/format.h"
#include "runtime/inputs/seeded_inputs.h"
#include "runtime/tools/sequence.h"

namespace plumb::accuracy {
namespace {

/// Attention and caches that overflow make the time grow faster than the inputs.
constexpr double kCostExponent = 1.25;
/// Reading the weights takes as long at any size, so a smaller case is counted on to save only
/// half.
constexpr double kFixedShare = 0.5;
constexpr double kSecondsBetweenNotes = 5;

/// The ratio of the element counts, in the input that grows most.
double growth(const Shapes& from, const Shapes& to) {
  double most = kFixedShare;
  for (const auto& [name, shape] : to) {
    if (!from.contains(name)) continue;
    const auto before = static_cast<double>(std::max<int64_t>(element_count(from.at(name)), 1));
    most = std::max(most, static_cast<double>(element_count(shape)) / before);
  }
  return most;
}

bool asks_for_sweep(const CheckOptions& options) {
  return options.sweep || (options.inputs.empty() && options.shapes.empty());
}

const Model& original_of(const Engine& engine, const CheckOptions& options) {
  return options.reference_model ? *options.reference_model : engine.model();
}

class CaseRunner {
 public:
  CaseRunner(const Engine& engine, const CheckOptions& options, const Monitor& monitor,
             const CaseVisitor& visit)
      : engine_(engine),
        options_(options),
        monitor_(monitor),
        visit_(visit),
        settings_(options.inputs.empty() || options.sweep
                      ? runtime::count_switch_settings(engine, original_of(engine, options))
                      : 1) {}

  std::vector<Shapes> run() {
    const bool seeded = options_.inputs.empty();
    total_ = seeded ? settings_ : options_.inputs.size();
    for (const Tensors& inputs : runtime::with_state(engine_, options_.inputs))
      check([&] { return inputs; });
    if (seeded) check_each_setting(options_.shapes);
    if (stopped_ || !asks_for_sweep(options_)) return {};
    // The search for valid inputs may have had to leave the engine's own typical shapes.
    const bool first_is_typical = seeded && options_.shapes.empty();
    sizes_ = swept_sizes(engine_,
                         first_is_typical ? timings_.front().shapes : engine_.complete_shapes());
    if (sizes_.empty() && !first_is_typical) check_each_setting({});
    std::vector<Sizes> points = sweep_sizes(sizes_);
    total_ += points.size();
    // No one case may take most of the time while cheaper ones wait.
    sweep(points, 1.0 / 3);
    sweep(points, 1);
    if (!refused_.empty()) {
      log(monitor_, LogLevel::Note,
          "the model takes no seeded data at {} of the sweep's shapes, such as {}", refused_.size(),
          report::shapes_text(refused_.front()));
    }
    return left_out(points);
  }

 private:
  struct Timing {
    Shapes shapes;
    double seconds;
  };

  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

  /// The least that any measured case suggests.
  double forecast(const Shapes& shapes) const {
    double least = timings_.empty() ? 0 : HUGE_VAL;
    for (const Timing& known : timings_)
      least =
          std::min(least, known.seconds * std::pow(growth(known.shapes, shapes), kCostExponent));
    return least;
  }

  bool was_checked(const Shapes& shapes) const {
    return std::ranges::count(timings_, shapes, &Timing::shapes) > 0;
  }

  /// Where the caller draws no progress bar, as in a log file, a long check says how far it is.
  void show_progress() {
    report_progress(monitor_, "checking", static_cast<int64_t>(done_),
                    static_cast<int64_t>(total_));
    if (monitor_.progress || elapsed() < next_note_) return;
    next_note_ = elapsed() + kSecondsBetweenNotes;
    log(monitor_, LogLevel::Note, "checked {} of {} cases in {:.0f} s", done_, total_, elapsed());
  }

  /// `make` may give nothing.
  void check(const std::function<std::optional<Tensors>()>& make) {
    if (stopped_) return;
    show_progress();
    const double before = elapsed();
    if (const std::optional<Tensors> inputs = make()) {
      stopped_ = !visit_(*inputs);
      Shapes shapes;
      for (const TensorInfo& input : engine_.inputs())
        shapes[input.name] = inputs->at(input.name).shape();
      timings_.push_back({std::move(shapes), elapsed() - before});
    }
    total_ = std::max(total_, ++done_);
  }

  void check_each_setting(const Shapes& shapes) {
    for (size_t setting = 0; setting < settings_; ++setting)
      check([&] {
        return runtime::seeded_inputs(engine_, original_of(engine_, options_), shapes,
                                      options_.seed, setting);
      });
  }

  /// Checks and removes each point that is expected to take at most this share of the time left.
  void sweep(std::vector<Sizes>& points, double share) {
    std::vector<Sizes> too_long;
    for (const Sizes& point : points) {
      if (forecast(runtime::shapes_at(engine_, point)) > share * (options_.seconds - elapsed())) {
        too_long.push_back(point);
      } else {
        check([&] { return inputs_near(point); });
      }
    }
    points = std::move(too_long);
  }

  std::optional<Tensors> inputs_near(const Sizes& point) {
    const std::optional<Shapes> shapes = nearest_valid_shapes(engine_, sizes_, point);
    if (!shapes || was_checked(*shapes)) return std::nullopt;
    try {
      return runtime::seeded_inputs(engine_, original_of(engine_, options_), *shapes, options_.seed,
                                    timings_.size());
    } catch (const InputError&) {
      refused_.push_back(*shapes);
      return std::nullopt;
    }
  }

  std::vector<Shapes> left_out(const std::vector<Sizes>& points) const {
    std::vector<Shapes> missed;
    for (const Sizes& point : points) {
      const Shapes shapes = runtime::shapes_at(engine_, point);
      if (!was_checked(shapes) && std::ranges::count(missed, shapes) == 0) missed.push_back(shapes);
    }
    return missed;
  }

  const Engine& engine_;
  const CheckOptions& options_;
  const Monitor& monitor_;
  const CaseVisitor& visit_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const size_t settings_;
  std::vector<runtime::FreeSize> sizes_;
  std::vector<Timing> timings_;
  std::vector<Shapes> refused_;
  size_t done_ = 0, total_ = 0;
  double next_note_ = kSecondsBetweenNotes;
  bool stopped_ = false;
};

}  // namespace

std::vector<Shapes> for_each_case(const Engine& engine, const CheckOptions& options,
                                  const Monitor& monitor, const CaseVisitor& visit) {
  return CaseRunner(engine, options, monitor, visit).run();
}

bool has_one_case(const Engine& engine, const CheckOptions& options) {
  if (options.sweep || (asks_for_sweep(options) && !runtime::free_sizes(engine).empty()))
    return false;
  return (options.inputs.empty()
              ? runtime::count_switch_settings(engine, original_of(engine, options))
              : options.inputs.size()) == 1;
}

}  // namespace plumb::accuracy
