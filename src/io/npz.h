#pragma once

#include <string_view>

#include "core/file.h"
#include "plumb/tensor.h"

namespace plumb::io {

/// An archive may inflate to this many bytes, plus kInflationRatio times its own size.
constexpr uint64_t kInflationAllowance = uint64_t{256} << 20;
constexpr uint64_t kInflationRatio = 64;

bool is_zip(std::string_view bytes);
Tensors parse_npz(std::string_view bytes);
void write_npz(const Tensors& tensors, const Sink& sink);

}  // namespace plumb::io
