#pragma once

#include <array>

#include "backend/cpu/routines.h"
#include "backend/cpu/tile/program.h"

namespace plumb::backend::cpu {

/// A convolution's sizes, always with three spatial axes: missing ones come first, of extent 1.
struct ConvShape {
  using Point = std::array<int64_t, 3>;

  /// A position of the output, with its window's first position in the input.
  struct Pixel {
    int64_t column;
    Point corner;
    int64_t offset;  ///< Of `corner` in x, which may lie in the padding.
  };

  ConvShape(const plan::Conv& conv, const Bindings& sizes);

  int64_t pixels() const { return images * output[0] * output[1] * output[2]; }
  int64_t taps() const { return kernel[0] * kernel[1] * kernel[2]; }
  /// Counted row-major over the images and the output's spatial axes.
  Pixel pixel(int64_t i) const;
  /// A window whose corner lies between 0 and this has no padding along the axis.
  int64_t last_whole_corner(int axis) const {
    return input[axis] - 1 - (kernel[axis] - 1) * dilations[axis];
  }
  /// The taps [first, last) along an axis that lie inside the input.
  std::pair<int64_t, int64_t> taps_inside(int axis, int64_t corner) const {
    const int64_t room = input[axis] - corner;
    const int64_t step = dilations[axis];
    const auto count = [&](int64_t span) {
      return std::clamp<int64_t>(step == 1 ? span : divide_up(span, step), 0, kernel[axis]);
    };
    return {count(-corner), count(room)};
  }

  int64_t images;
  int64_t channels;
  int64_t x_offset;
  Point input, output, kernel, strides, dilations, pads;
  Point pitches;  ///< The strides of x.
};

/// Null unless the filters are constant, and their groups are narrower than a vector but fill one
/// together.
std::unique_ptr<Routine> compile_depthwise(const plan::Conv& step, const plan::Kernel& epilogue,
                                           const Resources& resources);

}  // namespace plumb::backend::cpu
