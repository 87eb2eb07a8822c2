#pragma once

#include <optional>

#include "accuracy/verdict/element_floors.h"
#include "plumb/accuracy.h"

/// Large values hide the errors of small ones: beside box coordinates, every score may be wrong. So
/// each part of a tensor is held to its own floor. The parts are each index of each axis, runs and
/// strides of indices where one index has few elements, and the elements of each magnitude.
namespace plumb::accuracy {

/// The coarse draws that are made before a part fails.
inline constexpr int kMostPartDraws = 7;

struct PartFindings {
  /// The worst part that is further off than its floor allows.
  std::optional<FailedPart> failed;
  double excess = 0;  ///< How many times its allowance the error of that part is.
  /// One of many parts whose values are mostly lost, even if rounding explains that.
  std::optional<FailedPart> ruined;
};

/// With a tolerance, a part fails only if it is ruined too: its own error is over a tenth, and over
/// the tolerance. `got` has the exact shape, and is finite wherever the exact values are.
PartFindings judge_parts(const Tensor& got, const ElementFloors& floors,
                         std::optional<double> tolerance);

/// How far off each element may be: the least that any part which holds it allows.
Tensor allowed_errors(const ElementFloors& floors);

}  // namespace plumb::accuracy
