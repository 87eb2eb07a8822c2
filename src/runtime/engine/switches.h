#pragma once

#include <string>
#include <vector>

#include "model/graph.h"
#include "plumb/options.h"
#include "rewrite/journal.h"

/// The build options that name nodes, rules and tactics.
namespace plumb::runtime {

/// The options, where whatever names an If, a Loop or a Scan names the nodes inside it too.
BuildOptions reaching_into_subgraphs(const model::Model& model, BuildOptions options);

/// The options as the compiler takes them. INT8 and FP8 only tell the quantiser which layers to
/// take, so this leaves the precision of all else: fp16 in a plan for a GPU, and otherwise fp32.
BuildOptions with_float_precisions(BuildOptions options);

/// A switch that can match nothing is a mistake. An id may be absent because another switch took
/// its rewrite away, so that only gets a warning.
void check_switches(const BuildOptions& options, const rewrite::Journal& journal,
                    const std::vector<std::string>& labels, bool has_tactics,
                    const Monitor& monitor);

}  // namespace plumb::runtime
