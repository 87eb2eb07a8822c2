#pragma once

#include <vector>

#include "ir/graph.h"
#include "rewrite/journal.h"
#include "rewrite/target.h"

namespace plumb::rewrite {

/// Marks the sensitive values, then applies the rules that the journal allows, regions included,
/// until none matches.
void optimize(ir::Graph& graph, const Target& target, Journal& journal);

/// Decomposes what the planner does not take, and drops dead nodes. It cannot be switched off.
///
/// Afterwards there is no ConvTranspose, Pool, Norm or Softmax. Conv has two or three spatial axes.
/// Conv, MatMul and Attention are of F32, F16 or BF16, or of codes that the target takes, and
/// Attention's head sizes are static and at most kMaxHeadSize. The pieces keep the sources of what
/// they replace.
void legalize(ir::Graph& graph, const Target& target);

inline constexpr int64_t kMaxHeadSize = 256;

std::vector<RuleInfo> rules();

}  // namespace plumb::rewrite
