#pragma once

#include <string>
#include <string_view>

#include "plumb/tensor.h"

// The parsers of this layer throw FileError with the cause alone; their callers add the path.
namespace plumb::io {

bool is_npy(std::string_view bytes);

/// Takes every version of the format, either byte order and either element order.
Tensor parse_npy(std::string_view bytes);

/// A .npy file is its header, then the bytes of its elements.
struct NpyFile {
  explicit NpyFile(const Tensor& tensor);

  Tensor elements;
  std::string header;
};

std::string_view bytes_of(const Tensor& tensor);

/// A copy of little-endian, row-major elements. Any byte but 0 is a true bool.
Tensor tensor_from_bytes(DType dtype, const Shape& shape, std::string_view bytes);

}  // namespace plumb::io
