#pragma once

#include "plumb/quantize.h"

namespace plumb::quantization {

/// Stores the model's embedding tables as int8, with a scale for each row, and notes each lookup
/// among the layers. Only the rows that a call reads are turned back into floats.
void quantize_tables(Quantization& result, const BuildOptions& build);

}  // namespace plumb::quantization
