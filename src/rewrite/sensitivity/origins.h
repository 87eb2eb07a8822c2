#pragma once

#include "rewrite/sensitivity/flow.h"

namespace plumb::rewrite {

/// Marks what is made from integers or from a spectrum, for as long as it has not met the output of
/// a layer, and the products that read it. Such values need more digits than 16 bits have,
/// whatever they are used for. Marks plain arithmetic on the inputs too: nothing is known of their
/// range, and only a network's layers are made to bear rounding.
void mark_by_origin(const Flow& flow);

}  // namespace plumb::rewrite
