#pragma once

#include "ir/graph.h"
#include "plan/step.h"

/// Finds the elementwise work that a convolution can do on its input as it loads it.
namespace plumb::plan {

/// Whether the convolution is one that a kernel with a prologue exists for.
bool takes_prologue(const ir::Node& conv, DType operands);

/// The image that x is but for channels of zeros at its end; else null.
const ir::Value* without_zero_channels(const ir::Value& x);

/// Whether the view [N, spatial..., C] can be a prologue's source.
bool can_be_source(const View& view);

/// Copies such a view to `x`, and makes any further channels zero.
Prologue copying_prologue(const View& source, const View& x);

/// A kernel that writes the convolution's x and nothing else, as its prologue if it has that form.
/// `input` is the value that it computes.
std::optional<Prologue> as_prologue(Kernel kernel, const ir::Value& input, const Conv& conv,
                                    const std::vector<Buffer>& buffers);

bool only_copies(const Prologue& prologue);
bool differs_by_image(const Prologue& prologue);
/// Of one element, in the units of ir::info().
int cost_of(const Prologue& prologue);

/// Gives a convolution that has a prologue another buffer for its x.
void move_scratch(Conv& conv, BufferId to);

/// The prologue as a kernel by itself.
Generated detach_prologue(const Prologue& prologue);

}  // namespace plumb::plan
