#pragma once

#include "codegen/prelude.cuh"

// Divides numbers under 2^31 by multiplying. A true division takes as long as a small tile.
struct Divisor {
  u32 value, magic, shift;

  DEVICE operator u32() const { return value; }
  DEVICE friend u32 operator/(u32 number, const Divisor& by) {
    return __umulhi(2 * number, by.magic) >> by.shift;
  }
  DEVICE friend u32 operator%(u32 number, const Divisor& by) {
    return number - number / by * by.value;
  }
};
