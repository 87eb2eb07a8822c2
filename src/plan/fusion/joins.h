#pragma once

#include "plan/step.h"

/// Finds the neighbouring steps of a decoder that a GPU may run as one kernel. With a few rows,
/// each of them takes little longer than its launch. They stay steps of their own, since the same
/// plan also has to serve a long prompt.
namespace plumb::plan {

inline constexpr int64_t kMostMatvecRows = 8;

/// A product of halves that may have at most that many rows, and whose weights are a constant with
/// short, aligned rows along the summed axis.
bool is_matvec(const Step& step, const std::vector<Buffer>& buffers);

/// Sets Step::joined for two kinds of run:
///
/// - One or two matvecs of one operand, after the norm that makes it if there is one. The second
///   may read the first's results, but only at its own point.
/// - Elementwise steps between a matvec and attention, such as rotary embeddings and appends to a
///   cache, none of which touches what another writes.
void mark_joins(Segment& segment, const std::vector<Buffer>& buffers);

}  // namespace plumb::plan
