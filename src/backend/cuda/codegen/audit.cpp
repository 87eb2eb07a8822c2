#include "backend/cuda/codegen/audit.h"

#include <algorithm>

#include "backend/cuda/codegen/code.h"
#include "backend/cuda/embedded.h"
#include "core/integers.h"

namespace plumb::backend::cuda::codegen {

bool can_audit(const plan::PlainEpilogue& epilogue, const std::vector<plan::Buffer>& buffers) {
  const std::optional<plan::View>& residual = epilogue.residual;
  return !residual || (buffers[residual->buffer].dtype == DType::F16 &&
                       residual->strides == epilogue.output.strides);
}

Launches audit(const Problem& problem, const plan::PlainEpilogue& epilogue, const Bindings& sizes) {
  constexpr int kAuditThreads = 256;  // These two are as in audit.cuh.
  constexpr int kAuditWidth = 8;
  const auto& [bias, residual, activation, output] = epilogue;
  const int64_t count = problem.buffers[output.buffer].count.evaluate(sizes);
  if (count == 0) return {};

  const auto type_of = [&](const plan::View& view) { return problem.buffers[view.buffer].dtype; };
  const auto start_of = [&](const plan::View& view) {
    const auto width = static_cast<int64_t>(byte_size(type_of(view)));
    return Pointer{Pointer::Space::Buffer, view.buffer, view.offset.evaluate(sizes) * width};
  };
  const std::string text = fmt::format(
      "#include \"codegen/prelude.cuh\"\nusing Bias = {};\nconstexpr float kLimit = {};\n"
      "constexpr bool kHasBias = {}, kHasResidual = {};\n{}",
      type_name(type_of(bias.value_or(output))), problem.overflow_limit, bias.has_value(),
      residual.has_value(), embedded("codegen/audit.cuh"));
  return {{{.source = std::make_shared<Source>(Source{"audit", text}),
            .grid = {divide_up(count, kAuditThreads * kAuditWidth), 1, 1},
            .block = {kAuditThreads, 1, 1},
            .arguments = {Pointer{Pointer::Space::Buffer, output.buffer},
                          start_of(residual.value_or(output)), start_of(bias.value_or(output)),
                          count, output.dims.back().evaluate(sizes),
                          std::max<int64_t>(output.strides.back().evaluate(sizes), 1),
                          bias.value_or(output).strides.back().evaluate(sizes),
                          Pointer{Pointer::Space::Overflow}}}}};
}

}  // namespace plumb::backend::cuda::codegen
