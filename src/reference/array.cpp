#include "reference/array.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace plumb::reference {
namespace {

const std::byte* bytes_of(const Tensor& tensor) {
  return static_cast<const std::byte*>(tensor.data());
}

/// Steps to the next index of the first index.size() axes; false after the last.
bool advance(Ints& index, const Shape& shape) {
  for (int axis = static_cast<int>(index.size()) - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

template <class Word>
void copy_strided(const Tensor& source, Tensor& result, const Ints& strides, int64_t offset) {
  const auto* in = static_cast<const Word*>(source.data()) + offset;
  auto* out = static_cast<Word*>(result.data());
  const int64_t length = result.shape().back();
  const int64_t step = strides.back();
  Ints index(result.rank() - 1);
  do {
    const Word* row =
        in + std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
    for (int64_t i = 0; i < length; ++i) *out++ = row[i * step];
  } while (advance(index, result.shape()));
}

}  // namespace

void require_shape(const Tensor& tensor, const Shape& shape, std::string_view role) {
  if (tensor.shape() == shape) return;
  fail<InputError>("{} is {} but must be {}", role, to_string(tensor.shape()), to_string(shape));
}

void require_rank(const Tensor& tensor, int rank, std::string_view role) {
  if (tensor.rank() == rank) return;
  fail<InputError>("{} is {} but must have {} dimensions", role, to_string(tensor.shape()), rank);
}

int wrap_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int64_t wrap_index(int64_t index, int64_t extent) {
  require(index >= -extent && index < extent, "index {} is out of range for size {}", index,
          extent);
  return index < 0 ? index + extent : index;
}

Ints wrap_axes(Ints axes, int rank) {
  std::vector<bool> seen(rank);
  for (int64_t& axis : axes) {
    axis = wrap_axis(axis, rank);
    require(!seen[axis], "axis {} is given twice", axis);
    seen[axis] = true;
  }
  return axes;
}

Ints iota(int64_t begin, int64_t end) {
  Ints values(std::max<int64_t>(end - begin, 0));
  std::iota(values.begin(), values.end(), begin);
  return values;
}

Shape part_of(const Shape& shape, int begin, int end) {
  if (end < 0) end = static_cast<int>(shape.size());
  require(begin >= 0 && begin <= end && end <= std::ssize(shape), "{} has too few dimensions",
          to_string(shape));
  return {shape.begin() + begin, shape.begin() + end};
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Shape with_extent(Shape shape, int axis, int64_t extent) {
  shape[wrap_axis(axis, static_cast<int>(shape.size()))] = extent;
  return shape;
}

Ints strides_of(const Shape& shape) {
  Ints strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies());
  return strides;
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shape(b, a);
  Shape result = a;
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& extent = result[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (b[i] != 1 && b[i] != extent) {
      fail<InputError>("{} and {} do not broadcast", to_string(a), to_string(b));
    }
  }
  return result;
}

void for_each_index(const Shape& shape, const std::function<void(const Ints&, int64_t)>& visit) {
  if (element_count(shape) == 0) return;
  Ints index(shape.size());
  int64_t position = 0;
  do visit(index, position++);
  while (advance(index, shape));
}

Tensor strided(const Tensor& source, const Shape& shape, const Ints& strides, int64_t offset) {
  if (shape.empty()) return strided(source, {1}, {0}, offset).reshaped({});
  Tensor result = Tensor::uninitialized(source.dtype(), shape);
  if (result.count() == 0) return result;
  switch (byte_size(source.dtype())) {
    case 1: copy_strided<uint8_t>(source, result, strides, offset); break;
    case 2: copy_strided<uint16_t>(source, result, strides, offset); break;
    case 4: copy_strided<uint32_t>(source, result, strides, offset); break;
    default: copy_strided<uint64_t>(source, result, strides, offset); break;
  }
  return result;
}

Tensor broadcast_to(const Tensor& source, const Shape& shape) {
  if (broadcast_shape(source.shape(), shape) != shape) {
    fail<InputError>("{} does not broadcast to {}", to_string(source.shape()), to_string(shape));
  }
  if (source.count() == element_count(shape)) return source.reshaped(shape);
  const Shape padded = joined(Shape(shape.size() - source.rank(), 1), source.shape());
  Ints strides = strides_of(padded);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (padded[axis] == 1) strides[axis] = 0;
  }
  return strided(source, shape, strides);
}

Tensor transpose(const Tensor& source, const Ints& permutation) {
  require(std::ssize(permutation) == source.rank(), "a permutation of {} axes does not fit {}",
          permutation.size(), to_string(source.shape()));
  const Ints order = wrap_axes(permutation, source.rank());
  if (std::ranges::is_sorted(order)) return source;
  const Ints old_strides = strides_of(source.shape());
  Shape shape;
  Ints strides;
  for (const int64_t axis : order) {
    shape.push_back(source.shape()[axis]);
    strides.push_back(old_strides[axis]);
  }
  return strided(source, shape, strides);
}

Tensor move_axis(const Tensor& source, int from, int to) {
  Ints order = iota(0, source.rank());
  order.erase(order.begin() + wrap_axis(from, source.rank()));
  order.insert(order.begin() + wrap_axis(to, source.rank()), from);
  return transpose(source, order);
}

Tensor slice(const Tensor& source, int axis, int64_t begin, int64_t count) {
  axis = wrap_axis(axis, source.rank());
  require(begin >= 0 && count >= 0 && count <= source.shape()[axis] - begin,
          "{} elements from {} on do not fit a size of {}", count, begin, source.shape()[axis]);
  const Ints strides = strides_of(source.shape());
  return strided(source, with_extent(source.shape(), axis, count), strides, begin * strides[axis]);
}

Tensor select(const Tensor& source, int axis, int64_t index) {
  const Tensor part = slice(source, axis, index, 1);
  return part.reshaped(joined(part_of(part.shape(), 0, axis), part_of(part.shape(), axis + 1)));
}

Tensor take(const Tensor& source, int axis, std::span<const int64_t> indices, const Tensor& fill) {
  Tensor result(source.dtype(), with_extent(source.shape(), axis, std::ssize(indices)));
  if (result.count() == 0) return result;
  const int64_t extent = source.shape()[axis];
  const int64_t inner = element_count(part_of(source.shape(), axis + 1));
  const size_t run = inner * byte_size(source.dtype());
  const Tensor filler = fill.defined() ? broadcast_to(fill.to(source.dtype()), {inner})
                                       : Tensor(source.dtype(), {inner});
  auto* out = static_cast<std::byte*>(result.data());
  const int64_t outer = element_count(part_of(source.shape(), 0, axis));
  for (int64_t o = 0; o < outer; ++o) {
    for (const int64_t index : indices) {
      require(index < extent, "index {} is out of range for size {}", index, extent);
      std::memcpy(out, index < 0 ? bytes_of(filler) : bytes_of(source) + (o * extent + index) * run,
                  run);
      out += run;
    }
  }
  return result;
}

Tensor take_flat(const Tensor& source, std::span<const int64_t> positions, Shape shape) {
  return take(source.reshaped({source.count()}), 0, positions).reshaped(std::move(shape));
}

Tensor concat(const std::vector<Tensor>& parts, int axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  const Tensor& first = parts.front();
  axis = wrap_axis(axis, first.rank());
  int64_t total = 0;
  for (const Tensor& part : parts) {
    require(part.dtype() == first.dtype(), "the parts differ in type");
    require_rank(part, first.rank(), "a part");
    require_shape(part, with_extent(first.shape(), axis, part.shape()[axis]), "a part");
    total += part.shape()[axis];
  }
  Tensor result = Tensor::uninitialized(first.dtype(), with_extent(first.shape(), axis, total));
  const int64_t outer = result.count() == 0 ? 0 : element_count(part_of(first.shape(), 0, axis));
  auto* out = static_cast<std::byte*>(result.data());
  for (int64_t o = 0; o < outer; ++o) {
    for (const Tensor& part : parts) {
      const size_t run = part.byte_count() / outer;
      out = std::copy_n(bytes_of(part) + o * run, run, out);
    }
  }
  return result;
}

Tensor stack(std::vector<Tensor> parts, int axis) {
  for (Tensor& part : parts) {
    Shape shape = part.shape();
    shape.insert(shape.begin() + wrap_axis(axis, part.rank() + 1), 1);
    part = part.reshaped(shape);
  }
  return concat(parts, axis);
}

Rows::Rows(const Tensor& source, const Ints& axes) : shape_(source.shape()) {
  Ints chosen = wrap_axes(axes, source.rank());
  std::ranges::sort(chosen);
  std::ranges::set_difference(iota(0, source.rank()), chosen, std::back_inserter(order_));
  kept_ = static_cast<int>(order_.size());
  order_ = joined(order_, chosen);
  const Tensor moved = transpose(source, order_);
  matrix_ = moved.reshaped({element_count(part_of(moved.shape(), 0, kept_)),
                            element_count(part_of(moved.shape(), kept_))});
}

Shape Rows::reduced_shape(bool keep) const {
  Shape shape(keep ? shape_.size() : kept_, 1);
  for (int i = 0; i < kept_; ++i) shape[keep ? order_[i] : i] = shape_[order_[i]];
  return shape;
}

Tensor Rows::restore(const Tensor& matrix) const {
  Shape moved;
  Ints inverse(order_.size());
  for (size_t i = 0; i < order_.size(); ++i) {
    moved.push_back(shape_[order_[i]]);
    inverse[order_[i]] = static_cast<int64_t>(i);
  }
  if (matrix.shape()[1] != length()) moved.back() = matrix.shape()[1];
  return transpose(matrix.reshaped(moved), inverse);
}

}  // namespace plumb::reference
