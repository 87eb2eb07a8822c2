#pragma once

#include "ir/graph.h"
#include "plan/step.h"

/// Finds the elementwise work that a convolution can do on its input as it loads it.
namespace plumb::plan {

/// Whether the convolution is one that a kernel with a prologue exists for.
bool takes_prologue(const ir::Node& conv, DType operands);

/// The image that x is but for channels of zeros at its end; else null.
const ir::Value* without_zero_channels(const ir::Value& x);

/// The elements from one pixel to the next, if the view [N, spatial..., C] is some of the channels
/// of a dense tensor, and they are aligned as a prologue's must be.
std::optional<int64_t> pitch_of(const View& view);

/// Copies to `x` a view that has a pitch, and makes any further channels zero.
Prologue copying_prologue(const View& source, const View& x);

/// A kernel that writes the convolution's x and nothing else, as its prologue if it has that form.
std::optional<Prologue> as_prologue(Kernel kernel, const Conv& conv,
                                    const std::vector<Buffer>& buffers);

/// The pixels that it reads.
View source_of(const Prologue& prologue);
bool only_copies(const Prologue& prologue);
bool differs_by_image(const Prologue& prologue);
/// Of one element, in the units of ir::info().
int cost_of(const Prologue& prologue);

/// Gives a convolution that has a prologue another buffer for its x.
void move_scratch(Conv& conv, BufferId to);

/// The prologue as a kernel by itself.
Generated detach_prologue(const Prologue& prologue);

}  // namespace plumb::plan
