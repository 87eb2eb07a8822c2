#include "backend/cpu/tile/reducer.h"

#include <cmath>
#include <limits>

#include "backend/cpu/simd/codes.h"
#include "backend/cpu/tile/maps.h"

namespace plumb::backend::cpu {
namespace {

using ir::ReduceKind;
using ir::ScalarOp;

ScalarOp combining_op(ReduceKind kind) {
  switch (kind) {
    case ReduceKind::Prod: return ScalarOp::Mul;
    case ReduceKind::ArgMax:
    case ReduceKind::Max: return ScalarOp::Max;
    case ReduceKind::ArgMin:
    case ReduceKind::Min: return ScalarOp::Min;
    default: return ScalarOp::Add;
  }
}

/// Combines the two halves of the rows, or of the columns, until one is left.
Plane halve(MapFunction map, DType type, Plane x, Extent extent, bool rows, void* room) {
  int64_t& length = rows ? extent.rows : extent.cols;
  const int64_t stride = extent.cols;
  while (length > 1) {
    const int64_t step = (rows ? x.stride : 1) * static_cast<int64_t>(byte_size(type));
    const auto from = [&](int64_t i) { return Plane{advance(x.data, i * step), x.stride, x.wide}; };
    const int64_t whole = length;
    length /= 2;
    const Plane halves{room, stride, x.wide};
    apply(map, std::array{x, from(length)}, room, stride, extent);
    if (whole % 2 != 0) {
      apply(map, std::array{halves, from(whole - 1)}, room, stride,
            rows ? Extent{1, extent.cols} : Extent{extent.rows, 1});
    }
    x = halves;
  }
  return {x.data, extent.rows > 1 ? x.stride : 0, extent.cols > 1};
}

/// Makes x the best of point i if it is better than the one before, or the first; says if it did.
template <class T>
bool challenge(ReduceKind kind, T x, bool first, const Partial& into, int64_t i) {
  T& best = static_cast<T*>(into.values)[i];
  const bool wins =
      first ||
      (!std::isnan(best) && (std::isnan(x) || (kind == ReduceKind::ArgMax ? x > best : x < best)));
  if (wins) best = x;
  return wins;
}

/// The update of Chan, Golub and LeVeque, which never subtracts large sums.
void join_moments(double mean, double squares, int64_t count, const Partial& into, int64_t i) {
  double& old_mean = static_cast<double*>(into.values)[i];
  double& old_squares = static_cast<double*>(into.companions)[i];
  if (*into.count == 0) {
    old_mean = mean;
    old_squares = squares;
    return;
  }
  const double gap = mean - old_mean;
  const double share = static_cast<double>(count) / static_cast<double>(*into.count + count);
  old_mean += gap * share;
  old_squares += squares + gap * gap * share * static_cast<double>(*into.count);
}

}  // namespace

Reducer::Bench::Bench(Scratch& scratch, Extent tile) {
  for (void*& plane : planes) plane = scratch.take<double>(tile.count());
}

Reducer::Reducer(ReduceKind kind, DType type, bool many_tiles)
    : kind_(kind),
      op_(combining_op(kind)),
      type_(type),
      tile_type_(kind == ReduceKind::Variance && !is_float(type) ? DType::F64 : type),
      running_type_(many_tiles && type == DType::F32 && op_ == ScalarOp::Add ? DType::F64 : type),
      tile_map_(find_map(op_, tile_type_)),
      running_map_(find_map(op_, running_type_)) {}

bool Reducer::finds_position() const { return ir::gives_positions(kind_); }

Plane Reducer::fold_columns(Plane x, Extent tile, void* room) const {
  if (tile_type_ != DType::F32 || op_ != ScalarOp::Add || tile.cols < kWidestVector)
    return halve(tile_map_, tile_type_, x, tile, true, room);
  vector_maps().sum_columns(x, static_cast<float*>(room), tile);
  return Plane::dense(room, {1, tile.cols});
}

Plane Reducer::fold(Plane x, Extent tile, Extent kept, void* room) const {
  if (kept.rows != tile.rows) x = fold_columns(x, tile, room);
  if (kept.cols == tile.cols) return x;
  tile.rows = kept.rows;
  if (tile_type_ == DType::I32 && op_ == ScalarOp::Add) {
    code_maps().sum_rows(x, static_cast<int32_t*>(room), tile);
    return Plane::dense(room, kept);
  }
  if (tile_type_ != DType::F32 || op_ == ScalarOp::Mul) {
    return halve(tile_map_, tile_type_, x, tile, false, room);
  }
  vector_maps().fold_rows(op_, x, static_cast<float*>(room), tile);
  return Plane::dense(room, kept);
}

void Reducer::combine(Plane folded, Extent kept, const Partial& into) const {
  if (*into.count == 0) return expand(folded, running_type_, into.values, kept.cols, kept);
  apply(running_map_, std::array{Plane::dense(into.values, kept), folded}, into.values, kept.cols,
        kept);
}

void Reducer::add(Plane x, Extent tile, Extent kept, int64_t position, const Bench& bench,
                  const Partial& into) const {
  if (tile_type_ != type_) x = convert_plane(x, type_, tile_type_, bench.planes[1], tile);
  if (x.within(tile) != tile) {
    expand(x, tile_type_, bench.planes[0], tile.cols, tile);
    x = Plane::dense(bench.planes[0], tile);
  }
  if (kind_ == ReduceKind::Variance) {
    add_moments(x, tile, kept, bench, into);
  } else if (finds_position()) {
    add_candidates(x, tile, kept, position, bench, into);
  } else {
    x = fold(x, tile, kept, bench.planes[1]);
    if (running_type_ != type_) x = convert_plane(x, type_, running_type_, bench.planes[2], kept);
    combine(x, kept, into);
  }
  *into.count += tile.count() / kept.count();
}

/// Finds the best values first, which vectorises, and then where each first occurs.
void Reducer::add_candidates(Plane x, Extent tile, Extent kept, int64_t position,
                             const Bench& bench, const Partial& into) const {
  const Plane best = fold(x, tile, kept, bench.planes[1]);
  const int64_t step = kept.cols != tile.cols ? 1 : x.stride;
  with_type(type_, [&]<class T>(T) {
    for (int64_t r = 0; r < kept.rows; ++r) {
      for (int64_t c = 0; c < kept.cols; ++c) {
        const T value = best.at<T>(r, c);
        const int64_t i = r * kept.cols + c;
        if (!challenge(kind_, value, *into.count == 0, into, i)) continue;
        int64_t along = 0;
        for (const T* p = x.row<T>(r) + c; *p != value && !std::isnan(*p); p += step) ++along;
        static_cast<int64_t*>(into.companions)[i] = position + along;
      }
    }
  });
}

void Reducer::add_moments(Plane x, Extent tile, Extent kept, const Bench& bench,
                          const Partial& into) const {
  const int64_t count = tile.count() / kept.count();
  const auto compute = [&](ScalarOp op, Plane a, Plane b, Extent extent, int room) {
    apply(find_map(op, tile_type_), std::array{a, b}, bench.planes[room], extent.cols, extent);
    return Plane::dense(bench.planes[room], extent);
  };
  double divisor = 0;
  convert(DType::I64, &count, tile_type_, &divisor, 1);
  const Plane sums = fold(x, tile, kept, bench.planes[2]);
  const Plane means = compute(ScalarOp::Div, sums, {&divisor}, kept, 3);
  // What the deviations add up to is the rounding error of the mean.
  Plane drifts = Plane::dense(bench.planes[2], kept);
  Plane squares = Plane::dense(bench.planes[1], kept);
  if (tile_type_ == DType::F32 && kept == Extent{tile.rows, 1}) {
    vector_maps().sum_deviations(x, means.row<float>(0), static_cast<float*>(bench.planes[2]),
                                 static_cast<float*>(bench.planes[1]), tile);
  } else {
    const Plane deviations = compute(ScalarOp::Sub, x, means, tile, 4);
    drifts = fold(deviations, tile, kept, bench.planes[2]);
    squares =
        fold(compute(ScalarOp::Mul, deviations, deviations, tile, 0), tile, kept, bench.planes[1]);
  }
  for (int64_t r = 0; r < kept.rows; ++r) {
    for (int64_t c = 0; c < kept.cols; ++c) {
      const auto at = [&](Plane p) -> double {
        return tile_type_ == DType::F32 ? p.at<float>(r, c) : p.at<double>(r, c);
      };
      const double shift = at(drifts) / static_cast<double>(count);
      join_moments(at(means) + shift, std::max(at(squares) - shift * at(drifts), 0.0), count, into,
                   r * kept.cols + c);
    }
  }
}

void Reducer::merge(const Partial& later, Extent kept, const Partial& into) const {
  if (kind_ == ReduceKind::Variance) {
    for (int64_t i = 0; i < kept.count(); ++i) {
      join_moments(static_cast<double*>(later.values)[i], static_cast<double*>(later.companions)[i],
                   *later.count, into, i);
    }
  } else if (finds_position()) {
    with_type(type_, [&]<class T>(T) {
      for (int64_t i = 0; i < kept.count(); ++i) {
        if (challenge(kind_, static_cast<T*>(later.values)[i], *into.count == 0, into, i)) {
          static_cast<int64_t*>(into.companions)[i] = static_cast<int64_t*>(later.companions)[i];
        }
      }
    });
  } else {
    combine(Plane::dense(later.values, kept), kept, into);
  }
  *into.count += *later.count;
}

Plane Reducer::identity(void* out) const {
  double value = NAN;
  if (kind_ == ReduceKind::Sum || kind_ == ReduceKind::Prod) value = kind_ == ReduceKind::Prod;
  if (kind_ == ReduceKind::Min) value = INFINITY;
  if (kind_ == ReduceKind::Max) value = type_ == DType::Bool ? 0 : -INFINITY;
  // The conversion saturates, and makes 0 of NaN.
  convert(DType::F64, &value, finds_position() ? DType::I64 : type_, out, 1);
  return {out};
}

Plane Reducer::finish(const Partial& partial, Extent kept, void* out) const {
  const int64_t count = *partial.count;
  if (count == 0) return identity(out);
  if (finds_position()) {
    convert(DType::I64, partial.companions, DType::I64, out, kept.count());
    return Plane::dense(out, kept);
  }
  const bool variance = kind_ == ReduceKind::Variance;
  void* totals = variance ? partial.companions : partial.values;
  const DType type = variance ? DType::F64 : running_type_;
  if (variance || kind_ == ReduceKind::Mean) {
    with_type(type, [&]<class T>(T) {
      using Divisor = std::conditional_t<std::is_floating_point_v<T>, T, int64_t>;
      T* total = static_cast<T*>(totals);
      for (int64_t i = 0; i < kept.count(); ++i) total[i] /= static_cast<Divisor>(count);
    });
  }
  convert(type, totals, type_, out, kept.count());
  return Plane::dense(out, kept);
}

}  // namespace plumb::backend::cpu
