#include "backend/cpu/tile/code_maps.h"

#include "backend/cpu/simd/codes.h"

namespace plumb::backend::cpu {
namespace {

class CodePatterns {
 public:
  explicit CodePatterns(const plan::Kernel& kernel) : body_(kernel.body), readers_(body_.size()) {
    for (const plan::Instruction& instruction : body_) {
      for (const int arg : instruction.args) ++readers_[arg];
    }
  }

  /// convert(round(x / scale) + zero point)
  std::optional<JoinedMap> quantizing(int position) const {
    const auto* convert = body_[position].as<plan::Instruction::Convert>();
    if (!convert || body_[arg(position)].type != DType::F32) return {};
    JoinedMap joined{code_maps().quantize(convert->to)};
    int x = arg(position);
    const int zero_point = take(ir::ScalarOp::Add, x, joined) ? arg(joined.parts.back(), 1) : -1;
    if (!joined.map || !take(ir::ScalarOp::Round, x, joined) || !take(ir::ScalarOp::Div, x, joined))
      return {};
    joined.args = {x, arg(joined.parts.back(), 1), zero_point};
    return joined;
  }

  /// (convert(codes) - zero point) * scale, or convert(sums - offset) * scale
  std::optional<JoinedMap> dequantizing(int position) const {
    if (!applies(position, ir::ScalarOp::Mul) || body_[position].type != DType::F32) return {};
    JoinedMap joined;
    int x = arg(position);
    const bool centres_floats = take(ir::ScalarOp::Sub, x, joined);
    int zero_point = centres_floats ? arg(joined.parts.back(), 1) : -1;
    const auto* convert = body_[x].as<plan::Instruction::Convert>();
    if (!convert || convert->to != DType::F32 || readers_[x] != 1) return {};
    joined.parts.push_back(x);
    x = arg(x);
    if (body_[x].type == DType::I32) {
      if (centres_floats) return {};
      if (take(ir::ScalarOp::Sub, x, joined)) zero_point = arg(joined.parts.back(), 1);
    }
    joined.map = code_maps().dequantize(body_[x].type);
    joined.args = {x, zero_point, arg(position, 1)};
    return joined.map ? std::optional(joined) : std::nullopt;
  }

  std::optional<JoinedMap> widening(int position) const {
    const auto* convert = body_[position].as<plan::Instruction::Convert>();
    if (!convert || is_float(body_[arg(position)].type)) return {};
    const MapFunction map = code_maps().convert(body_[arg(position)].type, convert->to);
    return map ? std::optional(JoinedMap{map, {arg(position)}}) : std::nullopt;
  }

 private:
  int arg(int position, int which = 0) const { return body_[position].args[which]; }

  bool applies(int position, ir::ScalarOp op) const {
    const auto* apply = body_[position].as<plan::Instruction::Apply>();
    return apply && apply->op == op;
  }

  /// If `position` applies `op` for one reader, makes it a part and moves on to its first operand.
  bool take(ir::ScalarOp op, int& position, JoinedMap& joined) const {
    if (!applies(position, op) || readers_[position] != 1) return false;
    joined.parts.push_back(position);
    position = arg(position);
    return true;
  }

  const std::vector<plan::Instruction>& body_;
  std::vector<int> readers_;
};

}  // namespace

std::vector<std::optional<JoinedMap>> join_code_maps(const plan::Kernel& kernel) {
  const CodePatterns patterns(kernel);
  std::vector<std::optional<JoinedMap>> maps(kernel.body.size());
  for (int i = 0; i < std::ssize(maps); ++i) {
    maps[i] = patterns.quantizing(i);
    if (!maps[i]) maps[i] = patterns.dequantizing(i);
    if (!maps[i]) maps[i] = patterns.widening(i);
  }
  return maps;
}

}  // namespace plumb::backend::cpu
