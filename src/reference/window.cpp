#include "reference/window.h"

#include <algorithm>

namespace plumb::reference {
namespace {

Ints checked_list(const Call& call, std::string_view name, const Ints& fallback, size_t length,
                  int64_t least) {
  Ints values = call.ints_attribute(name, fallback);
  require(values.size() == length, "{} has {} values but needs {}", name, values.size(), length);
  for (const int64_t value : values) {
    require(value >= least && value <= INT32_MAX, "{} holds {}, which is out of range", name,
            value);
  }
  return values;
}

Window from_attributes(const Call& call, size_t rank, const Shape& kernel) {
  require(rank > 0, "its input has no spatial axes");
  Window window;
  window.kernel = checked_list(call, "kernel_shape", kernel, rank, 1);
  require(kernel.empty() || kernel == window.kernel, "kernel_shape is {} but the weight's is {}",
          to_string(window.kernel), to_string(kernel));
  window.strides = checked_list(call, "strides", Ints(rank, 1), rank, 1);
  window.dilations = checked_list(call, "dilations", Ints(rank, 1), rank, 1);
  window.pads = checked_list(call, "pads", Ints(2 * rank, 0), 2 * rank, 0);
  return window;
}

std::string_view auto_pad(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

void share_padding(Window& window, int axis, int64_t total, bool more_after) {
  const int64_t half = total >> 1;
  window.pads[axis] = more_after ? half : total - half;
  window.pads[window.rank() + axis] = total - window.pads[axis];
}

}  // namespace

Window Window::sliding(const Call& call, const Shape& image, const Shape& fallback) {
  Window window = from_attributes(call, image.size(), fallback);
  window.image = image;
  const auto mode = auto_pad(call);
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    if (mode == "VALID") share_padding(window, axis, 0, true);
    if (mode.starts_with("SAME")) {
      const int64_t stops = (image[axis] + stride - 1) / stride;
      const int64_t total = (stops - 1) * stride + window.reach(axis) - image[axis];
      share_padding(window, axis, std::max<int64_t>(total, 0), mode == "SAME_UPPER");
      window.stops.push_back(stops);
      continue;
    }
    const bool ceil = call.flag("ceil_mode") && mode != "VALID";
    const int64_t padded = image[axis] + window.pads[axis] + window.pads[window.rank() + axis];
    const int64_t room = padded - window.reach(axis) + (ceil ? stride - 1 : 0);
    require(room >= 0, "its window of {} does not fit a padded size of {}", window.reach(axis),
            padded);
    // A window that would start in the trailing padding is left out.
    const bool starts_outside = ceil && room / stride * stride >= image[axis] + window.pads[axis];
    window.stops.push_back(room / stride + (starts_outside ? 0 : 1));
  }
  return window;
}

Window Window::transposed(const Call& call, const Shape& stops, const Shape& fallback) {
  const size_t rank = stops.size();
  Window window = from_attributes(call, rank, fallback);
  window.stops = stops;
  const auto mode = auto_pad(call);
  const Ints extra = checked_list(call, "output_padding", Ints(rank, 0), rank, 0);
  Shape wanted = call.ints_attribute("output_shape");
  if (wanted.size() == rank + 2) wanted = part_of(wanted, 2);
  require(wanted.empty() || (wanted.size() == rank && element_count(wanted) >= 0),
          "output_shape has the wrong length");
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t full =
        (stops[axis] - 1) * window.strides[axis] + window.reach(axis) + extra[axis];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const int64_t size = wanted.empty() ? stops[axis] * window.strides[axis] : wanted[axis];
      share_padding(window, axis, std::max<int64_t>(full - size, 0), mode == "SAME_UPPER");
      window.image.push_back(size);
    } else {
      if (mode == "VALID") share_padding(window, axis, 0, true);
      window.image.push_back(full - window.pads[axis] - window.pads[rank + axis]);
    }
  }
  return window;
}

Ints Window::sources(int64_t first, int64_t count) const {
  Ints result(element_count({element_count(kernel), count}));
  const Ints stop_strides = strides_of(stops), image_strides = strides_of(image);
  Ints places(count);
  for (int axis = 0; axis < rank(); ++axis) {
    for (int64_t i = 0; i < count; ++i) places[i] = (first + i) / stop_strides[axis] % stops[axis];
    for_each_index(kernel, [&](const Ints& tap, int64_t row) {
      int64_t* source = result.data() + row * count;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t at = coordinate(axis, places[i], tap[axis]);
        const bool inside = source[i] >= 0 && at >= 0 && at < image[axis];
        source[i] = inside ? source[i] + at * image_strides[axis] : -1;
      }
    });
  }
  return result;
}

}  // namespace plumb::reference
