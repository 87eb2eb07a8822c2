#pragma once

#include <functional>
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

std::vector<int> positions_where(const plan::Kernel& kernel,
                                 const std::function<bool(const Instruction&)>& test);

/// The Loads that `roots` need, short of any Reduce's result, and whose addresses need no data.
std::vector<int> direct_loads(const plan::Kernel& kernel, const std::vector<int>& roots);

/// For each instruction, whether an error of about 1e-6 in it is lost in the rounding to a half:
/// all that follows from it is continuous, and is stored as a half or is a statistic of such.
std::vector<bool> tolerates_roughness(const plan::Kernel& kernel, const Parameters& parameters);

/// The number of lanes, at most 8, that gives the narrowest contiguous access 16 bytes. If there
/// is no contiguous access, 1.
int preferred_width(const plan::Kernel& kernel, int axis, const Parameters& parameters);

/// The largest power of two, at most `limit`, known to divide `extent`.
int dividing_width(const Size& extent, int limit);

/// Applies `change` to every index expression of the instruction.
void rewrite_sizes(Instruction& instruction, const std::function<Size(const Size&)>& change);

}  // namespace plumb::backend::cuda::codegen
