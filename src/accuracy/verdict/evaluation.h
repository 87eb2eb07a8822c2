#pragma once

#include <functional>
#include <memory>
#include <set>

#include "accuracy/verdict/imitation.h"

namespace plumb::accuracy {

/// The absolute errors that rounding explains in one tensor.
struct Floor {
  double largest = 0;
  double rms = 0;
};

/// How far the draws moved one tensor from its exact value.
struct Spread {
  Floor floor;  ///< The worst of the draws that are not coarse.
  /// For each element of a float tensor, the sum of its squared errors in `draws` draws.
  std::vector<double> squares;
  int draws = 0;
  /// The worst of any draw, not scaled back: a choice that flips moves a result by a fixed amount.
  double widest_rms = 0;
  bool shape_varies = false;
};

/// How the draws would have differed from the exact choice at one node, had they been free to.
struct ChoiceChanges {
  bool any = false;
  std::vector<bool> elements;  ///< Whether each differed in some draw.
  /// Of truth values: the fewest and the most that were true in a draw.
  int64_t fewest_true = INT64_MAX;
  int64_t most_true = 0;
  /// Of indices: those that a draw took and the exact choice did not, or the other way round.
  std::set<int64_t> disputed;
};

/// Exact values, and what rounding does to them, measured by as many draws as turn out to be
/// needed.
class Evaluation {
 public:
  /// One draw of a whole tensor's floor can be small by luck, so a near miss gets up to this many.
  static constexpr int kMostFineDraws = 4;
  /// A tensor of a few elements gives so few samples in each draw that it needs more.
  static int most_fine_draws(int64_t elements);

  /// `exact` holds those of the model's outputs that are to be measured. Each draw makes the
  /// `choices`, so that its error is that of rounding and not of a choice that flipped.
  Evaluation(model::Model model, Tensors inputs, reference::Options options,
             std::shared_ptr<const Imitation> imitation, Tensors exact, Tensors choices);

  using Watch = std::function<void(const std::string& name, const Tensor& value)>;
  /// Each makes one more draw of its kind, unless the most have been made. A fine one comes first.
  bool draw_fine(int most = kMostFineDraws, const Watch& watch = {});
  bool draw_coarse(int most);
  int fine_draws() const { return fine_draws_; }
  int coarse_draws() const { return coarse_draws_; }

  /// Measures the changes of this choice from `value`, and not from what the draws are to choose.
  void note_changes_from(const std::string& choice, Tensor value) {
    baselines_[choice] = std::move(value);
  }

  const Tensors& exact() const { return exact_; }
  const Tensors& choices() const { return choices_; }
  const Spread& spread(const std::string& tensor) const { return spreads_.at(tensor); }
  const ChoiceChanges& changes(const std::string& choice) const { return changes_.at(choice); }

 private:
  void evaluate(const Draw& draw, const Watch& watch);

  model::Model model_;
  Tensors inputs_;
  reference::Options options_;
  std::shared_ptr<const Imitation> imitation_;
  Tensors exact_;
  Tensors choices_;
  Tensors baselines_;
  std::map<std::string, Spread> spreads_;
  std::map<std::string, ChoiceChanges> changes_;
  int fine_draws_ = 0;
  int coarse_draws_ = 0;
};

/// The indices that one of two lists holds more often than the other.
std::vector<int64_t> disputed_indices(const Tensor& a, const Tensor& b);

}  // namespace plumb::accuracy
