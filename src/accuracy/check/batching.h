#pragma once

#include "plumb/engine.h"

namespace plumb::accuracy {

/// Throws UnsupportedError, with the reason, unless the first axis of every input and output is a
/// batch, whose rows give together what they give one by one. A dynamic first axis does not show
/// that: it may be time, or the model may normalise across it. So this tries seeded rows.
void require_independent_rows(const Engine& engine);

}  // namespace plumb::accuracy
