#include "plan/half_range.h"

#include <algorithm>
#include <cmath>

#include "core/half.h"
#include "plan/step_facts.h"

namespace plumb::plan {
namespace {

/// Stands for no bound. It is finite, so that arithmetic on bounds gives no NaN.
constexpr double kNoBound = 1e100;

/// Bounds on those of an instruction's values that are finite.
struct FiniteRange {
  double low = -kNoBound;
  double high = kNoBound;

  static FiniteRange within(double magnitude) {
    return {-std::min(magnitude, kNoBound), std::min(magnitude, kNoBound)};
  }
  double magnitude() const { return std::max(std::abs(low), std::abs(high)); }
  FiniteRange joined(const FiniteRange& other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
};

FiniteRange range_of_type(DType type) {
  if (type == DType::F16) return FiniteRange::within(float_format(type).largest);
  return !is_float(type) && byte_size(type) == 1 ? FiniteRange::within(UINT8_MAX) : FiniteRange{};
}

/// Only a literal limits a minimum or a maximum: any other operand may be infinite.
FiniteRange range_of_clamp(const Kernel& kernel, const Instruction& instruction, bool is_max,
                           FiniteRange range) {
  for (const int arg : instruction.args) {
    const auto* limit = kernel.body[arg].as<Instruction::Literal>();
    if (!limit || !std::isfinite(limit->real)) continue;
    (is_max ? range.low : range.high) = limit->real;
  }
  return range;
}

FiniteRange range_of_operator(const Kernel& kernel, const Instruction& instruction, ir::ScalarOp op,
                              const std::vector<FiniteRange>& ranges) {
  using enum ir::ScalarOp;
  const FiniteRange a = ranges[instruction.args[op == Select ? 1 : 0]];
  const FiniteRange b = ranges[instruction.args.back()];
  switch (op) {
    case Sign:
    case Erf:
    case Sin:
    case Cos:
    case Tanh:
    case Sigmoid: return FiniteRange::within(1);
    case Neg:
    case Abs:
    case Silu:
    case Gelu:
    case GeluTanh: return FiniteRange::within(a.magnitude());
    case Relu: return {0, std::max(a.high, 0.0)};
    case Add:
    case Sub: return FiniteRange::within(a.magnitude() + b.magnitude());
    case Mul: return FiniteRange::within(a.magnitude() * b.magnitude());
    case Min:
    case Max: return range_of_clamp(kernel, instruction, op == Max, a.joined(b));
    case Select: return a.joined(b);
    default: return {};
  }
}

FiniteRange range_of_instruction(const Kernel& kernel, const Instruction& instruction,
                                 const std::vector<FiniteRange>& ranges,
                                 const std::function<DType(BufferId)>& type_of) {
  if (!is_float(instruction.type)) return range_of_type(instruction.type);
  if (const auto* literal = instruction.as<Instruction::Literal>())
    return FiniteRange::within(std::isfinite(literal->real) ? std::abs(literal->real) : 0);
  if (const auto* load = instruction.as<Instruction::Load>())
    return range_of_type(type_of(load->buffer));
  if (const auto* apply = instruction.as<Instruction::Apply>())
    return range_of_operator(kernel, instruction, apply->op, ranges);
  if (const auto* convert = instruction.as<Instruction::Convert>()) {
    // Rounding to bf16 may add to a magnitude.
    return is_half(convert->to) ? range_of_type(convert->to) : ranges[instruction.args[0]];
  }
  const auto* reduce = instruction.as<Instruction::Reduce>();
  return reduce && ir::gives_extreme(reduce->kind) ? ranges[instruction.args[0]] : FiniteRange{};
}

}  // namespace

std::vector<bool> stores_that_may_overflow(const Kernel& kernel,
                                           const std::function<DType(BufferId)>& type_of) {
  std::vector<FiniteRange> ranges;
  std::vector<bool> at_risk;
  for (const Instruction& instruction : kernel.body) {
    const auto* store = instruction.as<Instruction::Store>();
    at_risk.push_back(store && type_of(store->buffer) == DType::F16 &&
                      ranges[instruction.args[0]].magnitude() > float_format(DType::F16).largest);
    ranges.push_back(range_of_instruction(kernel, instruction, ranges, type_of));
  }
  return at_risk;
}

std::vector<BufferId> buffers_that_may_overflow(const Step& step,
                                                const std::vector<Buffer>& buffers) {
  const auto type_of = [&](BufferId id) { return buffers[id].dtype; };
  std::vector<BufferId> found;
  for (const Kernel* kernel : kernels_of(step)) {
    const std::vector<bool> at_risk = stores_that_may_overflow(*kernel, type_of);
    for (size_t n = 0; n < at_risk.size(); ++n) {
      if (at_risk[n]) found.push_back(kernel->body[n].as<Instruction::Store>()->buffer);
    }
  }
  if (kernel_of(step)) return found;
  // Attention gives a mean of its values, but tensor cores round the weights, whose sum may then
  // pass 1.
  if (const auto* attention = step.as<Attention>()) found = {attention->output.buffer};
  // The hidden state is rounded for the next step's product, whatever the output's type.
  if (const auto* layer = step.as<Recurrent>(); layer && step.precision == DType::F16)
    return {layer->output};
  if (const auto* scan = step.as<Scan>()) found = {scan->output};
  if (const auto* scatter = step.as<Scatter>()) {
    if (scatter->kind == ir::ScatterKind::Add || scatter->kind == ir::ScatterKind::Mul)
      found = {scatter->output};
  }
  std::erase_if(found, [&](BufferId id) { return type_of(id) != DType::F16; });
  return found;
}

}  // namespace plumb::plan
