#include "plumb/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/align.h"
#include "core/convert.h"
#include "core/fail.h"
#include "core/file.h"
#include "core/parallel.h"

namespace plumb {
namespace {

/// Leaves room to count bytes, and bits, without overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56;
constexpr size_t kAlignment = 64;

/// Large blocks from calloc are untouched pages, which cost nothing until they are used.
Tensor allocate(DType dtype, Shape shape, bool zeroed) {
  const size_t bytes = element_count(shape) * byte_size(dtype);
  size_t space = bytes + kAlignment;
  void* block = zeroed ? std::calloc(space, 1) : std::malloc(space);
  if (block == nullptr) {
    fail<DeviceError>("out of host memory: a {} tensor of shape {} needs {} bytes",
                      to_string(dtype), to_string(shape), bytes);
  }
  std::shared_ptr<const void> owner(block, [](void* p) { std::free(p); });
  std::align(kAlignment, bytes, block, space);
  return Tensor::borrow(dtype, std::move(shape), block, std::move(owner));
}

Tensor converted(const Tensor& source, DType dtype) {
  Tensor result = Tensor::uninitialized(dtype, source.shape());
  const auto* in = static_cast<const char*>(source.data());
  auto* out = static_cast<char*>(result.data());
  parallel_for(source.count(), 1 << 18, [&](int64_t begin, int64_t end) {
    convert(source.dtype(), in + begin * byte_size(source.dtype()), dtype,
            out + begin * byte_size(dtype), end - begin);
  });
  return result;
}

}  // namespace

Tensor aligned(const Tensor& tensor) {
  if (reinterpret_cast<uintptr_t>(tensor.data()) % byte_size(tensor.dtype()) == 0) return tensor;
  Tensor copy = tensor.clone();
  evict(tensor.owner(), tensor.data(), tensor.byte_count());
  return copy;
}

int64_t element_count(const Shape& shape) {
  // Zeros are skipped, so that an empty tensor's strides cannot overflow either.
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) fail<InputError>("shape {} has a negative extent", to_string(shape));
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) ||
        count > kMaxElements) {
      fail<InputError>("shape {} has too many elements", to_string(shape));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : count;
}

std::string to_string(const Shape& shape) {
  if (shape.empty()) return "scalar";
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : "x") + std::to_string(extent);
  return text;
}

Tensor::Tensor(DType dtype, Shape shape) : Tensor(allocate(dtype, std::move(shape), true)) {}

Tensor Tensor::uninitialized(DType dtype, Shape shape) {
  return allocate(dtype, std::move(shape), false);
}

Tensor Tensor::copy_of(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  const size_t expected = element_count(shape) * byte_size(dtype);
  if (bytes.size() != expected) {
    fail<UsageError>("a {} tensor of shape {} takes {} bytes, but {} were given", to_string(dtype),
                     to_string(shape), expected, bytes.size());
  }
  Tensor result = uninitialized(dtype, std::move(shape));
  if (expected > 0) std::memcpy(result.data_, bytes.data(), expected);
  return result;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data,
                      std::shared_ptr<const void> owner) {
  Tensor result;
  result.dtype_ = dtype;
  result.count_ = element_count(shape);
  result.shape_ = std::move(shape);
  result.data_ = const_cast<void*>(data);
  result.owner_ = std::move(owner);
  if (data == nullptr && result.count_ > 0) {
    fail<UsageError>("a tensor of shape {} cannot have null data", to_string(result.shape_));
  }
  return result;
}

Tensor Tensor::reshaped(Shape shape) const {
  expect(dtype_);
  if (element_count(shape) != count_) {
    fail<UsageError>("cannot reshape {} to {}: the element counts differ", to_string(shape_),
                     to_string(shape));
  }
  return borrow(dtype_, std::move(shape), data_, owner_);
}

Tensor Tensor::to(DType dtype) const {
  return !defined() || dtype == dtype_ ? *this : converted(aligned(*this), dtype);
}

Tensor Tensor::clone() const { return defined() ? converted(*this, dtype_) : *this; }

void Tensor::expect(DType dtype) const {
  if (!defined()) fail<UsageError>("the tensor is undefined");
  if (dtype != dtype_) {
    fail<UsageError>("the tensor holds {}, not {}; convert it with to()", to_string(dtype_),
                     to_string(dtype));
  }
}

}  // namespace plumb
