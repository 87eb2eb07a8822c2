#pragma once

#include <string>

#include "backend/cuda/codegen/program.h"

namespace plumb::backend::cuda::matrix {

/// A Conv's prologue, as CUDA text that follows the epilogue's. It defines:
///
///     #define PROLOGUE_PARAMETERS      // As the epilogue's.
///     #define PROLOGUE_ARGUMENTS
///     struct Prologue {
///       static constexpr bool kByImage;   // Whether the factors differ between images,
///       static constexpr bool kConstant;  // and whether they may be loaded before grid_wait().
///       using Vector = Pack<T, 8>;        // Eight channels of a pixel.
///       struct Factors;                   // All else that those need.
///       Factors factors(idx image, idx channel) const;
///       Vector apply(const Factors&, const Vector&, u32& peak_rank) const;
///       mutable Watch<limit> watch;       // For the caller to show the ranks to.
///     };
class Prologue {
 public:
  Prologue(const Problem& problem, const plan::Prologue& planned);

  const std::string& text() const { return text_; }
  /// The size of Factors: an odd number of 16 bytes, so that neighbours lie in different banks.
  int factor_bytes() const { return factor_bytes_; }

  bool needs_wide(const Bindings& sizes) const { return parameters_.needs_wide(sizes); }
  /// Appends the values of PROLOGUE_PARAMETERS.
  void bind(const Bindings& sizes, std::vector<Argument>& to) const {
    parameters_.bind(sizes, false, to);
  }

 private:
  codegen::Parameters parameters_;
  int factor_bytes_ = 0;
  std::string text_;
};

}  // namespace plumb::backend::cuda::matrix
