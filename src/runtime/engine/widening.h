#pragma once

#include "model/graph.h"
#include "runtime/engine/globs.h"
#include "runtime/engine/variant.h"

/// Which source nodes to put in fp32 when a step has overflowed fp16. Such a set of nodes, written
/// as globs, is a *cure*.
namespace plumb::runtime {

/// The round whose cure is the whole model.
inline constexpr int kLastWideningRound = 3;

/// Adds to `cure` what these steps of `variant` need. What follows an overflow computes on
/// infinities, and cannot show whether it would overflow too. So this guesses where the large
/// values go: along a residual stream, say, and from round 0 on through ever more matrix products.
Globs widen(const model::Model& model, const Variant& variant, const WatchedSteps& overflowed,
            const Globs& cure, int round);

BuildOptions with_fp32(BuildOptions options, const Globs& cure);

/// "--node-precision '/block.7/*/Add=fp32'", ready for a shell.
std::string flags_for_fp32(const Globs& cure);

/// "node 'wo/MatMul'": where the step's overflow is, for messages.
std::string describe_overflow(const model::Model& model, const Variant& variant,
                              const WatchedStep& overflowed);

}  // namespace plumb::runtime
