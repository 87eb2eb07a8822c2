#pragma once

#include <string_view>
#include <vector>

#include "plumb/model.h"
#include "plumb/options.h"

// State is an output that is the next call's input, as a decoder's cache is. BuildOptions::state
// names it, and a Context keeps it.
namespace plumb {

/// The pairs that the usual names suggest, such as "present.0.key" for "past_key_values.0.key" and
/// "hn" for "h0", where types and shapes agree.
PLUMB_API std::vector<StatePair> propose_state(const Model& model);

/// Takes "OUTPUT=INPUT", or "auto" for those that propose_state() gives. Throws UsageError.
PLUMB_API StatePair parse_state_pair(std::string_view text);

}  // namespace plumb
