#pragma once

#include <vector>

#include "backend/cuda/codegen/program.h"

/// Facts about a kernel's body that every schedule asks for.
namespace plumb::backend::cuda::codegen {

using plan::Instruction;

/// A Load or a Store.
struct MemoryAccess {
  plan::BufferId buffer = -1;
  Size offset;
  bool is_store = false;
  bool per_row = false;
};
std::vector<MemoryAccess> accesses_of(const plan::Kernel& kernel);

/// The positions of the Stores that are made once per row, or of the others.
std::vector<int> stores_of(const plan::Kernel& kernel, bool per_row);

/// The Loads that `roots` need, short of any Reduce's result, and whose addresses need no data.
std::vector<int> direct_loads(const plan::Kernel& kernel, const std::vector<int>& roots);

/// For each instruction, whether an error of about 1e-6 in it is lost in a later rounding: all that
/// follows from it is continuous, and is stored as a half, is a statistic of such, or is quantised
/// by a reciprocal_scale().
std::vector<bool> tolerates_roughness(const plan::Kernel& kernel, const Parameters& parameters);

/// The number of lanes that gives the narrowest contiguous access 16 bytes: at most 8, unless an
/// elementwise kernel moves nothing but codes. If there is no contiguous access, 1.
int preferred_width(const plan::Kernel& kernel, int axis, const Parameters& parameters);

/// The largest power of two, at most `limit`, known to divide `extent`.
int dividing_width(const Size& extent, int limit);

}  // namespace plumb::backend::cuda::codegen
