#include <algorithm>
#include <utility>

#include "backend/cpu/simd/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/products.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/filters-inl.h"
#include "backend/cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kLookAhead = 512;

/// For every four steps of depth, two lines are fetched from `fast` and one from `slow`.
struct Fetches {
  const char* fast;
  const char* slow;

  HWY_INLINE void step() {
    PLUMB_EACH(line, 2) __builtin_prefetch(fast + line * kLineBytes, 0, 2);
    __builtin_prefetch(slow, 0, 2);
    fast += 2 * kLineBytes;
    slow += kLineBytes;
  }
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_panel(const Pieces& strip, const float* b, Fetches fetches,
                                 const Finish& finish, int64_t row, int64_t col) {
  constexpr int64_t kWidth = kVectors * kLanes;
  Sums<kRows, kVectors> sums;
  for (int64_t piece = 0; piece < strip.count; ++piece) {
    const int64_t depth = strip.lengths[piece];
    const float* a[kRows];
    PLUMB_EACH(r, kRows) a[r] = strip.starts[piece * strip.stride + r];
    int64_t k = 0;
    for (; k < (depth & ~3); k += 4, b += 4 * kWidth) {
      // Or GCC keeps a pointer for each row, and runs out of registers.
      asm("" : "+r"(k));
      fetches.step();
      PLUMB_EACH(step, 4) {
        // So few rows use up the panels as fast as memory can bring them.
        if constexpr (kRows <= 2) __builtin_prefetch(b + step * kWidth + kLookAhead);
        sums.add_outer_product(a, k, step, b + step * kWidth);
      }
    }
#pragma GCC unroll 1
    for (; k < depth; ++k, b += kWidth) sums.add_outer_product(a, k, 0, b);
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

#if HWY_TARGET == HWY_AVX3
template <int kVectors>
HWY_INLINE void add_pair(Sums<kStripRows, kVectors>& sums, const float* const* a, int64_t k, int step,
                         const float* b) {
  Vec columns[kVectors];
  PLUMB_EACH(v, kVectors) columns[v] = load(b + v * kLanes);
  PLUMB_EACH(r, kStripRows) {
    double pair = 0;
    hwy::CopyBytes<sizeof pair>(a[r] + k + step, &pair);
    const Vec x = BitCast(Floats(), Set(hn::Repartition<double, Floats>(), pair));
    PLUMB_EACH(v, kVectors) add_product(sums.at[r][v], x, columns[v]);
  }
}

/// A paired panel: each vector holds half as many columns, at two depths.
template <int kVectors>
HWY_NOINLINE void multiply_pairs(const Pieces& strip, const float* b, Fetches fetches,
                                 const Finish& finish, int64_t row, int64_t col, int64_t rows) {
  constexpr int64_t kWidth = kVectors * kLanes;
  Sums<kStripRows, kVectors> pairs;
  for (int64_t piece = 0; piece < strip.count; ++piece) {
    const int64_t depth = strip.lengths[piece];
    const float* a[kStripRows];
    PLUMB_EACH(r, kStripRows) a[r] = strip.starts[piece * strip.stride + std::min<int64_t>(r, rows - 1)];
    int64_t k = 0;
    for (; k < (depth & ~3); k += 4, b += 2 * kWidth) {
      asm("" : "+r"(k));
      fetches.step();
      PLUMB_EACH(step, 2) add_pair(pairs, a, k, 2 * step, b + step * kWidth);
    }
#pragma GCC unroll 1
    for (; k < depth; k += 2, b += kWidth) add_pair(pairs, a, k, 0, b);
  }
  Sums<kStripRows, (kVectors + 1) / 2> sums;
  PLUMB_EACH(r, kStripRows) PLUMB_EACH(v, (kVectors + 1) / 2) {
    const Vec low = pairs.at[r][2 * v], high = pairs.at[r][HWY_MIN(2 * v + 1, kVectors - 1)];
    sums.at[r][v] = Add(ConcatEven(Floats(), high, low), ConcatOdd(Floats(), high, low));
  }
  sums.finish(finish, row, col, rows);
}
#endif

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

/// Chooses what a panel's time is used to fetch, for the rows up to `end`. With nothing to fetch, that
/// is the panel itself.
HWY_INLINE Fetches next_fetches(BlockProduct& product, int64_t end, const float* panel) {
  const int64_t slow_bytes = product.depth / 4 * kLineBytes;
  const auto take_upcoming = [&](int64_t bytes) {
    if (product.upcoming_bytes <= 0) return reinterpret_cast<const char*>(panel);
    product.upcoming_bytes -= bytes;
    return std::exchange(product.upcoming, product.upcoming + bytes);
  };
  LeftAhead& left = product.left_ahead;
  if (left.next < left.due + end * left.row_bytes)
    return {std::exchange(left.next, left.next + 2 * slow_bytes), take_upcoming(slow_bytes)};
  return {take_upcoming(2 * slow_bytes), reinterpret_cast<const char*>(panel)};
}

/// The sums take long enough for these to arrive.
HWY_INLINE void fetch_cold(const Finish& finish, int64_t row, int64_t col, Extent extent) {
  for (const Rows& cold : finish.cold) {
    if (cold.data == nullptr) break;
    const float* first = cold.data + row * cold.stride + col;
    for (int64_t r = 0; r < extent.rows; ++r, first += cold.stride) {
      PLUMB_EACH(line, (kPanelWidth + 15) / 16) {
        if (line * 16 < extent.cols) __builtin_prefetch(first + line * 16);
      }
    }
  }
}

template <bool kPairs>
void multiply_block(BlockProduct& product, const Finish& finish) {
  const int64_t cols = product.extent.cols;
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
      fetch_cold(finish, row, col, {count, cols - col});
      const Fetches fetches = next_fetches(product, row + count, panel);
#if HWY_TARGET == HWY_AVX3
      if (kPairs && is_paired(cols - col, kPanelWidth)) {
        static constexpr decltype(&multiply_pairs<1>) kByVectors[] = {
            multiply_pairs<1>, multiply_pairs<2>, multiply_pairs<3>, multiply_pairs<4>};
        kByVectors[(2 * (cols - col) - 1) / kLanes](strip, panel, fetches, finish, row, col, count);
        break;
      }
#endif
      panel_function(count, (cols - col + kLanes - 1) / kLanes)(strip, panel, fetches, finish, row, col);
    }
  }
}

template <bool kPairs>
constexpr VectorProducts kProducts{.lanes = kLanes,
                                   .panel_width = kPanelWidth,
                                   .multiply_block = multiply_block<kPairs>,
                                   .multiply_channels = multiply_narrow_groups,
                                   .masks_tails = kMasksTails,
                                   .filter_line = filter_line,
                                   .has_paired_panels = kPairs};

}  // namespace

const VectorProducts* products_table(bool may_pair) {
  return may_pair ? &kProducts<HWY_TARGET == HWY_AVX3> : &kProducts<false>;
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumb::backend::cpu {

HWY_EXPORT(products_table);
const VectorProducts& vector_products() { return *HWY_DYNAMIC_DISPATCH(products_table)(false); }
const VectorProducts& paired_products() { return *HWY_DYNAMIC_DISPATCH(products_table)(true); }

}  // namespace plumb::backend::cpu
#endif
