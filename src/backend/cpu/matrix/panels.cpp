#include "backend/cpu/matrix/panels.h"

#include "backend/cpu/memory.h"
#include "backend/cpu/tile/maps.h"
#include "core/parallel.h"

namespace plumb::backend::cpu {
namespace {

template <class T>
T* copy_axis(const T* from, T* to, std::span<const int64_t> dims, const int64_t* strides) {
  for (int64_t i = 0; i < dims[0]; ++i, from += *strides) {
    if (dims.size() == 1) {
      *to++ = *from;
    } else {
      to = copy_axis(from, to, dims.subspan(1), strides + 1);
    }
  }
  return to;
}

}  // namespace

BoundView::BoundView(const plan::View& view, Slot where, const Bindings& sizes)
    : slot(where),
      offset(view.offset.evaluate(sizes)),
      dims(evaluate(view.dims, sizes)),
      strides(evaluate(view.strides, sizes)) {}

int64_t BoundView::batches() const { return element_count({dims.begin(), dims.end() - 2}); }

Matrix BoundView::matrix(const Frame& frame, int64_t batch) const {
  const size_t rows = dims.size() - 2;
  int64_t first = offset;
  for (size_t axis = rows; axis-- > 0; batch /= dims[axis]) {
    first += batch % dims[axis] * strides[axis];
  }
  // Along an axis of one element, any stride will do.
  return {frame.address(slot, first), slot.dtype, dims[rows] == 1 ? 1 : strides[rows],
          dims.back() == 1 ? 1 : strides.back()};
}

Rows float_rows(const Matrix& x, Extent extent, float* room) {
  const auto* floats = static_cast<const float*>(x.data);
  if (x.dtype == DType::F32 && x.col_stride == 1) return {floats, x.row_stride};
  if (x.dtype == DType::F32 && x.row_stride == 1) {
    vector_maps().transpose(floats, x.col_stride, room, extent.cols, {extent.cols, extent.rows});
    return {room, extent.cols};
  }
  const int64_t run = x.col_stride == 1 ? extent.cols : 1;
  for (int64_t r = 0; r < extent.rows; ++r) {
    for (int64_t c = 0; c < extent.cols; c += run) {
      convert(x.dtype, x.from(r, c).data, DType::F32, room + r * extent.cols + c, run);
    }
  }
  return {room, extent.cols};
}

void pack_block(const VectorProducts& simd, const Matrix& x, Extent extent, float* panels,
                float* room) {
  const auto [depth, cols] = extent;
  const bool by_columns = x.col_stride != 1;
  const Rows source =
      by_columns ? float_rows(x.transposed(), {cols, depth}, room) : float_rows(x, extent, room);
  const auto at = [&](int64_t k, int64_t col) {
    return source.data[by_columns ? col * source.stride + k : k * source.stride + col];
  };
  for (int64_t col = 0; col < cols; col += simd.panel_width) {
    const int64_t count = std::min(simd.panel_width, cols - col);
    const int64_t width = round_up(count, simd.lanes);
    float* panel = panels + col * depth;
    if (count < width) std::fill_n(panel, width * depth, 0.0F);
    if (simd.has_narrow_panels && is_narrow(count, depth, simd.lanes)) {
      for (int64_t c = 0; c < count; ++c) {
        for (int64_t k = 0; k < depth; ++k) panel[c * depth + k] = at(k, col + c);
      }
      break;
    }
    if (simd.has_paired_panels && is_paired(count, simd.panel_width)) {
      const int64_t columns = round_up(count, simd.lanes / 2);
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t c = 0; c < count; ++c)
          panel[(k / 2 * columns + c) * 2 + k % 2] = at(k, col + c);
      }
      break;
    }
    if (by_columns) {
      vector_maps().transpose(source.data + col * source.stride, source.stride, panel, width,
                              {count, depth});
      continue;
    }
    vector_maps().copy_rows({source.data + col, source.stride}, nullptr, panel, width,
                            {depth, count});
  }
}

Tensor pack_panels(const VectorProducts& simd, const Matrix& x, int64_t batches, Extent each,
                   int threads) {
  const int64_t padded_cols = round_up(each.cols, simd.lanes);
  const Shape shape{batches, each.rows, padded_cols};
  const Memory memory = allocate_memory(element_count(shape) * byte_size(x.dtype));
  const Panels layout{memory.get(), x.dtype, each.rows, padded_cols};
  const int64_t most_rows = block_depth(each.rows);
  const int64_t most_cols = 4 * simd.panel_width;
  const int64_t per_batch = divide_up(each.cols, most_cols);
  const auto pack_columns = [&](int64_t begin, int64_t end) {
    std::vector<float> block(most_rows * most_cols);
    std::vector<float> room(block.size());
    for (int64_t k = 0; k < each.rows; k += most_rows) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t batch = i / per_batch;
        const int64_t col = i % per_batch * most_cols;
        const Extent part{std::min(most_rows, each.rows - k), std::min(most_cols, each.cols - col)};
        pack_block(simd, x.from(k, batch * each.cols + col), part, block.data(), room.data());
        convert(DType::F32, block.data(), x.dtype,
                const_cast<void*>(layout.block(batch, k, part.rows, col)),
                part.rows * round_up(part.cols, simd.lanes));
      }
    }
  };
  constexpr int64_t kLeastShare = 1 << 18;
  parallel_for(batches * per_batch, divide_up(kLeastShare, each.rows * most_cols + 1), pack_columns,
               threads);
  return Tensor::borrow(x.dtype, shape, memory.get(), memory);
}

Tensor dense_copy(const Tensor& values, const plan::View& view) {
  Tensor copy = Tensor::uninitialized(values.dtype(), evaluate(view.dims, {}));
  with_bits_of(values.dtype(), [&]<class T>(T) {
    copy_axis(static_cast<const T*>(values.data()) + view.offset.constant(),
              static_cast<T*>(copy.data()), copy.shape(), evaluate(view.strides, {}).data());
  });
  return copy;
}

}  // namespace plumb::backend::cpu
