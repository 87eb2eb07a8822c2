#include <algorithm>
#include <utility>

#include "backend/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLookAhead = 512;

/// With nearly every register taken, GCC otherwise moves sums about and spills some, which costs a
/// third of the speed. Naming the instruction keeps each sum where it is.
HWY_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_COMPILER_CLANG
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = MulAdd(a, b, sum);
#endif
}

/// AVX-512's vectors are long enough for many layers to end inside one, and its masks cost nothing.
constexpr bool kMasksTails = HWY_TARGET == HWY_AVX3;

/// The last vector of a row of sums.
struct Tail {
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit Tail(int64_t cols) : mask(FirstN(Floats(), std::min(cols, kLanes))) {}
  HWY_INLINE Vec read(const float* p) const { return MaskedLoad(mask, Floats(), p); }
  HWY_INLINE void write(Vec x, float* p) const { BlendedStore(x, mask, Floats(), p); }
  hn::Mask<Floats> mask;
#else
  HWY_INLINE explicit Tail(int64_t) {}
  HWY_INLINE static Vec read(const float* p) { return load(p); }
  HWY_INLINE static void write(Vec x, float* p) { store(x, p); }
#endif
};

HWY_INLINE Vec gated(const Ramp& ramp, Vec x) {
  const Vec line = Add(Mul(x, splat(ramp.scale)), splat(ramp.shift));
  return Mul(x, at_most(at_least(line, splat(ramp.low)), splat(ramp.high)));
}

template <int kRows, int kVectors>
struct Sums {
  HWY_INLINE Sums() { PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) at[r][v] = splat(0); }

  HWY_INLINE void finish(const Finish& how, int64_t row, int64_t col) {
    const Tail tail(how.cols - col - (kVectors - 1) * kLanes);
    PLUMB_EACH(i, Finish::kAddends) {
      const Rows addend = how.addends[i];
      if (addend.data == nullptr) continue;
      const float* first = addend.data + row * addend.stride + col;
      PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) {
        const float* place = first + r * addend.stride + v * kLanes;
        at[r][v] = Add(at[r][v], v + 1 < kVectors ? load(place) : tail.read(place));
      }
    }
    const int64_t stride = how.stride;
    float* out = how.out + row * stride + col;
    if (how.ramp.form == Ramp::Form::Clamp) {
      const Vec low = splat(how.ramp.low);
      const Vec high = splat(how.ramp.high);
      PLUMB_EACH(r, kRows)
      PLUMB_EACH(v, kVectors) at[r][v] = at_most(at_least(at[r][v], low), high);
    }
    const bool gates = how.ramp.form == Ramp::Form::Gated;
    if (kMasksTails && gates) {
      PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) at[r][v] = gated(how.ramp, at[r][v]);
    }
    PLUMB_EACH(r, kRows) {
      PLUMB_EACH(v, kVectors - 1) store(at[r][v], out + r * stride + v * kLanes);
      tail.write(at[r][kVectors - 1], out + r * stride + (kVectors - 1) * kLanes);
    }
    if (!kMasksTails && gates) gate(how.ramp, out, stride);
  }

  /// With 16 registers, this needs more than the sums leave free.
  static HWY_NOINLINE void gate(const Ramp ramp, float* out, int64_t stride) {
    PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) {
      float* place = out + r * stride + v * kLanes;
      store(gated(ramp, load(place)), place);
    }
  }

  HWY_INLINE void add_outer_product(const float* const* a, int64_t k, const float* b) {
    Vec columns[kVectors];
    PLUMB_EACH(v, kVectors) columns[v] = load(b + v * kLanes);
    PLUMB_EACH(r, kRows) {
      const Vec x = splat(a[r][k]);
      PLUMB_EACH(v, kVectors) add_product(at[r][v], x, columns[v]);
    }
  }

  Vec at[kRows][kVectors];
};

/// Fetches a line of `upcoming` for every four steps of depth.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_panel(const Pieces& strip, const float* b, const char* upcoming,
                                 const Finish& finish, int64_t row, int64_t col) {
  constexpr int64_t kWidth = kVectors * kLanes;
  // A residual is seldom in the cache, and there is time to fetch it.
  if (const Rows& residual = finish.addends.back(); residual.stride != 0) {
    PLUMB_EACH(r, kRows) PLUMB_EACH(line, (kWidth + 15) / 16) {
      __builtin_prefetch(residual.data + (row + r) * residual.stride + col + line * 16);
    }
  }
  Sums<kRows, kVectors> sums;
  for (int64_t piece = 0; piece < strip.count; ++piece) {
    const int64_t depth = strip.lengths[piece];
    const float* a[kRows];
    PLUMB_EACH(r, kRows) a[r] = strip.starts[piece * strip.stride + r];
    for (const float* end = b + (depth & ~3) * kWidth; b != end; b += 4 * kWidth) {
      __builtin_prefetch(upcoming, 0, 2);
      upcoming += kLineBytes;
      PLUMB_EACH(k, 4) {
        // So few rows use up the panels as fast as memory can bring them.
        if constexpr (kRows <= 2) __builtin_prefetch(b + k * kWidth + kLookAhead);
        sums.add_outer_product(a, k, b + k * kWidth);
      }
      PLUMB_EACH(r, kRows) {
        a[r] += 4;
        // Or GCC keeps an offset for each row and step, and runs out of registers.
        asm("" : "+r"(a[r]));
      }
    }
#pragma GCC unroll 1
    for (int64_t k = 0; k < (depth & 3); ++k, b += kWidth) sums.add_outer_product(a, k, b);
  }
  sums.finish(finish, row, col);
}

using PanelFunction = decltype(&multiply_panel<1, 1>);

template <int kVectors = kPanelVectors>
HWY_INLINE PanelFunction panel_function(int64_t rows, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return panel_function<kVectors - 1>(rows, vectors);
  }
  static constexpr PanelFunction kByRows[kStripRows] = {
      multiply_panel<1, kVectors>, multiply_panel<2, kVectors>, multiply_panel<3, kVectors>,
      multiply_panel<4, kVectors>, multiply_panel<5, kVectors>, multiply_panel<6, kVectors>};
  return kByRows[rows - 1];
}

template <int kCols>
HWY_NOINLINE void multiply_narrow(const Pieces& strip, Extent extent, const float* b,
                                  const Finish& finish, int64_t row, int64_t col) {
  constexpr int kRows = kCols <= 2 ? 6 : 3;
  const auto [rows, depth] = extent;
  for (int64_t first = 0; first < rows; first += kRows) {
    Sums<kRows, kCols> sums;
    float rest[kRows][kCols] = {};
    const float* w = b;
    for (int64_t piece = 0; piece < strip.count; w += strip.lengths[piece++]) {
      const float* a[kRows];
      PLUMB_EACH(r, kRows)
      a[r] = strip.starts[piece * strip.stride + std::min(first + r, rows - 1)];
      const int64_t length = strip.lengths[piece];
      int64_t k = 0;
      for (; k + kLanes <= length; k += kLanes) {
        Vec x[kRows];
        PLUMB_EACH(r, kRows) x[r] = load(a[r] + k);
        PLUMB_EACH(c, kCols) {
          const Vec column = load(w + c * depth + k);
          PLUMB_EACH(r, kRows) add_product(sums.at[r][c], x[r], column);
        }
      }
      for (; k < length; ++k) {
        PLUMB_EACH(r, kRows) PLUMB_EACH(c, kCols) rest[r][c] += a[r][k] * w[c * depth + k];
      }
    }
    PLUMB_EACH(r, kRows) PLUMB_EACH(c, kCols) rest[r][c] += sum_of(sums.at[r][c]);
    for (int64_t r = first; r < std::min(first + kRows, rows); ++r) {
      for (int c = 0; c < kCols; ++c) {
        float sum = rest[r - first][c];
        for (const Rows& addend : finish.addends) {
          if (addend.data != nullptr) sum += addend.data[(row + r) * addend.stride + col + c];
        }
        finish.out[(row + r) * finish.stride + col + c] = sum;
      }
    }
  }
}

void multiply_block(BlockProduct& product, const Finish& finish) {
  const auto [rows, cols] = product.extent;
  const int64_t fetched = product.depth / 4 * kLineBytes;
  const bool dense = product.pieces.count == 0 && product.a.stride == product.depth;
  for (Strips strips(product); strips.next();) {
    const Pieces& strip = strips.pieces;
    const int64_t row = strips.row, count = strips.count;
    for (int64_t col = 0; col < cols; col += kPanelWidth) {
      const float* panel = product.panels + col * product.depth;
      if (is_narrow(cols - col, product.depth, kLanes)) {
        static constexpr decltype(&multiply_narrow<1>) kByCols[] = {
            multiply_narrow<1>, multiply_narrow<2>, multiply_narrow<3>, multiply_narrow<4>};
        kByCols[cols - col - 1](strip, {count, product.depth}, panel, finish, row, col);
        break;
      }
      const auto* upcoming = reinterpret_cast<const char*>(panel);
      if (product.upcoming_bytes > 0) {
        upcoming = std::exchange(product.upcoming, product.upcoming + fetched);
        product.upcoming_bytes -= fetched;
      } else if (dense && col < 2 * kPanelWidth && row + 2 * count <= rows) {
        // Two panels' time brings in the next strip.
        upcoming = reinterpret_cast<const char*>(strip.starts[0] + count * product.depth) +
                   col / kPanelWidth * fetched;
      }
      panel_function(count, (cols - col + kLanes - 1) / kLanes)(strip, panel, upcoming, finish, row,
                                                                col);
    }
  }
}

template <int kRows, int kVectors>
HWY_INLINE void multiply_taps(const ChannelProduct& product, const Finish& finish, int64_t row,
                              int64_t col) {
  const int64_t stride = product.x.stride;
  const float* first = product.x.data + row * stride + col;
  Sums<kRows, kVectors> sums;
  for (int64_t t = 0; t < product.tap_count; ++t) {
    const float* x = first + product.taps[t].x;
    PLUMB_EACH(v, kVectors) {
      const Vec w = load(product.w + product.taps[t].w + col + v * kLanes);
      PLUMB_EACH(r, kRows) {
        sums.at[r][v] = MulAdd(load(x + r * stride + v * kLanes), w, sums.at[r][v]);
      }
    }
  }
  sums.finish(finish, row, col);
}

/// From `col` on. With few sums the adders wait on each other, so a remainder is made in one piece:
/// that may overlap the one before it, and then writes the same values again.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_pixels(const ChannelProduct& product, const Finish& finish, int64_t row,
                                  int64_t col = 0) {
  constexpr int64_t kWidth = kVectors * kLanes;
  const int64_t cols = product.extent.cols;
  for (; cols >= kWidth && 2 * (cols - col) > (kVectors > 1 ? kWidth : 0); col += kWidth)
    multiply_taps<kRows, kVectors>(product, finish, row, std::min(col, cols - kWidth));
  if constexpr (kVectors > 1) {
    if (col < cols) multiply_pixels<kRows, kVectors / 2>(product, finish, row, col);
  }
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

void multiply_narrow_groups(const ChannelProduct& product, const Finish& finish) {
  int64_t row = 0;
  for (; row + 6 <= product.extent.rows; row += 6) multiply_groups<6>(product, finish, row);
  for (; row + 2 <= product.extent.rows; row += 2) multiply_groups<2>(product, finish, row);
  if (row < product.extent.rows) multiply_groups<1>(product, finish, row);
}

void multiply_channels(const ChannelProduct& product, const Finish& finish) {
  if (product.sources != nullptr) return multiply_narrow_groups(product, finish);
  int64_t row = 0;
  const auto [rows, cols] = product.extent;
  for (; cols < 2 * kLanes && row + 8 <= rows; row += 8)
    multiply_pixels<8, 1>(product, finish, row);
  for (; row + 4 <= rows; row += 4) multiply_pixels<4, 2>(product, finish, row);
  for (; row + 2 <= rows; row += 2) multiply_pixels<2, 4>(product, finish, row);
  if (row < rows) multiply_pixels<1, 8>(product, finish, row);
}

}  // namespace

const VectorProducts* products_table() {
  static constexpr VectorProducts kTable{.lanes = kLanes,
                                         .panel_width = kPanelWidth,
                                         .multiply_block = multiply_block,
                                         .multiply_channels = multiply_channels,
                                         .masks_tails = kMasksTails};
  return &kTable;
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumb::backend::cpu {

HWY_EXPORT(products_table);
const VectorProducts& vector_products() { return *HWY_DYNAMIC_DISPATCH(products_table)(); }

}  // namespace plumb::backend::cpu
#endif
