#include "backend/cuda/codegen/sampling.h"

#include <algorithm>
#include <map>

#include "backend/cuda/codegen/indexing.h"

namespace plumb::backend::cuda::codegen {
namespace {

using plan::Instruction;

/// The ids of the Indirect indices whose values change along the axis.
std::vector<int> indirect_along(const plan::Kernel& kernel, int axis) {
  std::vector<int> ids;
  std::vector<bool> changes;
  for (const Instruction& instruction : kernel.body) {
    const auto* load = instruction.as<Instruction::Load>();
    const auto* index = instruction.as<Instruction::IndexValue>();
    changes.push_back((load && load->offset.uses_index(axis)) ||
                      (index && index->value.uses_index(axis)) ||
                      std::ranges::any_of(instruction.args, [&](int arg) { return changes[arg]; }));
    const auto* indirect = instruction.as<Instruction::Indirect>();
    if (indirect && changes.back()) ids.push_back(indirect->id);
  }
  return ids;
}

/// Whether each point of a vector along the axis needs an address of its own, and not just a
/// stride.
bool is_gathered(const Size& offset, const Lanes& lanes) {
  const auto is_plain = [&](const auto& atom) {
    if (atom->kind == Atom::Kind::Index) return !std::ranges::count(lanes.scattered, atom->id);
    return std::ranges::none_of(atom->arguments, [&](const Size& argument) {
      return argument.uses_index(lanes.axis) ||
             std::ranges::any_of(lanes.scattered, [&](int id) { return argument.uses_index(id); });
    });
  };
  return !pattern_of(offset, lanes).step &&
         !std::ranges::all_of(offset.terms(), [&](const Term& term) {
           return std::ranges::all_of(term.factors, is_plain);
         });
}

/// The most loads that gather from one buffer.
int count_taps(const plan::Kernel& kernel, int axis) {
  const Lanes lanes{axis, 2, indirect_along(kernel, axis)};
  std::map<plan::BufferId, int> taps;
  int most = 0;
  for (const Instruction& instruction : kernel.body) {
    const auto* load = instruction.as<Instruction::Load>();
    if (load && is_gathered(load->offset, lanes)) most = std::max(most, ++taps[load->buffer]);
  }
  return most;
}

}  // namespace

std::optional<int> axis_of_shared_places(const plan::Kernel& kernel, int axis) {
  if (count_taps(kernel, axis) < 2) return std::nullopt;
  for (int other = static_cast<int>(kernel.axes.size()); other-- > 0;) {
    // An open extent is more likely a batch of one.
    if (other != axis && kernel.axes[other].known_divisor() > 1 && count_taps(kernel, other) == 0)
      return other;
  }
  return std::nullopt;
}

}  // namespace plumb::backend::cuda::codegen
