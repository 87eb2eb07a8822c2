#include "plumb/dtype.h"

#include <algorithm>

namespace plumb {

static_assert(std::ranges::all_of(kTypeTraits, [](const TypeTraits& row) {
  return &traits_of(row.type) == &row;
}));

size_t byte_size(DType type) { return (bit_size(type) + 7) / 8; }

std::string_view to_string(DType type) { return traits_of(type).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (const TypeTraits& row : kTypeTraits) {
    if (name == row.name || name == row.numpy_name) return row.type;
  }
  return std::nullopt;
}

}  // namespace plumb
