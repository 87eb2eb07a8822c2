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

/// Memory that is fetched during a product, evenly: a burst would hold up the operands' own loads.
struct Stream {
  const char* next;
  int64_t step;  ///< In bytes.
};

/// For every four steps of depth, `fast` moves on by kFastSteps of its steps and `slow` by one.
struct Fetches {
  /// Narrower panels take more steps for the same work.
  static constexpr int kFastSteps = kPanelWidth > 16 ? 2 : 1;

  Stream fast, slow;

  HWY_INLINE void step() {
    PLUMB_EACH(i, kFastSteps) {
      __builtin_prefetch(fast.next, 0, 2);
      fast.next += fast.step;
      // Or GCC takes another register for twice the step.
      asm("" : "+r"(fast.next));
    }
    __builtin_prefetch(slow.next, 0, 2);
    slow.next += slow.step;
  }
  HWY_INLINE void skip(int64_t times) {
    fast.next += kFastSteps * fast.step * times;
    slow.next += slow.step * times;
  }
};

/// Gives each strip of a product its Fetches.
class FetchPlan {
 public:
  explicit FetchPlan(BlockProduct& product) : product_(product) {
    // In each strip. There are fewer where pieces are short or skipped, hence the margin below.
    const int64_t times =
        (product.extent.cols + kPanelWidth - 1) / kPanelWidth * (product.depth / 4);
    if (times == 0) return;
    if (product.left_row_bytes > 0)
      left_pace_ = (kStripRows * product.left_row_bytes - 1) / times + 1;
    if (product.upcoming_bytes > 0)
      right_pace_ = (kStripRows + 2) * product.upcoming_bytes / (times * product.upcoming_rows) + 1;
    right_pace_ =
        std::min(right_pace_, (left_pace_ < right_pace_ ? Fetches::kFastSteps : 1) * kLineBytes);
    right_strip_bytes_ = right_pace_ * times * 7 / 8;
  }

  HWY_INLINE Fetches for_strip(int64_t row, int64_t rows) {
    const auto* idle = reinterpret_cast<const char*>(product_.panels);
    Stream left{idle, 0}, right{idle, 0};
    if (left_pace_ > 0) left = {product_.left_ahead + row * product_.left_row_bytes, left_pace_};
    if (product_.upcoming_bytes > 0) {
      right = {product_.upcoming, right_pace_};
      product_.upcoming += right_strip_bytes_;
      product_.upcoming_bytes -= right_strip_bytes_;
      product_.upcoming_rows = std::max<int64_t>(product_.upcoming_rows - rows, 1);
    }
    if (left_pace_ < right_pace_) std::swap(left, right);
    return {{left.next,
             std::min((left.step + Fetches::kFastSteps - 1) / Fetches::kFastSteps, kLineBytes)},
            {right.next, std::min(right.step, kLineBytes)}};
  }

 private:
  BlockProduct& product_;
  // In bytes for every four steps of depth.
  int64_t left_pace_ = 0;
  int64_t right_pace_ = 0;
  int64_t right_strip_bytes_ = 0;
};

template <int kRows, int kVectors>
HWY_NOINLINE void multiply_panel(const Pieces& strip, const float* b, const Fetches& given,
                                 const Finish& finish, int64_t row, int64_t col) {
  constexpr int64_t kWidth = kVectors * kLanes;
  Fetches fetches = given;
  Sums<kRows, kVectors> sums;
  for (int64_t piece = 0; piece < strip.count; ++piece) {
    const int64_t depth = strip.lengths[piece];
    const float* a[kRows];
    PLUMB_EACH(r, kRows) a[r] = strip.starts[piece * strip.stride + r];
    if (is_padding(a, strip)) {
      b += depth * kWidth;
      continue;
    }
    int64_t k = 0;
    for (; !kIsFallback && k < (depth & ~3); k += 4, b += 4 * kWidth) {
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
HWY_INLINE void add_pair(Sums<kStripRows, kVectors>& sums, const float* const* a, int64_t k,
                         int step, const float* b) {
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
HWY_NOINLINE void multiply_pairs(const Pieces& strip, const float* b, const Fetches& given,
                                 const Finish& finish, int64_t row, int64_t col, int64_t rows) {
  constexpr int64_t kWidth = kVectors * kLanes;
  Fetches fetches = given;
  Sums<kStripRows, kVectors> pairs;
  for (int64_t piece = 0; piece < strip.count; ++piece) {
    const int64_t depth = strip.lengths[piece];
    const float* a[kStripRows];
    PLUMB_EACH(r, kStripRows)
    a[r] = strip.starts[piece * strip.stride + std::min<int64_t>(r, rows - 1)];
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

/// The sums take long enough for these to arrive.
HWY_INLINE void fetch_cold(const Finish& finish, int64_t row, int64_t col, int64_t cols) {
  constexpr int kLines = (kPanelWidth + 15) / 16;
  for (const Rows& cold : finish.cold) {
    if (cold.data == nullptr) break;
    const float* first = cold.data + row * cold.stride + col;
    // Those past the last row belong to the next strip, or do no harm.
    PLUMB_EACH(r, kStripRows) {
      PLUMB_EACH(line, kLines) {
        if (line == 0 || line * 16 < cols) __builtin_prefetch(first + line * 16);
      }
      first += cold.stride;
    }
  }
}

template <bool kPairs>
void multiply_block(BlockProduct& product, const Finish& finish) {
  const int64_t cols = product.extent.cols;
  FetchPlan plan(product);
  for (Strips strips(product); strips.next();) {
    const Pieces& strip = strips.pieces;
    const int64_t row = strips.row, count = strips.count;
    Fetches fetches = plan.for_strip(row, count);
    for (int64_t col = 0; col < cols; col += kPanelWidth, fetches.skip(product.depth / 4)) {
      const float* panel = product.panels + col * product.depth;
      if (is_narrow(cols - col, product.depth, kLanes)) {
        static constexpr decltype(&multiply_narrow<1>) kByCols[] = {
            multiply_narrow<1>, multiply_narrow<2>, multiply_narrow<3>, multiply_narrow<4>};
        kByCols[cols - col - 1](strip, {count, product.depth}, panel, finish, row, col);
        break;
      }
      fetch_cold(finish, row, col, cols - col);
#if HWY_TARGET == HWY_AVX3
      if (kPairs && is_paired(cols - col, kPanelWidth)) {
        static constexpr decltype(&multiply_pairs<1>) kByVectors[] = {
            multiply_pairs<1>, multiply_pairs<2>, multiply_pairs<3>, multiply_pairs<4>};
        kByVectors[(2 * (cols - col) - 1) / kLanes](strip, panel, fetches, finish, row, col, count);
        break;
      }
#endif
      panel_function(count, (cols - col + kLanes - 1) / kLanes)(strip, panel, fetches, finish, row,
                                                                col);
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

const VectorProducts* products_table([[maybe_unused]] bool may_pair) {
#if HWY_TARGET == HWY_AVX3
  if (may_pair) return &kProducts<true>;
#endif
  return &kProducts<false>;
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
