#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "accuracy/verdict/choices.h"
#include "accuracy/verdict/floor.h"
#include "accuracy/verdict/verdict.h"

namespace plumb::accuracy {

/// A tensor that a rewrite removed can be recomputed from the subject's nearest ones. That says
/// nothing of a kernel's error, but it does tell what the subject chose.
enum class Recomputed : bool { Omit, Show };

/// Gives those of the named source tensors that the subject can show.
using Probe = std::function<Tensors(const std::vector<std::string>& names, Recomputed)>;

/// What results are held to.
struct Standard {
  RoundingModel rounding;
  Limits limits;
  std::map<std::string, Limits> output_limits;
  int threads = 0;
  Monitor monitor;
  bool reports_floors = true;  ///< Even where no verdict needs them.

  Standard(const model::Model& model, const BuildOptions& build, const CheckOptions& options,
           const Monitor& monitor);
  /// The same, for the tensors that another runtime saved.
  Standard for_saved_runs() const;
  /// The same, with nothing but the rounding floor.
  Standard without_limits() const;
  Limits limits_for(const std::string& tensor, DType type) const;
  reference::Options reference_options() const;
};

/// What the exact evaluation saw of one tensor.
struct TensorFacts {
  DType declared = DType::F32;
  Shape shape;
  double largest = 0;
  Tensor sample;
  double l2_floor = 0;  ///< Of the sample; known once a floor has been measured.
};
using Survey = std::map<std::string, TensorFacts>;

/// The exact results of one model on one set of inputs, to which any number of subjects can be
/// held.
class Judge {
 public:
  /// `watch` sees each tensor of the exact evaluation.
  Judge(model::Model model, Tensors inputs, Standard standard,
        const std::function<void(const std::string&, const Tensor&)>& watch = {});

  /// `got` must hold the model's outputs. Where they fail, and the subject made discrete choices
  /// that are ties, they are judged again against an evaluation that makes the same choices.
  Verdict judge(const Tensors& got, const Probe& probe);

  const model::Model& model() const { return model_; }
  const Tensors& inputs() const { return inputs_; }
  const Standard& standard() const { return standard_; }
  const Tensors& exact() const { return plain_.exact; }
  /// Of the inputs, and of each tensor that a node gives.
  const Survey& survey() const { return survey_; }
  DType declared_type(const std::string& tensor) const;

 private:
  struct Evaluation {
    Tensors exact;
    Tensors choices;  ///< What the rounded evaluations must choose too.
    std::map<std::string, Floor> floors;
    std::map<std::string, Floor> unmasked_floors;  ///< Of the tensors that hold masks.
    int draws = 0;
  };

  Verdict weigh(const Tensors& got, const model::Model& model, Evaluation& evaluation);
  void draw_floors(const model::Model& model, Evaluation& evaluation);
  Comparison weigh_one(const std::string& tensor, const Tensor& got, Evaluation& evaluation,
                       double& floors) const;
  Floor floor_of(const std::string& tensor, DType stored, const Tensor& exact,
                 const Floor& measured) const;
  Operand operand_of(const Flip& flip, const std::string& name, Evaluation& followed) const;
  Verdict follow_choices(const Tensors& got, const Probe& probe, const Verdict& plain);

  model::Model model_;
  Tensors inputs_;
  Standard standard_;
  Survey survey_;
  Evaluation plain_;
};

}  // namespace plumb::accuracy
