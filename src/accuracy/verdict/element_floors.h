#pragma once

#include "accuracy/verdict/evaluation.h"

namespace plumb::accuracy {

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

  /// `unit` is the roundoff of the type that the tensor is stored in, and `step` its least step.
  ElementFloors(const Tensor& exact, const Spread& spread, double unit, double step);

  const Shape& shape() const { return exact_.shape(); }
  std::span<const double> exact() const { return exact_.values<double>(); }
  std::span<const double> floors() const { return floors_; }
  std::span<const Kind> kinds() const { return kinds_; }
  /// The one floor of all the NearZero elements.
  double near_zero_floor() const { return near_zero_floor_; }

 private:
  void measure(const Spread& spread, double unit, double step);
  void classify();

  Tensor exact_;
  std::vector<double> floors_;
  std::vector<Kind> kinds_;
  double near_zero_floor_ = 0;
};

}  // namespace plumb::accuracy
