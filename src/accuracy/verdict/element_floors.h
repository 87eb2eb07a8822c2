#pragma once

#include "accuracy/verdict/evaluation.h"

namespace plumb::accuracy {

/// The narrowest type that a tensor may have been rounded to.
struct Storage {
  double unit = 0;  ///< Its roundoff.
  double step = 0;  ///< Its least step.
  /// The roundoff of the whole numbers that no draw moved. It is smaller if they are integers.
  double whole_unit = unit;
};

/// The error that rounding typically causes in each element of a float tensor.
///
/// One element's few draws say little, so these are only ever used together, in parts (parts.h).
class ElementFloors {
 public:
  enum class Kind : uint8_t {
    Ordinary,
    /// Within rounding of zero. A rectifier may hold such an element at zero in every draw and yet
    /// not in the engine, so its own draws do not bound its error.
    NearZero,
    Mask,  ///< So large that it would hide all else in any part that held it.
    NotFinite,
  };

  ElementFloors(const Tensor& exact, const Spread& spread, const Storage& storage);

  const Shape& shape() const { return exact_.shape(); }
  std::span<const double> exact() const { return exact_.values<double>(); }
  std::span<const double> floors() const { return floors_; }
  std::span<const Kind> kinds() const { return kinds_; }
  /// The one floor of all the NearZero elements.
  double near_zero_floor() const { return near_zero_floor_; }

 private:
  void measure(const Spread& spread, const Storage& storage);
  void classify();

  Tensor exact_;
  std::vector<double> floors_;
  std::vector<Kind> kinds_;
  double near_zero_floor_ = 0;
};

}  // namespace plumb::accuracy
