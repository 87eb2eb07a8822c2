#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plumb/tensor.h"

/// Picks a winner from what candidates measured and computed.
namespace plumb::backend::cuda {

struct Trial {
  std::string failure;  ///< Why it did not run; else empty.
  double microseconds = 0;
  /// Of each output, the elements at some positions that are the same for every candidate.
  std::vector<Tensor> samples;
  /// Candidates of one family could share a fault, so they cannot vouch for each other.
  int family = 0;
};

/// Whether two trials computed the same but for rounding. `exact_fp32` says that nothing on the way
/// to an fp32 output is rounded to less.
bool agree(const Trial& a, const Trial& b, bool exact_fp32);

struct Verdict {
  /// The quickest that agrees with another, which is of another family if one ran. Or the only one
  /// that ran.
  std::optional<size_t> winner;
  /// The quicker ones, with which none agrees.
  std::vector<size_t> rejected;
};

Verdict judge(std::span<const Trial> trials, bool exact_fp32);

}  // namespace plumb::backend::cuda
