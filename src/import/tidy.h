#pragma once

#include "import/emitter.h"

namespace plumb::import {

/// Takes the shape arithmetic out of a finished graph: a small tensor whose elements the host
/// knows becomes a Literal or an Iota, and the nodes that computed it go.
void tidy(ir::Graph& graph, Emitter& emitter);

}  // namespace plumb::import
