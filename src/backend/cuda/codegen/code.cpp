#include "backend/cuda/codegen/code.h"

#include <algorithm>
#include <array>

namespace plumb::backend::cuda::codegen {

void Code::close(std::string_view after) {
  --depth_;
  line("}}{}", after);
}

void Code::append(std::string_view lines) {
  while (!lines.empty()) {
    const size_t end = std::min(lines.find('\n'), lines.size());
    text_.append(2 * static_cast<size_t>(depth_), ' ').append(lines.substr(0, end)).push_back('\n');
    lines.remove_prefix(std::min(end + 1, lines.size()));
  }
}

std::string_view type_name(DType type) {
  // clang-format off
  static constexpr std::array<std::string_view, kTypeTraits.size()> kNames = {
      "bool", "int8", "int16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "float", "double",
      "int4_t", "uint4_t", "int2_t", "uint2_t",
      "f8e4m3fn", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0", "f4e2m1"};
  // clang-format on
  static_assert(!kNames.back().empty());
  return kNames.at(static_cast<size_t>(type));
}

}  // namespace plumb::backend::cuda::codegen
