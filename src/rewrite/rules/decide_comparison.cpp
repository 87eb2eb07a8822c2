#include "rewrite/masks.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

Match decide_comparison(Node& root, const Site&) {
  const auto* op = root.as<ir::Elementwise>();
  if (!op || !info(op->op).gives_bool || root.inputs[0]->dtype() != DType::I64) return {};
  if (is_foldable(root.op, root.inputs)) return {};
  const Dims& dims = root.output()->dims();
  const auto truth = two_valued_at(root.output(), indices_over(dims));
  if (!truth || truth->where) return {};
  return replace_root(
      {}, [=](Builder& b) { return b.broadcast(b.scalar(DType::Bool, truth->inside), dims); });
}

}  // namespace

extern const Rule kDecideComparison{
    {"decide-comparison", true,
     "Replaces a comparison of ranges and sizes that has one outcome at every shape."},
    Stage::Simplify,
    decide_comparison};

}  // namespace plumb::rewrite
