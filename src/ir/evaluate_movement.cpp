#include <algorithm>
#include <cstring>

#include "core/fail.h"
#include "core/parallel.h"
#include "ir/evaluate.h"
#include "ir/strided.h"

/// Moving data keeps it in the type that holds it, so half weights are never widened on the way.
namespace plumb::ir::host {
namespace {

/// The narrowest type that holds both exactly.
DType common_type(DType a, DType b) { return a == b ? a : std::max({a, b, DType::F32}); }

/// `data`, widened only if it could not hold `fill`.
Tensor with_room_for(const Tensor& data, const Tensor& fill) {
  if (data.dtype() == fill.dtype()) return data;
  const double value = fill.to(DType::F64).values<double>()[0];
  const double rounded = fill.to(data.dtype()).to(DType::F64).values<double>()[0];
  return value == rounded || value != value ? data
                                            : data.to(common_type(data.dtype(), fill.dtype()));
}

/// The expression's values, with extent 1 along the axes whose indices it does not use.
Tensor tabulate(const Size& expression, const Shape& shape) {
  Shape used(shape.size(), 1);
  for (const int axis : expression.index_ids()) used.at(axis) = shape.at(axis);
  Tensor table = Tensor::uninitialized(DType::I64, used);
  const auto out = table.values<int64_t>();
  in_chunks(table.count(), [&](int64_t begin, int64_t end) {
    Shape point(used.size());
    for (int64_t i = begin; i < end; ++i) {
      int64_t rest = i;
      for (size_t axis = used.size(); axis-- > 0; rest /= used[axis])
        point[axis] = rest % used[axis];
      out[i] = expression.evaluate({}, point);
    }
  });
  return table;
}

/// at(0), at(1), ... along one axis of `shape`, with extent 1 along the others.
Tensor along(const Shape& shape, size_t axis, const std::function<int64_t(int64_t)>& at) {
  Shape used(shape.size(), 1);
  used[axis] = shape[axis];
  std::vector<int64_t> values(shape[axis]);
  for (int64_t i = 0; i < shape[axis]; ++i) values[i] = at(i);
  return {used, values};
}

/// Reads `data` at coordinates that broadcast to `shape`. There may be more of them than axes:
/// wherever any is negative, the result is `fill`.
Tensor look_up(const Tensor& data, const std::vector<Tensor>& coordinates, const Shape& shape,
               const Tensor& fill = {}) {
  Shape strides = strides_of(data.shape());
  strides.resize(coordinates.size(), 0);
  std::vector<Strided> views;
  views.reserve(coordinates.size());
  for (const Tensor& table : coordinates) views.push_back(Strided::broadcast(table, shape));
  const Tensor outside = fill.defined() ? fill.to(data.dtype()) : Tensor(data.dtype(), {});
  Tensor result = Tensor::uninitialized(data.dtype(), shape);

  in_chunks(result.count(), [&](int64_t begin, int64_t end) {
    std::vector<int64_t> offsets(end - begin, 0);
    for (size_t k = 0; k < views.size(); ++k) {
      const Tensor part = views[k].read(begin, end, DType::I64);
      const auto at = part.values<int64_t>();
      for (size_t i = 0; i < offsets.size(); ++i)
        offsets[i] = (offsets[i] | at[i]) < 0 ? -1 : offsets[i] + at[i] * strides[k];
    }
    ensure(std::ranges::max(offsets) < data.count(), "coordinates lie inside the tensor");
    with_bits_of(data.dtype(), [&]<class T>(T) {
      const T* in = static_cast<const T*>(data.data());
      const T other = *static_cast<const T*>(outside.data());
      std::ranges::transform(offsets, static_cast<T*>(result.data()) + begin,
                             [&](int64_t offset) { return offset < 0 ? other : in[offset]; });
    });
  });
  return result;
}

Tensor wrapped(const Tensor& indices, int64_t extent) {
  Tensor result = indices.to(DType::I64).clone();
  for (int64_t& index : result.values<int64_t>()) {
    if (index < -extent || index >= extent)
      fail<InputError>("index {} is out of range for an axis of {} elements", index, extent);
    if (index < 0) index += extent;
  }
  return result;
}

/// The element that `position` copies along a padded axis, or -1 for the fill value.
int64_t padded_source(Pad::Mode mode, int64_t position, int64_t extent) {
  if (position >= 0 && position < extent) return position;
  if (mode == Pad::Mode::Fill) return -1;
  if (mode == Pad::Mode::Edge || extent == 1) return position < 0 ? 0 : extent - 1;
  const int64_t period = mode == Pad::Mode::Wrap ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

}  // namespace

Tensor compute(const Iota& op, const Call& call) {
  return Strided::broadcast(tabulate(op.value, call.shape), call.shape).copy();
}

Tensor compute(const Cast& op, const Call& call) { return call.operands[0].to(op.to); }

Tensor compute(const Reshape&, const Call& call) { return call.operands[0].reshaped(call.shape); }

Tensor compute(const Transpose& op, const Call& call) {
  return Strided::transposed(call.operands[0], op.perm).copy();
}

Tensor compute(const Broadcast&, const Call& call) {
  return Strided::broadcast(call.operands[0], call.shape).copy();
}

Tensor compute(const Slice& op, const Call& call) {
  Shape strides = strides_of(call.operands[0].shape());
  int64_t offset = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    offset += op.starts[axis].evaluate({}) * strides[axis];
    strides[axis] *= call.shape[axis] == 1 ? 0 : op.steps[axis];
  }
  return Strided(call.operands[0], call.shape, strides, offset).copy();
}

Tensor compute(const Concat& op, const Call& call) {
  DType held = call.operands[0].dtype();
  for (const Tensor& part : call.operands) held = common_type(held, part.dtype());
  Tensor result = Tensor::uninitialized(held, call.shape);
  const int64_t rows = element_count({call.shape.begin(), call.shape.begin() + op.axis});
  const size_t pitch = result.byte_count() / rows;
  auto* out = static_cast<std::byte*>(result.data());
  for (const Tensor& operand : call.operands) {
    if (operand.count() == 0) continue;
    const Tensor part = operand.to(held);
    const size_t width = part.byte_count() / rows;
    const auto* in = static_cast<const std::byte*>(part.data());
    parallel_for(rows, static_cast<int64_t>((1 << 18) / width) + 1, [&](int64_t row, int64_t end) {
      for (; row < end; ++row) std::memcpy(out + row * pitch, in + row * width, width);
    });
    out += width;
  }
  return result;
}

Tensor compute(const Pad& op, const Call& call) {
  const Tensor& x = call.operands[0];
  std::vector<Tensor> coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = op.before[axis].evaluate({}), extent = x.shape()[axis];
    coordinates.push_back(along(
        call.shape, axis, [&](int64_t i) { return padded_source(op.mode, i - before, extent); }));
  }
  if (op.mode != Pad::Mode::Fill) return look_up(x, coordinates, call.shape);
  return look_up(with_room_for(x, call.operands[1]), coordinates, call.shape, call.operands[1]);
}

Tensor compute(const Remap& op, const Call& call) {
  std::vector<Tensor> coordinates;
  for (const Size& at : op.coordinates) coordinates.push_back(tabulate(at, call.shape));
  if (op.mask.empty()) return look_up(call.operands[0], coordinates, call.shape);
  for (const Condition& condition : op.mask) {
    Tensor& table = coordinates.emplace_back(tabulate(condition.expression, call.shape));
    for (int64_t& value : table.values<int64_t>())
      value = Condition{condition.kind, value}.holds({}) ? 0 : -1;
  }
  const Tensor& fill = call.operands[1];
  return look_up(with_room_for(call.operands[0], fill), coordinates, call.shape, fill);
}

Tensor compute(const Gather& op, const Call& call) {
  const Shape& shape = call.operands[0].shape();
  const Tensor indices = wrapped(call.operands[1], shape[op.axis]);
  const int64_t outer = element_count({shape.begin(), shape.begin() + op.axis});
  const int64_t inner = strides_of(shape)[op.axis];
  const Shape flat{outer, indices.count(), inner};
  return look_up(call.operands[0].reshaped({outer, shape[op.axis], inner}),
                 {along(flat, 0, std::identity{}), indices.reshaped({indices.count(), 1}),
                  along(flat, 2, std::identity{})},
                 flat)
      .reshaped(call.shape);
}

Tensor compute(const Index&, const Call& call) {
  const Tensor& data = call.operands[0];
  std::vector<Tensor> coordinates;
  coordinates.reserve(data.rank());
  for (int axis = 0; axis < data.rank(); ++axis)
    coordinates.push_back(wrapped(call.operands[axis + 1], data.shape()[axis]));
  return look_up(data, coordinates, call.shape);
}

Tensor compute(const WrapIndex& op, const Call& call) {
  return wrapped(call.operands[0], op.extent.evaluate({}));
}

}  // namespace plumb::ir::host
