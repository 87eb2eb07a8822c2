#include <algorithm>

#include "rewrite/coordinates.h"
#include "rewrite/rule.h"

namespace plumb::rewrite {
namespace {

constexpr size_t kLongestChain = 6;

/// Reshapes and transposes cut a tensor's elements into runs and permute those. `stride` is the
/// run's step in the tensor that they began with.
struct Run {
  Size extent;
  Size stride;
};
using Runs = std::vector<Run>;

Runs coalesced(const Runs& runs) {
  Runs result;
  for (const Run& run : runs) {
    if (!result.empty() && result.back().stride == run.stride * run.extent)
      result.back() = {result.back().extent * run.extent, run.stride};
    else
      result.push_back(run);
  }
  return result;
}

/// The runs that make up each dimension, if the dimensions cut them evenly.
std::optional<std::vector<Runs>> cut(Runs runs, const Dims& dims) {
  std::vector<Runs> parts(dims.size());
  auto run = runs.begin();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    for (Size rest = dims[axis]; rest != 1;) {
      if (run == runs.end()) return {};
      if (const auto left = divide_exactly(rest, run->extent)) {
        parts[axis].push_back(*run++);
        rest = *left;
      } else if (const auto inner = divide_exactly(run->extent, rest)) {
        parts[axis].push_back({rest, run->stride * *inner});
        run->extent = *inner;
        rest = 1;
      } else {
        return {};
      }
    }
  }
  if (run != runs.end()) return {};
  return parts;
}

/// `chain` goes from its last node back to its first.
std::optional<Runs> runs_after(const Nodes& chain) {
  Runs runs{{chain.back()->inputs[0]->count(), 1}};
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) {
    const auto* transpose = (*node)->as<ir::Transpose>();
    if (!transpose) continue;
    const auto parts = cut(runs, (*node)->inputs[0]->dims());
    if (!parts) return {};
    runs.clear();
    for (const Runs& part : permuted(*parts, transpose->perm))
      runs.insert(runs.end(), part.begin(), part.end());
    runs = coalesced(runs);
  }
  return runs;
}

Dims extents_of(const Runs& runs) {
  Dims extents;
  for (const Run& run : runs) extents.push_back(run.extent);
  return extents;
}

/// The runs' positions from the longest stride to the shortest. Those of extent 1 come first.
Axes by_stride(const Runs& runs) {
  Axes order = axes_between(0, static_cast<int>(runs.size()));
  Size stride = 1;
  for (auto slot = order.rbegin(); slot != order.rend(); ++slot) {
    const auto next = std::find_if(
        slot, order.rend(), [&](int k) { return runs[k].extent != 1 && runs[k].stride == stride; });
    if (next == order.rend()) break;
    stride *= runs[*next].extent;
    std::rotate(slot, next, next + 1);
  }
  return order;
}

/// The runs of the way back.
Runs inverted(Runs runs) {
  const Axes order = by_stride(runs);
  const Dims strides = row_major_strides(extents_of(runs));
  for (size_t k = 0; k < runs.size(); ++k) runs[k].stride = strides[k];
  return permuted(runs, order);
}

/// by_stride of the dimensions, if each is a single run.
std::optional<Axes> order_of(const Runs& runs, const Dims& dims) {
  const auto parts = cut(runs, dims);
  if (!parts) return {};
  Runs whole;
  for (const Runs& part : *parts) {
    if (part.size() > 1) return {};
    whole.push_back(part.empty() ? Run{1, 0} : part.front());
  }
  return by_stride(whole);
}

/// Moves the axes of extent 1, which lead `perm`, to where `to` has such axes.
Axes with_units_placed(const Axes& perm, const Dims& from, const Dims& to) {
  const auto units = std::ranges::count(from, Size(1));
  if (from.size() != to.size() || units != std::ranges::count(to, Size(1))) return perm;
  auto unit = perm.begin(), other = perm.begin() + units;
  Axes placed;
  for (const Size& dim : to) placed.push_back(dim == 1 ? *unit++ : *other++);
  return placed;
}

/// Reshape to `dims`, transpose, and reshape to the result.
struct Form {
  Dims dims;
  Axes perm;

  size_t length(const Dims& from, const Dims& to) const {
    return (dims != from) + !std::ranges::is_sorted(perm) + (permuted(dims, perm) != to);
  }
};

Form shortest_form(const Runs& runs, const Dims& from, const Dims& to) {
  if (runs.size() <= 1) return {to, axes_between(0, static_cast<int>(to.size()))};
  if (const auto order = order_of(inverted(runs), from))
    return {from, with_units_placed(*order, from, to)};
  if (const auto order = order_of(runs, to)) return {permuted(to, *order), inverse(*order)};
  const Axes order = by_stride(runs);
  return {permuted(extents_of(runs), order), inverse(order)};
}

Match merge_views(Node& root, const Site&) {
  Nodes chain;
  for (Node* node = &root; is_bijective_view(*node) && chain.size() < kLongestChain;
       node = node->inputs[0]->producer)
    chain.push_back(node);
  const Dims& to = root.output()->dims();
  if (is_empty(to)) return {};
  for (; !chain.empty(); chain.pop_back()) {
    Value* x = chain.back()->inputs[0];
    const auto runs = x->count() == 1 ? Runs{} : runs_after(chain);
    if (!runs) continue;
    const Form form = shortest_form(*runs, x->dims(), to);
    const bool needless_transpose = root.is<ir::Transpose>() && runs->size() <= 1;
    if (form.length(x->dims(), to) >= chain.size() && !needless_transpose) continue;
    return replace_root(chain, [=](Builder& b) {
      return b.reshape(b.transpose(b.reshape(x, form.dims), form.perm), to);
    });
  }
  return {};
}

}  // namespace

extern const Rule kMergeViews{
    {"merge-views", true,
     "Replaces a chain of reshapes and transposes with the shortest that does the same."},
    Stage::Simplify,
    merge_views};

}  // namespace plumb::rewrite
