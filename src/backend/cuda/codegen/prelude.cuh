#pragma once

#include "codegen/hardware.cuh"

// Element types, conversions and vector accesses.

#define LANES(count) UNROLL for (int l = 0; l < (count); ++l)

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
// For generated code, in which i8 and i16 may be the indices of axes.
using int8 = i8;
using int16 = i16;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
constexpr bool kSame = false;
template <class A>
constexpr bool kSame<A, A> = true;
template <class T>
constexpr bool kHalf = kSame<T, f16> || kSame<T, bf16>;
template <class T>
constexpr bool kFloat = kSame<T, float> || kSame<T, double>;
template <class T>
constexpr bool kSigned = T(-1) < T(0);

// The unsigned type that arithmetic on a T wraps in.
template <bool Wide>
struct Word {
  using Type = u32;
};
template <>
struct Word<true> {
  using Type = u64;
};
template <class T>
using Unsigned = typename Word<sizeof(T) == 8>::Type;

// Infinite for floats.
template <class T>
DEVICE T highest() {
  if constexpr (kFloat<T>) {
    return __uint_as_float(0x7f800000u);
  } else {
    return T(~0ull >> (64 - 8 * sizeof(T) + kSigned<T>));
  }
}

template <class T>
DEVICE T lowest() {
  if constexpr (kFloat<T>) {
    return -highest<T>();
  } else {
    return kSigned<T> ? T(-1 - highest<T>()) : T(0);
  }
}

// To the type that is computed in.
DEVICE float widen(f16 x) { return f16_to_float(x.bits); }
DEVICE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
template <class T>
DEVICE auto widen(T x) {
  return x;
}

// Rounds to odd, after which a rounding to fewer bits is as good as a single one.
DEVICE float sticky_float(double x) {
  const float nearest = float(x);
  if (double(nearest) == x || x != x) return nearest;
  return __uint_as_float((__float_as_uint(nearest) - (fabs(double(nearest)) > fabs(x))) | 1);
}

#include "codegen/narrow.cuh"

template <class Half>
DEVICE u32 round_pair(float low, float high) {
  return kSame<Half, f16> ? floats_to_f16x2(low, high) : floats_to_bf16x2(low, high);
}

// Floats round once. Floats to integers truncate and saturate, NaN giving 0. Integers wrap.
template <class To, class From>
DEVICE To convert(From x) {
  if constexpr (Narrow<To>) {
    return To::from(x);
  } else if constexpr (kHalf<To> && kSame<From, float>) {
    return To{u16(round_pair<To>(x, 0.0f))};
  } else if constexpr (kHalf<To>) {
    return convert<To>(sticky_float(double(x)));
  } else if constexpr (kFloat<From> && !kFloat<To> && !kSame<To, bool>) {
    // Without branches: ptxas takes a minute over an unrolled epilogue that has hundreds.
    constexpr bool kHoldsHighest = sizeof(To) < sizeof(From);
    constexpr From kBelowOne = sizeof(From) == 4 ? 0x1.fffffep-1 : 0x1.fffffffffffffp-1;
    const From top = From(highest<To>()) * (kHoldsHighest ? 1 : kBelowOne);
    const To inside = To(fmin(fmax(x, From(lowest<To>())), top));
    return x != x ? To(0) : !kHoldsHighest && x > top ? highest<To>() : inside;
  } else {
    return To(x);
  }
}

// V elements as they lie in memory. They are kept as words so that nothing has to wait for a load
// until an element is used.
template <class T, int V>
struct Pack {
  static constexpr int kWords = (V * sizeof(T) + 3) / 4;
  u32 words[kWords];

  // Element l, widened.
  DEVICE auto operator[](int l) const {
    if constexpr (kSame<T, bf16>) {
      return __uint_as_float(l % 2 ? words[l / 2] & 0xffff0000u : words[l / 2] << 16);
    } else {
      return widen(get(l));
    }
  }

  DEVICE T get(int l) const {
    if constexpr (sizeof(T) == 8) {
      const u64 bits = u64(words[2 * l + 1]) << 32 | words[2 * l];
      if constexpr (kFloat<T>) return __longlong_as_double(bits);
      return T(bits);
    } else if constexpr (kFloat<T>) {
      return __uint_as_float(words[l]);
    } else if constexpr (kHalf<T>) {
      return T{u16(words[l / 2] >> l % 2 * 16)};
    } else {
      const u32 bits = words[l * sizeof(T) / 4] >> l * sizeof(T) % 4 * 8;
      return sizeof(T) == 1 ? T(u8(bits)) : T(bits);
    }
  }

  // Element l must be zero beforehand.
  DEVICE void set(int l, T x) {
    if constexpr (sizeof(T) == 8) {
      u64 bits;
      if constexpr (kFloat<T>) {
        bits = __double_as_longlong(x);
      } else {
        bits = x;
      }
      words[2 * l] = u32(bits);
      words[2 * l + 1] = u32(bits >> 32);
    } else if constexpr (kFloat<T>) {
      words[l] = __float_as_uint(x);
    } else if constexpr (kHalf<T>) {
      words[l / 2] |= u32(x.bits) << l % 2 * 16;
    } else {
      words[l * sizeof(T) / 4] |= (u32(x) & ~0u >> (32 - 8 * sizeof(T))) << l * sizeof(T) % 4 * 8;
    }
  }
};

template <class T, class From, int V>
DEVICE Pack<T, V> pack(const From (&values)[V]) {
  Pack<T, V> result{};
  if constexpr (kHalf<T> && kSame<From, float> && V % 2 == 0) {
    LANES(V / 2) result.words[l] = round_pair<T>(values[2 * l], values[2 * l + 1]);
  } else {
    LANES(V) result.set(l, convert<T>(values[l]));
  }
  return result;
}

// pack() of the values' Relus. From sm_80 on, the conversion to halves does that too.
template <class T, int V>
DEVICE Pack<T, V> pack_relu(const float (&values)[V]) {
#if __CUDA_ARCH__ >= 800
  Pack<T, V> result;
  LANES(V / 2) result.words[l] = relus_to_pair<kSame<T, bf16>>(values[2 * l], values[2 * l + 1]);
  return result;
#else
  float kept[V];
  LANES(V) kept[l] = max_or_nan(values[l], 0.0f);
  return pack<T>(kept);
#endif
}

// The widest access to V elements at an address that is a multiple of `Aligned` elements.
template <class T, int V, int Aligned>
constexpr int kAccessBytes = sizeof(T) * (Aligned < V ? Aligned : V);

template <int V, int Aligned = V, class T>
DEVICE Pack<T, V> load(const T* from) {
  Pack<T, V> result{};
  constexpr int kBytes = kAccessBytes<T, V, Aligned>;
  u32* words = result.words;
  if constexpr (kBytes >= 16) {
    LANES(result.kWords / 4) {
      const uint4 part = reinterpret_cast<const uint4*>(from)[l];
      words[4 * l] = part.x, words[4 * l + 1] = part.y;
      words[4 * l + 2] = part.z, words[4 * l + 3] = part.w;
    }
  } else if constexpr (kBytes == 8) {
    LANES(result.kWords / 2) {
      const uint2 part = reinterpret_cast<const uint2*>(from)[l];
      words[2 * l] = part.x, words[2 * l + 1] = part.y;
    }
  } else if constexpr (kBytes == 4) {
    LANES(result.kWords) words[l] = reinterpret_cast<const u32*>(from)[l];
  } else if constexpr (kBytes == 2 && sizeof(T) == 1) {
    LANES(V / 2) words[l / 2] |= u32(reinterpret_cast<const u16*>(from)[l]) << l % 2 * 16;
  } else {
    LANES(V) result.set(l, from[l]);
  }
  return result;
}

template <int V, int Aligned = V, class T>
DEVICE void store(T* to, const Pack<T, V>& values) {
  constexpr int kBytes = kAccessBytes<T, V, Aligned>;
  const u32* words = values.words;
  if constexpr (kBytes >= 16) {
    LANES(values.kWords / 4) {
      reinterpret_cast<uint4*>(to)[l] =
          uint4{words[4 * l], words[4 * l + 1], words[4 * l + 2], words[4 * l + 3]};
    }
  } else if constexpr (kBytes == 8) {
    LANES(values.kWords / 2)
    reinterpret_cast<uint2*>(to)[l] = uint2{words[2 * l], words[2 * l + 1]};
  } else if constexpr (kBytes == 4) {
    LANES(values.kWords) reinterpret_cast<u32*>(to)[l] = words[l];
  } else if constexpr (kBytes == 2 && sizeof(T) == 1) {
    LANES(V / 2) reinterpret_cast<u16*>(to)[l] = u16(words[l / 2] >> l % 2 * 16);
  } else {
    LANES(V) to[l] = values.get(l);
  }
}

// The same, where only `left` elements remain before the end of an axis.
template <int V, int Aligned = V, class T, class Index>
DEVICE Pack<T, V> load(const T* from, Index left) {
  if (Aligned > 1 && left >= V) return load<V, Aligned>(from);
  Pack<T, V> result{};
  LANES(V) if (l < left) result.set(l, from[l]);
  return result;
}

template <int V, int Aligned = V, class T, class Index>
DEVICE void store(T* to, const Pack<T, V>& values, Index left) {
  if (Aligned > 1 && left >= V) return store<V, Aligned>(to, values);
  LANES(V) if (l < left) to[l] = values.get(l);
}

// Index arithmetic, as the Size algebra defines it.
template <class I>
DEVICE I floor_div(I a, I b) {
  if (b == 0) return 0;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class I>
DEVICE I floor_mod(I a, I b) {
  if (b == 0) return 0;
  const I rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// The same, cheaper, for operands that are not negative.
template <class I>
DEVICE I plain_div(I a, I b) {
  return b == 0 ? 0 : I(Unsigned<I>(a) / Unsigned<I>(b));
}

template <class I>
DEVICE I plain_mod(I a, I b) {
  return b == 0 ? 0 : I(Unsigned<I>(a) % Unsigned<I>(b));
}

// Removes the lowest digit, in base `base`, from `number`, and gives it.
template <class I, class Base>
DEVICE I take_digit(I& number, Base base) {
  const I rest = I(Unsigned<I>(number) / Unsigned<I>(base));
  const I digit = number - rest * I(base);
  number = rest;
  return digit;
}

template <class I>
DEVICE I least(I a, I b) {
  return a < b ? a : b;
}

template <class I>
DEVICE I greatest(I a, I b) {
  return a < b ? b : a;
}

// Wraps a negative position. One that is still out of range is reported if `counts`, and gives 0.
DEVICE i64 checked_index(i64 position, i64 extent, bool counts, int* fault, int step) {
  if (position < 0) position += extent;
  if (position >= 0 && position < extent) return position;
  if (counts) atomicMin(fault, step);
  return 0;
}
