#include "import/operators.h"

namespace plumb::import {
namespace {

Expr negative_log_likelihood(const Call& c, Expr scores) {
  const Dims samples = concat({scores.dim(0)}, scores.dims(2, scores.rank()));
  Expr target = cast(conform(c.input(1), samples, "the target"), DType::I64);
  const DType type = working_type(scores.dtype());
  Expr counted;
  if (c.has("ignore_index")) {
    counted = ~equal(target, c.emitter().size(c.integer("ignore_index")));
    target = where(counted, target, 0);
  }
  const auto masked = [&](Expr x) { return counted ? where(counted, x, 0) : x; };
  Expr losses = -cast(squeeze(take_along(scores, unsqueeze(target, 1), 1), 1), type);
  Expr weights = full(c.emitter(), type, samples, 1);
  if (const Expr given = c.optional(2)) {
    weights = cast(gather(conform(given, {scores.dim(1)}, "the weights"), target, 0), type);
    losses = losses * weights;
  }
  losses = masked(losses);
  const auto sum = [](Expr x) {
    return reduce(ReduceKind::Sum, x, axis_range(0, x.rank()), false);
  };
  const std::string reduction = c.choice("reduction", {"mean", "sum", "none"});
  if (reduction != "none") losses = sum(losses);
  return cast(reduction == "mean" ? losses / sum(masked(weights)) : losses, scores.dtype());
}

Operands likelihood_loss(const Call& c) { return {negative_log_likelihood(c, c.input(0))}; }

Operands cross_entropy_loss(const Call& c) {
  const Expr log_probabilities = c.emitter().add(ir::Softmax{1, true}, {c.input(0)});
  return {negative_log_likelihood(c, log_probabilities), log_probabilities};
}

}  // namespace

Operators loss_operators() {
  return {
      {"NegativeLogLikelihoodLoss", 12, likelihood_loss},
      {"SoftmaxCrossEntropyLoss", 12, cross_entropy_loss},
  };
}

}  // namespace plumb::import
