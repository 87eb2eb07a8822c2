#pragma once

#include <string>
#include <vector>

#include "backend/cuda/tactic.h"

namespace plumb::backend::cuda::attention {

/// One instance of a kernel template, and how its blocks divide the work.
struct Instantiation {
  std::string name;
  /// Includes the template, for an element type T.
  std::string preamble;
  std::string type;
  int threads = 0;
  /// On one multiprocessor, which bounds the registers.
  int least_blocks = 1;
  /// Of one tile.
  int rows = 0;
  int value_columns = 0;
  int shared_bytes = 0;
  /// It reads the bias as packed_bias.h lays it out.
  bool packs_bias = false;
  /// If not 0, it reads through tensor maps, this many keys at a time.
  int mapped_keys = 0;
  /// The columns of a tensor map's box.
  int panel = 64;
  /// One block on each multiprocessor takes every gridDim.x-th tile.
  bool persistent = false;
  /// The keys that one multiprocessor takes a tile through in a microsecond.
  double speed = 0;
};

std::vector<Instantiation> instantiations(const plan::Attention& work, DType type, const Gpu& gpu,
                                          bool may_pack_bias);

/// FlashAttention with one tile of rows, whose keys its warps share, if tensor cores can do the
/// work.
std::optional<Instantiation> flash_for_few_rows(const plan::Attention& work, DType type,
                                                const Gpu& gpu, int stages);

}  // namespace plumb::backend::cuda::attention
