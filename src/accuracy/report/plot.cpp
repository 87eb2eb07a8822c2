// The plot of a precision search. All its text is Plumb's own, so none needs escaping.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "accuracy/report/losses.h"
#include "plumb/precision_search.h"

namespace plumb {
namespace {

constexpr double kLeft = 64, kRight = 520, kTop = 24, kBottom = 330;
constexpr double kKeyLeft = 560, kKeyLine = 19;
constexpr const char* kRed = "#c4222f";

/// A linear axis from 0 to a round number that is at least `largest`.
struct PlotAxis {
  explicit PlotAxis(double largest) {
    if (!(largest > 0)) largest = 1;
    step = std::pow(10, std::floor(std::log10(largest)) - 1);
    for (const double factor : {2.0, 2.5, 2.0, 2.0}) step *= largest / step > 6 ? factor : 1;
    ticks = static_cast<int>(std::ceil(largest / step));
  }

  /// A value that is off the axis is drawn at its end.
  double share(double value) const { return std::clamp(value / (step * ticks), 0.0, 1.0); }

  double step;
  int ticks;
};

std::string svg_text(double x, double y, std::string_view anchor, std::string_view text,
                     std::string_view color = "#444") {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)"
                     "\n",
                     x, y, anchor, color, text);
}

std::string svg_line(double x1, double y1, double x2, double y2, std::string_view color) {
  return fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}" stroke="{}"/>)"
                     "\n",
                     x1, y1, x2, y2, color);
}

std::string svg_dot(double x, double y, size_t number, TrialOutcome outcome) {
  const char* color = outcome == TrialOutcome::Slower ? "#626c78" : kRed;
  return fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="8" fill="{}"/>)", x, y,
                     outcome == TrialOutcome::Chosen ? "#1a7f37" : color) +
         svg_text(x, y + 4, "middle", std::to_string(number), "#fff");
}

/// One ruinous precision must not squeeze all the others against the axis.
double largest_loss_shown(const PrecisionSearch& result) {
  double largest = result.bound;
  for (const PrecisionTrial& trial : result.trials) {
    if (trial.loss && std::isfinite(trial.loss->value))
      largest = std::max(largest, trial.loss->value);
  }
  return 1.05 * (result.bound > 0 ? std::min(largest, 5 * result.bound) : largest);
}

class Plot {
 public:
  explicit Plot(const PrecisionSearch& result)
      : result_(result),
        losses_(largest_loss_shown(result)),
        times_(std::ranges::max(result.trials, {}, &PrecisionTrial::milliseconds).milliseconds) {}

  std::string draw() const {
    const double height =
        std::max(kBottom + 50, kTop + kKeyLine * static_cast<double>(result_.trials.size()));
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="900" viewBox="0 0 900 {}" )"
        R"(font-family="sans-serif" font-size="12"><title>Time against loss</title>)"
        R"(<rect width="100%" height="100%" fill="#fff"/>)"
        "\n{}{}</svg>\n",
        height, axes(), trials());
  }

 private:
  double x(double loss) const { return kLeft + (kRight - kLeft) * losses_.share(loss); }
  double y(double time) const { return kBottom - (kBottom - kTop) * times_.share(time); }

  std::string axes() const {
    std::string svg;
    for (int k = 0; k <= losses_.ticks; ++k) {
      const double loss = k * losses_.step;
      svg += svg_line(x(loss), kTop, x(loss), kBottom, "#ddd") +
             svg_text(x(loss), kBottom + 22, "middle", accuracy::loss_figure(loss, result_.metric));
    }
    for (int k = 0; k <= times_.ticks; ++k) {
      const double time = k * times_.step;
      svg += svg_line(kLeft, y(time), kRight, y(time), "#ddd") +
             svg_text(kLeft - 12, y(time) + 4, "end", fmt::format("{:g} ms", time));
    }
    return svg + svg_line(x(result_.bound), kTop, x(result_.bound), kBottom, kRed) +
           svg_text(x(result_.bound), kTop - 6, "middle", "bound", kRed) +
           svg_text((kLeft + kRight) / 2, kBottom + 42, "middle",
                    fmt::format("loss ({}) on the inputs of the search", result_.metric));
  }

  std::string trials() const {
    std::vector<PrecisionTrial> trials = result_.trials;
    std::ranges::stable_sort(trials, std::greater(), &PrecisionTrial::milliseconds);
    std::string svg;
    size_t number = 0;
    for (const PrecisionTrial& trial : trials) {
      const double line = kTop + kKeyLine * static_cast<double>(number++);
      const std::string loss =
          trial.loss ? accuracy::loss_figure(trial.loss->value, result_.metric) : "not measured";
      svg += svg_dot(kKeyLeft, line, number, trial.outcome) +
             svg_text(kKeyLeft + 14, line + 4, "start",
                      fmt::format("{}: {:.3g} ms, loss {}", trial.name, trial.milliseconds, loss));
      if (trial.loss)
        svg += svg_dot(x(trial.loss->value), y(trial.milliseconds), number, trial.outcome);
    }
    return svg;
  }

  const PrecisionSearch& result_;
  PlotAxis losses_, times_;
};

}  // namespace

std::string to_svg(const PrecisionSearch& result) { return Plot(result).draw(); }

}  // namespace plumb
