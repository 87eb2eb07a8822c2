#include "core/half.h"

#include <cfloat>

#include "core/convert.h"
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
    default: ensure(is_float(type), "expected a float type");
  }
  uint8_t code = 0;
  convert(DType::F64, &value, type, &code, 1);
  convert(type, &code, DType::F64, &value, 1);
  return value;
}

FloatFormat float_format(DType type) {
  switch (type) {
    case DType::F16: return {11, 65504.0, 0x1p-14};
    case DType::BF16: return {8, 0x1.FEp127, FLT_MIN};
    case DType::F32: return {FLT_MANT_DIG, FLT_MAX, FLT_MIN};
    case DType::F64: return {DBL_MANT_DIG, DBL_MAX, DBL_MIN};
    case DType::F8E4M3FN: return {4, 448.0, 0x1p-6};
    case DType::F8E4M3FNUZ: return {4, 240.0, 0x1p-7};
    case DType::F8E5M2: return {3, 57344.0, 0x1p-14};
    case DType::F8E5M2FNUZ: return {3, 57344.0, 0x1p-15};
    case DType::F8E8M0: return {1, 0x1p127, 0x1p-127};
    case DType::F4E2M1: return {2, 6.0, 1.0};
    default: fail_internal("expected a float type");
  }
}

}  // namespace plumb
