#include "import/ops/heads.h"

namespace plumb::import {
namespace {

/// Each head of x [B, Hk, ...] repeated for the query heads that share it.
Expr repeat_heads(Expr x, const Size& heads) {
  const Size group = floor_div(heads, x.dim(1));
  return remap_axis(x, 1, heads, [&](const Size& head) { return floor_div(head, group); });
}

}  // namespace

Expr split_heads(Expr x, int64_t heads, std::string_view what) {
  const Size depth = floor_div(with_rank(x, 3, what).dim(2), heads);
  return reshape(conform_axis(x, 2, depth * heads, what), {x.dim(0), x.dim(1), heads, depth});
}

Expr join_heads(Expr x) { return reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }
Expr swap_heads(Expr x) { return transpose(x, {0, 2, 1, 3}); }

Heads matched(Expr q, Expr k, Expr v) {
  with_rank(q, 4, "Q");
  k = conform(k, {q.dim(0), with_rank(k, 4, "K").dim(1), k.dim(2), q.dim(3)}, "K");
  v = conform(v, {q.dim(0), k.dim(1), k.dim(2), v.dim(-1)}, "V");
  q.emitter().require_equal(mod(q.dim(1), k.dim(1)), 0,
                            "the query heads must share the key heads evenly");
  return {q, k, v};
}

Expr raw_scores(const Heads& heads, double scale, DType type) {
  const Expr keys = transpose(repeat_heads(heads.k, heads.q.dim(1)), {0, 1, 3, 2});
  return matmul(cast(heads.q, type), cast(keys, type)) * scale;
}

Expr weighted_values(const Heads& heads, Expr weights) {
  return cast(matmul(weights, cast(repeat_heads(heads.v, heads.q.dim(1)), weights.dtype())),
              heads.q.dtype());
}

}  // namespace plumb::import
