#pragma once

#include <string>
#include <vector>

#include "backend/cuda/codegen/analysis.h"

namespace plumb::backend::cuda::codegen {

/// One of reduce.cuh's states. The Sum, Mean and Variance of a value share one.
struct Statistic {
  ir::ReduceKind kind = ir::ReduceKind::Sum;  ///< Never Mean.
  int operand = -1;
  int stage = 0;
  DType type = DType::F32;  ///< The operand's.
  std::vector<int> reduces;

  bool finds_position() const { return ir::gives_positions(kind); }
  std::string state_type() const;
  /// At least the state's size, and a multiple of 8 if that needs it.
  int state_bytes() const;
};

std::vector<Statistic> statistics_of(const plan::Kernel& kernel);

/// The value of a Reduce, from the state of a whole row of `count` points.
std::string reduced_value(const Instruction& reduce, const std::string& state,
                          const std::string& count);

}  // namespace plumb::backend::cuda::codegen
