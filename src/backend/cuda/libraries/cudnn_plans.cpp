#include "backend/cuda/libraries/cudnn_plans.h"

#include <fmt/format.h>

#include <algorithm>

namespace plumb::backend::cuda::cudnn {
namespace {

/// Sizes that vary without end would otherwise fill the GPU with code.
constexpr size_t kMostCompiledPlans = 256;

std::string key_of(const Operand& operand) {
  return fmt::format(" {}[{}][{}]%{}", to_string(operand.dtype), fmt::join(operand.dims, ","),
                     fmt::join(operand.strides, ","), operand.alignment());
}

/// Everything that describe() puts in the operation graph, and the algorithm.
std::string key_of(const Request& request, const std::string& algorithm) {
  std::string key = fmt::format("cudnn plan {};{}", algorithm, request.relu ? " relu" : "");
  for (const Operand& input : request.inputs) key += key_of(input);
  if (request.bias) key += " bias" + key_of(*request.bias);
  if (request.residual) key += " residual" + key_of(*request.residual);
  key += " output" + key_of(request.output);
  if (const auto* conv = request.step.as<plan::Conv>()) {
    const ir::Window& window = conv->window;
    for (const Shape* values :
         {&window.strides, &window.dilations, &window.pads_before, &window.pads_after})
      key += fmt::format(" [{}]", fmt::join(*values, ","));
  }
  return key;
}

}  // namespace

bool is_compiled_on_the_spot(const Descriptor& engine) {
  const auto notes = engine.get<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                            CUDNN_TYPE_BEHAVIOR_NOTE, kMostNotes);
  return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

Descriptor Plans::get(const Request& request, const std::string& algorithm,
                      const Descriptor& configuration) {
  const std::vector<Descriptor> engine =
      configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  if (engine.empty() || !is_compiled_on_the_spot(engine[0]))
    return unfinished_plan().set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).finalize();

  const std::string key = key_of(request, algorithm);
  if (const auto found = compiled_.find(key); found != compiled_.end()) return found->second;
  if (compiled_.size() == kMostCompiledPlans) compiled_.clear();
  return compiled_.emplace(key, restore_or_compile(key, configuration)).first->second;
}

Descriptor Plans::unfinished_plan() const {
  return Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
      .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_);
}

Descriptor Plans::restore_or_compile(const std::string& key,
                                     const Descriptor& configuration) const {
  if (const auto saved = cache_ ? cache_->find(Cache::Kind::Code, key) : std::nullopt) {
    Descriptor plan = unfinished_plan()
                          .set_array(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                     saved->size(), saved->data())
                          .finalize();
    if (plan.ok()) return plan;
  }
  Descriptor plan =
      unfinished_plan().set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration).finalize();
  // Some engines have no serialised form.
  std::string text = plan.get_text(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
  if (cache_ && !text.empty()) cache_->store(Cache::Kind::Code, key, std::move(text));
  return plan;
}

}  // namespace plumb::backend::cuda::cudnn
