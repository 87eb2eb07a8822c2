#pragma once

#include <cstdint>

#include "core/fail.h"
#include "plumb/dtype.h"

namespace plumb {

/// Converts an array as Tensor::to does, on this thread. The two must not overlap.
void convert(DType from, const void* source, DType to, void* target, int64_t count);

/// Calls f(T{}) with the built-in type that holds an integer DType. Bool counts as uint8_t.
template <class F>
decltype(auto) with_integer_type(DType type, F&& f) {
  switch (holding_type(type)) {
    case DType::I8: return f(int8_t{});
    case DType::I16: return f(int16_t{});
    case DType::I32: return f(int32_t{});
    case DType::I64: return f(int64_t{});
    case DType::Bool:
    case DType::U8: return f(uint8_t{});
    case DType::U16: return f(uint16_t{});
    case DType::U32: return f(uint32_t{});
    case DType::U64: return f(uint64_t{});
    default: fail_internal("expected an integer type");
  }
}

}  // namespace plumb
