#include "core/half.h"

#include <cfloat>

#include "core/fail.h"
#include "core/half_bits.h"

namespace plumb {

using namespace half_bits;

uint16_t to_f16_bits(double value) { return narrow_to_f16(round_to_odd(value)); }
uint16_t to_bf16_bits(double value) { return narrow_to_bf16(round_to_odd(value)); }
float from_f16_bits(uint16_t bits) { return widen_f16(bits); }
float from_bf16_bits(uint16_t bits) { return widen_bf16(bits); }

double round_to(DType type, double value) {
  switch (type) {
    case DType::F16: return from_f16_bits(to_f16_bits(value));
    case DType::BF16: return from_bf16_bits(to_bf16_bits(value));
    case DType::F32: return static_cast<float>(value);
    case DType::F64: return value;
    default: fail_internal("expected a float type");
  }
}

FloatFormat float_format(DType type) {
  switch (type) {
    case DType::F16: return {11, 65504.0, 0x1p-14};
    case DType::BF16: return {8, 0x1.FEp127, FLT_MIN};
    case DType::F32: return {FLT_MANT_DIG, FLT_MAX, FLT_MIN};
    case DType::F64: return {DBL_MANT_DIG, DBL_MAX, DBL_MIN};
    default: fail_internal("expected a float type");
  }
}

}  // namespace plumb
