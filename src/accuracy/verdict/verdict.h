#pragma once

#include <map>
#include <string>
#include <vector>

#include "accuracy/verdict/evaluation.h"
#include "plumb/accuracy.h"

namespace plumb::accuracy {

inline bool any_set(const Limits& limits) { return limits.tolerance || limits.atol || limits.rtol; }

/// Compares a whole tensor, and decides by the limits or, if none is set, by the floor.
Comparison assess(const Tensor& got, const Tensor& exact, const Limits& limits, const Floor& floor);

/// The error in units of its floor, by the worse of the two measures.
double floor_ratio(const Comparison& comparison);

/// Whether the exact values cancel to zero, but for the rounding of the reference itself. No error
/// is small beside zero, so such a tensor is held to its floor alone.
bool cancels_to_zero(const Comparison& comparison);

/// "index 4 of axis 1 (the worst of 80) has an error of 1.00e+00, where its own floor is 2.1e-03".
std::string describe(const FailedPart& part);

/// Why a tensor that has not failed has not been shown to be right either.
struct Doubt {
  InconclusiveCause cause = InconclusiveCause::HighFloor;
  std::string reason;  ///< With what to do about it.
  /// Whether only the inputs are at fault, so that other inputs may settle the matter.
  bool is_of_inputs = false;
};

/// The doubt, if any, about a tensor that kept to its limits or its floor. `unit` is the relative
/// error of one rounding of the tensor.
std::optional<Doubt> doubt_about(const Comparison& comparison, const Limits& limits, double unit);

enum class Inputs : bool { Given, Seeded };

struct Verdict {
  /// Here a tensor that is in doubt counts as passed. reported() has what users see.
  std::map<std::string, Comparison> tensors;
  std::vector<Tie> ties;
  std::map<std::string, Doubt> doubts;

  /// Whether no tensor failed. There may be doubts.
  bool passed() const;
  /// The largest of the float tensors'.
  double error() const;
  double l2_error() const;
  /// The first reason for failing, or nothing.
  std::string failure() const;
  /// The same, or else that the precision ruins a tensor: what explain and reduce look into.
  std::string fault() const;
  bool has_fault() const { return !fault().empty(); }

  /// The tensors with their doubts. An empty output is the right answer to inputs that were given.
  std::map<std::string, Comparison> reported(Inputs inputs) const;
};

CheckVerdict verdict_of(const Comparison& reported);
CheckVerdict verdict_of(const std::map<std::string, Comparison>& reported);
/// Failed is worse than Inconclusive.
CheckVerdict worse_of(CheckVerdict a, CheckVerdict b);

/// Whether `a` is a worse result than `b`.
bool is_worse(const Comparison& a, const Comparison& b);

}  // namespace plumb::accuracy
