#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/operators.h"

namespace plumb::reference {
namespace {

/// Integers that are ordered as the input's values are. NaN is the largest, and -0 equals 0.
Tensor sort_keys(const Call& call, int input) {
  const Tensor wide = call.wide(input);
  Tensor keys = Tensor::uninitialized(DType::I64, wide.shape());
  int64_t* key = keys.values<int64_t>().data();
  if (is_float(wide.dtype())) {
    for (const double x : wide.values<double>()) {
      const auto magnitude = std::bit_cast<int64_t>(std::abs(x));
      *key++ = std::isnan(x) ? INT64_MAX : x < 0 ? -magnitude : magnitude;
    }
  } else {
    const int64_t flip = call.type(input) == DType::U64 ? INT64_MIN : 0;
    for (const int64_t x : wide.values<int64_t>()) *key++ = x ^ flip;
  }
  return keys;
}

/// Of equal keys, the lower index comes first.
Ints sorted_order(std::span<const int64_t> keys, bool descending) {
  Ints order = iota(0, std::ssize(keys));
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return descending ? keys[a] > keys[b] : keys[a] < keys[b];
  });
  return order;
}

void top_k(Call& call) {
  const int axis = call.axis(-1);
  const Rows keys(sort_keys(call, 0), {axis});
  const int64_t k = call.has(1) ? call.integer(1) : call.int_attribute("k");
  require(k >= 0 && k <= keys.length(), "k is {} but the axis has size {}", k, keys.length());
  Ints indices, positions;
  for (int64_t r = 0; r < keys.count(); ++r) {
    const Ints order = sorted_order(keys.row<int64_t>(r), call.flag("largest", true));
    for (int64_t i = 0; i < k; ++i) {
      indices.push_back(order[i]);
      positions.push_back(r * keys.length() + order[i]);
    }
  }
  const Shape shape{keys.count(), k};
  call.give(keys.restore(take_flat(Rows(call.stored(0), {axis}).matrix(), positions, shape)));
  call.give(keys.restore(Tensor(shape, indices)), DType::I64);
}

/// The first NaN is both the largest and the smallest, as in NumPy and PyTorch.
void arg_extreme(Call& call, bool largest) {
  const Rows keys(sort_keys(call, 0), {call.axis(0)});
  require(keys.length() > 0, "its axis is empty");
  const bool last = call.flag("select_last_index");
  const bool has_nan = is_float(call.type());
  const auto score = [&](int64_t key) {
    return largest || (has_nan && key == INT64_MAX) ? key : ~key;
  };
  Ints chosen(keys.count());
  for (int64_t r = 0; r < keys.count(); ++r) {
    const auto row = keys.row<int64_t>(r);
    for (int64_t i = 1; i < keys.length(); ++i) {
      const int64_t best = score(row[chosen[r]]);
      if (score(row[i]) > best || (last && score(row[i]) == best)) chosen[r] = i;
    }
  }
  call.give(Tensor(keys.reduced_shape(call.flag("keepdims", true)), chosen), DType::I64);
}

void unique(Call& call) {
  const bool flat = !call.node.has("axis");
  const int axis = flat ? 0 : call.axis(0);
  const Tensor data = flat ? call.stored(0).reshaped({call.stored(0).count()}) : call.stored(0);
  const Rows keys(move_axis(sort_keys(call, 0).reshaped(data.shape()), axis, 0),
                  iota(1, data.rank()));
  std::map<Ints, Ints> occurrences;
  for (int64_t r = 0; r < keys.count(); ++r) {
    const auto row = keys.row<int64_t>(r);
    occurrences[Ints(row.begin(), row.end())].push_back(r);
  }
  std::vector<Ints> groups;
  for (auto& [key, members] : occurrences) groups.push_back(std::move(members));
  if (!call.flag("sorted", true)) std::ranges::sort(groups);
  Ints firsts, counts, inverse(keys.count());
  for (const Ints& members : groups) {
    for (const int64_t member : members) inverse[member] = std::ssize(firsts);
    firsts.push_back(members.front());
    counts.push_back(std::ssize(members));
  }
  call.give(take(data, axis, firsts));
  for (const Ints* list : {&firsts, &inverse, &counts}) call.give(vector_of(*list), DType::I64);
}

double overlap(const double* a, const double* b, bool centred) {
  const auto span_of = [&](const double* box, int axis) -> std::pair<double, double> {
    if (centred) return {box[axis] - box[axis + 2] / 2, box[axis] + box[axis + 2] / 2};
    return std::minmax(box[axis], box[axis + 2]);
  };
  double area_a = 1, area_b = 1, shared = 1;
  for (const int axis : {0, 1}) {
    const auto [a_low, a_high] = span_of(a, axis);
    const auto [b_low, b_high] = span_of(b, axis);
    area_a *= a_high - a_low;
    area_b *= b_high - b_low;
    shared *= std::max(0.0, std::min(a_high, b_high) - std::max(a_low, b_low));
  }
  return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

void non_max_suppression(Call& call) {
  require_rank(call.stored(1), 3, "scores");
  const int64_t classes = call.shape(1)[1], count = call.shape(1)[2];
  require_shape(call.stored(0), {call.shape(1)[0], count, 4}, "boxes");
  const Tensor boxes = call.real(0);
  const Rows scores(call.real(1), {2});
  const Rows keys(sort_keys(call, 1), {2});
  const int64_t most = call.has(2) ? call.integer(2) : 0;
  const double limit = call.has(3) ? call.number(3) : 0;
  const bool centred = call.flag("center_point_box");
  Ints selected;
  for (int64_t r = 0; r < scores.count(); ++r) {
    const double* box = reals(boxes) + r / classes * count * 4;
    Ints kept;
    for (const int64_t i : sorted_order(keys.row<int64_t>(r), true)) {
      if (std::ssize(kept) >= most) break;
      if (call.has(4) && !(scores.row(r)[i] > call.number(4))) continue;
      // In fp32, as the threshold is: an overlap of exactly 1/7 does not exceed a limit of 1/7.
      const auto suppresses = [&](int64_t j) {
        return static_cast<float>(overlap(box + 4 * i, box + 4 * j, centred)) > limit;
      };
      if (std::ranges::any_of(kept, suppresses)) continue;
      kept.push_back(i);
      selected.insert(selected.end(), {r / classes, r % classes, i});
    }
  }
  call.give(Tensor({std::ssize(selected) / 3, 3}, selected), DType::I64);
}

}  // namespace

Operators order_operators() {
  return {
      {"ArgMax", [](Call& call) { arg_extreme(call, true); }},
      {"ArgMin", [](Call& call) { arg_extreme(call, false); }},
      {"NonMaxSuppression", non_max_suppression},
      {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace plumb::reference
