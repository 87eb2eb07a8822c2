#include "plan/program.h"

#include <algorithm>

#include "plan/block_planner.h"
#include "plan/fusion/prepare.h"
#include "plan/precision/split_products.h"

namespace plumb::plan {
namespace {

const ir::Value* find_value(const ir::Graph& graph, std::vector<std::string> ir::Value::* names,
                            const std::string& name) {
  for (const ir::Node& node : graph.nodes()) {
    for (const ir::Value* value : node.outputs) {
      if (std::ranges::count(value->*names, name) > 0) return value;
    }
  }
  return nullptr;
}

}  // namespace

Program::Program(std::unique_ptr<ir::Graph> graph, Options options, rewrite::Journal& journal)
    : graph_(std::move(graph)), options_(std::move(options)) {
  prepare(*graph_, options_.target, journal);
  if (options_.target.has_tensor_cores) split_products(*graph_, options_.precision, journal);
  int next_step_id = 0;
  planner_ = std::make_unique<BlockPlanner>(*graph_, options_, journal, next_step_id,
                                            Surroundings{}, options_.state);
}

Program::~Program() = default;

const Block& Program::main() const { return planner_->block(); }

std::vector<Exposure> Program::exposures() const { return planner_->exposures(); }

std::optional<Tap> Program::tap(const std::string& name, bool statistics_only) const {
  const ir::Value* same = find_value(*graph_, &ir::Value::names, name);
  const ir::Value* value =
      same || statistics_only ? same : find_value(*graph_, &ir::Value::names_with_other_sign, name);
  std::optional<Tap> tap = value ? planner_->tap(*value, statistics_only) : std::nullopt;
  if (!tap) return tap;
  tap->has_other_sign = !same;
  tap->declared = same ? value->dtype() : value->dtype() == DType::U8 ? DType::I8 : DType::U8;
  return tap;
}

void for_each_stage(const Block& block,
                    const std::function<void(const Block&, const Stage&)>& visit) {
  for (const Stage& stage : block.stages) {
    visit(block, stage);
    if (const auto* host = std::get_if<HostStep>(&stage)) {
      for (const Block& region : host->regions) for_each_stage(region, visit);
    }
  }
}

}  // namespace plumb::plan
