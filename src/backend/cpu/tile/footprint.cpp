#include "backend/cpu/tile/footprint.h"

#include <cstring>

#include "backend/cpu/simd/simd.h"
#include "backend/cpu/tile/maps.h"

namespace plumb::backend::cpu {
namespace {

/// Shorter runs are quicker to move an element at a time.
constexpr int64_t kShortRun = 6;

template <class T>
void copy_run(const T* from, T* to, int64_t count) {
  if (count == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, count * sizeof(T));
  }
}

/// Four rows of bytes as the channels of neighbouring pixels, as in a quantised image.
void interleave(Plane rows, int64_t cols, void* out) {
  const uint8_t *a = rows.row<uint8_t>(0), *b = rows.row<uint8_t>(1);
  const uint8_t *c = rows.row<uint8_t>(2), *d = rows.row<uint8_t>(3);
  auto* __restrict pixels = static_cast<uint8_t*>(out);
  for (int64_t i = 0; i < cols; ++i) {
    const uint32_t word = a[i] | b[i] << 8 | c[i] << 16 | uint32_t{d[i]} << 24;
    std::memcpy(pixels + 4 * i, &word, sizeof word);
  }
}

}  // namespace

Footprint::Footprint(Scratch& scratch, Extent largest)
    : rows_{scratch.take<int64_t>(largest.rows), scratch.take<uint8_t>(largest.rows)},
      cols_{scratch.take<int64_t>(largest.cols), scratch.take<uint8_t>(largest.cols)},
      points_{scratch.take<int64_t>(largest.count()), scratch.take<uint8_t>(largest.count())},
      run_ends_(scratch.take<int32_t>(largest.cols)) {}

void Footprint::start(Extent extent, int64_t first, int64_t row_stride, int64_t col_stride) {
  extent_ = extent;
  first_ = first;
  row_stride_ = extent.rows > 1 ? row_stride : 0;
  col_stride_ = extent.cols > 1 ? col_stride : 0;
  masked_ = rows_.used = cols_.used = points_.used = false;
}

Footprint::Layer& Footprint::layer_for(Extent varying) {
  Layer& layer = varying.cols == 1 ? rows_ : varying.rows == 1 ? cols_ : points_;
  if (!layer.used) {
    std::fill_n(layer.offsets, varying.count(), 0);
    std::fill_n(layer.live, varying.count(), 1);
    layer.used = true;
  }
  return layer;
}

void Footprint::shift(Plane offsets) {
  const Extent varying = offsets.within(extent_);
  if (varying.count() == 1) {
    first_ += offsets.at<int64_t>(0, 0);
    return;
  }
  int64_t* sum = layer_for(varying).offsets;
  for (int64_t r = 0; r < varying.rows; ++r) {
    for (int64_t c = 0; c < varying.cols; ++c) *sum++ += offsets.row<int64_t>(r)[c];
  }
}

void Footprint::require(Plane values, Condition::Kind kind) {
  const Extent varying = values.within(extent_);
  uint8_t* live = layer_for(varying).live;
  masked_ = true;
  const bool ordered = kind == Condition::Kind::NonNegative;
  const bool zero = kind == Condition::Kind::Zero;
  for (int64_t r = 0; r < varying.rows; ++r) {
    const auto* row = values.row<int64_t>(r);
    for (int64_t c = 0; c < varying.cols; ++c) {
      *live++ &= ordered ? row[c] >= 0 : (row[c] == 0) == zero;
    }
  }
}

Extent Footprint::distinct() const {
  return {row_stride_ != 0 || rows_.used || points_.used ? extent_.rows : 1,
          col_stride_ != 0 || cols_.used || points_.used ? extent_.cols : 1};
}

Plane Footprint::mask(void* out) const {
  const Extent extent = distinct();
  auto* flag = static_cast<uint8_t*>(out);
  for (int64_t r = 0; r < extent.rows; ++r) {
    for (int64_t c = 0; c < extent.cols; ++c) {
      *flag++ = (!rows_.used || rows_.live[r]) && (!cols_.used || cols_.live[c]) &&
                (!points_.used || points_.live[r * extent.cols + c]);
    }
  }
  return Plane::dense(out, extent);
}

bool Footprint::is_scattered(int64_t cols) const {
  if (cols < 2 * kShortRun) return false;
  int breaks = 0;
  for (int64_t c = cols / 2 - kShortRun; c + 1 < cols / 2 + kShortRun; ++c)
    breaks += col_stride_ + cols_.offsets[c + 1] - cols_.offsets[c] != 1;
  return breaks > 2;
}

int64_t Footprint::find_runs(int64_t cols) const {
  int64_t runs = 0;
  for (int64_t c = 1; c < cols; ++c) {
    const bool adjacent = col_stride_ + cols_.offsets[c] - cols_.offsets[c - 1] == 1;
    const bool joins = cols_.live[c] == cols_.live[c - 1] && (adjacent || !cols_.live[c]);
    if (!joins) run_ends_[runs++] = static_cast<int32_t>(c);
  }
  run_ends_[runs] = static_cast<int32_t>(cols);
  return runs + 1;
}

template <class Move>
void Footprint::for_each_run(Extent extent, Move move) const {
  // Copies, since for all that the compiler knows a move changes the members.
  const int64_t step = col_stride_;
  const Layer cols = cols_;
  const Layer points = points_;
  const int64_t runs = !cols.used || points.used   ? 0
                       : is_scattered(extent.cols) ? extent.cols
                                                   : find_runs(extent.cols);
  for (int64_t r = 0; r < extent.rows; ++r) {
    if (rows_.used && !rows_.live[r]) continue;
    const int64_t first = first_ + r * row_stride_ + (rows_.used ? rows_.offsets[r] : 0);
    if (points.used) {
      for (int64_t c = 0, p = r * extent.cols; c < extent.cols; ++c, ++p) {
        if (!points.live[p] || (cols.used && !cols.live[c])) continue;
        move(r, c, first + c * step + (cols.used ? cols.offsets[c] : 0) + points.offsets[p], 1);
      }
    } else if (runs * kShortRun > extent.cols && !masked_ && step == 0) {
#pragma GCC unroll 4
      for (int64_t c = 0; c < extent.cols; ++c) move(r, c, first + cols.offsets[c], 1);
    } else if (runs * kShortRun > extent.cols) {
      for (int64_t c = 0; c < extent.cols; ++c) {
        if (cols.live[c]) move(r, c, first + c * step + cols.offsets[c], 1);
      }
    } else if (cols.used) {
      for (int64_t i = 0, c = 0; i < runs; c = run_ends_[i++]) {
        if (cols.live[c]) move(r, c, first + c * step + cols.offsets[c], run_ends_[i] - c);
      }
    } else if (step == 1) {
      move(r, 0, first, extent.cols);
    } else {
#pragma GCC unroll 4
      for (int64_t c = 0; c < extent.cols; ++c) move(r, c, first + c * step, 1);
    }
  }
}

bool Footprint::gather(const float* buffer, Extent extent, float* out, int64_t out_stride) const {
  if (extent.rows < 2 || extent.cols < kShortRun) return false;
  const auto offset = [&](int64_t c) {
    return c * col_stride_ + (cols_.used ? cols_.offsets[c] : 0);
  };
  // Columns from all over an image are better read one row after another.
  const int64_t widest = 4 * extent.cols;
  if (std::abs(offset(extent.cols / 2) - offset(0)) > widest ||
      (cols_.used ? !is_scattered(extent.cols) : col_stride_ != 2))
    return false;
  int64_t least = offset(0), most = least;
  for (int64_t c = 1; c < extent.cols; ++c) {
    least = std::min(least, offset(c));
    most = std::max(most, offset(c));
  }
  if (most - least > widest) return false;
  int32_t* offsets = run_ends_;
  for (int64_t c = 0; c < extent.cols; ++c) offsets[c] = static_cast<int32_t>(offset(c) - least);
  vector_maps().gather_columns({buffer, first_ + least, row_stride_,
                                rows_.used ? rows_.offsets : nullptr, offsets,
                                static_cast<int32_t>(most - least + 1), out, out_stride, extent});
  return true;
}

Plane Footprint::load(const void* buffer, DType type, void* out, int64_t out_stride) const {
  const auto bytes = static_cast<int64_t>(byte_size(type));
  const bool regular = !rows_.used && !cols_.used && !points_.used;
  if (regular && (col_stride_ == 0 || col_stride_ == 1)) {
    return {advance(buffer, first_ * bytes), row_stride_, col_stride_ == 1};
  }
  const Extent extent = distinct();
  const Plane result{out, extent.rows > 1 ? out_stride : 0, extent.cols > 1};
  if (bytes == sizeof(float) &&
      load_vectors(static_cast<const float*>(buffer), extent, static_cast<float*>(out), out_stride))
    return result;
  if (masked_) {
    constexpr uint64_t kZero = 0;
    expand({&kZero}, type, out, out_stride, extent);
  }
  with_bits_of(type, [&]<class T>(T) {
    for_each_run(extent, [=](int64_t r, int64_t c, int64_t element, int64_t count) {
      copy_run(static_cast<const T*>(buffer) + element, static_cast<T*>(out) + r * out_stride + c,
               count);
    });
  });
  return result;
}

bool Footprint::load_vectors(const float* buffer, Extent extent, float* out,
                             int64_t out_stride) const {
  if (masked_ || points_.used) return false;
  if (!cols_.used && !rows_.used && row_stride_ == 1) {
    vector_maps().transpose(buffer + first_, col_stride_, out, out_stride,
                            {extent.cols, extent.rows});
    return true;
  }
  if (!cols_.used && col_stride_ == 1) {
    vector_maps().copy_rows({buffer + first_, row_stride_}, rows_.offsets, out, out_stride, extent);
    return true;
  }
  return gather(buffer, extent, out, out_stride);
}

void Footprint::store(Plane values, DType type, void* buffer) const {
  const auto bytes = static_cast<int64_t>(byte_size(type));
  if (!rows_.used && !cols_.used && !points_.used) {
    void* first = advance(buffer, first_ * bytes);
    if (col_stride_ == 1) {
      if (values.data != first) expand(values, type, first, row_stride_, extent_);
      return;
    }
    if (row_stride_ == 1 && col_stride_ == 4 && extent_.rows == 4 && bytes == 1 && values.wide)
      return interleave(values, extent_.cols, first);
    if (row_stride_ == 1 && bytes == sizeof(float) && values.wide) {
      return vector_maps().transpose(values.row<float>(0), values.stride,
                                     static_cast<float*>(first), col_stride_, extent_);
    }
  }
  with_bits_of(type, [&]<class T>(T) {
    for_each_run(extent_, [=](int64_t r, int64_t c, int64_t element, int64_t count) {
      T* to = static_cast<T*>(buffer) + element;
      if (values.wide) {
        copy_run(values.row<T>(r) + c, to, count);
      } else {
        std::fill_n(to, count, *values.row<T>(r));
      }
    });
  });
}

}  // namespace plumb::backend::cpu
