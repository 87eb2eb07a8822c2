// What the matrix kernels of one instruction set share.

#if defined(PLUMB_SIMD_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLUMB_SIMD_PANEL_INL_H
#undef PLUMB_SIMD_PANEL_INL_H
#else
#define PLUMB_SIMD_PANEL_INL_H
#endif

#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/simd.h"

namespace plumb::backend::cpu::HWY_NAMESPACE {

/// With kStripRows, this fills 12 of 16 registers, or 24 of 32.
inline constexpr int kPanelVectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;
inline constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
inline constexpr int64_t kLineBytes = 64;

template <int kRows>
HWY_INLINE bool is_padding(const float* const (&a)[kRows], const Pieces& strip) {
  if (HWY_LIKELY(a[0] != strip.padding)) return false;
  bool all = true;
  PLUMB_EACH(r, kRows) all &= a[r] == a[0];
  return all;
}

/// Goes through a product's rows a strip at a time.
class Strips {
 public:
  explicit Strips(const BlockProduct& product)
      : pieces(product.pieces.count > 0 ? product.pieces : Pieces{starts_, 0, &product.depth, 1}),
        product_(product) {}
  Strips(const Strips&) = delete;
  Strips& operator=(const Strips&) = delete;

  /// False after the last.
  bool next() {
    row += count;
    // Under four rows the adders wait on each other, so the last two strips share evenly.
    const int64_t left = product_.extent.rows - row;
    count = left <= kStripRows ? left : left < 2 * kStripRows ? left / 2 : kStripRows;
    if (product_.pieces.count > 0) {
      pieces.starts = product_.pieces.starts + row;
    } else {
      for (int64_t r = 0; r < count; ++r)
        starts_[r] = product_.a.data + (row + r) * product_.a.stride;
    }
    return count > 0;
  }

  int64_t row = 0;
  int64_t count = 0;
  Pieces pieces;

 private:
  const BlockProduct& product_;
  const float* starts_[kStripRows];
};

}  // namespace plumb::backend::cpu::HWY_NAMESPACE

#endif
