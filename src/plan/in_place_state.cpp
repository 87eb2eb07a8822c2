// The part of BlockPlanner that gives state one buffer for its parameter and its result.

#include <algorithm>

#include "plan/block_planner.h"
#include "plan/coordinates.h"

namespace plumb::plan {

std::optional<BufferId> BlockPlanner::place_state(size_t parameter) {
  const auto update = std::ranges::find(
      in_place_, parameter, [](const InPlaceUpdate& one) { return one.link.parameter; });
  if (update == in_place_.end()) return std::nullopt;
  const ir::Value& old = *graph_.parameters()[parameter];
  const auto& [dtype, order] = update->format;
  if (!update->writer) return storages_.declare(old, dtype, order, Buffer::Role::Parameter).buffer;

  const ir::Value& written = *update->writer->output();
  const bool appends = update->writer->is<ir::Concat>();
  const BufferId buffer =
      storages_
          .declare(written, dtype, appends ? order : row_major_order(written.rank()),
                   Buffer::Role::Parameter)
          .buffer;
  storages_.locate(old, {buffer, dense_address(old.dims(), order)});
  return buffer;
}

std::optional<BufferId> BlockPlanner::state_buffer(size_t result) const {
  for (const InPlaceUpdate& update : in_place_) {
    if (update.link.result == result) return block_.parameters[update.link.parameter].buffer;
  }
  return std::nullopt;
}

/// Each part after the first goes to its own region of the buffer.
std::vector<Write> BlockPlanner::appended_parts(const ir::Node& concat) const {
  std::vector<Write> parts = regions_of(concat, storages_.find(*concat.output()).value());
  std::erase_if(parts, [&](const Write& part) { return part.value == concat.inputs[0]; });
  return parts;
}

void BlockPlanner::describe_state() {
  for (const InPlaceUpdate& update : in_place_) {
    InPlaceState& state = block_.in_place.emplace_back(
        InPlaceState{update.link, update.format, update.writer && update.writer->is<ir::Concat>()});
    const auto writer = writers_.find(block_.parameters[update.link.parameter].buffer);
    const DType declared = graph_.parameters()[update.link.parameter]->dtype();
    if (writer == writers_.end() || update.format.dtype != DType::F16 || declared == DType::F16)
      continue;
    const auto [stage, step] = writer->second;
    state.narrowing_step = std::get<Segment>(block_.stages[stage]).steps[step].id;
  }
}

}  // namespace plumb::plan
