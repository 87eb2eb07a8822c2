#include "backend/cpu/tile/code_maps.h"

#include "backend/cpu/simd/codes.h"

namespace plumb::backend::cpu {
namespace {

using ir::ScalarOp;

class CodePatterns {
 public:
  explicit CodePatterns(const plan::Kernel& kernel) : body_(kernel.body), readers_(body_.size()) {
    for (const plan::Instruction& instruction : body_) {
      for (const int arg : instruction.args) ++readers_[arg];
    }
  }

  /// convert(round(x / scale) + zero point), where x may be a rescaling.
  std::optional<JoinedMap> quantizing(int position) const {
    const auto* convert = body_[position].as<plan::Instruction::Convert>();
    if (!convert || !code_maps().quantize(convert->to)) return {};
    Chain chain(*this, position);
    chain.step();
    if (chain.type() != DType::F32) return {};
    const auto zero_point = chain.take(ScalarOp::Add);
    const auto scale = chain.take(ScalarOp::Round) ? chain.take(ScalarOp::Div) : std::nullopt;
    if (!scale) return {};
    JoinedMap joined{code_maps().quantize(convert->to), {{chain.at()}}, chain.parts()};
    if (const auto operands = take_rescaling(chain))
      joined = {code_maps().requantize(convert->to), *operands, chain.parts()};
    joined.args.insert(joined.args.end(), {{*scale}, {zero_point.value_or(-1)}});
    return joined;
  }

  std::optional<JoinedMap> rescaling(int position) const {
    Chain chain(*this, position);
    const auto operands = take_rescaling(chain);
    if (!operands) return {};
    return JoinedMap{code_maps().rescale, *operands, chain.parts()};
  }

  /// (convert(codes) - zero point) * scale
  std::optional<JoinedMap> dequantizing(int position) const {
    Chain chain(*this, position);
    const auto scale = chain.take(ScalarOp::Mul);
    const auto zero_point = chain.take(ScalarOp::Sub);
    const MapFunction map =
        scale && chain.take_conversion() ? code_maps().dequantize(chain.type()) : nullptr;
    if (!map) return {};
    return JoinedMap{map, {{chain.at()}, {zero_point.value_or(-1)}, {*scale}}, chain.parts()};
  }

  std::optional<JoinedMap> widening(int position) const {
    const auto* convert = body_[position].as<plan::Instruction::Convert>();
    if (!convert) return {};
    const int x = body_[position].args[0];
    const MapFunction map = code_maps().convert(body_[x].type, convert->to);
    return map ? std::optional(JoinedMap{map, {{x}}, {}}) : std::nullopt;
  }

 private:
  /// Walks from an instruction back through computed operands that nothing else reads.
  class Chain {
   public:
    Chain(const CodePatterns& patterns, int last) : patterns_(patterns), at_(last) {}

    int at() const { return at_; }
    DType type() const { return patterns_.body_[at_].type; }
    std::vector<int> parts() const { return {taken_.begin() + 1, taken_.end()}; }

    void step() {
      taken_.push_back(at_);
      at_ = patterns_.body_[at_].args[0];
    }
    /// Steps over `op`, if that comes next, and gives its other operand.
    std::optional<int> take(ScalarOp op) {
      const auto* apply = next<plan::Instruction::Apply>();
      if (!apply || apply->op != op) return {};
      const std::vector<int>& args = patterns_.body_[at_].args;
      const bool commutes = op == ScalarOp::Add || op == ScalarOp::Mul;
      const bool swaps = commutes && patterns_.body_[args[0]].args.empty();
      step();
      if (swaps) at_ = args[1];
      return swaps ? args[0] : args.back();
    }
    bool take_conversion() {
      const auto* convert = next<plan::Instruction::Convert>();
      if (!convert || convert->to != DType::F32) return false;
      step();
      return true;
    }

   private:
    template <class Op>
    const Op* next() const {
      const bool is_own = taken_.empty() || patterns_.readers_[at_] == 1;
      return is_own ? patterns_.body_[at_].as<Op>() : nullptr;
    }

    const CodePatterns& patterns_;
    int at_;
    std::vector<int> taken_;
  };

  /// relu(convert(sums - offset) * scale + bias), of which the conversion and the scale are needed.
  static std::optional<std::vector<JoinedMap::Operand>> take_rescaling(Chain& chain) {
    const float floor = chain.take(ScalarOp::Relu) ? 0 : -INFINITY;
    const auto bias = chain.take(ScalarOp::Add);
    const auto scale = chain.take(ScalarOp::Mul);
    if (!scale || !chain.take_conversion() || chain.type() != DType::I32) return {};
    const auto offset = chain.take(ScalarOp::Sub);
    return {
        {{chain.at()}, {offset.value_or(-1)}, {*scale}, {bias.value_or(-1), -0.0F}, {-1, floor}}};
  }

  const std::vector<plan::Instruction>& body_;
  std::vector<int> readers_;
};

}  // namespace

std::vector<std::optional<JoinedMap>> join_code_maps(const plan::Kernel& kernel) {
  const CodePatterns patterns(kernel);
  std::vector<std::optional<JoinedMap>> maps(kernel.body.size());
  std::vector<bool> is_part(maps.size());
  // From the end, so that the longest pattern takes an instruction.
  for (int i = static_cast<int>(maps.size()); i-- > 0;) {
    if (is_part[i]) continue;
    maps[i] = patterns.quantizing(i);
    if (!maps[i]) maps[i] = patterns.rescaling(i);
    if (!maps[i]) maps[i] = patterns.dequantizing(i);
    if (!maps[i]) maps[i] = patterns.widening(i);
    if (!maps[i]) continue;
    for (const int part : maps[i]->parts) is_part[part] = true;
  }
  return maps;
}

}  // namespace plumb::backend::cpu
