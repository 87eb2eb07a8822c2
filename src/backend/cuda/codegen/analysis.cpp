#include "backend/cuda/codegen/analysis.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/codegen/indexing.h"
#include "backend/cuda/codegen/quantizing.h"

namespace plumb::backend::cuda::codegen {
namespace {

constexpr int kMaxWidth = 8;
constexpr int kVectorBytes = 16;

bool is_continuous(const Instruction& instruction) {
  using enum ir::ScalarOp;
  if (const auto* convert = instruction.as<Instruction::Convert>()) return is_float(convert->to);
  if (const auto* apply = instruction.as<Instruction::Apply>()) {
    for (const ir::ScalarOp jumps : {Sign, Floor, Ceil, Round, Rem, Mod, Sin, Cos, Tan}) {
      if (apply->op == jumps) return false;
    }
  }
  return instruction.type == DType::F32;
}

}  // namespace

std::vector<MemoryAccess> accesses_of(const plan::Kernel& kernel) {
  std::vector<MemoryAccess> accesses;
  for (const Instruction& instruction : kernel.body) {
    if (const auto* load = instruction.as<Instruction::Load>()) {
      accesses.push_back({load->buffer, load->offset, false, instruction.per_row});
    } else if (const auto* store = instruction.as<Instruction::Store>()) {
      accesses.push_back({store->buffer, store->offset, true, instruction.per_row});
    }
  }
  return accesses;
}

std::vector<int> stores_of(const plan::Kernel& kernel, bool per_row) {
  std::vector<int> positions;
  for (int n = 0; n < kernel.body.size(); ++n) {
    if (kernel.body[n].as<Instruction::Store>() && kernel.body[n].per_row == per_row)
      positions.push_back(n);
  }
  return positions;
}

std::vector<int> direct_loads(const plan::Kernel& kernel, const std::vector<int>& roots) {
  std::vector<bool> needed(kernel.body.size());
  for (const int root : roots) {
    for (const int arg : kernel.body[root].args) needed[arg] = true;
  }
  std::vector<int> loads;
  for (int n = static_cast<int>(kernel.body.size()); n-- > 0;) {
    const Instruction& instruction = kernel.body[n];
    if (!needed[n] || instruction.as<Instruction::Reduce>()) continue;
    for (const int arg : instruction.args) needed[arg] = true;
    if (instruction.as<Instruction::Load>() && instruction.args.empty()) loads.push_back(n);
  }
  std::ranges::reverse(loads);
  return loads;
}

std::vector<bool> tolerates_roughness(const plan::Kernel& kernel, const Parameters& parameters) {
  // The result of a TF32 product has no more good bits than a half.
  const auto is_coarse = [&](plan::BufferId buffer) {
    const DType type = parameters.dtype(buffer);
    return is_half(type) || (type == DType::F32 && parameters.multiplies_tf32());
  };
  const bool stores_halves = std::ranges::any_of(accesses_of(kernel), [&](const auto& access) {
    return access.is_store && is_coarse(access.buffer);
  });
  std::vector<bool> tolerant(kernel.body.size(), stores_halves || quantizes(kernel));
  for (int n = static_cast<int>(kernel.body.size()); n-- > 0;) {
    const Instruction& instruction = kernel.body[n];
    const auto* store = instruction.as<Instruction::Store>();
    const bool passes =
        store ? is_coarse(store->buffer) ||
                    (instruction.per_row && is_float(parameters.dtype(store->buffer)))
              : (tolerant[n] && is_continuous(instruction)) || reciprocal_scale(kernel, n);
    for (const int arg : instruction.args) tolerant[arg] = tolerant[arg] && passes;
  }
  return tolerant;
}

int preferred_width(const plan::Kernel& kernel, int axis, const Parameters& parameters) {
  int width = 1;
  bool only_codes = !kernel.has_reduction();
  for (const MemoryAccess& access : accesses_of(kernel)) {
    if (!pattern_of(access.offset, {axis, 2}).contiguous()) continue;
    const DType type = parameters.dtype(access.buffer);
    width = std::max(width, kVectorBytes / static_cast<int>(byte_size(type)));
    only_codes = only_codes && byte_size(type) == 1 && type != DType::Bool;
  }
  return only_codes ? width : std::min(width, kMaxWidth);
}

int dividing_width(const Size& extent, int limit) {
  return static_cast<int>(std::gcd(extent.known_divisor(), int64_t{limit}));
}

}  // namespace plumb::backend::cuda::codegen
