#include "runtime/engine/state_copies.h"

#include <algorithm>

#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"
#include "plan/kernel/loop_order.h"
#include "plan/precision/precision.h"
#include "plan/step_facts.h"

namespace plumb::runtime {
namespace {

constexpr int64_t kTypicalStateExtent = 16;

/// Fills in the buffers and the step, and gives typical sizes.
Bindings plan_state_copy(StateCopy& copy) {
  using plan::Instruction;
  using Role = plan::Buffer::Role;
  const auto& [from, to, gathered_axis] = copy.kind;
  const int rank = static_cast<int>(to.order.size());
  Dims dims;
  for (int axis = 0; axis < rank; ++axis) dims.push_back(Size::symbol(axis, "extent"));
  Dims source_dims = dims;
  Dims source_at = indices_over(dims);
  plan::Kernel kernel{dims, std::vector<bool>(rank)};
  std::vector<int> indirects;
  Size rows = 0;
  if (gathered_axis) {
    const int axis = *gathered_axis;
    rows = dims[axis];
    source_dims[axis] = Size::symbol(rank, "rows", {1, kMaxExtent});
    kernel.body.push_back({Instruction::Load{StateCopy::kRows, source_at[axis]}, DType::I64});
    kernel.body.push_back(
        {Instruction::Indirect{plan::kFirstIndirectId, source_dims[axis]}, DType::I64, {0}});
    source_at[axis] = Size::index(plan::kFirstIndirectId, source_dims[axis]);
    indirects = {1};
  }
  const DType type = plan::compute_type(from.dtype);
  const Size source = plan::dense_address(source_dims, from.order).with_indices(source_at);
  const int load = static_cast<int>(kernel.body.size());
  kernel.body.push_back({Instruction::Load{StateCopy::kFrom, source}, type, indirects});
  kernel.body.push_back(
      {Instruction::Store{StateCopy::kTo, plan::dense_address(dims, to.order)}, type, {load}});

  Bindings typical(rank + 1, kTypicalStateExtent);
  plan::choose_loop_order(kernel, typical);
  plan::finish(kernel);
  copy.buffers = {{Role::Parameter, from.dtype, product(source_dims)},
                  {Role::Parameter, to.dtype, product(dims)},
                  {Role::Parameter, DType::I64, rows}};
  plan::Step& step = copy.segment.steps.emplace_back(plan::Step{
      .work = plan::Generated{std::move(kernel)}, .name = "copy_state", .precision = to.dtype});
  plan::list_buffers(step);
  return typical;
}

}  // namespace

const StateCopy& StateCopies::get(const StateCopy::Kind& kind, backend::Device& device,
                                  int overflow_limit, const Monitor& monitor) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(copies_, kind, &StateCopy::kind);
    if (found != copies_.end()) return *found;
  }
  // Two threads may both compile it, which does no harm.
  std::list<StateCopy> made;
  StateCopy& copy = made.emplace_back(StateCopy{kind});
  const Bindings typical = plan_state_copy(copy);
  const backend::Unit unit{&copy.buffers, &copy.segment, overflow_limit};
  copy.compiled = std::move(compile_segments({&unit, 1}, device, typical, monitor)[0]);
  const std::scoped_lock lock(mutex_);
  copies_.splice(copies_.end(), made);
  return copy;
}

plan::StateFormat declared_format(DType dtype, size_t rank) {
  return {dtype, plan::row_major_order(static_cast<int>(rank))};
}

}  // namespace plumb::runtime
