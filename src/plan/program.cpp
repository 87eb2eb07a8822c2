#include "plan/program.h"

#include <algorithm>

#include "ir/builder.h"
#include "plan/block_planner.h"

namespace plumb::plan {
namespace {

/// Each element of a concatenation tests every part, and each part is a kernel parameter.
constexpr size_t kMostConcatParts = 8;

void nest_long_concats(ir::Graph& graph) {
  std::vector<ir::Node*> concats;
  for (ir::Node& node : graph.nodes()) {
    for (const auto& region : node.regions) nest_long_concats(*region);
    if (node.is<ir::Concat>() && node.inputs.size() > kMostConcatParts) concats.push_back(&node);
  }
  for (ir::Node* node : concats) {
    ir::Builder builder(graph, node, node->sources);
    std::vector<ir::Value*> parts = node->inputs;
    while (parts.size() > 1) {
      std::vector<ir::Value*> joined;
      for (auto first = parts.begin(); first != parts.end();) {
        const auto last = first + std::min<ptrdiff_t>(kMostConcatParts, parts.end() - first);
        joined.push_back(builder.concat({first, last}, node->as<ir::Concat>()->axis));
        first = last;
      }
      parts = std::move(joined);
    }
    graph.replace(node->output(), parts[0]);
    graph.erase(node);
  }
}

}  // namespace

Program::Program(std::unique_ptr<ir::Graph> graph, Options options, rewrite::Journal& journal)
    : graph_(std::move(graph)), options_(std::move(options)) {
  nest_long_concats(*graph_);
  int next_step_id = 0;
  planner_ = std::make_unique<BlockPlanner>(*graph_, options_, journal, next_step_id);
}

Program::~Program() = default;

const Block& Program::main() const { return planner_->block(); }

std::vector<Exposure> Program::exposures() const { return planner_->exposures(); }

std::optional<Tap> Program::tap(const std::string& name, bool statistics_only) const {
  for (const ir::Node& node : graph_->nodes()) {
    for (const ir::Value* value : node.outputs) {
      if (std::ranges::find(value->names, name) != value->names.end()) {
        return planner_->tap(*value, statistics_only);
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
