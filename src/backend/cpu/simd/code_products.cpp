#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/cpu/simd/codes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/code_products.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/panel-inl.h"

#undef PLUMB_X86_VECTORS
#define PLUMB_X86_VECTORS (HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4)

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

using Ints = hn::Vec<Integers>;

/// Field `kField` of each word, where fields have `kBits` bits.
template <int kBits, int kField, bool kSigned = true>
HWY_INLINE Ints field_of(Ints words) {
  const Ints top = hn::ShiftLeft<32 - kBits*(kField + 1)>(words);
  const Ints field = hn::ShiftRight<32 - kBits>(top);
  return kSigned ? field : And(field, Set(Integers(), (1 << kBits) - 1));
}

// ---- Codes times codes. A `Dot` adds to each sum the products of two words' four codes, in one or
// more phases. None may saturate.

#if PLUMB_X86_VECTORS
struct WholeWords {
  static constexpr int kPhases = 1;
  template <int>
  static HWY_INLINE Ints left(Ints words) {
    return words;
  }
  template <int>
  static HWY_INLINE Ints right(Ints words) {
    return words;
  }
};

/// Highway's target for this instruction would have all the other loops compiled once more.
struct Vnni : WholeWords {
#if HWY_TARGET == HWY_AVX3
  static bool is_present() { return __builtin_cpu_supports("avx512vnni"); }
  static HWY_INLINE void add(Ints& sum, Ints a, Ints b) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#elif HWY_TARGET == HWY_AVX2
  static bool is_present() { return __builtin_cpu_supports("avxvnni"); }
  static HWY_INLINE void add(Ints& sum, Ints a, Ints b) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
  }
#endif
};

/// Adds neighbouring products in 16 bits, which only a small right operand keeps from saturating.
struct Pairwise : WholeWords {
  static HWY_INLINE void add(Ints& sum, Ints a, Ints b) {
#if HWY_TARGET == HWY_AVX3
    const Ints dot{_mm512_madd_epi16(_mm512_maddubs_epi16(a.raw, b.raw), _mm512_set1_epi16(1))};
#elif HWY_TARGET == HWY_AVX2
    const Ints dot{_mm256_madd_epi16(_mm256_maddubs_epi16(a.raw, b.raw), _mm256_set1_epi16(1))};
#else
    const Ints dot{_mm_madd_epi16(_mm_maddubs_epi16(a.raw, b.raw), _mm_set1_epi16(1))};
#endif
    sum = Add(sum, dot);
    asm("" : "+v"(sum.raw));
  }
};

/// The even bytes, and then the odd ones, as pairs of 16 bits.
template <bool kSignedLeft>
struct Widening {
  static constexpr int kPhases = 2;
  using Shorts = hn::Repartition<int16_t, Integers>;

  template <int kPhase>
  static HWY_INLINE Ints left(Ints words) {
    if constexpr (kSignedLeft) return right<kPhase>(words);
    const auto pairs = BitCast(hn::RebindToUnsigned<Shorts>(), words);
    return BitCast(Integers(), hn::ShiftRight<8>(kPhase == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
  template <int kPhase>
  static HWY_INLINE Ints right(Ints words) {
    const auto pairs = BitCast(Shorts(), words);
    return BitCast(Integers(), hn::ShiftRight<8>(kPhase == 0 ? hn::ShiftLeft<8>(pairs) : pairs));
  }
  static HWY_INLINE void add(Ints& sum, Ints a, Ints b) {
    Ints unused = Zero(Integers());
    sum = ReorderWidenMulAccumulate(Integers(), BitCast(Shorts(), a), BitCast(Shorts(), b), sum,
                                    unused);
    // Or the compiler makes all the products first, and has no registers left for them.
    asm("" : "+v"(sum.raw));
  }
};
#else
template <bool kSignedLeft>
struct Widening {
  static constexpr int kPhases = 4;
  template <int kPhase>
  static HWY_INLINE Ints left(Ints words) {
    return field_of<8, kPhase, kSignedLeft>(words);
  }
  template <int kPhase>
  static HWY_INLINE Ints right(Ints words) {
    return field_of<8, kPhase>(words);
  }
  static HWY_INLINE void add(Ints& sum, Ints a, Ints b) { sum = Add(sum, Mul(a, b)); }
};
#endif

HWY_INLINE Ints load_words(const float* p) { return BitCast(Integers(), load(p)); }

template <class Dot, int kRows, int kVectors, int kPhase = 0>
HWY_INLINE void add_outer_product(Ints (&sums)[kRows][kVectors], const float* const* a, int64_t k,
                                  const float* b) {
  Ints columns[kVectors];
  PLUMB_EACH(v, kVectors) columns[v] = Dot::template right<kPhase>(load_words(b + v * kLanes));
  PLUMB_EACH(r, kRows) {
    int32_t word = 0;
    std::memcpy(&word, a[r] + k, sizeof word);
    const Ints x = Dot::template left<kPhase>(Set(Integers(), word));
    PLUMB_EACH(v, kVectors) Dot::add(sums[r][v], x, columns[v]);
  }
  if constexpr (kPhase + 1 < Dot::kPhases) {
    // The words are loaded again, since there are no registers to keep them in.
    asm("" ::: "memory");
    add_outer_product<Dot, kRows, kVectors, kPhase + 1>(sums, a, k, b);
  }
}

/// Fetches a line of `upcoming` at each step of depth.
template <class Dot, int kRows, int kVectors>
HWY_NOINLINE void multiply_words(const Pieces& strip, const float* b, int64_t width,
                                 const char* upcoming, Rows earlier, float* out, int64_t stride) {
  Ints sums[kRows][kVectors];
  PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) sums[r][v] = Zero(Integers());
  for (int64_t piece = 0; piece < strip.count; ++piece) {
    const float* a[kRows];
    PLUMB_EACH(r, kRows) a[r] = strip.starts[piece * strip.stride + r];
    const int64_t depth = strip.lengths[piece];
    if (is_padding(a, strip)) {
      b += depth * width;
      continue;
    }
#pragma GCC unroll 1
    for (int64_t k = 0; k < depth; ++k, b += width, upcoming += kLineBytes) {
      __builtin_prefetch(upcoming, 0, 2);
      add_outer_product<Dot>(sums, a, k, b);
    }
  }
  if (earlier.data != nullptr) {
    PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) {
      sums[r][v] = Add(sums[r][v], load_words(earlier.data + r * earlier.stride + v * kLanes));
    }
  }
  PLUMB_EACH(r, kRows) PLUMB_EACH(v, kVectors) {
    store(BitCast(Floats(), sums[r][v]), out + r * stride + v * kLanes);
  }
}

template <class Dot, int kVectors>
HWY_INLINE auto words_function(int64_t rows) {
  static constexpr decltype(&multiply_words<Dot, 1, 1>) kByRows[kStripRows] = {
      multiply_words<Dot, 1, kVectors>, multiply_words<Dot, 2, kVectors>,
      multiply_words<Dot, 3, kVectors>, multiply_words<Dot, 4, kVectors>,
      multiply_words<Dot, 5, kVectors>, multiply_words<Dot, 6, kVectors>};
  return kByRows[rows - 1];
}

/// `kVectors` at a time while a panel has so many left, and then one at a time.
template <class Dot, int kVectors = kPanelVectors>
void multiply_block(BlockProduct& product, const Finish& finish) {
  const int64_t cols = (product.extent.cols + kLanes - 1) / kLanes * kLanes;
  const int64_t fetched = product.depth * kLineBytes;
  for (Strips strips(product); strips.next();) {
    const Finish rows = finish.from_row(strips.row);
    for (int64_t col = 0; col < cols;) {
      const int64_t first = col / kPanelWidth * kPanelWidth;
      const float* b = product.panels + first * product.depth + (col - first);
      const auto* upcoming = reinterpret_cast<const char*>(b);
      if (product.upcoming_bytes > 0) {
        upcoming = std::exchange(product.upcoming, product.upcoming + fetched);
        product.upcoming_bytes -= fetched;
      }
      Rows earlier = rows.addends[0];
      if (earlier.data != nullptr) earlier.data += col;
      const bool wide = cols - col >= kVectors * kLanes;
      (wide ? words_function<Dot, kVectors>(strips.count) : words_function<Dot, 1>(strips.count))(
          strips.pieces, b, std::min(kPanelWidth, cols - first), upcoming, earlier, rows.out + col,
          rows.stride);
      col += wide ? kVectors * kLanes : kLanes;
    }
  }
}

/// Each code is made a word by itself, so the first phase is all there is.
template <class Dot, int kRows>
HWY_INLINE void multiply_code_taps(const ChannelProduct& product, const Finish& finish, int64_t row,
                                   int64_t col) {
  const int64_t stride = product.x.stride;
  const uint8_t* first = reinterpret_cast<const uint8_t*>(product.x.data) + row * stride + col;
  Ints sums[kRows];
  PLUMB_EACH(r, kRows) sums[r] = Zero(Integers());
  for (int64_t t = 0; t < product.tap_count; ++t) {
    const uint8_t* x = first + product.taps[t].x;
    const Ints w = Dot::template right<0>(load_words(product.w + product.taps[t].w + col));
    PLUMB_EACH(r, kRows) {
      const auto codes = LoadU(hn::Rebind<uint8_t, Integers>(), x + r * stride);
      Dot::add(sums[r], Dot::template left<0>(PromoteTo(Integers(), codes)), w);
    }
  }
  PLUMB_EACH(r, kRows)
  store(BitCast(Floats(), sums[r]), finish.out + (row + r) * finish.stride + col);
}

template <class Dot, int kRows = 8>
void multiply_code_pixels(const ChannelProduct& product, const Finish& finish, int64_t row) {
  const auto [rows, cols] = product.extent;
  for (; row + kRows <= rows; row += kRows) {
    // The last vector may overlap the one before it, and then writes the same values again.
    for (int64_t col = 0; col < cols; col += kLanes)
      multiply_code_taps<Dot, kRows>(product, finish, row, std::min(col, cols - kLanes));
  }
  if constexpr (kRows > 1) multiply_code_pixels<Dot, kRows / 2>(product, finish, row);
}

template <class Dot>
void multiply_channels(const ChannelProduct& product, const Finish& finish) {
  multiply_code_pixels<Dot>(product, finish, 0);
}

// ---- Floats times packed weights

constexpr int64_t kWordsAhead = 1024;

template <int kBits, int kField>
HWY_INLINE Vec code_of(Ints words) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kBits == 4) {
    // A permutation looks only at the low four bits of each index.
    alignas(64) static constexpr float kValues[] = {0,  1,  2,  3,  4,  5,  6,  7,
                                                    -8, -7, -6, -5, -4, -3, -2, -1};
    return Vec{_mm512_permutexvar_ps(hn::ShiftRight<4 * kField>(words).raw, load(kValues).raw)};
  }
#endif
  return ConvertTo(Floats(), field_of<kBits, kField>(words));
}

template <int kBits, int kField = 0>
HWY_INLINE void expand_word(Ints words, Vec zero_point, Vec scale, float* out, int64_t stride) {
  store(Mul(Sub(code_of<kBits, kField>(words), zero_point), scale), out + kField * stride);
  if constexpr (kBits * (kField + 1) < 32)
    expand_word<kBits, kField + 1>(words, zero_point, scale, out, stride);
}

template <int kBits>
void expand_codes(const PackedPanel& panel, int64_t first, Extent extent, float* out) {
  constexpr int64_t kCodes = 32 / kBits;
  const int64_t end = first + extent.rows, cols = extent.cols;
  for (int64_t k = first, block = first / panel.block; k < end; ++block) {
    const float* scales = panel.scales + block * kPanelWidth;
    const float* zero_points =
        panel.zero_points ? panel.zero_points + block * kPanelWidth : nullptr;
    for (const int64_t stop = std::min(end, (block + 1) * panel.block); k < stop; k += kCodes) {
      const int32_t* words = panel.words + k / kCodes * kPanelWidth;
      for (int64_t c = 0; c < cols; c += kLanes) {
        __builtin_prefetch(words + c + kWordsAhead);
        __builtin_prefetch(scales + c + kWordsAhead / 4);
        expand_word<kBits>(LoadU(Integers(), words + c),
                           zero_points ? load(zero_points + c) : splat(0), load(scales + c),
                           out + (k - first) * cols + c, cols);
      }
    }
  }
}

void expand(const PackedPanel& panel, int64_t first, Extent extent, float* out) {
  (panel.bits == 4 ? expand_codes<4> : expand_codes<8>)(panel, first, extent, out);
}

/// One row would leave the adders waiting, so its even and odd depths have sums of their own.
template <int kBits, bool kCentres, int kRows>
struct BlockSums {
  static constexpr int kChains = kRows == 1 ? 2 : kRows;

  HWY_INLINE BlockSums() {
    PLUMB_EACH(r, kChains) PLUMB_EACH(v, kPanelVectors) at[r][v] = splat(0);
  }

  template <int kField = 0>
  HWY_INLINE void add_words(const int32_t* words, const float* zero_points, Rows a) {
    PLUMB_EACH(v, kPanelVectors) {
      Vec w = code_of<kBits, kField>(LoadU(Integers(), words + v * kLanes));
      if constexpr (kCentres) w = Sub(w, load(zero_points + v * kLanes));
      PLUMB_EACH(r, kRows) {
        Vec& sum = at[kRows == 1 ? kField % 2 : r][v];
        sum = MulAdd(splat(a.data[r * a.stride + kField]), w, sum);
      }
    }
    if constexpr (kBits * (kField + 1) < 32) add_words<kField + 1>(words, zero_points, a);
  }

  HWY_INLINE void add_to(float* out, int64_t stride, const float* scales) const {
    PLUMB_EACH(r, kRows) PLUMB_EACH(v, kPanelVectors) {
      float* total = out + r * stride + v * kLanes;
      const Vec sum = kRows == 1 ? Add(at[0][v], at[1][v]) : at[r][v];
      store(MulAdd(sum, load(scales + v * kLanes), load(total)), total);
    }
  }

  Vec at[kChains][kPanelVectors];
};

template <int kBits, bool kCentres, int kRows>
HWY_NOINLINE void multiply_rows(Rows a, int64_t depth, const PackedPanel& panel, float* out,
                                int64_t stride) {
  constexpr int64_t kCodes = 32 / kBits;
  constexpr int64_t kLongestChain = 256;
  PLUMB_EACH(r, kRows) std::fill_n(out + r * stride, kPanelWidth, 0.0F);
  const int32_t* words = panel.words;
  for (int64_t k = 0, block = 0; k < depth; block += k == (block + 1) * panel.block) {
    const float* scales = panel.scales + block * kPanelWidth;
    const float* zero_points = kCentres ? panel.zero_points + block * kPanelWidth : nullptr;
    BlockSums<kBits, kCentres, kRows> sums;
    const int64_t stop = std::min(k + kLongestChain, (block + 1) * panel.block);
    for (int64_t c = 0; c < kPanelWidth; c += kLineBytes / 4)
      __builtin_prefetch(scales + c + kWordsAhead / 4);
    for (; k < stop; k += kCodes, words += kPanelWidth) {
      for (int64_t c = 0; c < kPanelWidth; c += kLineBytes / 4)
        __builtin_prefetch(words + c + kWordsAhead);
      sums.add_words(words, zero_points, {a.data + k, a.stride});
    }
    sums.add_to(out, stride, scales);
  }
}

template <int kRows>
HWY_INLINE auto rows_function(const PackedPanel& panel) {
  if (panel.zero_points != nullptr)
    return panel.bits == 4 ? multiply_rows<4, true, kRows> : multiply_rows<8, true, kRows>;
  return panel.bits == 4 ? multiply_rows<4, false, kRows> : multiply_rows<8, false, kRows>;
}

void multiply_packed(Rows a, int64_t rows, int64_t depth, const PackedPanel& panel, float* out,
                     int64_t out_stride) {
  constexpr int kMostRows = 3;
  for (int64_t r = 0; r < rows;) {
    const bool several = rows - r >= kMostRows;
    (several ? rows_function<kMostRows>(panel) : rows_function<1>(panel))(
        {a.data + r * a.stride, a.stride}, depth, panel, out + r * out_stride, out_stride);
    r += several ? kMostRows : 1;
  }
}

template <class Dot, int kVectors = kPanelVectors>
constexpr VectorProducts kWordProducts{
    kLanes, kPanelWidth, multiply_block<Dot, kVectors>, multiply_channels<Dot>, false, "int8_"};

template <class UnsignedDot, class SmallDot = UnsignedDot>
constexpr CodeProducts kTable{kWordProducts<UnsignedDot>,
                              kWordProducts<Widening<true>, 1>,  // Only a GPU's plan has these.
                              kWordProducts<SmallDot>,
                              PLUMB_X86_VECTORS,
                              expand,
                              multiply_packed};

}  // namespace

const CodeProducts* code_products_table() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (Vnni::is_present()) return &kTable<Vnni>;
#endif
#if PLUMB_X86_VECTORS
  return &kTable<Widening<false>, Pairwise>;
#else
  return &kTable<Widening<false> >;
#endif
}

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumb::backend::cpu {

HWY_EXPORT(code_products_table);
const CodeProducts& code_products() { return *HWY_DYNAMIC_DISPATCH(code_products_table)(); }

}  // namespace plumb::backend::cpu
#endif
