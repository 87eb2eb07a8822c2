#include <algorithm>

#include "core/fail.h"
#include "rewrite/rule.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

/// Where x [B, H, S, D] comes from, over [B, H / group, S, D], if each run of `group` heads is one
/// head repeated.
std::optional<Origin> unrepeated(Value* x, int64_t group) {
  Dims dims = x->dims();
  dims[1] = floor_div(dims[1], group);
  Dims at = indices_over(dims);
  constexpr int kCopy = 4;
  at[1] = at[1] * group + Size::index(kCopy, group);
  for (Origin& origin : origins_of(x, at))
    if (std::ranges::none_of(origin.coordinates, [](const Size& c) { return c.uses_index(kCopy); }))
      return std::move(origin);
  return {};
}

Match group_queries(Node& root, const Site&) {
  if (!root.is<ir::Attention>() || !root.inputs[1]->dims()[1].is_constant()) return {};
  const int64_t heads = root.inputs[1]->dims()[1].constant();
  for (int64_t group = heads; group > 1; --group) {
    if (heads % group != 0) continue;
    const auto k = unrepeated(root.inputs[1], group);
    const auto v = k ? unrepeated(root.inputs[2], group) : std::nullopt;
    if (!v) continue;
    Nodes matched = k->path;
    matched.insert(matched.end(), v->path.begin(), v->path.end());
    const auto build = [=, &root](Builder& b) {
      Values inputs = root.inputs;
      for (const auto& [position, origin] : {std::pair{1, *k}, std::pair{2, *v}}) {
        Dims dims = inputs[position]->dims();
        dims[1] = heads / group;
        inputs[position] = select_elements(b, origin.value, dims, origin.coordinates);
      }
      return b.add(root.op, inputs);
    };
    return replace_root(matched, build, fmt::format("{} query heads to a key head", group));
  }
  return {};
}

}  // namespace

extern const Rule kGroupQueries{
    {"group-queries", false,
     "Lets query heads share keys and values instead of reading repeated copies."},
    Stage::Raise,
    group_queries};

}  // namespace plumb::rewrite
