#include "plan/kernel/kernel.h"

#include <algorithm>

#include "core/fail.h"
#include "core/text.h"
#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::plan {
namespace {

std::string describe(const std::vector<Condition>& conditions, std::string_view prefix) {
  std::vector<std::string> parts;
  parts.reserve(conditions.size());
  for (const Condition& condition : conditions) parts.push_back(condition.str());
  return parts.empty() ? "" : std::string(prefix) + join(parts, " and ");
}

std::string describe(const Instruction& instruction) {
  using I = Instruction;
  return std::visit(
      Overloaded{
          [&](const I::Literal& op) {
            return is_float(instruction.type) ? fmt::format("{}", op.real)
                                              : fmt::format("{}", op.integer);
          },
          [](const I::IndexValue& op) { return "index " + op.value.str(); },
          [](const I::Test& op) { return describe(op.conditions, "test "); },
          [](const I::Load& op) {
            return fmt::format("load b{}[{}]{}", op.buffer, op.offset.str(),
                               describe(op.mask, " if "));
          },
          [](const I::Indirect& op) {
            return fmt::format("indirect {} < {}{}", op.id, op.extent.str(),
                               describe(op.mask, " if "));
          },
          [](const I::Apply& op) { return std::string(ir::info(op.op).name); },
          [](const I::Convert& op) { return fmt::format("convert {}", to_string(op.to)); },
          [](const I::Reduce& op) { return fmt::format("reduce {}", ir::to_string(op.kind)); },
          [](const I::Accumulator&) { return std::string("accumulator"); },
          [](const I::Store& op) {
            return fmt::format("store b{}[{}]", op.buffer, op.offset.str());
          },
      },
      instruction.op);
}

/// Sorts the terms of a sum into the epilogue; false if one is of no kind that it has room for.
bool add_term(const Kernel& kernel, int position, PlainEpilogue& plain, int& accumulators) {
  const Instruction& term = kernel.body[position];
  if (term.type != DType::F32) return false;
  if (term.as<Instruction::Accumulator>()) return ++accumulators == 1;
  if (const auto* apply = term.as<Instruction::Apply>()) {
    return apply->op == ir::ScalarOp::Add && add_term(kernel, term.args[0], plain, accumulators) &&
           add_term(kernel, term.args[1], plain, accumulators);
  }
  const auto* load = term.as<Instruction::Load>();
  if (!load || !load->mask.empty() || !term.args.empty()) return false;
  auto view = as_view(load->buffer, load->offset, kernel.axes);
  if (!view) return false;
  const bool per_column = std::all_of(view->strides.begin(), view->strides.end() - 1,
                                      [](const Size& stride) { return stride == 0; });
  std::optional<View>& slot = per_column && !plain.bias ? plain.bias : plain.residual;
  if (slot) return false;
  slot = std::move(view);
  return true;
}

}  // namespace

bool Kernel::has_reduction() const { return std::ranges::find(reduced, true) != reduced.end(); }

std::string Kernel::str() const {
  std::string text = "for";
  for (size_t k = 0; k < axes.size(); ++k) {
    text += fmt::format(" i{}<{}{}", k, axes[k].str(), reduced[k] ? "(reduced)" : "");
  }
  for (size_t i = 0; i < body.size(); ++i) {
    text += fmt::format("\n  %{}: {} = {}", i, to_string(body[i].type), describe(body[i]));
    for (const int arg : body[i].args) text += fmt::format(" %{}", arg);
    if (body[i].per_row) text += " (per row)";
  }
  return text + "\n";
}

std::optional<PlainEpilogue> as_plain_epilogue(const Kernel& epilogue) {
  const auto is_store = [](const Instruction& i) { return i.as<Instruction::Store>() != nullptr; };
  if (epilogue.has_reduction() || std::ranges::count_if(epilogue.body, is_store) != 1) {
    return std::nullopt;
  }
  const Instruction& last = *std::ranges::find_if(epilogue.body, is_store);
  const auto& store = *last.as<Instruction::Store>();
  auto output = as_view(store.buffer, store.offset, epilogue.axes);
  if (!output) return std::nullopt;

  PlainEpilogue plain{.output = std::move(*output)};
  int sum = last.args[0];
  const Instruction& stored = epilogue.body[sum];
  if (stored.as<Instruction::Apply>() && stored.args.size() == 1 && stored.type == DType::F32) {
    plain.activation = stored.as<Instruction::Apply>()->op;
    sum = stored.args[0];
  }
  int accumulators = 0;
  if (!add_term(epilogue, sum, plain, accumulators) || accumulators != 1) return std::nullopt;
  return plain;
}

Kernel detach_epilogue(const Kernel& epilogue, BufferId accumulators) {
  Kernel kernel = epilogue;
  for (Instruction& instruction : kernel.body) {
    if (instruction.as<Instruction::Accumulator>()) {
      instruction.op = Instruction::Load{accumulators, row_major_address(kernel.axes), {}};
    }
  }
  merge_free_axes(kernel);
  finish(kernel);
  return kernel;
}

}  // namespace plumb::plan
