#pragma once

#include "quantize/editor.h"

namespace plumb::quantization {

/// Rewrites the model's standard operators for a later opset, of 13 to 21, since a file has one
/// opset for them all. Does nothing if it has that opset or a later one. Throws UnsupportedError
/// for an operator whose meaning cannot be kept.
void raise_opset(model::Model& model, int opset, Editor& editor);

}  // namespace plumb::quantization
