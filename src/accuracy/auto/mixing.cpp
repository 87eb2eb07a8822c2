#include "accuracy/auto/mixing.h"

#include <algorithm>

#include "accuracy/metric/layer_losses.h"
#include "core/log.h"
#include "core/text.h"
#include "plumb/error.h"

namespace plumb::accuracy {
namespace {

/// A share of a time that is not worth another trial, and that noise may explain.
constexpr double kNegligible = 0.03;
constexpr int kMostBisections = 6;
constexpr size_t kCalibrationBatches = 128;

InputStream calibration_stream(std::span<const Batch> batches) {
  batches = batches.first(std::min(batches.size(), kCalibrationBatches));
  const auto next = [batches, at = size_t{0}]() mutable {
    return at < batches.size() ? std::optional(batches[at++].inputs) : std::nullopt;
  };
  return {next, std::ssize(batches)};
}

}  // namespace

Mixing::Mixing(const Candidate& floats, const std::vector<Format>& formats, int64_t block_size,
               std::span<const Batch> searched, Trials& trials, const Monitor& monitor)
    : floats_(floats.engine.value()),
      searched_(searched),
      trials_(trials),
      monitor_(monitor),
      mixer_(floats_.model(), floats_.options(), formats, block_size, calibration_stream(searched),
             monitor) {
  if (mixer_.groups().empty()) return;
  float_times_ = share_out_times(floats.timing.kernels(), mixer_.groups());
  for (const Format format : formats) {
    try {
      add_throughout(format);
    } catch (const UnsupportedError& error) {
      notes_.push_back(
          fmt::format("Not tried: {}, since {}", quantization::name_of(format), error.what()));
    }
  }
}

Candidate& Mixing::add(std::string name, const Mix& mix) {
  const Model model = mixer_.quantize(mix, monitor_).model;
  Candidate& candidate = trials_.add(
      std::move(name), build(model, floats_.options(), {.cancelled = monitor_.cancelled}));
  candidate.mix = mix;
  return candidate;
}

void Mixing::add_throughout(Format format) {
  const Candidate& candidate =
      add(std::string(quantization::name_of(format)), Mix(mixer_.groups().size(), format));
  times_[format] = share_out_times(candidate.timing.kernels(), mixer_.groups());
}

std::string Mixing::name_of(const Mix& mix) const {
  std::map<std::optional<Format>, size_t, std::greater<>> counts;
  for (size_t g = 0; g < mix.size(); ++g) counts[mix[g]] += mixer_.groups()[g].size();
  std::vector<std::string> parts;
  for (const auto& [format, count] : counts) {
    parts.push_back(fmt::format(
        "{} {}", count,
        format ? quantization::name_of(*format) : to_string(floats_.options().precision)));
  }
  return join(parts, ", ");
}

double Mixing::saving(Format format, size_t group) const {
  const double saved = float_times_[group] - times_.at(format)[group];
  return saved > kNegligible * float_times_[group] ? saved : 0;
}

std::optional<quantization::Format> Mixing::fastest_format(size_t group) const {
  std::optional<Format> best;
  for (const auto& [format, times] : times_) {
    if (saving(format, group) > (best ? saving(*best, group) : 0)) best = format;
  }
  return best;
}

double Mixing::time_of(const Mix& mix) const {
  double time = 0;
  for (size_t g = 0; g < float_times_.size(); ++g)
    time += (g < mix.size() && mix[g] ? times_.at(*mix[g]) : float_times_)[g];
  return time;
}

double Mixing::damage_of(const Mix& mix) const {
  double damage = 0;
  for (size_t g = 0; g < mix.size(); ++g) {
    if (mix[g] && losses_.contains(*mix[g])) damage += std::pow(losses_.at(*mix[g])[g].error, 2);
  }
  return damage;
}

void Mixing::measure_damage(Format format) {
  const LayerGroups& groups = mixer_.groups();
  const Model quantized = mixer_.quantize(Mix(groups.size(), format), monitor_).model;
  std::vector<LayerLoss>& losses = losses_[format] = std::vector<LayerLoss>(groups.size());
  for (const LayerLoss& layer :
       measure_layer_losses(quantized, floats_.model(), floats_.options(), searched_, monitor_)) {
    for (size_t g = 0; g < groups.size(); ++g) {
      if (std::ranges::count(groups[g], layer.nodes.front()) > 0) losses[g] = layer;
    }
  }
}

const std::vector<Rung>& Mixing::ladder() {
  if (!ladder_.empty()) return ladder_;
  std::vector<std::vector<FormatEffect>> effects(float_times_.size());
  for (const auto& [format, times] : times_) {
    double saved = 0;
    for (size_t g = 0; g < times.size(); ++g) saved += saving(format, g);
    if (saved < kNegligible * time_of({})) continue;
    measure_damage(format);
    for (size_t g = 0; g < times.size(); ++g)
      effects[g].push_back({format, saving(format, g), std::pow(losses_.at(format)[g].error, 2)});
  }
  return ladder_ = make_ladder(effects);
}

bool Mixing::rung_meets(size_t rung) {
  const Mix& mix = ladder_[rung].mix;
  const auto known = std::ranges::find(trials_.all(), mix, &Candidate::mix);
  if (known != trials_.all().end()) return trials_.meets(*known);
  Candidate& candidate = add(name_of(mix), mix);
  candidate.fitted = true;
  return trials_.meets(candidate);
}

void Mixing::climb(size_t top) {
  if (top == 0 || rung_meets(top)) return;
  size_t low = 0, high = top;
  for (int round = 0; round < kMostBisections && high - low > 1; ++round) {
    const double gap = ladder_[high].saving - ladder_[low].saving;
    if (gap < kNegligible * time_of(ladder_[low].mix)) return;
    const auto halfway =
        std::ranges::lower_bound(ladder_, ladder_[low].saving + gap / 2, {}, &Rung::saving);
    const size_t middle = std::clamp<size_t>(halfway - ladder_.begin(), low + 1, high - 1);
    (rung_meets(middle) ? low : high) = middle;
  }
}

void Mixing::improve_on(const Candidate& best) {
  Mix fastest;
  for (size_t g = 0; g < float_times_.size(); ++g) fastest.push_back(fastest_format(g));
  if (time_of(fastest) < (1 - kNegligible) * time_of(best.mix)) climb(ladder().size() - 1);
}

void Mixing::retreat_from(const Candidate& failed) {
  const std::vector<Rung>& rungs = ladder();
  const double damage = damage_of(failed.mix);
  size_t top = 0;
  while (top + 1 < rungs.size() && rungs[top + 1].damage <= damage / 2) ++top;
  for (Candidate& other : trials_.all()) {
    if (other.is_open() && other.fitted && damage_of(other.mix) > damage / 2)
      other.rule_out(TrialOutcome::TooNear);
  }
  climb(top);
}

std::string Mixing::reason_for(std::optional<Format> format, size_t group) const {
  const auto in = [&](Format other) { return times_.at(other)[group]; };
  std::string own = format
                        ? fmt::format("{:.3g} ms, against {:.3g} in {}", in(*format),
                                      float_times_[group], to_string(floats_.options().precision))
                        : fmt::format("{:.3g} ms", float_times_[group]);
  const std::optional<Format> fastest = fastest_format(group);
  if (!fastest && !format) return own + "; no narrower format is faster";
  if (!fastest) return own + "; one format throughout was fastest";
  if (fastest == format) return own;
  const std::string passed_over =
      fmt::format("{}; {} would take {:.3g}", own, quantization::name_of(*fastest), in(*fastest));
  if (!losses_.contains(*fastest)) return passed_over + ", too small a gain for the whole";
  return fmt::format("{}, but makes {:.1f}% of that format's error", passed_over,
                     100 * losses_.at(*fastest)[group].share);
}

std::vector<LayerPrecision> Mixing::describe(const Candidate& chosen) const {
  const BuildOptions& options = chosen.engine.value().options();
  const auto float_type_of = [&](const std::string& label) {
    Precision precision = options.precision;
    for (const NodePrecision& pin : options.node_precisions) {
      if (glob_match(pin.nodes, label)) precision = pin.precision;
    }
    return std::string(to_string(precision));
  };
  std::vector<LayerPrecision> layers;
  for (size_t g = 0; g < mixer_.groups().size(); ++g) {
    const std::vector<std::string>& nodes = mixer_.groups()[g];
    const std::optional<Format> format = chosen.mix.empty() ? std::nullopt : chosen.mix[g];
    layers.push_back(
        {nodes, format ? std::string(quantization::name_of(*format)) : float_type_of(nodes.front()),
         reason_for(format, g)});
  }
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> skipped;
  for (const auto& [label, why] : mixer_.skipped())
    skipped[{float_type_of(label), why}].push_back(label);
  for (const auto& [key, nodes] : skipped) layers.push_back({nodes, key.first, key.second});
  return layers;
}

}  // namespace plumb::accuracy
