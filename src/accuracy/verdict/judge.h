#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "accuracy/verdict/choices.h"
#include "accuracy/verdict/element_floors.h"
#include "accuracy/verdict/standard.h"
#include "accuracy/verdict/verdict.h"

namespace plumb::accuracy {

/// A tensor that a rewrite removed can be recomputed from the subject's nearest ones. That says
/// nothing of a kernel's error, but it does tell what the subject chose.
enum class Recomputed : bool { Omit, Show };

/// Gives those of the named source tensors that the subject can show.
using Probe = std::function<Tensors(const std::vector<std::string>& names, Recomputed)>;

/// The exact results of one model on one set of inputs, to which any number of subjects can be
/// held. Floors are measured once, and only as closely as some verdict needs.
class Judge {
 public:
  /// `watch` sees each tensor of the exact evaluation.
  Judge(model::Model model, Tensors inputs, Standard standard,
        const std::function<void(const std::string&, const Tensor&)>& watch = {});

  /// `got` must hold the model's outputs. Where they fail, and the subject made discrete choices
  /// that are ties, they are judged again against an evaluation that makes the same choices. So are
  /// those of a quantised model that pass by a floor which is made of flipped codes.
  Verdict judge(const Tensors& got, const Probe& probe);

  const model::Model& model() const { return model_; }
  const Tensors& inputs() const { return inputs_; }
  const Standard& standard() const { return standard_; }
  const Tensors& exact() const { return plain_->exact(); }
  const Survey& survey() const { return survey_; }
  DType declared_type(const std::string& tensor) const;

 private:
  /// What more would have to be measured before a tensor's failure is sure.
  enum class Need : uint8_t { Nothing, CoarseDraw, FineDraw };
  struct Weighing {
    Comparison comparison;
    std::optional<Doubt> doubt;
    Need need = Need::Nothing;
  };
  /// The nodes that make choices, by the tensor that holds the choice.
  using Choosers = std::map<std::string, const model::Node*>;

  // judge.cpp: results against one evaluation.
  Evaluation evaluation_of(model::Model model, Tensors exact, Tensors choices) const;
  bool draw_fine(Evaluation& evaluation);
  Verdict weigh(const Tensors& got, Evaluation& evaluation);
  Weighing weigh_one(const std::string& tensor, const Tensor& got,
                     const Evaluation& evaluation) const;
  void weigh_parts(const std::string& tensor, const Tensor& got, const Evaluation& evaluation,
                   Weighing& weighing) const;
  Storage storage_of(const std::string& tensor, DType stored) const;
  std::optional<Doubt> doubt_if_nothing_found(const Tensor& exact) const;

  // ties.cpp: subjects that chose otherwise than the reference.
  std::vector<std::string> choices_made_by(const model::Node& node) const;
  Tensors codes_shown_by(const Probe& probe, const Choosers& quantizers) const;
  Verdict follow_choices(const Tensors& got, const Probe& probe, const Verdict& plain);
  void doubt_swamped_choices(const std::vector<Flip>& flips, const Evaluation& followed,
                             const Verdict& plain, Verdict& verdict) const;
  Evaluation evaluate_following(const Choosers& choosers, const Tensors& theirs,
                                std::vector<Flip>& flips) const;
  std::vector<Operand> operands_of(const Flip& flip, const Tensors& their_operands,
                                   const Evaluation& followed) const;
  FlipKind settle(const Flip& flip, const Tensors& their_operands, Evaluation& followed) const;
  Tensor slack_of(const Flip& flip, const std::string& operand, const Evaluation& followed) const;
  std::optional<std::string> first_unsettled(const Choosers& unseen);
  Verdict allow_for_unseen(const Tensors& got, const Choosers& unseen, Verdict verdict);

  // codes.cpp: quantised models whose outputs have passed.
  std::vector<std::string> passed_by_flipped_codes(const Verdict& verdict) const;
  Verdict confirm_by_codes(const Tensors& got, const Probe& probe, Verdict plain);
  static bool has_many_wrong_codes(const Flip& flip, const std::vector<Operand>& operands);
  Verdict with_wrong_codes(const Flip& flip, Verdict verdict) const;

  model::Model model_;
  Tensors inputs_;
  Standard standard_;
  Survey survey_;
  std::shared_ptr<const Imitation> imitation_;
  std::optional<Evaluation> plain_;  ///< Its draws make the exact choices.
  std::optional<Evaluation> free_;   ///< Its draws make their own. Made only if it is needed.
};

}  // namespace plumb::accuracy
