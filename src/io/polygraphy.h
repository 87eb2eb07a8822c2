#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plumb/tensor.h"

namespace plumb::io {

/// Whether the text opens a JSON array or object, after any byte-order mark.
bool is_json(std::string_view bytes);

/// The same JSON in UTF-8, if it was saved as UTF-16.
std::string json_in_utf8(std::string_view bytes);

/// The iterations of a file of inputs, or of the first runner in a file of outputs.
std::vector<Tensors> parse_polygraphy(std::string_view bytes);

std::string polygraphy_inputs(const std::vector<Tensors>& iterations);
std::string polygraphy_outputs(const std::vector<Tensors>& iterations);

}  // namespace plumb::io
