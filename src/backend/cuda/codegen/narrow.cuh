#pragma once

// The types of 8 bits or fewer that are stored and converted but never computed in. Their meanings
// are those of core/narrow.cpp.

// A float with a sign, an exponent and a mantissa. The last three parameters are codes: of the
// largest magnitude, of what a larger one becomes, and of NaN.
template <int Bits, int Mantissa, int Bias, u32 Largest, u32 Overflow, u32 Nan>
struct Minifloat {
  static constexpr int kDropped = 23 - Mantissa;
  static constexpr u32 kSign = 1 << (Bits - 1);
  static constexpr u32 kRebias = (127 - Bias) << 23;
  // Floats this large are spaced as the subnormals of this type are.
  static constexpr u32 kAnchor = kRebias + ((kDropped + 1) << 23);

  u8 bits;

  DEVICE explicit operator u32() const { return bits; }

  DEVICE float widened() const {
#if __CUDA_ARCH__ >= 890
    if (Mantissa == 3 && Bias == 7) return e4m3_to_float(bits);
#endif
    const u32 magnitude = bits & (kSign - 1);
    float value = magnitude >> Mantissa
                      ? __uint_as_float((magnitude << kDropped) + kRebias)
                      : __uint_as_float(kAnchor + magnitude) - __uint_as_float(kAnchor);
    if (magnitude > Largest || (Nan == kSign && bits == Nan))
      value = __uint_as_float(magnitude == Overflow && Overflow != Nan ? 0x7f800000u : 0x7fc00000u);
    return bits & kSign ? -value : value;
  }

  template <class From>
  static DEVICE Minifloat from(From given) {
    const float x = kSame<From, float> ? float(given) : sticky_float(double(given));
    const u32 magnitude = __float_as_uint(x) & 0x7fffffffu;
    const u32 nudge = (1 << (kDropped - 1)) - 1 + ((magnitude >> kDropped) & 1);
    u32 code = magnitude < kRebias + (1 << 23)
                   ? __float_as_uint(fabsf(x) + __uint_as_float(kAnchor)) - kAnchor
                   : (magnitude - kRebias + nudge) >> kDropped;
    code = x != x ? Nan : code > Largest ? Overflow : code;
    const bool negative = __float_as_uint(x) >> 31 && (code != 0 || Nan != kSign);
    return {u8(negative ? code | kSign : code)};
  }
};

using f8e4m3fn = Minifloat<8, 3, 7, 0x7e, 0x7f, 0x7f>;
using f8e4m3fnuz = Minifloat<8, 3, 8, 0x7f, 0x80, 0x80>;
using f8e5m2 = Minifloat<8, 2, 15, 0x7b, 0x7c, 0x7e>;
using f8e5m2fnuz = Minifloat<8, 2, 16, 0x7f, 0x80, 0x80>;
using f4e2m1 = Minifloat<4, 1, 1, 0x7, 0x7, 0x0>;

// A power of two. The least, 2^-127, is a subnormal float.
struct f8e8m0 {
  u8 bits;

  DEVICE explicit operator u32() const { return bits; }

  DEVICE float widened() const {
    return __uint_as_float(u32(bits) << 23 | (bits == 0 || bits == 0xff ? 0x400000u : 0));
  }

  template <class From>
  static DEVICE f8e8m0 from(From x) {
    const u32 magnitude = __float_as_uint(sticky_float(double(x))) & 0x7fffffffu;
    const u32 code = magnitude < 0x600000u ? 0 : (magnitude + 0x400000u) >> 23;
    return {u8(code < 0xff ? code : 0xff)};
  }
};

// An integer of fewer than 8 bits, in a byte of the same value.
template <class Byte, int Bits>
struct SubByte {
  static constexpr int kLowest = kSigned<Byte> ? -(1 << (Bits - 1)) : 0;
  static constexpr int kMask = (1 << Bits) - 1;

  Byte bits;

  DEVICE explicit operator u32() const { return bits; }
  DEVICE Byte widened() const { return bits; }

  template <class From>
  static DEVICE SubByte from(From x) {
    if constexpr (kFloat<From>) {
      const int inside = int(fmin(fmax(x, From(kLowest)), From(kLowest + kMask)));
      return {Byte(x != x ? 0 : inside)};
    } else {
      return {Byte(int((u32(x) - u32(kLowest)) & kMask) + kLowest)};
    }
  }
};

using int4_t = SubByte<i8, 4>;
using uint4_t = SubByte<u8, 4>;
using int2_t = SubByte<i8, 2>;
using uint2_t = SubByte<u8, 2>;

template <class T>
concept Narrow = requires(T x) { x.widened(); };

template <Narrow T>
DEVICE auto widen(T x) {
  return x.widened();
}
