#pragma once

#include <span>

#include "backend/cpu/simd/plane.h"
#include "core/convert.h"
#include "ir/scalar_op.h"

/// Operations on whole planes, in every type that a kernel computes in.
namespace plumb::backend::cpu {

/// As with_integer_type, and also for F32 and F64.
template <class F>
decltype(auto) with_type(DType type, F&& f) {
  if (type == DType::F32) return f(float{});
  if (type == DType::F64) return f(double{});
  return with_integer_type(type, f);
}

/// Calls f(T{}) with the unsigned type that is as wide as `type`, for moving its elements.
template <class F>
void with_bits_of(DType type, F&& f) {
  switch (byte_size(type)) {
    case 1: return f(uint8_t{});
    case 2: return f(uint16_t{});
    case 4: return f(uint32_t{});
    default: return f(uint64_t{});
  }
}

/// For operands of `type` (Select's last two).
MapFunction find_map(ir::ScalarOp op, DType type);
/// Size's floor_div and its remainder, on I64.
MapFunction floor_division_map();
MapFunction floor_remainder_map();

/// The part of `extent` in which any of the operands varies.
Extent joint_extent(std::span<const Plane> operands, Extent extent);

/// Runs `map`, as one long row if the layouts allow. `extent` is at most the joint extent.
void apply(MapFunction map, std::span<const Plane> operands, void* out, int64_t out_stride,
           Extent extent);

/// Writes the value of every point of `extent`.
void expand(Plane x, DType type, void* out, int64_t out_stride, Extent extent);

/// Converts the distinct values alone, into `out`.
Plane convert_plane(Plane x, DType from, DType to, void* out, Extent extent);

}  // namespace plumb::backend::cpu
