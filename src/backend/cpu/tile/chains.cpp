#include "backend/cpu/tile/chains.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/simd/simd.h"

namespace plumb::backend::cpu {
namespace {

ChainStep step_of(const plan::Instruction& instruction) {
  const auto* apply = instruction.as<plan::Instruction::Apply>();
  if (!apply || instruction.type != DType::F32 || instruction.per_row) return ChainStep::End;
  switch (apply->op) {
    case ir::ScalarOp::Add: return ChainStep::Add;
    case ir::ScalarOp::Sub: return ChainStep::Sub;
    case ir::ScalarOp::Mul: return ChainStep::Mul;
    default: return ChainStep::End;
  }
}

class ChainFinder {
 public:
  ChainFinder(const plan::Kernel& kernel, const std::vector<std::optional<JoinedMap>>& joined)
      : body_(kernel.body), readers_(body_.size()) {
    for (size_t i = 0; i < body_.size(); ++i) {
      for (const int arg : body_[i].args) ++readers_[arg];
      steps_.push_back(joined[i] ? ChainStep::End : step_of(body_[i]));
    }
    for (const auto& map : joined) {
      if (!map) continue;
      for (const int part : map->parts) steps_[part] = ChainStep::End;
    }
  }

  /// The chain that ends here, from instructions that no other has taken.
  std::optional<JoinedMap> take(int last) {
    if (steps_[last] == ChainStep::End) return {};
    JoinedMap chain{vector_maps().chain};
    int steps = 0;
    for (int at = last;;) {
      const std::vector<int>& args = body_[at].args;
      const bool swaps = steps_[at] != ChainStep::Sub && !can_join(args[0]) && can_join(args[1]);
      steps = steps << kChainStepBits | static_cast<int>(std::exchange(steps_[at], ChainStep::End));
      chain.args.push_back({args[swaps ? 0 : 1]});
      at = args[swaps ? 1 : 0];
      if (can_join(at) && chain.args.size() + 2 < kMostOperands) {
        chain.parts.push_back(at);
        continue;
      }
      chain.args.insert(chain.args.end(), {{at}, {-1, static_cast<float>(steps)}});
      std::ranges::reverse(chain.args);
      return chain.parts.empty() ? std::nullopt : std::optional(chain);
    }
  }

 private:
  bool can_join(int at) const { return steps_[at] != ChainStep::End && readers_[at] == 1; }

  const std::vector<plan::Instruction>& body_;
  std::vector<int> readers_;
  std::vector<ChainStep> steps_;
};

}  // namespace

void join_chains(const plan::Kernel& kernel, std::vector<std::optional<JoinedMap>>& joined) {
  // A product looks for its epilogue's additions one by one, and does them in registers.
  const auto is_sum = [](const plan::Instruction& x) {
    return x.as<plan::Instruction::Accumulator>();
  };
  if (std::ranges::any_of(kernel.body, is_sum)) return;
  ChainFinder finder(kernel, joined);
  for (int i = static_cast<int>(joined.size()); i-- > 0;) {
    if (auto chain = finder.take(i)) joined[i] = std::move(chain);
  }
}

}  // namespace plumb::backend::cpu
