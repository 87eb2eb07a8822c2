#pragma once

#include <optional>

#include "backend/cuda/codegen/epilogue.h"
#include "backend/cuda/hopper/layout.h"

namespace plumb::backend::cuda::hopper {

/// One instance of the template. What it refers to is shared by all those of a step.
struct Instantiation {
  const Gpu& gpu;
  const Product& product;
  const codegen::Epilogue& epilogue;
  const Demands& demands;
  Config config;
  Layout layout;
  const matrix::Prologue* prologue = nullptr;  ///< If `config` transforms.

  /// Patches never span images, and neither do tiles that are reduced.
  bool is_batched() const { return config.gather == Gather::Patch || product.is_batched(); }
};

/// How an instance runs at given sizes. tiles.cuh's Sizes explains what it shares with this.
struct Schedule {
  int64_t batches = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_tiles = 0;
  int64_t row_units = 0;
  int64_t column_units = 0;
  int64_t steps = 0;
  int64_t chunks = 0;
  int64_t clusters = 0;  ///< 0 if there is nothing to compute.
  int64_t a_depth = 0;
  int64_t b_depth = 0;
  bool b_stays = false;
  int64_t shared_bytes = 0;

  int64_t units() const { return row_units * column_units; }
};

/// Nothing if the instance cannot run at these sizes.
std::optional<Schedule> schedule(const Instantiation& instance, const Bindings& sizes);

/// Whether wgmma takes its operands, in their types and layouts.
bool has_instruction_for(const Product& product);
Source write_source(const Instantiation& instance);

/// Without its source.
KernelLaunch prepare_launch(const Instantiation& instance, const Schedule& schedule,
                            const Bindings& sizes);

double estimate_microseconds(const Instantiation& instance, const Schedule& schedule,
                             const Bindings& sizes);
/// The members of the cost::CostInputs that the estimate is made from, in their order.
std::vector<double> list_cost_inputs(const Instantiation& instance, const Schedule& schedule,
                                     const Bindings& sizes);

}  // namespace plumb::backend::cuda::hopper
