#pragma once

#include <functional>

#include "plan/kernel/kernel.h"

namespace plumb::plan {

/// Until finish(), indirect indices count from here, clear of any axis.
inline constexpr int kFirstIndirectId = 1000;

/// Calls `visit` on each size or index expression of the instruction.
void for_each_size(Instruction& instruction, const std::function<void(Size&)>& visit);
void for_each_size(const Instruction& instruction, const std::function<void(const Size&)>& visit);

/// Gives the kernel new axes; old axis k becomes values[k], an expression over the new ones.
void reindex(Kernel& kernel, Dims axes, std::vector<bool> reduced, const Dims& values);

/// Whether merging axes k and k + 1 would need no division anywhere.
bool merges_freely(const Kernel& kernel, int k);
/// Makes one axis of axes k and k + 1.
void merge_axes(Kernel& kernel, int k);
/// Merges all the neighbours that merge freely.
void merge_free_axes(Kernel& kernel);

/// Drops the instructions that no store needs.
void drop_unused(Kernel& kernel);

/// Once the axes are final: numbers the indirect indices, and sets per_row and stage.
void finish(Kernel& kernel);

/// The view that an address over indices_over(dims) describes, if it is linear in them.
std::optional<View> as_view(BufferId buffer, const Size& address, const Dims& dims);

}  // namespace plumb::plan
