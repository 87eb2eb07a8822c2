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
  static constexpr std::array<std::string_view, 13> kNames = {
      "bool", "i8",  "i16", "i32",  "i64",   "u8",    "u16",
      "u32",  "u64", "f16", "bf16", "float", "double"};
  return kNames.at(static_cast<size_t>(type));
}

}  // namespace plumb::backend::cuda::codegen
