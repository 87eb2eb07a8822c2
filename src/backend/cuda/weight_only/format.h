#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/tactic.h"
#include "core/integers.h"

namespace plumb::backend::cuda::weight_only {

inline constexpr int kTileColumns = 32;

/// How the weights lie on the device, for every tactic alike. format.cuh describes and reads it.
struct Format {
  const plan::MatMul* product = nullptr;
  DType activations = DType::F16;
  int bits = 4;
  int64_t terms = 0;  ///< Of each sum.
  int64_t columns = 0;
  int64_t block = 0;  ///< Terms to a scale.

  /// Of 16 terms, to a unit. A unit never straddles two blocks.
  int slices() const { return block % 32 == 0 ? 2 : 1; }
  int64_t units() const { return terms / 16 / slices(); }
  int64_t tiles() const { return divide_up(columns, kTileColumns); }
  /// Of scales and zero points, which are as precise as the activations.
  DType scale_type() const { return is_half(activations) ? DType::F16 : DType::F32; }
  /// Of the codes and their scales.
  double bytes() const;

  /// The members of format.cuh's Weights, in order.
  std::vector<PackedConstant> packed() const;
  /// Appends the pointers to those, for WEIGHT_PARAMETERS.
  void bind(std::vector<Argument>& to) const;
  /// Appends the activations' address, the elements from one row to the next, and the rows.
  void bind_rows(const Bindings& sizes, std::vector<Argument>& to) const;
  /// Defines what format.cuh takes as given, and includes it.
  std::string text() const;
};

std::optional<Format> format_of(const Problem& problem);

}  // namespace plumb::backend::cuda::weight_only
