#include "runtime/tools/inspect.h"

#include <algorithm>

#include "core/fail.h"
#include "plan/memory/arena.h"
#include "plan/step_facts.h"
#include "runtime/engine/engine_state.h"
#include "runtime/inputs/seeded_inputs.h"

namespace plumb {
namespace runtime {

std::vector<KernelInfo> describe_kernels(const Variant& variant, const CompiledSegment& segment,
                                         const Bindings& sizes, const backend::Launch* launch) {
  std::vector<KernelInfo> kernels;
  for (const plan::Step& step : segment.segment->steps) {
    kernels.push_back({step.name, std::string(plan::kind_of(step)), variant.labels_of(step.sources),
                       plan::narrowest_operand(step, *segment.buffers),
                       launch ? launch->tactic(static_cast<int>(kernels.size())) : "by its sizes",
                       plan::count_flops(step, sizes),
                       plan::count_bytes(step, *segment.buffers, sizes)});
  }
  return kernels;
}

KernelInfo describe_host_step(const Variant& variant, const plan::HostStep& step) {
  const std::string name = ir::name_of(step.op);
  return {.name = name, .kind = name, .sources = variant.labels_of(step.sources), .tactic = "host"};
}

}  // namespace runtime

Inspection Engine::inspect(const Shapes& shapes) const {
  backend::Device& device = state_->device();
  Inspection found{.device = fmt::format("{} ({})", options().device, device.name()),
                   .inputs = inputs(),
                   .outputs = outputs(),
                   .shapes = complete_shapes(shapes),
                   .optional_inputs = model().optional_inputs(),
                   .metadata = model().metadata(),
                   .properties = model().properties()};
  if (state_->is_reference()) return found;

  Bindings sizes;
  import::Example example{.shapes = found.shapes};
  auto variant = state_->find_variant(example, sizes);
  if (!variant && !state_->primary()) {
    found.assumptions.emplace_back("nothing yet: the model is compiled when its inputs are known");
    return found;
  }
  if (!variant) {
    example.values = [&](const std::string& name) {
      return runtime::untried_inputs(*this, found.shapes).at(name);
    };
    variant = state_->variant_for(example, sizes);
  }

  const auto queue = device.create_queue();
  plan::for_each_stage(variant->program->main(), [&](const auto& block, const plan::Stage& stage) {
    if (const auto* host = std::get_if<plan::HostStep>(&stage)) {
      if (std::holds_alternative<ir::Custom>(host->op)) {
        found.kernels.push_back(runtime::describe_host_step(*variant, *host));
      }
      return;
    }
    const auto& segment = variant->segments.at(&std::get<plan::Segment>(stage));
    std::unique_ptr<backend::Launch> launch;
    if (variant->is_settled_by_inputs(segment.symbols)) {
      launch = segment.executable->bind(*queue, sizes, state_->monitor());
      found.workspace_bytes = std::max<uint64_t>(found.workspace_bytes, launch->workspace_bytes());
    }
    found.arena_bytes = std::max<uint64_t>(
        found.arena_bytes, plan::plan_arena(*segment.segment, block.buffers, sizes).bytes);
    for (KernelInfo& kernel : runtime::describe_kernels(*variant, segment, sizes, launch.get())) {
      found.kernels.push_back(std::move(kernel));
    }
  });
  found.rewrites = variant->rewrites;
  for (const auto& guard : variant->signature.guards) {
    found.assumptions.push_back(fmt::format("{} ({})", guard.condition.str(), guard.reason));
  }
  found.weight_bytes = device.weight_bytes();
  return found;
}

}  // namespace plumb
