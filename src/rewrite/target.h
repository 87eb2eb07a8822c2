#pragma once

#include <cstdint>

namespace plumb::rewrite {

/// What the rewrites and the planner know of a device. Every backend can run every plan, so a plan
/// made for the GPU can be tested on the CPU.
struct Target {
  /// Matrix kernels want channel counts and row lengths to be multiples of this many elements.
  int64_t matrix_alignment = 1;
  /// Constant matrix operands are laid out with the summed axis last. Otherwise they stay as given.
  bool pack_summed_axis_last = false;
  /// Sums over the rows of a matrix kernel's result may join its epilogue.
  bool reduces_in_epilogues = false;
  /// Products of halves are several times as fast as those of fp32.
  bool has_tensor_cores = false;

  // The forms of plan::MatMul and plan::Conv that the device takes besides floats. Without one, its
  // codes run through the float kernels.
  bool int8_products = false;  ///< Convolutions of one group too.
  bool int8_grouped = false;   ///< Convolutions of several groups.
  bool fp8_products = false;
  bool int8_weights = false;
  bool int4_weights = false;
  /// As matrix_alignment, for operands of 8 bits.
  int64_t code_alignment = 16;
  /// Integer products are fastest with an unsigned left operand, whatever its zero point.
  bool prefers_unsigned_codes = false;

  /// Convolutions of halves can apply a plan::Prologue as they load, for little or nothing.
  bool applies_prologues = false;

  /// With fewer channels, a convolution that filters each by itself is no matrix kernel.
  int64_t least_depthwise_channels = 0;

  static Target cpu() {
    return {.int8_products = true,
            .int8_grouped = true,
            .int8_weights = true,
            .int4_weights = true,
            .code_alignment = 4,
            .prefers_unsigned_codes = true,
            .least_depthwise_channels = 16};
  }
  static Target gpu() { return {8, true, true, true}; }
};

}  // namespace plumb::rewrite
