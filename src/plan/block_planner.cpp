#include "plan/block_planner.h"

#include <algorithm>

#include "core/fail.h"
#include "core/log.h"
#include "core/text.h"
#include "plan/choices.h"
#include "plan/coordinates.h"
#include "plan/fusion/joins.h"
#include "plan/kernel/kernel_edit.h"
#include "plan/kernel/loop_order.h"
#include "plan/memory/operands.h"
#include "plan/products.h"
#include "plan/step_facts.h"

namespace plumb::plan {
namespace {

constexpr size_t kMostWordsInName = 4;

std::string name_for(const std::map<int, const ir::Node*>& nodes, const ir::Node* anchor) {
  std::vector<std::string> words;
  if (anchor) words.push_back(ir::name_of(anchor->op));
  for (const auto& [id, node] : nodes) {
    std::string word = ir::name_of(node->op);
    if (is_view(*node) || std::ranges::find(words, word) != words.end()) continue;
    if (words.size() < kMostWordsInName) words.push_back(std::move(word));
  }
  return words.empty() ? "copy" : join(words, "_");
}

/// The last view of an operator that another kernel has computed does not make this one its kernel.
ir::Sources own_sources(const ir::Node& node, const std::map<int, const ir::Node*>& computed) {
  const ir::Node& producer = producer_behind_views(*node.output());
  ir::Sources sources = node.sources;
  if (!computed.contains(producer.id)) {
    std::erase_if(sources,
                  [&](int32_t id) { return std::ranges::binary_search(producer.sources, id); });
  }
  return sources;
}

/// The type of the largest operand that is not a constant, floats first; else the result's.
DType operand_type(const Step& step, const std::vector<Buffer>& buffers, const Bindings& typical) {
  const auto weight = [&](BufferId id) {
    const Buffer& buffer = buffers[id];
    const bool read = std::ranges::binary_search(step.reads, id);
    return std::tuple(is_float(buffer.dtype), buffer.role != Buffer::Role::Constant, read,
                      buffer.count.evaluate(typical));
  };
  std::vector<BufferId> ids = step.reads;
  ids.insert(ids.end(), step.writes.begin(), step.writes.end());
  return buffers[std::ranges::max(ids, {}, weight)].dtype;
}

std::vector<std::string> disabled_tactics(const std::vector<std::string>& switches,
                                          const ir::Sources& sources,
                                          const rewrite::Journal& journal) {
  constexpr std::string_view kPrefix = "tactic:";
  std::vector<std::string> globs;
  for (const std::string& text : switches) {
    if (!text.starts_with(kPrefix)) continue;
    const size_t at = std::min(text.find('@'), text.size());
    const auto named = [&](const std::string& label) {
      return glob_match(std::string_view(text).substr(at + 1), label);
    };
    if (at == text.size() || std::ranges::any_of(journal.labels_of(sources), named)) {
      globs.push_back(text.substr(kPrefix.size(), at - kPrefix.size()));
    }
  }
  return globs;
}

}  // namespace

BlockPlanner::BlockPlanner(const ir::Graph& graph, const Options& options,
                           rewrite::Journal& journal, int& next_step_id,
                           const Surroundings& surroundings, const std::vector<StateLink>& state)
    : graph_(graph),
      options_(options),
      layouts_(graph, journal),
      precisions_(graph, options.precision, surroundings, journal),
      in_place_(find_in_place_updates(graph, state, precisions_, journal)),
      fusion_(fuse(graph, layouts_, precisions_, options.target, options.typical, journal,
                   writers_of(in_place_))),
      storages_(graph, fusion_, layouts_, precisions_, options.target, journal) {
  std::vector<Item> items = arrange_operands(journal);
  // Backwards, since it is a later kernel's load that makes an earlier one store.
  for (auto item = items.rbegin(); item != items.rend(); ++item) {
    poll(journal.monitor());
    lower(*item, journal);
  }
  if (options.target.applies_prologues) absorb_prologues(items, journal);
  assemble(std::move(items), journal, next_step_id);
  block_.buffers = storages_.buffers();
  for (Stage& stage : block_.stages) {
    auto* segment = std::get_if<Segment>(&stage);
    if (segment && options.target.has_tensor_cores) mark_joins(*segment, block_.buffers);
  }
  mark_lasting();
  describe_state();
}

std::vector<BlockPlanner::Item> BlockPlanner::arrange_operands(rewrite::Journal& journal) {
  for (const ir::Value* value : graph_.parameters()) {
    if (const std::optional<BufferId> state = place_state(block_.parameters.size())) {
      block_.parameters.push_back({*state, value->dims()});
      continue;
    }
    const Storage storage =
        storages_.declare(*value, precisions_.at_border(*value), row_major_order(value->rank()),
                          Buffer::Role::Parameter);
    block_.parameters.push_back({storage.buffer, value->dims()});
  }
  std::vector<Write> last_copies;
  for (const ir::Value* value : graph_.results()) {
    const std::optional<BufferId> state = state_buffer(block_.results.size());
    block_.results.push_back(
        {state ? *state : storages_.export_result(*value, last_copies), value->dims()});
  }

  std::vector<Item> items;
  const auto add_copies = [&](const std::vector<Write>& copies) {
    for (const Write& copy : copies) items.push_back({.copy = copy});
    copies_.insert(copies_.end(), copies.begin(), copies.end());
  };
  for (int index = 0; index < std::ssize(fusion_.groups); ++index) {
    const Group& group = fusion_.groups[index];
    if (group.kind == Group::Kind::Sealed && group.anchor->is<ir::Concat>()) {
      for (const Write& part : appended_parts(*group.anchor))
        items.push_back({.copy = part, .step = Step{.sources = group.anchor->sources}});
      continue;
    }
    std::vector<Write> copies;
    Operands operands(storages_, layouts_, precisions_, options_.target, journal, copies);
    Item item{.group = index};
    if (group.kind == Group::Kind::Host) {
      item.host = operands.host_step(*group.anchor);
      storages_.begin_segment(index + 1);
    } else if (group.kind != Group::Kind::Generated) {
      item.step = operands.step(*group.anchor);
      if (group.kind == Group::Kind::Matrix) matrix_operands_[index] = *item.step;
    }
    add_copies(copies);
    items.push_back(std::move(item));
  }
  add_copies(last_copies);
  return items;
}

void BlockPlanner::lower(Item& item, rewrite::Journal& journal) {
  if (item.host) return;
  if (item.group >= 0 && fusion_.groups[item.group].kind == Group::Kind::Sealed) {
    const ir::Node& node = *fusion_.groups[item.group].anchor;
    item.step->name = ir::name_of(node.op);
    item.step->sources = node.sources;
    list_buffers(*item.step);
    if (node.is<ir::Recurrent>()) journal.record(kFuseRecurrence, node.sources);
    return;
  }

  std::vector<Write> writes = item.copy ? std::vector{*item.copy} : storages_.writes(item.group);
  std::erase_if(writes, [](const Write& write) { return is_empty(write.value->dims()); });
  if (writes.empty()) {
    item.step.reset();
    return;
  }
  Lowering lowering(
      fusion_, item.group, [&](const ir::Value& value) { return storages_.for_load(value); },
      writes[0].value->dims());
  lowering.match_statistics_to(writes, storages_.buffers());
  for (const Write& write : writes) {
    lowering.write(write);
    const std::string_view reason = precisions_.kept_wide(*write.value);
    if (!reason.empty() && !is_half(storages_.buffers()[write.storage.buffer].dtype)) {
      journal.record(kKeepWide, write.value->producer->sources, std::string(reason));
    }
    if (!layouts_.is_row_major(*write.value)) {
      journal.record(kFollowLayout, write.value->producer->sources);
    }
  }
  item.step = with_kernel(item.step.value_or(Step{}), lowering, storages_.buffers());
  if (item.step->sources.empty()) item.step->sources = writes[0].value->producer->sources;
}

Step BlockPlanner::with_kernel(Step step, Lowering& lowering,
                               const std::vector<Buffer>& buffers) const {
  Kernel& kernel = lowering.kernel();
  const ir::Node* anchor = nullptr;
  for (const auto& [id, node] : lowering.nodes()) {
    step.sources = ir::merged(step.sources, own_sources(*node, lowering.nodes()));
    if (is_product(*node)) anchor = node;
  }
  step.name = name_for(lowering.nodes(), anchor);

  drop_unused(kernel);
  if (auto* product = std::get_if<MatMul>(&step.work)) {
    fit_epilogue(*product, std::move(kernel));
    finish(product->epilogue);
  } else if (auto* conv = std::get_if<Conv>(&step.work)) {
    finish(kernel);
    conv->epilogue = std::move(kernel);
  } else {
    choose_loop_order(kernel, options_.typical);
    finish(kernel);
    step.work = Generated{std::move(kernel)};
  }
  list_buffers(step);
  if (step.as<Generated>()) step.precision = operand_type(step, buffers, options_.typical);
  return step;
}

void BlockPlanner::assemble(std::vector<Item> items, rewrite::Journal& journal, int& next_step_id) {
  std::vector<Stage>& stages = block_.stages;
  for (Item& item : items) {
    if (item.host) {
      const ir::Node& node = *fusion_.groups[item.group].anchor;
      for (const auto& region : node.regions) {
        item.host->regions.push_back(
            BlockPlanner(*region, options_, journal, next_step_id, precisions_.around(node))
                .take_block());
      }
      for (const Port& port : item.host->results) {
        writers_[port.buffer] = {static_cast<int>(stages.size()), 0};
      }
      stages.emplace_back(std::move(*item.host));
    } else if (item.step) {
      if (stages.empty() || !std::holds_alternative<Segment>(stages.back())) {
        stages.emplace_back(Segment{});
      }
      std::vector<Step>& steps = std::get<Segment>(stages.back()).steps;
      const Position position{static_cast<int>(stages.size()) - 1, static_cast<int>(steps.size())};
      for (const BufferId id : item.step->writes) writers_[id] = position;
      positions_[item.group] = positions_[item.prologue_group] = position;
      Step& step = steps.emplace_back(std::move(*item.step));
      step.id = next_step_id++;
      step.name += fmt::format("_{}", step.id);
      step.disabled_tactics = disabled_tactics(options_.disable, step.sources, journal);
    }
  }
}

void BlockPlanner::mark_lasting() {
  const auto keep = [&](BufferId id) {
    Buffer::Role& role = block_.buffers[id].role;
    if (role == Buffer::Role::Temporary) role = Buffer::Role::Lasting;
  };
  for (int index = 0; index < std::ssize(block_.stages); ++index) {
    if (const auto* host = std::get_if<HostStep>(&block_.stages[index])) {
      for (const Port& port : host->operands) keep(port.buffer);
      for (const Port& port : host->results) keep(port.buffer);
      continue;
    }
    for (const Step& step : std::get<Segment>(block_.stages[index]).steps) {
      for (const BufferId id : step.reads) {
        const auto writer = writers_.find(id);
        if (writer != writers_.end() && writer->second.stage != index) keep(id);
      }
    }
  }
}

}  // namespace plumb::plan
