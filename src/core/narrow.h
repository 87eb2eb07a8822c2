#pragma once

#include <cstdint>
#include <span>

#include "plumb/tensor.h"

/// The types for which is_narrow holds: their encodings, and how files pack them.
namespace plumb {

/// To nearest even; F8E8M0, which has no even neighbour, rounds ties up and ignores the sign. A
/// value that is too large gives infinity if the type has one, else NaN, else its largest value.
void encode_minifloats(const float* values, DType type, uint8_t* codes, int64_t count);
void decode_minifloats(DType type, const uint8_t* codes, float* values, int64_t count);

/// The least and the greatest finite value of any type but Bool.
struct ValueRange {
  double low;
  double high;
};
ValueRange value_range(DType type);

/// The bytes that `count` elements take in a file.
constexpr int64_t packed_size(DType type, int64_t count) {
  return (count * bit_size(type) + 7) / 8;
}

/// The elements as a file has them. For a type of fewer than 8 bits that is a U8 vector with the
/// first element in the lowest bits; any other tensor is given back as it is.
Tensor packed(const Tensor& tensor);
/// The inverse, for a type of fewer than 8 bits. There must be packed_size() bytes.
Tensor unpacked(DType type, Shape shape, std::span<const std::byte> bytes);

}  // namespace plumb
