#pragma once

#include <optional>

#include "backend/cuda/codegen/epilogue.h"
#include "backend/cuda/matrix/product.h"
#include "backend/cuda/matrix/prologue.h"

namespace plumb::backend::cuda::matrix {

/// What an epilogue asks of the kernel around it.
struct Demands {
  int reductions = 0;
  int input_registers = 0;     ///< For one run of eight columns.
  int constant_registers = 0;  ///< The same.
  int instructions = 0;        ///< For one element, roughly.
  int traffic_bytes = 0;       ///< Loaded and stored for one element.
  bool unaligned = false;      ///< Long rows of a result start where no wide store can.
  bool pairs_runs = false;     ///< It moves only bytes, so a lane can take two runs in one access.
  /// An input that is a matrix of the product's rows and columns, which a tensor map can describe.
  std::optional<Product::Operand> residual;
  DType residual_type = DType::F16;
};

/// What a step's tactics have in common, whatever their main loop.
struct Family {
  Family(const Problem& problem, Product described);

  /// An unaligned tile is finished by element, and any other in runs of eight columns.
  const codegen::Epilogue& epilogue_for(bool unaligned) const {
    return unaligned ? *by_element : epilogue;
  }

  Gpu gpu;
  Product product;
  codegen::Epilogue epilogue;
  Demands demands;
  std::optional<codegen::Epilogue> by_element;
  std::optional<codegen::Epilogue> in_pairs;
  std::optional<Prologue> prologue;  ///< If the product has one that does more than copy.
};

}  // namespace plumb::backend::cuda::matrix
