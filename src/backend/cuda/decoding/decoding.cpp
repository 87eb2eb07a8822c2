#include "backend/cuda/decoding/decoding.h"

#include <algorithm>

#include "backend/cuda/decoding/kernels.h"
#include "core/text.h"
#include "plan/fusion/joins.h"

namespace plumb::backend::cuda::decoding {

KernelTactics matvec_tactics(const Problem& problem) {
  KernelTactics list;
  if (plan::is_matvec(problem.step, problem.buffers) &&
      fits_matvec(*problem.step.as<plan::MatMul>(), 1, problem.gpu))
    list.push_back(matvec({&problem, 1}));
  return list;
}

std::optional<Condition> when_joined(std::span<const plan::Step> steps, const Gpu& gpu) {
  const auto* product = steps.back().as<plan::MatMul>();
  for (const plan::Step& step : steps) {
    for (const std::string& glob : step.disabled_tactics)
      if (glob_match(glob, product ? kJoinedMatvec : kJoinedElementwise) ||
          glob_match(glob, kFollower))
        return std::nullopt;
  }
  if (!product) return Condition{};
  const int products = static_cast<int>(steps.size()) - (steps[0].as<plan::MatMul>() ? 0 : 1);
  if (!fits_matvec(*product, products, gpu)) return std::nullopt;
  return at_least(plan::kMostMatvecRows, product->a.dims[0]);
}

std::unique_ptr<KernelTactic> joined_tactic(std::span<const Problem> steps) {
  return steps.back().step.as<plan::MatMul>() ? matvec(steps) : side_by_side(steps);
}

void append_arguments(std::vector<Argument> arguments, size_t position, std::vector<Argument>& to) {
  for (Argument& argument : arguments) {
    auto* pointer = std::get_if<Pointer>(&argument);
    if (pointer && pointer->space == Pointer::Space::Overflow)
      pointer->byte_offset = static_cast<int64_t>(position);
    to.push_back(std::move(argument));
  }
}

}  // namespace plumb::backend::cuda::decoding
