#include "model/read_tensor.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/align.h"
#include "core/fail.h"
#include "core/narrow.h"
#include "model/fields.h"
#include "model/identify.h"
#include "model/limits.h"

namespace plumb::model {
namespace {

struct TensorProto {
  std::string name;
  int64_t type = 0;
  Shape shape;
  std::optional<std::string_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<int64_t> integers;
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

TensorProto parse(std::string_view message) {
  TensorProto proto;
  for (Fields field(message); field.next();) {
    switch (field.tag()) {
      case wire::tensor::Name: proto.name = field.text(); break;
      case wire::tensor::Type: proto.type = field.integer(); break;
      case wire::tensor::Dims: field.append_to(proto.shape); break;
      case wire::tensor::Raw: proto.raw = field.view(); break;
      case wire::tensor::Floats: field.append_to(proto.floats); break;
      case wire::tensor::Doubles: field.append_to(proto.doubles); break;
      case wire::tensor::Int32s:
      case wire::tensor::Int64s:
      case wire::tensor::UInt64s: field.append_to(proto.integers); break;
      case wire::tensor::Location: proto.is_external = field.integer() == 1; break;
      case wire::tensor::External: proto.external.insert(field.entry()); break;
      default: break;
    }
  }
  return proto;
}

int64_t checked_count(const std::string& name, const Shape& shape) {
  if (shape.size() > limits::kRank) {
    fail<ModelError>("tensor '{}' has {} dimensions; the limit is {}", name, shape.size(),
                     limits::kRank);
  }
  // Zeros are left out of the product, so that no stride of an empty tensor can overflow.
  double volume = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail<ModelError>("tensor '{}' has the negative size {}", name, extent);
    volume *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  if (volume > static_cast<double>(limits::kTensorElements)) {
    fail<ModelError>("tensor '{}' is {}; the limit is {} elements", name, to_string(shape),
                     limits::kTensorElements);
  }
  return element_count(shape);
}

uint64_t external_number(const TensorProto& proto, std::string_view key, uint64_t fallback) {
  const auto found = proto.external.find(key);
  if (found == proto.external.end()) return fallback;
  const std::string_view text = found->second;
  uint64_t value = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ec != std::errc() || parsed.ptr != text.data() + text.size()) {
    fail<ModelError>("the external data of tensor '{}' has the {} '{}', which is not a number",
                     proto.name, key, found->second);
  }
  return value;
}

Bytes external_bytes(const TensorProto& proto, uint64_t needed, const ExternalFiles& files) {
  const auto location = proto.external.find("location");
  if (location == proto.external.end()) {
    fail<ModelError>("tensor '{}' is external but names no file", proto.name);
  }
  const Bytes file = files(std::string(location->second));
  const uint64_t offset = external_number(proto, "offset", 0);
  const uint64_t length = external_number(proto, "length", needed);
  if (offset > file.span.size() || length > file.span.size() - offset) {
    fail<FileError>("'{}' {}: it has {} bytes, but tensor '{}' takes {} at offset {}",
                    location->second,
                    identify(file.text()).value_or("is cut short or belongs to another model"),
                    file.span.size(), proto.name, length, offset);
  }
  return file.slice(offset, length);
}

Tensor from_bytes(DType dtype, const Shape& shape, const Bytes& bytes) {
  if (dtype == DType::Bool) return Tensor::copy_of(DType::U8, shape, bytes.span).to(DType::Bool);
  if (bytes.span.empty()) return {dtype, shape};
  if (bit_size(dtype) < 8) return unpacked(dtype, shape, bytes.span);
  return Tensor::borrow(dtype, shape, bytes.span.data(), bytes.owner);
}

template <class T>
Tensor from_list(const TensorProto& proto, const std::vector<T>& values) {
  if (std::ssize(values) != element_count(proto.shape)) {
    fail<ModelError>("tensor '{}' is {} but holds {} values", proto.name, to_string(proto.shape),
                     values.size());
  }
  return Tensor(proto.shape, values);
}

/// Each integer of the list is one byte of the raw data.
Tensor from_listed_bytes(const TensorProto& proto, DType dtype) {
  const int64_t needed = packed_size(dtype, element_count(proto.shape));
  if (std::ssize(proto.integers) != needed) {
    fail<ModelError>("tensor '{}' is {} {}, which takes {} bytes, but it lists {}", proto.name,
                     to_string(dtype), to_string(proto.shape), needed, proto.integers.size());
  }
  return from_bytes(dtype, proto.shape,
                    Bytes::adopt(std::string(proto.integers.begin(), proto.integers.end())));
}

Tensor from_lists(const TensorProto& proto, DType dtype) {
  if (is_narrow(dtype)) return from_listed_bytes(proto, dtype);
  if (dtype == DType::F32) return from_list(proto, proto.floats);
  if (dtype == DType::F64) return from_list(proto, proto.doubles);
  const Tensor integers = from_list(proto, proto.integers);
  if (!is_half(dtype)) return integers.to(dtype);
  const Tensor bits = integers.to(DType::U16);
  return Tensor::copy_of(dtype, proto.shape, std::as_bytes(bits.values<uint16_t>()));
}

/// The row-major position of each value of a sparse tensor.
std::vector<int64_t> sparse_positions(const std::string& name, const Tensor& indices, int64_t count,
                                      const Shape& shape) {
  const Shape extents = indices.rank() == 1 ? Shape{element_count(shape)} : shape;
  if (indices.dtype() != DType::I64 || indices.count() != count * std::ssize(extents)) {
    fail<ModelError>("sparse tensor '{}' needs int64 indices, one for each value", name);
  }
  std::vector<int64_t> positions(count);
  const int64_t* index = indices.values<int64_t>().data();
  for (int64_t& position : positions) {
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent) {
        fail<ModelError>("sparse tensor '{}' has the index {}, outside its size {}", name, *index,
                         extent);
      }
      position = position * extent + *index++;
    }
  }
  return positions;
}

}  // namespace

NamedTensor TensorReader::dense(std::string_view message, bool is_initializer) const {
  const TensorProto proto = parse(message);
  const auto dtype = dtype_from_onnx(proto.type);
  if (!dtype) return {proto.name, Unsupported{onnx_type_name(proto.type)}};
  const uint64_t needed = packed_size(*dtype, checked_count(proto.name, proto.shape));
  if (!proto.is_external && !proto.raw) return {proto.name, from_lists(proto, *dtype)};

  const Bytes bytes = proto.is_external
                          ? external_bytes(proto, needed, external_)
                          : file_.slice(proto.raw->data() - file_.text().data(), proto.raw->size());
  if (bytes.span.size() != needed) {
    fail<ModelError>("tensor '{}' is {} {}, which takes {} bytes, but it has {}", proto.name,
                     to_string(*dtype), to_string(proto.shape), needed, bytes.span.size());
  }
  // An aligned copy would stay in memory beside the packed weights for as long as the engine lives.
  constexpr uint64_t kLargeWeight = 1 << 17;
  const Tensor tensor = from_bytes(*dtype, proto.shape, bytes);
  const bool stays = is_initializer && is_float(*dtype) && needed > kLargeWeight;
  return {proto.name, stays ? tensor : aligned(tensor)};
}

NamedTensor TensorReader::sparse(std::string_view message) {
  NamedTensor values{"", Unsupported{"a sparse tensor without values"}};
  NamedTensor indices{"", Tensor(DType::I64, {0})};
  Shape shape;
  for (Fields field(message); field.next();) {
    if (field.tag() == wire::sparse::Values) values = dense(field.view());
    if (field.tag() == wire::sparse::Indices) indices = dense(field.view());
    if (field.tag() == wire::sparse::Dims) field.append_to(shape);
  }
  const auto* stored = std::get_if<Tensor>(&values.value);
  if (!stored) return values;
  const auto* where = std::get_if<Tensor>(&indices.value);
  if (!where) return {values.name, indices.value};

  const size_t width = byte_size(stored->dtype());
  expand(checked_count(values.name, shape) * static_cast<int64_t>(width));
  Tensor result(stored->dtype(), shape);
  const auto* from = static_cast<const std::byte*>(stored->data());
  for (const int64_t position : sparse_positions(values.name, *where, stored->count(), shape)) {
    std::memcpy(static_cast<std::byte*>(result.data()) + position * width, from, width);
    from += width;
  }
  return {values.name, result};
}

void TensorReader::expand(int64_t bytes) {
  expanded_ += bytes;
  if (expanded_ > limits::kExpandedBytes) {
    fail<ModelError>("its sparse tensors and inlined functions grow past the limit of {} MB",
                     limits::kExpandedBytes >> 20);
  }
}

Tensor read_tensor_proto(const Bytes& proto, std::string* name) {
  const TensorReader reader(proto, [](const std::string& location) -> Bytes {
    fail<FileError>("the tensor's data is in another file, '{}'; save it inline", location);
  });
  try {
    NamedTensor tensor = reader.dense(proto.text());
    if (const auto* unsupported = std::get_if<Unsupported>(&tensor.value)) {
      fail<FileError>("the tensor has the type {}, which is not supported", unsupported->type);
    }
    if (name) *name = std::move(tensor.name);
    return std::get<Tensor>(tensor.value);
  } catch (const protozero::exception&) {
    fail<FileError>("the file {}",
                    identify(proto.text()).value_or("is cut short, or is not an ONNX tensor"));
  }
}

}  // namespace plumb::model
