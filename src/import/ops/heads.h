#pragma once

#include <limits>

#include "import/expr.h"

/// What the attention operators share.
namespace plumb::import {

inline constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// [B, S, H * D] as [B, S, H, D].
Expr split_heads(Expr x, int64_t heads, std::string_view what);
Expr join_heads(Expr x);
/// [B, S, H, D] as [B, H, S, D], and back.
Expr swap_heads(Expr x);

/// Each of rank 4, heads first.
struct Heads {
  Expr q;
  Expr k;
  Expr v;

  Dims scores() const { return {q.dim(0), q.dim(1), q.dim(2), k.dim(2)}; }
};

/// The three, with the sizes that they must share required to be equal.
Heads matched(Expr q, Expr k, Expr v);
/// Computed in `type`.
Expr raw_scores(const Heads& heads, double scale, DType type);
Expr weighted_values(const Heads& heads, Expr weights);

}  // namespace plumb::import
