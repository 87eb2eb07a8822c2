#pragma once

#include <optional>

#include "backend/cuda/mma/layout.h"

namespace plumb::backend::cuda::mma {

/// One instance of the template.
struct Instantiation {
  const Family& family;
  Config config;
  Layout layout;

  const codegen::Epilogue& epilogue() const {
    return layout.paired ? family.in_pairs.value() : family.epilogue_for(layout.unaligned);
  }
  /// Patches never span images, and neither do tiles that are reduced.
  bool is_batched() const { return config.gather == Gather::Patch || family.product.is_batched(); }
};

/// How an instance runs at given sizes. tiles.cuh's Sizes explains what it shares with this.
struct Schedule {
  int64_t batches = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_tiles = 0;
  int64_t column_tiles = 0;
  int64_t steps = 0;
  int64_t splits = 1;
  int64_t share = 0;

  int64_t tiles() const { return batches * row_tiles * column_tiles; }
};

/// Nothing if the instance cannot run at these sizes.
std::optional<Schedule> schedule(const Instantiation& instance, const Bindings& sizes);

/// The members of tiles.cuh's Sizes, in their order.
std::vector<Argument> size_words(const Instantiation& instance, const Schedule& schedule,
                                 const Bindings& sizes);

/// `words` become constants of the program if `is_static`, and else say how many parameters it has.
Source write_source(const Instantiation& instance, const std::vector<Argument>& words,
                    bool is_static);

double estimate_microseconds(const Instantiation& instance, const Schedule& schedule,
                             const Bindings& sizes);

}  // namespace plumb::backend::cuda::mma
