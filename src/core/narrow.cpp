#include "core/narrow.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/fail.h"
#include "core/half.h"

namespace plumb {
namespace {

constexpr int kFloatMantissa = 23;
constexpr int kFloatBias = 127;
/// Where the FNUZ types have their only NaN: in the place of minus zero.
constexpr int kUnsignedZeroNan = 0x80;

/// A float with a sign, an exponent and a mantissa. The last three members are codes.
struct Minifloat {
  DType type;
  int mantissa_bits;
  int bias;
  int largest;
  int overflow;  ///< What a larger magnitude becomes.
  int nan;
};

constexpr std::array<Minifloat, 5> kMinifloats{{
    {DType::F8E4M3FN, 3, 7, 0x7E, 0x7F, 0x7F},
    {DType::F8E4M3FNUZ, 3, 8, 0x7F, kUnsignedZeroNan, kUnsignedZeroNan},
    {DType::F8E5M2, 2, 15, 0x7B, 0x7C, 0x7E},
    {DType::F8E5M2FNUZ, 2, 16, 0x7F, kUnsignedZeroNan, kUnsignedZeroNan},
    {DType::F4E2M1, 1, 1, 0x7, 0x7, 0x0},
}};

const Minifloat& minifloat_of(DType type) {
  const auto* found = std::ranges::find(kMinifloats, type, &Minifloat::type);
  ensure(found != kMinifloats.end(), "expected a narrow float type");
  return *found;
}

float decode_signed(const Minifloat& format, int code) {
  const int sign = 1 << (bit_size(format.type) - 1);
  const int magnitude = code & (sign - 1);
  const int exponent = magnitude >> format.mantissa_bits;
  const int significand = magnitude - ((std::max(exponent, 1) - 1) << format.mantissa_bits);
  float value = std::ldexp(static_cast<float>(significand),
                           std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (magnitude > format.largest)
    value = magnitude == format.overflow && format.overflow != format.nan ? INFINITY : NAN;
  if (code == kUnsignedZeroNan && format.nan == kUnsignedZeroNan) value = NAN;
  return (code & sign) != 0 ? -value : value;
}

using Decoded = std::array<float, 256>;

const Decoded& decoded_values(DType type) {
  static const auto tables = [] {
    std::array<Decoded, kTypeTraits.size()> all{};
    for (int code = 0; code < 256; ++code) {
      for (const Minifloat& format : kMinifloats)
        all[static_cast<size_t>(format.type)][code] = decode_signed(format, code);
      all[static_cast<size_t>(DType::F8E8M0)][code] =
          code == 0xFF ? NAN : std::ldexp(1.0F, code - kFloatBias);
    }
    return all;
  }();
  return tables[static_cast<size_t>(type)];
}

uint8_t encode_exponent(float value) {
  const uint32_t magnitude = std::bit_cast<uint32_t>(std::abs(value));
  constexpr uint32_t kHalf = 1 << (kFloatMantissa - 1);
  // The least value, 2^-127, is a subnormal float whose bits are kHalf.
  if (magnitude < kHalf + kHalf / 2) return 0;
  return std::min<uint32_t>((magnitude + kHalf) >> kFloatMantissa, 0xFF);
}

}  // namespace

void encode_minifloats(const float* values, DType type, uint8_t* codes, int64_t count) {
  if (type == DType::F8E8M0) {
    std::transform(values, values + count, codes, encode_exponent);
    return;
  }
  const Minifloat format = minifloat_of(type);
  const int dropped = kFloatMantissa - format.mantissa_bits;
  const int sign_bit = bit_size(type) - 1;
  const int32_t rebias = (kFloatBias - format.bias) << kFloatMantissa;
  // Floats this large are spaced as the type's subnormals are, so adding it does their rounding.
  const float anchor = std::ldexp(1.0F, dropped + 1 - format.bias);
  for (int64_t i = 0; i < count; ++i) {
    const float size = std::abs(values[i]);
    const int32_t rebiased = std::bit_cast<int32_t>(size) - rebias;
    const int32_t subnormal =
        std::bit_cast<int32_t>(size + anchor) - std::bit_cast<int32_t>(anchor);
    const int32_t normal =
        (rebiased + (1 << (dropped - 1)) - 1 + ((rebiased >> dropped) & 1)) >> dropped;
    int32_t code = rebiased < (1 << kFloatMantissa) ? subnormal : normal;
    code = code > format.largest ? format.overflow : code;
    code = std::isnan(size) ? format.nan : code;
    const bool has_sign = code != 0 || format.nan != kUnsignedZeroNan;
    codes[i] = code | (int{has_sign && std::signbit(values[i])} << sign_bit);
  }
}

void decode_minifloats(DType type, const uint8_t* codes, float* values, int64_t count) {
  const Decoded& table = decoded_values(type);
  for (int64_t i = 0; i < count; ++i) values[i] = table[codes[i]];
}

ValueRange value_range(DType type) {
  if (is_float(type)) {
    const FloatFormat format = float_format(type);
    return {type == DType::F8E8M0 ? format.smallest_normal : -format.largest, format.largest};
  }
  const double values = std::ldexp(1.0, bit_size(type));
  return is_unsigned(type) ? ValueRange{0, values - 1} : ValueRange{-values / 2, values / 2 - 1};
}

Tensor packed(const Tensor& tensor) {
  const int bits = bit_size(tensor.dtype());
  if (bits >= 8) return tensor;
  Tensor result(DType::U8, {packed_size(tensor.dtype(), tensor.count())});
  const auto* in = static_cast<const uint8_t*>(tensor.data());
  const std::span out = result.values<uint8_t>();
  for (int64_t i = 0; i < tensor.count(); ++i)
    out[i * bits >> 3] |= (in[i] & ((1 << bits) - 1)) << (i * bits & 7);
  return result;
}

Tensor unpacked(DType type, Shape shape, std::span<const std::byte> bytes) {
  Tensor result = Tensor::uninitialized(type, std::move(shape));
  const int64_t count = result.count();
  ensure(std::ssize(bytes) == packed_size(type, count), "packed bytes fit their shape");
  const int bits = bit_size(type);
  const int sign = is_integer(type) && !is_unsigned(type) ? 1 << (bits - 1) : 0;
  auto* out = static_cast<uint8_t*>(result.data());
  for (int64_t i = 0; i < count; ++i) {
    const int field =
        (std::to_integer<int>(bytes[i * bits >> 3]) >> (i * bits & 7)) & ((1 << bits) - 1);
    out[i] = (field ^ sign) - sign;
  }
  return result;
}

}  // namespace plumb
