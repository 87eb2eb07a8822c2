#include "plumb/dtype.h"

#include <array>

namespace plumb {
namespace {

struct Row {
  std::string_view name;
  std::string_view numpy_name;
  size_t bytes;
};

// In the order of DType.
constexpr std::array<Row, 13> kRows{{
    {"bool", "bool", 1},
    {"int8", "int8", 1},
    {"int16", "int16", 2},
    {"int32", "int32", 4},
    {"int64", "int64", 8},
    {"uint8", "uint8", 1},
    {"uint16", "uint16", 2},
    {"uint32", "uint32", 4},
    {"uint64", "uint64", 8},
    {"fp16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"fp32", "float32", 4},
    {"fp64", "float64", 8},
}};

}  // namespace

size_t byte_size(DType type) { return kRows.at(static_cast<size_t>(type)).bytes; }

std::string_view to_string(DType type) { return kRows.at(static_cast<size_t>(type)).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kRows.size(); ++i) {
    if (name == kRows[i].name || name == kRows[i].numpy_name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace plumb
