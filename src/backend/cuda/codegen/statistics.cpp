#include "backend/cuda/codegen/statistics.h"

#include <algorithm>

#include "backend/cuda/codegen/code.h"
#include "core/fail.h"

namespace plumb::backend::cuda::codegen {

using enum ir::ReduceKind;

std::string Statistic::state_type() const {
  const std::string_view name = type_name(type);
  switch (kind) {
    case Sum:
    case Mean: return fmt::format("Sum<{}>", name);
    case Prod: return fmt::format("Prod<{}>", name);
    case Max: return fmt::format("Max<{}>", name);
    case Min: return fmt::format("Min<{}>", name);
    case ArgMax: return fmt::format("Arg<{}, idx, true>", name);
    case ArgMin: return fmt::format("Arg<{}, idx, false>", name);
    case Variance: return fmt::format("Moments<{}>", name);
  }
  fail_internal("unknown kind of reduction");
}

int Statistic::state_bytes() const {
  if (finds_position()) return 16;
  return static_cast<int>(byte_size(type)) * (kind == Variance ? 3 : 1);
}

std::vector<Statistic> statistics_of(const plan::Kernel& kernel) {
  const auto has_sum = [](ir::ReduceKind kind) { return kind == Sum || kind == Variance; };
  std::vector<Statistic> statistics;
  for (int n = 0; n < kernel.body.size(); ++n) {
    const Instruction& instruction = kernel.body[n];
    const auto* reduce = instruction.as<Instruction::Reduce>();
    if (!reduce) continue;
    const ir::ReduceKind kind = reduce->kind == Mean ? Sum : reduce->kind;
    const int operand = instruction.args[0];
    const auto shared = std::ranges::find_if(statistics, [&](const Statistic& other) {
      return other.operand == operand && has_sum(other.kind) && has_sum(kind);
    });
    if (shared == statistics.end()) {
      statistics.push_back({kind, operand, instruction.stage, kernel.body[operand].type, {n}});
    } else {
      if (kind == Variance) shared->kind = Variance;
      shared->reduces.push_back(n);
    }
  }
  return statistics;
}

std::string reduced_value(const Instruction& reduce, const std::string& state,
                          const std::string& count) {
  const auto averaged = [&](const char* member) {
    return fmt::format("op_div<{}>({}.{}, {})", type_name(reduce.type), state, member, count);
  };
  switch (reduce.as<Instruction::Reduce>()->kind) {
    case Sum: return state + ".sum";
    case Mean: return averaged("sum");
    case Variance: return averaged("m2");
    case ArgMax:
    case ArgMin: return state + ".position()";
    default: return state + ".value";
  }
}

}  // namespace plumb::backend::cuda::codegen
