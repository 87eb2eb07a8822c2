#include <cmath>

#include "reference/operators.h"
#include "reference/rows.h"
#include "reference/window.h"

namespace plumb::reference {
namespace {

/// One window: the values inside the image, and their row-major positions in their plane.
struct Patch {
  std::vector<double> values;
  Ints positions;
  int64_t plane = 0;
  int64_t stop = 0;
};

Window window_of(const Call& call) { return Window::sliding(call, part_of(call.shape(0), 2)); }

Tensor pool(const Call& call, const Window& window,
            const std::function<double(const Patch&)>& reduce) {
  const Rows planes(call.real(0), iota(2, call.rank(0)));
  Tensor result = zeros(joined(planes.reduced_shape(false), window.stops));
  const int64_t stops = element_count(window.stops);
  const Ints sources = window.sources();
  double* out = reals(result);
  Patch patch;
  for (; patch.plane < planes.count(); ++patch.plane) {
    const Row plane = planes.row(patch.plane);
    for (patch.stop = 0; patch.stop < stops; ++patch.stop) {
      patch.values.clear();
      patch.positions.clear();
      for (size_t i = patch.stop; i < sources.size(); i += stops) {
        if (sources[i] < 0) continue;
        patch.values.push_back(plane[sources[i]]);
        patch.positions.push_back(sources[i]);
      }
      *out++ = reduce(patch);
    }
  }
  return result;
}

int64_t column_major(int64_t position, const Shape& shape) {
  int64_t result = 0;
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    result = result * shape[axis] + position % shape[axis];
  }
  return result;
}

void max_pool(Call& call) {
  const Window window = window_of(call);
  call.give(pool(call, window, [](const Patch& patch) { return largest(patch.values); }));
  if (!call.node.has_output(1)) return;
  const bool by_column = call.flag("storage_order");
  call.give(
      pool(call, window,
           [&](const Patch& patch) -> double {
             const double top = largest(patch.values);
             for (size_t i = 0; i < patch.values.size(); ++i) {
               if (patch.values[i] != top && !std::isnan(patch.values[i])) continue;
               const int64_t position =
                   by_column ? column_major(patch.positions[i], window.image) : patch.positions[i];
               return static_cast<double>(patch.plane * element_count(window.image) + position);
             }
             return -1;
           }),
      DType::I64);
}

/// For each stop, the taps inside the padded image. Those that ceil_mode adds lie beyond it.
Ints padded_counts(const Window& window) {
  Ints counts;
  for_each_index(window.stops, [&](const Ints& stop, int64_t) {
    int64_t count = 1;
    for (int axis = 0; axis < window.rank(); ++axis) {
      const int64_t end = window.image[axis] + window.pads[window.rank() + axis];
      const int64_t room = end - window.coordinate(axis, stop[axis], 0);
      count *= std::min(window.kernel[axis],
                        (room + window.dilations[axis] - 1) / window.dilations[axis]);
    }
    counts.push_back(count);
  });
  return counts;
}

void average_pool(Call& call) {
  const Window window = window_of(call);
  const Ints counts = call.flag("count_include_pad") ? padded_counts(window) : Ints();
  call.give(pool(call, window, [&](const Patch& patch) {
    return sum(patch.values) /
           static_cast<double>(counts.empty() ? std::ssize(patch.values) : counts[patch.stop]);
  }));
}

void lp_pool(Call& call) {
  const auto p = static_cast<double>(call.int_attribute("p", 2));
  call.give(
      pool(call, window_of(call), [&](const Patch& patch) { return p_norm(patch.values, p); }));
}

/// The indices count through the result, which has the shape that was pooled.
void max_unpool(Call& call) {
  require_shape(call.stored(1), call.shape(0), "the indices");
  const Window window = Window::transposed(call, part_of(call.shape(0), 2), {});
  if (call.has(2)) require_shape(call.stored(2), {std::ssize(call.shape(0))}, "output_shape");
  Tensor result =
      zeros(call.has(2) ? call.ints(2) : joined(part_of(call.shape(0), 0, 2), window.image));
  const Tensor x = call.real(0);
  const double* value = reals(x);
  for (const int64_t index : call.ints(1))
    reals(result)[wrap_index(index, result.count())] = *value++;
  call.give(result);
}

}  // namespace

Operators pool_operators() {
  return {{"AveragePool", average_pool},
          {"LpPool", lp_pool},
          {"MaxPool", max_pool},
          {"MaxUnpool", max_unpool}};
}

}  // namespace plumb::reference
