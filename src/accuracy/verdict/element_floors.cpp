#include "accuracy/verdict/element_floors.h"

#include <algorithm>
#include <cmath>

#include "accuracy/verdict/masks.h"

namespace plumb::accuracy {
namespace {

/// An element is near zero if it is no larger than this many of its floors.
constexpr double kNearZeroFloors = 8;
/// No element borrows a larger relative floor from the others, so that a lost one always shows.
constexpr double kLargestBorrowedFloor = 1.0 / 64;
constexpr size_t kQuantileSample = 4096;

/// Of a sample of the values that `value_at` gives for positions under `count`; 0 stands for none.
template <class ValueAt>
double sampled_quantile(size_t count, double share, const ValueAt& value_at) {
  // Steps of a large prime favour no row, column or channel.
  constexpr size_t kStep = 2654435761;
  std::vector<double> values;
  for (size_t k = 0; k < std::min(count, kQuantileSample); ++k) {
    const double value = value_at(k * kStep % count);
    if (value > 0 && std::isfinite(value)) values.push_back(value);
  }
  if (values.empty()) return 0;
  const auto at = values.begin() + std::lround(share * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), at, values.end());
  return *at;
}

}  // namespace

ElementFloors::ElementFloors(const Tensor& exact, const Spread& spread, const Storage& storage)
    : exact_(exact.to(DType::F64)), floors_(exact.count()), kinds_(exact.count()) {
  measure(spread, storage);
  classify();
}

/// An element whose draws were small by luck borrows the tensor's typical relative floor. One that
/// no draw moved, such as a class number, does not.
void ElementFloors::measure(const Spread& spread, const Storage& storage) {
  const std::span<const double> values = exact();
  for (size_t i = 0; i < spread.squares.size(); ++i)
    floors_[i] = std::sqrt(spread.squares[i] / spread.draws);
  const double typical = sampled_quantile(values.size(), 0.5, [&](size_t i) {
    return values[i] == 0 ? 0 : floors_[i] / std::abs(values[i]);
  });
  const double borrowed = std::max(std::min(typical, kLargestBorrowedFloor), storage.unit / 2);
  for (size_t i = 0; i < values.size(); ++i) {
    const double unit = values[i] == std::floor(values[i]) ? storage.whole_unit : storage.unit;
    const double relative = floors_[i] > 0 ? borrowed : unit / 2;
    floors_[i] = std::max(std::max(floors_[i], storage.step), relative * std::abs(values[i]));
  }
}

void ElementFloors::classify() {
  const std::span<const double> values = exact();
  const double masks = masks_begin(exact_);
  for (size_t i = 0; i < values.size(); ++i) {
    const double magnitude = std::abs(values[i]);
    kinds_[i] = !std::isfinite(magnitude)                   ? Kind::NotFinite
                : magnitude <= kNearZeroFloors * floors_[i] ? Kind::NearZero
                : magnitude >= masks                        ? Kind::Mask
                                                            : Kind::Ordinary;
  }
  // Elements near zero err as much as the smallest of the others do.
  const double small = sampled_quantile(values.size(), 0.25, [&](size_t i) {
    return kinds_[i] == Kind::Ordinary ? std::abs(values[i]) : 0;
  });
  for (size_t i = 0; i < values.size(); ++i) {
    const bool is_small =
        kinds_[i] == Kind::Ordinary && (small == 0 || std::abs(values[i]) <= small);
    if (is_small || kinds_[i] == Kind::NearZero)
      near_zero_floor_ = std::max(near_zero_floor_, floors_[i]);
  }
}

}  // namespace plumb::accuracy
