#include "backend/cuda/recurrent/layer.h"

#include <fmt/core.h>

#include "backend/cuda/codegen/code.h"

namespace plumb::backend::cuda::recurrent {
namespace {

using codegen::type_name;

Pointer buffer(plan::BufferId id) { return {Pointer::Space::Buffer, id}; }

}  // namespace

std::shared_ptr<const Source> layer_source(const Problem& problem, std::string_view header,
                                           int threads, std::string_view extra_parameter,
                                           std::string_view body) {
  const auto& work = *problem.step.as<plan::Recurrent>();
  const DType type = problem.buffers[work.weights].dtype;
  const std::string constants = fmt::format(
      "using T = {};\nusing Out = {};\nconstexpr int kCell = {}, kHidden = {}, kDirections = {}, "
      "kReverse = {:d}, kOverflowLimit = {};",
      type_name(type), type_name(problem.buffers[work.output].dtype), static_cast<int>(work.cell),
      work.hidden, work.directions, work.reverse, type == DType::F16 ? problem.overflow_limit : 0);
  return std::make_shared<Source>(Source{
      "recurrent",
      fmt::format(
          "#include \"codegen/prelude.cuh\"\n{}\n#include \"{}\"\n"
          "extern \"C\" __global__ __launch_bounds__({}, 1) void recurrent(\n"
          "    const float* x, const T* weights, Out* output, const float* h0, const float* c0,\n"
          "    float* h, float* c, u8* overflow, int steps, int batch, {}{}{}) {{\n"
          "  const Layer layer{{x, weights, output, h0, c0, h, c, {}, {}, overflow, steps, "
          "batch}};\n"
          "  {}\n}}\n",
          constants, header, threads, work.bias ? "const float* bias, " : "",
          work.lengths ? "const int* lengths, " : "", extra_parameter,
          work.bias ? "bias" : "nullptr", work.lengths ? "lengths" : "nullptr", body)});
}

StatePointers::StatePointers(const plan::Recurrent& work)
    : initial_hidden(buffer(work.initial.front())),
      initial_memory(buffer(work.initial.back())),
      last_hidden(buffer(work.last.front())),
      last_memory(buffer(work.last.back())) {}

std::vector<Argument> layer_arguments(const plan::Recurrent& work, const StatePointers& states,
                                      const Bindings& sizes) {
  std::vector<Argument> arguments{buffer(work.x),
                                  buffer(work.weights),
                                  buffer(work.output),
                                  states.initial_hidden,
                                  states.initial_memory,
                                  states.last_hidden,
                                  states.last_memory,
                                  Pointer{Pointer::Space::Overflow},
                                  static_cast<int32_t>(work.steps.evaluate(sizes)),
                                  static_cast<int32_t>(work.batch.evaluate(sizes))};
  if (work.bias) arguments.emplace_back(buffer(*work.bias));
  if (work.lengths) arguments.emplace_back(buffer(*work.lengths));
  return arguments;
}

}  // namespace plumb::backend::cuda::recurrent
