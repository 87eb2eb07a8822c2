#pragma once

#include "codegen/prelude.cuh"

// The overflow watch: it notes a finite value that is too large for the fp16 that it is stored in.
// An infinity or a NaN that was there before the rounding does not count.

// Orders finite floats by magnitude, above all that are not finite. Doubling drops the sign, and
// the addition makes the highest exponent wrap round to the lowest.
DEVICE u32 finite_rank(float x) { return __float_as_uint(x) * 2 + (1u << 24); }

// The highest rank among the first `left` values. It takes no branch, which would keep the compiler
// from interleaving a matrix kernel's epilogue.
template <int V, class Index = int>
DEVICE u32 peak_rank(const float (&values)[V], Index left = V) {
  u32 ranks[V + 1] = {};
  LANES(V) ranks[l] = l < left ? finite_rank(values[l]) : 0;
  u32 peak = ranks[0];
  LANES(V / 2) peak = greatest_of_three(peak, ranks[2 * l + 1], ranks[2 * l + 2]);
  return peak;
}

// The same among those that are positive. The addition makes an infinity or a NaN negative, or
// smaller than any rank, and Hopper does it and the comparison in one instruction.
template <int V, class Index = int>
DEVICE u32 positive_peak_rank(const float (&values)[V], Index left = V) {
  i32 peak = 0;
  LANES(V) peak = greatest(peak, l < left ? i32(__float_as_uint(values[l]) + (1u << 23)) : 0);
  return 2 * u32(peak);
}

// One thread's watch, which sets `*flag` if it has seen a magnitude of Limit or more. It reports
// when it goes out of scope, so a kernel may return anywhere. A Limit of 0, or no flag, turns it
// off.
template <int Limit>
struct Watch {
  u8* flag;
  u32 peak = 0;

  DEVICE void note(u32 rank) { peak = greatest(peak, rank); }
  DEVICE void note(float value) { note(finite_rank(value)); }

  // Also frees the register that `peak` is in.
  DEVICE void report() {
    if (Limit > 0 && peak >= finite_rank(Limit) && flag != nullptr) *flag = 1;
    peak = 0;
  }
  DEVICE ~Watch() { report(); }
};
