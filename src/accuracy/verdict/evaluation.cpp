#include "accuracy/verdict/evaluation.h"

#include <algorithm>
#include <cmath>

#include "accuracy/verdict/compare.h"
#include "accuracy/verdict/follower.h"
#include "plumb/error.h"

namespace plumb::accuracy {
namespace {

void add_draw(Spread& spread, const Tensor& drawn, const Tensor& exact, const Draw& draw) {
  if (drawn.shape() != exact.shape()) {
    spread.shape_varies = true;
    return;
  }
  const Comparison c = compare(drawn, exact);
  const double gain = draw.gain();
  spread.widest_rms = std::max(spread.widest_rms, c.rms_absolute);
  if (!draw.is_coarse) {
    spread.floor.largest = std::max(spread.floor.largest, c.max_absolute / gain);
    spread.floor.rms = std::max(spread.floor.rms, c.rms_absolute / gain);
  }
  // A draw that fell into NaNs says nothing of the elements that it lost.
  const int64_t lost = c.nan_count + c.inf_count - c.exact_nan_count - c.exact_inf_count;
  if (!is_float(exact.dtype()) || 16 * lost > exact.count()) return;
  const Tensor wide_drawn = drawn.to(DType::F64), wide_exact = exact.to(DType::F64);
  const auto x = wide_drawn.values<double>(), y = wide_exact.values<double>();
  spread.squares.resize(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    const double error = (x[i] - y[i]) / gain;
    spread.squares[i] +=
        std::isfinite(error) ? error * error : ratio(spread.squares[i], spread.draws);
  }
  ++spread.draws;
}

void note_changes(ChoiceChanges& changes, const Tensor& drawn, const Tensor& exact) {
  const Tensor wide_drawn = drawn.to(DType::F64), wide_exact = exact.to(DType::F64);
  const auto x = wide_drawn.values<double>(), y = wide_exact.values<double>();
  if (exact.dtype() == DType::Bool) {
    const int64_t count = std::ranges::count(x, 1.0);
    changes.fewest_true = std::min(changes.fewest_true, count);
    changes.most_true = std::max(changes.most_true, count);
  }
  bool differs = x.size() != y.size();
  changes.elements.resize(y.size());
  for (size_t i = 0; i < y.size() && x.size() == y.size(); ++i) {
    if (same_value(x[i], y[i])) continue;
    changes.elements[i] = differs = true;
  }
  changes.any |= differs;
  if (!differs || exact.dtype() != DType::I64) return;
  for (const int64_t index : disputed_indices(drawn, exact)) changes.disputed.insert(index);
}

std::vector<int64_t> sorted_indices(const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::I64);
  std::vector<int64_t> indices(wide.values<int64_t>().begin(), wide.values<int64_t>().end());
  std::sort(indices.begin(), indices.end());
  return indices;
}

}  // namespace

std::vector<int64_t> disputed_indices(const Tensor& a, const Tensor& b) {
  std::vector<int64_t> disputed;
  std::ranges::set_symmetric_difference(sorted_indices(a), sorted_indices(b),
                                        std::back_inserter(disputed));
  return disputed;
}

Evaluation::Evaluation(model::Model model, Tensors inputs, reference::Options options,
                       std::shared_ptr<const Imitation> imitation, Tensors exact, Tensors choices)
    : model_(std::move(model)),
      inputs_(std::move(inputs)),
      options_(std::move(options)),
      imitation_(std::move(imitation)),
      exact_(std::move(exact)),
      choices_(std::move(choices)),
      baselines_(choices_) {
  for (const auto& [name, tensor] : exact_) spreads_[name];
  for (const auto& [name, tensor] : choices_) changes_[name];
}

int Evaluation::most_fine_draws(int64_t elements) {
  constexpr int64_t kSamples = 16;
  return std::max(kMostFineDraws, static_cast<int>(kSamples / std::max<int64_t>(elements, 1)));
}

bool Evaluation::draw_fine(int most, const Watch& watch) {
  if (fine_draws_ >= most) return false;
  evaluate({.number = fine_draws_++}, watch);
  return true;
}

bool Evaluation::draw_coarse(int most) {
  if (fine_draws_ == 0) return draw_fine();
  if (coarse_draws_ >= most) return false;
  evaluate({.number = kMostFineDraws + coarse_draws_++, .is_coarse = true}, {});
  return true;
}

void Evaluation::evaluate(const Draw& draw, const Watch& watch) {
  reference::Options options = options_;
  options.rounding = [&](const reference::RoundingSite& site, const Tensor& values) {
    return imitation_->round(site, values, draw);
  };
  ChoiceFollower follower(model_.graph, inputs_);
  options.on_tensor = [&](const model::Node& node, const std::string& name, DType, Tensor& value) {
    if (const auto choice = choices_.find(name); choice != choices_.end()) {
      note_changes(changes_.at(name), value,
                   follower.with_choices_of(baselines_.at(name), node, value));
      value = follower.with_choices_of(choice->second, node, value);
    }
    follower.see(name, value);
    if (watch) watch(name, value);
  };
  try {
    const Tensors drawn = reference::evaluate(model_, inputs_, options);
    for (auto& [name, spread] : spreads_) add_draw(spread, drawn.at(name), exact_.at(name), draw);
  } catch (const InputError&) {
    // Rounding flipped a choice that the rest of the model cannot take; this draw says nothing.
    return;
  }
}

}  // namespace plumb::accuracy
