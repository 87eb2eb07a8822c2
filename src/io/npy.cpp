#include "io/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "core/fail.h"
#include "core/narrow.h"

namespace plumb::io {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxRank = 64;  // NumPy's own limit.

constexpr std::array<std::pair<std::string_view, DType>, 12> kTypeCodes{{{"b1", DType::Bool},
                                                                         {"i1", DType::I8},
                                                                         {"i2", DType::I16},
                                                                         {"i4", DType::I32},
                                                                         {"i8", DType::I64},
                                                                         {"u1", DType::U8},
                                                                         {"u2", DType::U16},
                                                                         {"u4", DType::U32},
                                                                         {"u8", DType::U64},
                                                                         {"f2", DType::F16},
                                                                         {"f4", DType::F32},
                                                                         {"f8", DType::F64}}};

[[noreturn]] void fail_header(std::string_view key) {
  fail<FileError>("its .npy header is damaged: it has no valid '{}'", key);
}

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The header is a Python dict literal. Returns its text from the value of `key` onwards.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t found = header.find(key);
  const size_t colon = header.find(':', found);
  if (colon == std::string_view::npos) fail_header(key);
  return without_leading(header.substr(colon + 1), " ");
}

std::string_view descr_of(std::string_view header) {
  const std::string_view value = value_of(header, "descr");
  if (value.starts_with('[')) fail<FileError>("it is a structured array; save each field apart");
  const size_t end = value.empty() ? std::string_view::npos : value.find(value[0], 1);
  if (end == std::string_view::npos) fail_header("descr");
  return value.substr(1, end - 1);
}

DType dtype_of_descr(std::string_view descr) {
  const std::string_view code = without_leading(descr, "<>|=");
  for (const auto& [known, dtype] : kTypeCodes) {
    if (code == known) return dtype;
  }
  if (code.starts_with('O')) {
    fail<FileError>(
        "it holds pickled Python objects, which Plumb never loads; save plain arrays, as in "
        "numpy.savez(path, **arrays)");
  }
  if (code == "V2") {
    fail<FileError>("its 2-byte elements have no type (bfloat16?); save them as float32");
  }
  if (code == "V1" || code == "f1") {
    fail<FileError>(
        "its 1-byte elements have no type (float8 or int4?); save them as float32 or int8");
  }
  fail<FileError>("its element type is '{}', but a tensor holds bools, integers or real floats",
                  descr.substr(0, 20));
}

Shape shape_of(std::string_view header) {
  std::string_view rest = value_of(header, "shape");
  if (!rest.starts_with('(')) fail_header("shape");
  rest.remove_prefix(1);
  Shape shape;
  // Python 2 wrote an L after each size.
  while (!(rest = without_leading(rest, " ,L")).starts_with(')')) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
    if (error != std::errc() || size < 0 || shape.size() == kMaxRank) fail_header("shape");
    shape.push_back(size);
    rest.remove_prefix(end - rest.data());
  }
  return shape;
}

bool is_fortran_order(std::string_view header) {
  const std::string_view value = value_of(header, "fortran_order");
  if (!value.starts_with("True") && !value.starts_with("False")) fail_header("fortran_order");
  return value.starts_with("True");
}

void swap_bytes(Tensor& tensor) {
  auto* bytes = static_cast<char*>(tensor.data());
  const size_t size = byte_size(tensor.dtype());
  for (size_t at = 0; at < tensor.byte_count(); at += size) {
    std::reverse(bytes + at, bytes + at + size);
  }
}

Tensor from_column_major(const Tensor& source) {
  if (source.count() == 0) return source;
  const Shape& shape = source.shape();
  const size_t size = byte_size(source.dtype());
  std::vector<size_t> strides(shape.size(), size);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  Tensor result = Tensor::uninitialized(source.dtype(), shape);
  Shape index(shape.size());
  size_t from = 0;
  for (size_t to = 0; to < result.byte_count(); to += size) {
    std::memcpy(static_cast<char*>(result.data()) + to, bytes_of(source).data() + from, size);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_count()};
}

Tensor tensor_from_bytes(DType dtype, const Shape& shape, std::string_view bytes) {
  const size_t needed = packed_size(dtype, element_count(shape));
  if (bytes.size() != needed) {
    fail<FileError>("it has {} bytes of data, but {} of shape {} takes {}{}", bytes.size(),
                    to_string(dtype), to_string(shape), needed,
                    bytes.size() < needed ? "; is it cut short?" : "");
  }
  if (bit_size(dtype) < 8) return unpacked(dtype, shape, std::as_bytes(std::span(bytes)));
  Tensor tensor = Tensor::copy_of(dtype, shape, std::as_bytes(std::span(bytes)));
  if (dtype == DType::Bool) {
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.data()), needed)) byte = byte != 0;
  }
  return tensor;
}

Tensor parse_npy(std::string_view bytes) {
  if (!is_npy(bytes)) fail<FileError>("it is not a .npy array");
  constexpr size_t kLengthAt = kMagic.size() + 2;
  if (bytes.size() < kLengthAt + 4) fail<FileError>("it is cut short, inside its .npy header");
  const int version = static_cast<uint8_t>(bytes[kMagic.size()]);
  if (version < 1 || version > 3) {
    fail<FileError>("it is of .npy version {}, and Plumb reads 1 to 3", version);
  }
  const size_t length_size = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, bytes.data() + kLengthAt, length_size);
  bytes.remove_prefix(kLengthAt + length_size);
  if (bytes.size() < length) fail<FileError>("it is cut short, inside its .npy header");

  const std::string_view header = bytes.substr(0, length);
  const std::string_view descr = descr_of(header);
  const DType dtype = dtype_of_descr(descr);
  Tensor tensor = tensor_from_bytes(dtype, shape_of(header), bytes.substr(length));
  if (descr.starts_with('>')) swap_bytes(tensor);
  return is_fortran_order(header) ? from_column_major(tensor) : tensor;
}

NpyFile::NpyFile(const Tensor& tensor)
    : elements(
          tensor.to(tensor.dtype() == DType::BF16 ? DType::F32 : holding_type(tensor.dtype()))) {
  const auto* code = std::find_if(kTypeCodes.begin(), kTypeCodes.end(), [&](const auto& entry) {
    return entry.second == elements.dtype();
  });
  std::string sizes;
  for (const int64_t size : tensor.shape()) sizes += fmt::format("{}, ", size);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 byte_size(elements.dtype()) == 1 ? '|' : '<', code->first, sizes);
  // Padded so that the elements start at a multiple of 64 bytes.
  constexpr size_t kPreamble = kMagic.size() + 4;
  dict.append(63 - (kPreamble + dict.size()) % 64, ' ') += '\n';
  header = std::string(kMagic) +
           std::string{1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)} +
           dict;
}

}  // namespace plumb::io
