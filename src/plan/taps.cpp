// The part of BlockPlanner that finds source tensors in a finished plan.

#include <algorithm>
#include <limits>

#include "plan/block_planner.h"
#include "plan/coordinates.h"
#include "plan/fusion/prologue.h"
#include "plan/step_facts.h"

namespace plumb::plan {
namespace {

using ir::ReduceKind;
using ir::ScalarOp;

/// Above every id of the program, so a fault is reported for the step that the tap repeats.
constexpr int kTapStepId = 1 << 30;

/// A value that a tap needs was optimised away.
struct NotStored {};

/// Makes the lowering, whose axes are the value's dims, store the TapStatistics of that value.
/// Its sums are of type `summed`.
void store_statistics(Lowering& lowering, const ir::Value& value, DType summed, BufferId output) {
  // The extra axis keeps this a reduction when the value has one element.
  Kernel& kernel = lowering.kernel();
  if (value.count() == 1) kernel.axes.emplace_back(2);
  kernel.reduced.assign(kernel.axes.size(), true);

  const DType type =
      value.dtype() == DType::F64 || !is_float(value.dtype()) ? DType::F64 : DType::F32;
  const int x = lowering.convert(lowering.element(value, indices_over(value.dims())), type);
  const int is_nan = lowering.apply(ScalarOp::IsNan, {x});
  const int is_inf = lowering.apply(ScalarOp::IsInf, {x});
  const int skipped = lowering.apply(ScalarOp::Or, {is_nan, is_inf});
  const auto finite_or = [&](double fill) {
    return lowering.apply(ScalarOp::Select, {skipped, lowering.literal(type, fill), x});
  };
  const auto store = [&](TapStatistic slot, int result) {
    lowering.add({Instruction::Store{output, static_cast<int64_t>(slot)},
                  DType::F64,
                  {lowering.convert(result, DType::F64)}});
  };
  const auto reduce = [&](TapStatistic slot, ReduceKind kind, int arg) {
    int result = lowering.add({Instruction::Reduce{kind}, kernel.body[arg].type, {arg}});
    if (kind == ReduceKind::Sum && value.count() == 1) {
      result = lowering.apply(ScalarOp::Div, {result, lowering.literal(kernel.body[arg].type, 2)});
    }
    store(slot, result);
  };
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const int wide = lowering.convert(finite_or(0), summed);
  const DType counted = value.count().bounds().hi <= INT32_MAX ? DType::I32 : DType::I64;
  store(kCount, lowering.add({Instruction::IndexValue{value.count()}, DType::I64}));
  reduce(kNans, ReduceKind::Sum, lowering.convert(is_nan, counted));
  reduce(kInfs, ReduceKind::Sum, lowering.convert(is_inf, counted));
  reduce(kMin, ReduceKind::Min, finite_or(kInfinity));
  reduce(kMax, ReduceKind::Max, finite_or(-kInfinity));
  reduce(kSum, ReduceKind::Sum, wide);
  reduce(kSquares, ReduceKind::Sum, lowering.apply(ScalarOp::Mul, {wide, wide}));
}

/// Whether a temporary still has its place in the arena when the step at `position` ends.
bool is_in_use(const Block& block, BufferId buffer, const Position& position) {
  const auto* segment = std::get_if<Segment>(&block.stages[position.stage]);
  const auto uses = [&](const Step& step) {
    return std::ranges::binary_search(step.reads, buffer) ||
           std::ranges::binary_search(step.writes, buffer);
  };
  return segment && std::ranges::any_of(std::span(segment->steps).subspan(position.step), uses);
}

}  // namespace

std::optional<Storage> BlockPlanner::stored_view(const ir::Value& value) const {
  const ir::Node& node = *value.producer;
  if (!is_view(node)) {
    const bool placed = fusion_.of(value).group >= 0 || node.is<ir::Parameter>();
    return placed ? storages_.find(value) : std::nullopt;
  }
  const auto operand = stored_view(*node.inputs[0]);
  return operand ? std::optional(Storages::through(node, *operand)) : std::nullopt;
}

/// A value that equals no source tensor, such as merged Q, K and V, is given as its views that do.
void BlockPlanner::expose(const ir::Value& value, const Storage& storage,
                          std::vector<Exposure>& found) const {
  const auto writer = writers_.find(storage.buffer);
  if (writer == writers_.end()) return;
  if (!value.names.empty()) {
    found.push_back({value.names, writer->second, storage.buffer, value.dims(), storage.address});
    return;
  }
  for (const ir::Node* user : value.users) {
    if (is_view(*user)) expose(*user->output(), Storages::through(*user, storage), found);
  }
}

std::vector<Exposure> BlockPlanner::exposures() const {
  std::vector<Exposure> found;
  for (const ir::Node& node : graph_.nodes()) {
    for (const ir::Value* value : node.outputs) {
      if (is_view(node) || is_empty(value->dims())) continue;
      if (const auto storage = stored_view(*value)) expose(*value, *storage, found);
    }
  }
  for (const Write& copy : copies_) {
    const ir::Node& node = *copy.value->producer;
    if (!node.is<ir::Parameter>() && !node.is<ir::Literal>())
      expose(*copy.value, copy.storage, found);
  }
  for (const Write& region : storages_.regions()) {
    const size_t first = found.size();
    expose(*region.value, region.storage, found);
    for (Exposure& exposure : std::span(found).subspan(first))
      exposure.after = positions_.at(fusion_.of(*region.value).group);
  }
  std::ranges::stable_sort(found, {}, &Exposure::after);
  std::set<std::string> seen;
  std::erase_if(found, [&](const Exposure& e) { return !seen.insert(e.names.front()).second; });
  return found;
}

/// Later groups may write other regions of a Concat's buffer, by when a tap's other operands would
/// be gone. So the writers after `latest_group` do not count.
std::optional<Position> BlockPlanner::last_writer(BufferId buffer, int latest_group) const {
  const auto last = writers_.find(buffer);
  if (last == writers_.end()) return std::nullopt;
  const auto limit = positions_.find(latest_group);
  const auto is_region = [&](const Write& region) { return region.storage.buffer == buffer; };
  if (latest_group < 0 || limit == positions_.end() ||
      std::ranges::none_of(storages_.regions(), is_region))
    return last->second;
  return std::min(last->second, limit->second);
}

std::optional<Tap> BlockPlanner::tap(const ir::Value& value, bool statistics_only) const {
  Tap tap{.buffers = block_.buffers, .stored = stored_view(value).has_value()};
  const auto add_buffer = [&](Buffer buffer) {
    tap.buffers.push_back(std::move(buffer));
    return static_cast<BufferId>(tap.buffers.size()) - 1;
  };
  const ir::Value* copied = nullptr;  // The value whose storage is the tap's own.
  const int group = tap.stored ? -1 : fusion_.of(value).group;
  int latest_group = group;
  const Lowering::Locate locate = [&](const ir::Value& loaded) -> Storage {
    if (&loaded == copied) return {tap.output.buffer, row_major_address(value.dims())};
    const Placement& placement = fusion_.of(loaded);
    latest_group = std::max(latest_group, placement.assembled_by.value_or(placement.group));
    if (const auto storage = storages_.find(loaded)) return *storage;
    if (!loaded.constant()) throw NotStored{};
    return {add_buffer({Buffer::Role::Constant, precisions_.stored(loaded), loaded.count(),
                        *loaded.constant()}),
            row_major_address(loaded.dims())};
  };
  const auto add_step = [&](Step step, Lowering& lowering) {
    Step& added =
        tap.segment.steps.emplace_back(with_kernel(std::move(step), lowering, tap.buffers));
    added.name = "tap_" + added.name;
    added.id = kTapStepId;
  };

  try {
    if (group >= 0 || !statistics_only) {
      tap.output = {add_buffer({Buffer::Role::Result, compute_type(value.dtype()), value.count()}),
                    value.dims()};
      Lowering lowering(fusion_, group, locate, value.dims());
      if (group >= 0) lowering.match_statistics_to(storages_.writes(group), storages_.buffers());
      lowering.write({&value, {tap.output.buffer, row_major_address(value.dims())}});
      const auto matrix = matrix_operands_.find(group);
      Step step = matrix == matrix_operands_.end() ? Step{} : matrix->second;
      if (auto* conv = std::get_if<Conv>(&step.work); conv && conv->prologue) {
        const Buffer scratch = tap.buffers[conv->x.buffer];
        move_scratch(*conv, add_buffer({Buffer::Role::Result, scratch.dtype, scratch.count}));
      }
      add_step(std::move(step), lowering);
    }
    if (statistics_only) {
      // Read as it stands, a member's view would lead back to the member.
      ir::Node stand_in{.op = ir::Parameter{value.type}};
      ir::Value written{.id = value.id, .type = value.type, .producer = &stand_in};
      if (group >= 0) copied = &written;
      const BufferId output = add_buffer({Buffer::Role::Result, DType::F64, kTapStatistics});
      Lowering lowering(fusion_, -1, locate, value.dims());
      // No sum of squares of fp16 values overflows fp32.
      const bool narrow = tap.stored && tap.buffers[stored_view(value)->buffer].dtype == DType::F16;
      store_statistics(lowering, group >= 0 ? written : value, narrow ? DType::F32 : DType::F64,
                       output);
      add_step({}, lowering);
      tap.output = {output, {kTapStatistics}};
    }
  } catch (const NotStored&) {
    return std::nullopt;
  }

  // What lies in the arena is read as soon as all of it is there; anything else outlasts the block.
  bool reads_arena = false;
  for (const BufferId id : tap.segment.steps.front().reads) {
    reads_arena |= tap.buffers[id].role == Buffer::Role::Temporary;
    if (const std::optional<Position> writer = last_writer(id, latest_group))
      tap.after = std::max(tap.after.value_or(Position{}), *writer);
  }
  if (!reads_arena) tap.after.reset();
  // The first part of a Concat that is written in place may be gone before the last is made.
  const auto is_gone = [&](BufferId id) {
    return tap.buffers[id].role == Buffer::Role::Temporary && !is_in_use(block_, id, *tap.after);
  };
  if (tap.after && std::ranges::any_of(tap.segment.steps.front().reads, is_gone))
    return std::nullopt;
  return tap;
}

}  // namespace plumb::plan
