#pragma once

#include <cstdint>
#include <memory>

#include "plumb/tensor.h"

/// Attributes that operators share with the planned steps that carry them out.
namespace plumb::ir {

/// A sliding window: one entry per spatial axis in each member.
struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;
  bool operator==(const Window&) const = default;
};

struct AttentionOptions {
  double scale = 1;
  /// Query i sees key j only if j <= i + (keys - queries).
  bool causal = false;
  /// A row whose scores are all -inf gives zeros. Otherwise it gives NaN, as Softmax does.
  bool zero_masked_rows = false;
  bool operator==(const AttentionOptions&) const = default;
};

/// How an update meets the row already there. Updates apply in order, so the last Replace wins.
enum class ScatterKind : uint8_t { Replace, Add, Mul, Max, Min };

}  // namespace plumb::ir
