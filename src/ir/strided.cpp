#include "ir/strided.h"

#include <algorithm>

#include "core/parallel.h"

namespace plumb::ir {
namespace {

constexpr int64_t kGrain = 1 << 15;
constexpr int64_t kTile = 32;

}  // namespace

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Strided::Strided(Tensor source, const Shape& shape, const Shape& strides, int64_t offset)
    : source_(std::move(source)), shape_(shape), offset_(offset) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!extents_.empty() && strides_.back() == strides[axis] * shape[axis]) {
      extents_.back() *= shape[axis];
      strides_.back() = strides[axis];
    } else {
      extents_.push_back(shape[axis]);
      strides_.push_back(strides[axis]);
    }
  }
  if (extents_.empty()) extents_ = strides_ = {1};
}

Strided Strided::broadcast(const Tensor& source, const Shape& shape) {
  Shape strides = strides_of(source.shape());
  for (int axis = 0; axis < source.rank(); ++axis)
    if (source.shape()[axis] == 1) strides[axis] = 0;
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return {source, shape, strides};
}

Strided Strided::transposed(const Tensor& source, const std::vector<int>& perm) {
  const Shape dense = strides_of(source.shape());
  Shape shape, strides;
  for (const int axis : perm) {
    shape.push_back(source.shape()[axis]);
    strides.push_back(dense[axis]);
  }
  return {source, shape, strides};
}

int64_t Strided::offset_of(int64_t position) const {
  int64_t offset = offset_;
  for (size_t axis = extents_.size(); axis-- > 1;) {
    offset += position % extents_[axis] * strides_[axis];
    position /= extents_[axis];
  }
  return offset + position * strides_[0];
}

template <class T>
void Strided::copy_range(int64_t begin, int64_t end, T* out) const {
  const int64_t row = extents_.back(), stride = strides_.back();
  while (begin < end) {
    const T* in = static_cast<const T*>(source_.data()) + offset_of(begin);
    const int64_t count = std::min(end - begin, row - begin % row);
    if (stride == 1)
      std::copy_n(in, count, out);
    else if (stride == 0)
      std::fill_n(out, count, *in);
    else
      for (int64_t i = 0; i < count; ++i) out[i] = in[i * stride];
    out += count;
    begin += count;
  }
}

/// Square tiles over the axis that is contiguous in the source and the one that is in the result.
template <class T>
void Strided::copy_in_tiles(int contiguous_axis, T* out) const {
  const int64_t rows = extents_[contiguous_axis], columns = extents_.back();
  const int64_t row_step = strides_of(extents_)[contiguous_axis], stride = strides_.back();
  const int64_t between = row_step / columns, bands = (rows + kTile - 1) / kTile;
  const int64_t jobs = element_count(shape_) / (rows * columns) * bands;
  const int64_t grain = std::max<int64_t>(1, kGrain / (std::min(rows, kTile) * columns));
  parallel_for(jobs, grain, [&](int64_t begin, int64_t end) {
    for (int64_t job = begin; job < end; ++job) {
      const int64_t plane = job / bands, top = job % bands * kTile;
      const int64_t first = (plane / between * rows + top) * row_step + plane % between * columns;
      const T* in = static_cast<const T*>(source_.data()) + offset_of(first);
      const int64_t height = std::min(kTile, rows - top);
      for (int64_t left = 0; left < columns; left += kTile)
        for (int64_t i = 0; i < height; ++i)
          for (int64_t j = left; j < std::min(left + kTile, columns); ++j)
            out[first + i * row_step + j] = in[i + j * stride];
    }
  });
}

Tensor Strided::read(int64_t begin, int64_t end, DType dtype) const {
  const DType held = source_.dtype();
  if (strides_ == Shape{1}) {
    const auto* first = static_cast<const std::byte*>(source_.data());
    return Tensor::borrow(held, {end - begin}, first + (offset_ + begin) * byte_size(held),
                          source_.owner())
        .to(dtype);
  }
  Tensor part = Tensor::uninitialized(held, {end - begin});
  with_bits_of(held, [&]<class T>(T) { copy_range(begin, end, static_cast<T*>(part.data())); });
  return part.to(dtype);
}

Tensor Strided::copy() const {
  if (strides_ == Shape{1} && extents_[0] == source_.count()) return source_.reshaped(shape_);
  Tensor result = Tensor::uninitialized(source_.dtype(), shape_);
  if (result.count() == 0) return result;
  const auto contiguous = std::ranges::find(strides_, 1) - strides_.begin();
  with_bits_of(result.dtype(), [&]<class T>(T) {
    T* out = static_cast<T*>(result.data());
    if (contiguous + 1 < std::ssize(strides_))
      copy_in_tiles(static_cast<int>(contiguous), out);
    else
      parallel_for(result.count(), kGrain,
                   [&](int64_t begin, int64_t end) { copy_range(begin, end, out + begin); });
  });
  return result;
}

}  // namespace plumb::ir
