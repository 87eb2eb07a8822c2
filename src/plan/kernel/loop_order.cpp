#include "plan/kernel/loop_order.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::plan {
namespace {

constexpr int kMostAxes = 10;
/// A row this short is better walked by one lane, with neighbouring rows side by side.
constexpr int64_t kShortRow = 7;
constexpr int64_t kSmallWindow = 128;

int axes_used(const Size& size, const Kernel& kernel) {
  return static_cast<int>(std::ranges::count_if(
      size.index_ids(), [&](int id) { return id < static_cast<int>(kernel.axes.size()); }));
}

/// The address that the loops should follow: what a reduction reads, or what any other writes.
Size main_address(const Kernel& kernel) {
  const bool reduces = kernel.has_reduction();
  Size best;
  for (const Instruction& instruction : kernel.body) {
    const auto* load = instruction.as<Instruction::Load>();
    const auto* store = instruction.as<Instruction::Store>();
    const Size* address = store ? &store->offset : load && reduces ? &load->offset : nullptr;
    if (address && axes_used(*address, kernel) > axes_used(best, kernel)) best = *address;
  }
  return best;
}

bool gives_positions(const Kernel& kernel) {
  return std::ranges::any_of(kernel.body, [](const Instruction& instruction) {
    const auto* reduce = instruction.as<Instruction::Reduce>();
    return reduce && ir::gives_positions(reduce->kind);
  });
}

struct Split {
  int axis;
  Size outer, inner;
};

/// An axis that the expression divides by a factor of its extent.
std::optional<Split> find_split(const Size& size, const Kernel& kernel, bool reduced_too) {
  for (const Term& term : size.terms()) {
    for (const auto& atom : term.factors) {
      if (atom->kind != Atom::Kind::FloorDiv && atom->kind != Atom::Kind::Mod) continue;
      if (auto split = find_split(atom->arguments[0], kernel, reduced_too)) return split;
      const Size& divisor = atom->arguments[1];
      if (divisor.has_index() || divisor.bounds().lo < 0) continue;
      for (const int axis : atom->arguments[0].index_ids()) {
        if (axis >= static_cast<int>(kernel.axes.size())) continue;
        if (kernel.reduced[axis] && !reduced_too) continue;
        if (atom->arguments[0].stride_along(axis) != Size(1)) continue;
        const auto outer = divide_exactly(kernel.axes[axis], divisor);
        if (outer && *outer != 1) return Split{axis, *outer, divisor};
      }
    }
  }
  return std::nullopt;
}

void split_axes(Kernel& kernel) {
  const bool reduced_too = !gives_positions(kernel);
  while (kernel.axes.size() < kMostAxes) {
    const auto split = find_split(main_address(kernel), kernel, reduced_too);
    if (!split) return;
    const int k = split->axis;
    Dims axes = kernel.axes;
    axes[k] = split->outer;
    axes.insert(axes.begin() + k + 1, split->inner);
    std::vector<bool> reduced = kernel.reduced;
    reduced.insert(reduced.begin() + k, kernel.reduced[k]);
    Dims values = indices_over(axes);
    values[k] = values[k] * split->inner + values[k + 1];
    values.erase(values.begin() + k + 1);
    reindex(kernel, std::move(axes), std::move(reduced), values);
  }
}

/// How far a step along the axis moves the address. An axis that it ignores goes outermost.
int64_t typical_stride(const Size& address, const Kernel& kernel, int axis,
                       const Bindings& typical) {
  if (!address.uses_index(axis)) return std::numeric_limits<int64_t>::max();
  // Sizes of 1 would make different strides look alike.
  Bindings sizes = typical;
  for (int64_t& size : sizes) size = std::max<int64_t>(size, 2);
  const auto at = [&](int64_t position) {
    return address
        .substitute([&](const Atom& atom) -> std::optional<Size> {
          if (atom.kind == Atom::Kind::Symbol) return sizes[atom.id];
          return atom.id == axis ? position : 0;
        })
        .evaluate(sizes);
  };
  // Upsampling and edge padding stand still for some steps.
  const int64_t extent = std::max<int64_t>(kernel.axes[axis].evaluate(sizes), 2);
  for (int64_t step = 1; step < 2 * extent; step *= 2) {
    const int64_t distance = std::abs(at(std::min(step, extent - 1)) - at(0));
    if (distance != 0) return distance;
  }
  return std::numeric_limits<int64_t>::max();
}

bool is_short_window(const Kernel& kernel, int last) {
  Size window = 1;
  for (size_t k = 0; k < kernel.axes.size(); ++k) {
    if (kernel.reduced[k]) window *= kernel.axes[k];
  }
  return kernel.reduced[last] && kernel.axes[last].bounds().hi <= kShortRow &&
         window.bounds().hi <= kSmallWindow;
}

void sort_axes(Kernel& kernel, const Bindings& typical) {
  const Size address = main_address(kernel);
  ir::Axes order;
  std::vector<int64_t> strides(kernel.axes.size());
  for (int k = 0; k < static_cast<int>(kernel.axes.size()); ++k) {
    if (kernel.axes[k] == 1) continue;
    order.push_back(k);
    strides[k] = typical_stride(address, kernel, k, typical);
  }
  std::ranges::stable_sort(order, [&](int a, int b) { return strides[a] > strides[b]; });
  if (!order.empty() && is_short_window(kernel, order.back())) {
    const auto kept =
        std::find_if(order.rbegin(), order.rend(), [&](int k) { return !kernel.reduced[k]; });
    if (kept != order.rend()) std::rotate(order.rbegin(), kept, kept + 1);
  }

  Dims axes = permuted(kernel.axes, order);
  std::vector<bool> reduced = permuted(kernel.reduced, order);
  Dims values(kernel.axes.size(), 0);
  for (size_t k = 0; k < order.size(); ++k) {
    values[order[k]] = Size::index(static_cast<int>(k), axes[k]);
  }
  if (axes.empty()) {
    axes = {1};
    reduced = {false};
  }
  reindex(kernel, std::move(axes), std::move(reduced), values);
}

}  // namespace

void choose_loop_order(Kernel& kernel, const Bindings& typical) {
  if (is_empty(kernel.axes)) return;
  split_axes(kernel);
  sort_axes(kernel, typical);
  merge_free_axes(kernel);
}

}  // namespace plumb::plan
