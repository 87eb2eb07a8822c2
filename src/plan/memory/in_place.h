#pragma once

#include <set>

#include "plan/precision/precision.h"
#include "plan/program.h"

namespace plumb::plan {

/// State that one node updates where it lies, so that a call does not copy it.
///
/// A cache that a Concat appends to is stored with that axis slowest. The old cache is then the
/// start of the new one, and no stride depends on its length or on the room that it has.
struct InPlaceUpdate {
  StateLink link;
  StateFormat format;
  /// A Concat or a Scatter. Null if the result is the parameter itself.
  const ir::Node* writer = nullptr;
};

/// Of the links, those whose parameter nothing reads but the node that makes the result of it.
std::vector<InPlaceUpdate> find_in_place_updates(const ir::Graph& graph,
                                                 const std::vector<StateLink>& links,
                                                 const Precisions& precisions,
                                                 rewrite::Journal& journal);

std::set<const ir::Node*> writers_of(const std::vector<InPlaceUpdate>& updates);

}  // namespace plumb::plan
