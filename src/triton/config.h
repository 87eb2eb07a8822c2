#pragma once

#include <nlohmann/json.hpp>

#include "triton/support.h"

// A model's config.pbtxt, which Triton hands over as JSON with every plain field present.
namespace plumb::triton {

using Json = nlohmann::json;

Json parse_message(api::Message* message);

/// Fills in what the configuration leaves out: inputs, outputs, their types and sizes, the largest
/// batch, and dynamic batching if the model's rows are seen to be independent.
void complete_config(Json& config, const PlumbEngine* engine, int64_t default_max_batch);

/// Throws Failure where the configuration and the engine disagree.
void validate_config(const Json& config, const PlumbEngine* engine);

}  // namespace plumb::triton
