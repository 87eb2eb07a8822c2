#include "plan/program.h"

#include <algorithm>

#include "plan/block_planner.h"
#include "plan/fusion/prepare.h"
#include "plan/precision/split_products.h"

namespace plumb::plan {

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
  for (const ir::Node& node : graph_->nodes()) {
    for (const ir::Value* value : node.outputs) {
      if (std::ranges::find(value->names, name) != value->names.end()) {
        std::optional<Tap> tap = planner_->tap(*value, statistics_only);
        if (tap) tap->declared = value->dtype();
        return tap;
      }
    }
  }
  return std::nullopt;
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
