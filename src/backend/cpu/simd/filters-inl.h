// Convolutions whose vectors run along the filters: depthwise, and in narrow groups.

#if defined(PLUMB_SIMD_FILTERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_FILTERS_INL_H
#undef PLUMB_SIMD_FILTERS_INL_H
#else
#define PLUMB_SIMD_FILTERS_INL_H
#endif

#include "backend/cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {

template <int kVectors>
using PixelSums = Sums<FilterLine::kPixels, kVectors>;

alignas(64) inline constexpr float kPadding[2 * kLanes] = {};

/// Some neighbouring taps of every line of a window. They meet inputs that lie `step` floats apart.
struct TapRun {
  const float* x;  ///< The first input.
  const float* w;  ///< The first tap.
  int64_t step;
  uint32_t live;  ///< A bit for each input that is not padding.
};

/// Each input is loaded once, for all the pixels whose windows it lies in.
template <int kTaps, int kStride, int kVectors>
HWY_INLINE void add_taps(PixelSums<kVectors>& sums, const FilterLine& line, const TapRun& run) {
  constexpr int kInputs = (FilterLine::kPixels - 1) * kStride + kTaps;
  const ChannelProduct::Tap* start = line.lines.data();
  do {
    Vec w[kTaps][kVectors];
    PLUMB_EACH(t, kTaps) PLUMB_EACH(v, kVectors) {
      w[t][v] = load(run.w + start->w + t * line.pitch + v * kLanes);
    }
    const float* x = run.x + start->x;
    uint32_t live = run.live;
    PLUMB_EACH(i, kInputs) {
      // Or GCC keeps an offset and a flag for each input, and runs out of registers.
      asm volatile("" : "+r"(x), "+r"(live));
      const float* input = x;
      if (HWY_UNLIKELY(!(live >> i & 1))) asm volatile("" : "=r"(input) : "0"(kPadding));
      PLUMB_EACH(v, kVectors) {
        const Vec value = load(input + v * kLanes);
        PLUMB_EACH(t, kTaps) {
          if (i >= t && (i - t) % kStride == 0 && (i - t) / kStride < FilterLine::kPixels)
            add_product(sums.at[(i - t) / kStride][v], value, w[t][v]);
        }
      }
      x += run.step;
    }
  } while (++start != std::to_address(line.lines.end()));
}

/// A bit for each i < count for which first + i * step lies in [0, width).
HWY_INLINE uint32_t bits_inside(int64_t first, int64_t step, int64_t count, int64_t width) {
  const auto before = [&](int64_t column) {
    const int64_t gap = std::clamp<int64_t>(column - first, 0, count * step);
    return step == 1 ? gap : (gap + step - 1) / step;
  };
  return (1U << before(width)) - (1U << before(0));
}

template <int kLines>
HWY_INLINE void fetch_pixels(const float* first, int64_t pitch, int pixels) {
  PLUMB_EACH(i, pixels) PLUMB_EACH(k, kLines) __builtin_prefetch(first + i * pitch + k * 16, 0, 2);
}

/// Makes the channels [first, last), which are whole tiles. `kStride` is the line's, or 0 where
/// neighbouring pixels share too few inputs to gain from it.
template <int kStride, int kVectors>
HWY_NOINLINE void filter_pixels(const FilterLine& given, const Finish& finish, int64_t first,
                                int64_t last) {
  constexpr int kEach = std::max(kStride, 1);
  constexpr int64_t kMostTaps = kStride == 1 ? 7 : kStride == 2 ? 5 : 1;
  const FilterLine& line = given;
  const int64_t step = kStride == 0 ? line.stride : 1;
  for (int64_t pixel = 0; pixel < line.extent.rows; pixel += FilterLine::kPixels) {
    const int64_t pixels = std::min<int64_t>(line.extent.rows - pixel, FilterLine::kPixels);
    const int64_t corner = line.corner + pixel * line.stride;
    const auto taps_from = [&](int64_t tap) {
      return std::min((line.taps - tap - 1) | 1, kMostTaps);
    };
    const auto run_from = [&](int64_t tap) {
      const int64_t column = corner + tap * line.dilation;
      return TapRun{line.x + column * line.pitch, line.w + tap * line.pitch, step * line.pitch,
                    bits_inside(column, step, (pixels - 1) * kEach + taps_from(tap), line.width)};
    };
    const TapRun first_run = run_from(0);
    for (int64_t col = first; col < last; col += kVectors * kLanes) {
      for (int64_t i = 0; i < line.upcoming_lines; ++i) {
        fetch_pixels<kVectors>(
            line.upcoming.data + (i * line.upcoming.stride + corner * line.pitch + col), line.pitch,
            FilterLine::kPixels * kStride);
      }
      if (const Rows& out = finish.cold[0]; out.data != nullptr) {
        fetch_pixels<kVectors>(out.data + (pixel + FilterLine::kPixels) * out.stride + col,
                               out.stride, FilterLine::kPixels);
      }
      PixelSums<kVectors> sums;
      for (int64_t tap = 0, taps = 0; tap < line.taps && !line.lines.empty(); tap += taps) {
        taps = taps_from(tap);
        TapRun run = tap == 0 ? first_run : run_from(tap);
        run.x += col;
        run.w += col;
        if (kMostTaps >= 3 && taps == 3) {
          add_taps<3, kEach>(sums, line, run);
        } else if (kMostTaps >= 5 && taps == 5) {
          add_taps<5, kEach>(sums, line, run);
        } else if (kMostTaps >= 7 && taps == 7) {
          add_taps<7, kEach>(sums, line, run);
        } else {
          add_taps<1, kEach>(sums, line, run);
        }
      }
      sums.finish(finish, pixel, col, pixels);
    }
  }
}

/// The last tile may overlap the one before it, and then writes the same values again.
template <int kStride>
void filter_channels(const FilterLine& line, const Finish& finish) {
  constexpr int kVectors = kPanelVectors / 2;
  constexpr int64_t kWidth = kVectors * kLanes;
  const int64_t cols = line.extent.cols, whole = cols / kWidth * kWidth;
  if (whole > 0) filter_pixels<kStride, kVectors>(line, finish, 0, whole);
  if (cols - whole > kLanes) filter_pixels<kStride, 1>(line, finish, whole, whole + kLanes);
  if (cols > whole) filter_pixels<kStride, 1>(line, finish, cols - kLanes, cols);
}

inline void filter_line(const FilterLine& line, const Finish& finish) {
  if constexpr (!kIsFallback) {
    if (line.dilation == 1 && line.stride == 1) return filter_channels<1>(line, finish);
    if (line.dilation == 1 && line.stride == 2) return filter_channels<2>(line, finish);
  }
  filter_channels<0>(line, finish);
}

/// One load brings every channel that a vector of filters reads, and shuffles deal them out.
template <int kRows>
HWY_NOINLINE void multiply_groups(const ChannelProduct& product, const Finish& finish,
                                  int64_t row) {
  for (int64_t next = 0; next < product.extent.cols; next += kLanes) {
    const int64_t col = std::min(next, product.extent.cols - kLanes);
    const int64_t base = std::min<int64_t>(product.sources[col], product.x_channels - kLanes);
    const float* first = product.x.data + row * product.x.stride + base;
    const auto sources = LoadU(Integers(), product.sources + col);
    Sums<kRows, 1> sums;
    for (int64_t t = 0; t < product.tap_count; ++t) {
      Vec x[kRows];
      PLUMB_EACH(r, kRows) x[r] = load(first + product.taps[t].x + r * product.x.stride);
      for (int64_t j = 0; j < product.group_channels; ++j) {
        const auto lanes =
            IndicesFromVec(Floats(), Add(sources, Set(Integers(), static_cast<int32_t>(j - base))));
        const Vec w = load(product.w + product.taps[t].w + j * product.w_stride + col);
        PLUMB_EACH(r, kRows)
        sums.at[r][0] = MulAdd(TableLookupLanes(x[r], lanes), w, sums.at[r][0]);
      }
    }
    sums.finish(finish, row, col);
  }
}

inline void multiply_narrow_groups(const ChannelProduct& product, const Finish& finish) {
  int64_t row = 0;
  for (; row + 6 <= product.extent.rows; row += 6) multiply_groups<6>(product, finish, row);
  // Fewer sums would wait on each other, so it is quicker to make some pixels again.
  if (row > 0 && row + 1 < product.extent.rows)
    return multiply_groups<6>(product, finish, product.extent.rows - 6);
  for (; row + 2 <= product.extent.rows; row += 2) multiply_groups<2>(product, finish, row);
  if (row < product.extent.rows) multiply_groups<1>(product, finish, row);
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
