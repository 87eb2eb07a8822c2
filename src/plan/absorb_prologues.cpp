// The part of BlockPlanner that makes elementwise steps the prologues of convolutions.

#include <algorithm>

#include "plan/block_planner.h"
#include "plan/choices.h"
#include "plan/fusion/prologue.h"
#include "plan/step_facts.h"

namespace plumb::plan {
namespace {

/// Whether the step reads only what no later step writes over, and so may be put off.
bool can_wait(const Step& step, const std::vector<Buffer>& buffers) {
  return std::ranges::none_of(
      step.reads, [&](BufferId id) { return buffers[id].role == Buffer::Role::Parameter; });
}

bool epilogue_loads(const Conv& conv, BufferId buffer) {
  return std::ranges::any_of(conv.epilogue.body, [&](const Instruction& line) {
    const auto* load = line.as<Instruction::Load>();
    return load && load->buffer == buffer;
  });
}

}  // namespace

void BlockPlanner::absorb_prologues(std::vector<Item>& items, rewrite::Journal& journal) {
  std::vector<int> uses(storages_.buffers().size());
  for (const Item& item : items) {
    if (item.host) {
      for (const Port& port : item.host->operands) ++uses[port.buffer];
    } else if (item.step) {
      for (const BufferId id : item.step->reads) ++uses[id];
      for (const BufferId id : item.step->writes) ++uses[id];
    }
  }
  std::map<BufferId, Item*> makers;  // In this segment, of a buffer that one other step reads.
  for (Item& item : items) {
    if (item.host) makers.clear();
    if (!item.step) continue;
    const Step& step = *item.step;
    if (step.as<Generated>() && step.writes.size() == 1 && uses[step.writes[0]] == 2)
      makers[step.writes[0]] = &item;
    const auto* conv = step.as<Conv>();
    if (conv && makers.contains(conv->x.buffer)) absorb(*makers[conv->x.buffer], item, journal);
  }
}

void BlockPlanner::absorb(Item& maker, Item& reader, rewrite::Journal& journal) {
  const std::vector<Buffer>& buffers = storages_.buffers();
  const ir::Node& node = *fusion_.groups[reader.group].anchor;
  Step& step = *reader.step;
  Conv& conv = std::get<Conv>(step.work);
  const BufferId x = conv.x.buffer;
  if (!takes_prologue(node, step.precision) || buffers[x].role != Buffer::Role::Temporary ||
      epilogue_loads(conv, x) || !can_wait(*maker.step, buffers))
    return;
  auto prologue = as_prologue(maker.step->as<Generated>()->kernel, *node.inputs[0], conv, buffers);
  const ir::Sources sources = ir::merged(maker.step->sources, step.sources);
  if (!prologue || !journal.allows(kFusePrologue, sources)) return;

  journal.record(kFusePrologue, sources);
  conv.prologue = std::get<Conv>(matrix_operands_.at(reader.group).work).prologue = prologue;
  step.sources = sources;
  list_buffers(step);
  maker.step.reset();
  reader.prologue_group = maker.group;
  storages_.forget(x);
  std::erase_if(copies_, [&](const Write& copy) { return copy.storage.buffer == x; });
}

}  // namespace plumb::plan
