#include "accuracy/check/sweep.h"

#include <algorithm>
#include <bit>

#include "core/integers.h"
#include "core/size.h"
#include "plumb/error.h"

namespace plumb::accuracy {
namespace {

using runtime::FreeSize;

/// With more free sizes than this, the corners are those next to the two extreme ones.
constexpr size_t kAllCorners = 3;
/// Models that halve an image five times take only multiples of 32.
constexpr int64_t kFarthestNudge = 32;

Sizes each(const std::vector<FreeSize>& sizes, int64_t FreeSize::* field) {
  Sizes values;
  for (const FreeSize& size : sizes) values.push_back(size.*field);
  return values;
}

/// An odd value in each bucket, (2^k, 2^(k+1)], that the range meets.
Sizes ladder(const FreeSize& size) {
  Sizes rungs;
  for (int64_t top = 2; top / 2 < size.max; top *= 2) {
    const int64_t low = std::max(size.min, top / 2 + 1), high = std::min(size.max, top);
    if (low <= high) rungs.push_back(std::min(((low + high) / 2) | 1, high));
  }
  return rungs.empty() ? Sizes{size.max} : rungs;
}

std::vector<Sizes> corners(const std::vector<FreeSize>& sizes) {
  const Sizes low = each(sizes, &FreeSize::min), high = each(sizes, &FreeSize::max);
  std::vector<Sizes> points{low, high};
  for (size_t i = 0; i < sizes.size(); ++i) {
    points.emplace_back(low)[i] = high[i];
    if (sizes.size() <= kAllCorners + 1) points.emplace_back(high)[i] = low[i];
  }
  return points;
}

template <class T>
void add_once(std::vector<T>& list, const T& item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

bool is_valid(const Engine& engine, const Shapes& shapes) {
  try {
    if (!runtime::fits_compiled_plan(engine, shapes)) engine.inspect(shapes);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// Each at least 3, about a quarter of its typical value, and unlike those before it.
Sizes small_odd_sizes(const std::vector<FreeSize>& sizes) {
  Sizes point;
  for (const FreeSize& size : sizes) {
    int64_t value = std::max({size.typical / 4, size.min, int64_t{3}}) | 1;
    while (std::ranges::count(point, value) > 0) value += 2;
    point.push_back(std::min(value, size.max));
  }
  return point;
}

}  // namespace

std::optional<Shapes> nearest_valid_shapes(const Engine& engine, const std::vector<FreeSize>& sizes,
                                           const Sizes& point) {
  if (Shapes shapes = runtime::shapes_at(engine, point); is_valid(engine, shapes)) return shapes;
  for (int64_t step = 2; step <= kFarthestNudge; step *= 2) {
    Sizes near = point;
    for (size_t i = 0; i < near.size(); ++i) {
      const int64_t up = round_up(near[i], step);
      if (sizes[i].typical % step == 0)
        near[i] = std::max(up <= sizes[i].max ? up : up - step, sizes[i].min);
    }
    if (Shapes shapes = runtime::shapes_at(engine, near);
        runtime::fits_compiled_plan(engine, shapes))
      return shapes;
  }
  return std::nullopt;
}

std::vector<Sizes> sweep_sizes(const std::vector<FreeSize>& sizes) {
  if (sizes.empty()) return {};
  const Sizes typical = each(sizes, &FreeSize::typical);
  std::vector<Sizes> points{typical}, ladders;
  add_once(points, each(sizes, &FreeSize::min));
  add_once(points, small_odd_sizes(sizes));
  add_once(points, each(sizes, &FreeSize::max));
  size_t longest = 0;
  for (const FreeSize& size : sizes)
    longest = std::max(longest, ladders.emplace_back(ladder(size)).size());
  for (size_t rung = 0; rung < longest; ++rung) {
    Sizes together;
    for (const Sizes& rungs : ladders) together.push_back(rungs[rung * rungs.size() / longest]);
    add_once(points, together);
  }
  for (const Sizes& corner : corners(sizes)) add_once(points, corner);
  for (size_t i = 0; i < sizes.size(); ++i) {
    Sizes alone = typical;
    for (const int64_t value : ladders[i]) {
      alone[i] = value;
      add_once(points, alone);
    }
  }
  return points;
}

std::vector<FreeSize> swept_sizes(const Engine& engine, const Shapes& typical) {
  const BuildOptions& options = engine.options();
  std::vector<FreeSize> sizes = runtime::free_sizes(engine, typical);
  for (FreeSize& size : sizes) {
    if (options.max_shapes.empty() || size.max >= kMaxExtent)
      size.max = std::min(size.max, 2 * size.typical + 3);
    if (options.min_shapes.empty() && !size.is_cache_length)
      size.min = std::min(std::max<int64_t>(size.min, 1), size.typical);
  }
  return sizes;
}

}  // namespace plumb::accuracy
