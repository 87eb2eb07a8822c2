#include "plan/kernel/kernel_edit.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.h"

namespace plumb::plan {
namespace {

template <class I, class Visit>
void visit_sizes(I& instruction, const Visit& visit) {
  const auto all = [&](auto& conditions) {
    for (auto& condition : conditions) visit(condition.expression);
  };
  if (auto* value = std::get_if<Instruction::IndexValue>(&instruction.op)) visit(value->value);
  if (auto* test = std::get_if<Instruction::Test>(&instruction.op)) all(test->conditions);
  if (auto* store = std::get_if<Instruction::Store>(&instruction.op)) visit(store->offset);
  if (auto* load = std::get_if<Instruction::Load>(&instruction.op)) {
    visit(load->offset);
    all(load->mask);
  }
  if (auto* indirect = std::get_if<Instruction::Indirect>(&instruction.op)) {
    visit(indirect->extent);
    all(indirect->mask);
  }
}

bool steps_evenly_across(const Size& size, const Dims& axes, int k) {
  if (axes[k] == 1 || axes[k + 1] == 1) return true;
  if (!size.uses_index(k) && !size.uses_index(k + 1)) return true;
  const auto outer = size.stride_along(k);
  const auto inner = size.stride_along(k + 1);
  return outer && inner && !inner->has_index() && *outer == *inner * axes[k + 1];
}

void number_indirect_indices(Kernel& kernel) {
  std::map<int, Size> renamed;
  for (Instruction& instruction : kernel.body) {
    if (auto* indirect = std::get_if<Instruction::Indirect>(&instruction.op)) {
      const int id = static_cast<int>(kernel.axes.size() + renamed.size());
      renamed[indirect->id] = Size::index(id, max(indirect->extent, 0));
      indirect->id = id;
    }
  }
  if (renamed.empty()) return;
  const auto lookup = [&](const Atom& atom) -> std::optional<Size> {
    const auto found = renamed.find(atom.id);
    if (atom.kind != Atom::Kind::Index || found == renamed.end()) return std::nullopt;
    return found->second;
  };
  for (Instruction& instruction : kernel.body) {
    for_each_size(instruction, [&](Size& size) { size = size.substitute(lookup); });
  }
}

void classify(Kernel& kernel) {
  const bool reduces = kernel.has_reduction();
  for (Instruction& instruction : kernel.body) {
    bool varies = !reduces || instruction.as<Instruction::Accumulator>();
    instruction.stage = 0;
    for (const int arg : instruction.args) {
      varies |= !kernel.body[arg].per_row;
      instruction.stage = std::max(instruction.stage, kernel.body[arg].stage);
    }
    for_each_size(std::as_const(instruction), [&](const Size& size) {
      for (size_t k = 0; k < kernel.axes.size(); ++k) {
        varies |= kernel.reduced[k] && size.uses_index(static_cast<int>(k));
      }
    });
    if (instruction.as<Instruction::Reduce>()) {
      varies = false;
      ++instruction.stage;
    }
    instruction.per_row = !varies;
  }
}

}  // namespace

void for_each_size(Instruction& instruction, const std::function<void(Size&)>& visit) {
  visit_sizes(instruction, visit);
}

void for_each_size(const Instruction& instruction, const std::function<void(const Size&)>& visit) {
  visit_sizes(instruction, visit);
}

void reindex(Kernel& kernel, Dims axes, std::vector<bool> reduced, const Dims& values) {
  for (Instruction& instruction : kernel.body) {
    for_each_size(instruction, [&](Size& size) { size = size.with_indices(values); });
  }
  kernel.axes = std::move(axes);
  kernel.reduced = std::move(reduced);
}

bool merges_freely(const Kernel& kernel, int k) {
  bool free = kernel.reduced[k] == kernel.reduced[k + 1];
  for (const Instruction& instruction : kernel.body) {
    for_each_size(instruction, [&](const Size& size) {
      free = free && steps_evenly_across(size, kernel.axes, k);
    });
  }
  return free;
}

void merge_axes(Kernel& kernel, int k) {
  Dims axes = kernel.axes;
  const Size inner = axes[k + 1];
  axes[k] *= inner;
  axes.erase(axes.begin() + k + 1);

  Dims divided = indices_over(axes);
  const Size merged = divided[k];
  divided[k] = floor_div(merged, inner);
  divided.insert(divided.begin() + k + 1, mod(merged, inner));
  Dims linear = divided;
  linear[k] = inner == 1 ? merged : 0;
  linear[k + 1] = inner == 1 ? 0 : merged;

  for (Instruction& instruction : kernel.body) {
    for_each_size(instruction, [&](Size& size) {
      size = size.with_indices(steps_evenly_across(size, kernel.axes, k) ? linear : divided);
    });
  }
  kernel.axes = std::move(axes);
  kernel.reduced.erase(kernel.reduced.begin() + k + 1);
}

void merge_free_axes(Kernel& kernel) {
  for (int k = static_cast<int>(kernel.axes.size()) - 2; k >= 0; --k) {
    if (merges_freely(kernel, k)) merge_axes(kernel, k);
  }
}

void drop_unused(Kernel& kernel) {
  const int count = static_cast<int>(kernel.body.size());
  std::vector<bool> needed(count);
  for (int i = count - 1; i >= 0; --i) {
    if (!needed[i] && !kernel.body[i].as<Instruction::Store>()) continue;
    needed[i] = true;
    for (const int arg : kernel.body[i].args) needed[arg] = true;
  }
  std::vector<int> position(count);
  std::vector<Instruction> kept;
  for (int i = 0; i < count; ++i) {
    if (!needed[i]) continue;
    position[i] = static_cast<int>(kept.size());
    kept.push_back(std::move(kernel.body[i]));
    for (int& arg : kept.back().args) arg = position[arg];
  }
  kernel.body = std::move(kept);
  const auto reduces = [](const Instruction& i) { return i.as<Instruction::Reduce>() != nullptr; };
  if (std::ranges::none_of(kernel.body, reduces)) kernel.reduced.assign(kernel.axes.size(), false);
}

void finish(Kernel& kernel) {
  number_indirect_indices(kernel);
  classify(kernel);
}

std::optional<View> as_view(BufferId buffer, const Size& address, const Dims& dims) {
  View view{buffer, address.with_indices(Dims(dims.size(), 0)), dims, {}};
  if (view.offset.has_index()) return std::nullopt;
  for (int k = 0; k < static_cast<int>(dims.size()); ++k) {
    const auto stride = address.stride_along(k);
    if (!stride || stride->has_index()) return std::nullopt;
    view.strides.push_back(*stride);
  }
  return view;
}

}  // namespace plumb::plan
