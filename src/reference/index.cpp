#include <numeric>

#include "reference/elementwise.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

void gather(Call& call) {
  const int axis = call.axis(0);
  const Shape& data = call.shape(0);
  Ints indices = call.ints(1);
  for (int64_t& index : indices) index = wrap_index(index, data[axis]);
  const Shape shape =
      joined(joined(part_of(data, 0, axis), call.shape(1)), part_of(data, axis + 1));
  call.give(take(call.stored(0), axis, indices).reshaped(shape));
}

/// Where in the data each element of the indices points, for GatherElements and ScatterElements.
Ints element_positions(const Call& call) {
  const int axis = call.axis(0);
  const Shape& data = call.shape(0);
  require_rank(call.stored(1), call.rank(0), "indices");
  const Ints strides = strides_of(data);
  Ints positions = call.ints(1);
  for_each_index(call.shape(1), [&](const Ints& index, int64_t i) {
    int64_t position = 0;
    for (int d = 0; d < std::ssize(data); ++d) {
      position += wrap_index(d == axis ? positions[i] : index[d], data[d]) * strides[d];
    }
    positions[i] = position;
  });
  return positions;
}

/// The elements that tuples of indices choose, for GatherND and ScatterND.
struct Selection {
  Shape shape;
  Ints positions;
};

Selection tuple_positions(const Call& call, int64_t batch_dims) {
  const Shape& data = call.shape(0);
  require(batch_dims >= 0 && batch_dims < call.rank(1), "indices has too few dimensions");
  const int batch = static_cast<int>(batch_dims);
  const Shape tuples = part_of(call.shape(1), 0, call.rank(1) - 1);
  const int64_t length = call.shape(1).back();
  require(length <= call.rank(0) - batch, "its index tuples are longer than the data's rank");
  require(part_of(tuples, 0, batch) == part_of(data, 0, batch), "the batch sizes differ");
  const Shape inner = part_of(data, batch + static_cast<int>(length));
  const int64_t run = element_count(inner);
  const Ints strides = strides_of(data);
  const Ints indices = call.ints(1);
  Selection result{joined(tuples, inner)};
  for_each_index(tuples, [&](const Ints& index, int64_t tuple) {
    int64_t start =
        std::inner_product(index.begin(), index.begin() + batch, strides.begin(), int64_t{0});
    for (int64_t d = 0; d < length; ++d) {
      start += wrap_index(indices[tuple * length + d], data[batch + d]) * strides[batch + d];
    }
    for (int64_t i = 0; i < run; ++i) result.positions.push_back(start + i);
  });
  return result;
}

void gather_nd(Call& call) {
  const auto [shape, positions] = tuple_positions(call, call.int_attribute("batch_dims", 0));
  call.give(take_flat(call.stored(0), positions, shape));
}

template <class T>
Tensor scattered(Tensor data, const Ints& positions, const Tensor& updates,
                 std::string_view reduction) {
  // Unsigned arithmetic wraps, as the model's does.
  using Arithmetic = std::conditional_t<std::is_same_v<T, double>, double, uint64_t>;
  const auto out = data.values<T>();
  const T* next = updates.values<T>().data();
  for (const int64_t position : positions) {
    T& target = out[position];
    const T update = *next++;
    if (reduction == "add") {
      target = static_cast<T>(Arithmetic(target) + Arithmetic(update));
    } else if (reduction == "mul") {
      target = static_cast<T>(Arithmetic(target) * Arithmetic(update));
    } else if (reduction == "none" || std::isnan(update) ||
               (reduction == "max" ? update > target : update < target)) {
      target = update;
    }
  }
  return data;
}

/// Updates are applied in order, so the last of several to one element wins.
void scatter(Call& call, const Selection& selection, int updates) {
  require_shape(call.stored(updates), selection.shape, "updates");
  const auto reduction = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  const auto apply = is_float(call.type()) ? scattered<double> : scattered<int64_t>;
  call.give(apply(call.wide(0).clone(), selection.positions, call.wide(updates), reduction));
}

void scatter_elements(Call& call) { scatter(call, {call.shape(1), element_positions(call)}, 2); }

void tensor_scatter(Call& call) {
  const int axis = call.axis(-2);
  const Shape& cache = call.shape(0);
  require_rank(call.stored(1), call.rank(0), "update");
  if (call.has(2)) require_shape(call.stored(2), {cache[0]}, "write_indices");
  const Ints starts = call.has(2) ? call.ints(2) : Ints(cache[0]);
  const bool circular =
      call.choice("mode", {"linear", "circular"}) == "circular" && cache[axis] > 0;
  const Ints strides = strides_of(cache);
  Selection selection{with_extent(cache, axis, call.shape(1)[axis])};
  for_each_index(selection.shape, [&](Ints index, int64_t) {
    const int64_t start = starts[index[0]];
    require(start >= 0 && (circular || start < cache[axis] - index[axis]),
            "write index {} is out of range for size {}", start, cache[axis]);
    index[axis] = (index[axis] + start % cache[axis]) % cache[axis];
    selection.positions.push_back(
        std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0}));
  });
  scatter(call, selection, 1);
}

void trilu(Call& call) {
  require(call.rank(0) >= 2, "the input must have at least 2 dimensions");
  const int64_t diagonal = call.has(1) ? call.integer(1) : 0;
  const bool upper = call.flag("upper", true);
  Ints positions;
  for_each_index(call.shape(0), [&](const Ints& index, int64_t position) {
    const int64_t offset = index.back() - index[index.size() - 2];
    positions.push_back((upper ? offset >= diagonal : offset <= diagonal) ? position : -1);
  });
  call.give(take_flat(call.stored(0), positions, call.shape(0)));
}

void reverse_sequence(Call& call) {
  const Shape& shape = call.shape(0);
  const Ints axes = wrap_axes(
      {call.int_attribute("batch_axis", 1), call.int_attribute("time_axis", 0)}, call.rank(0));
  const int64_t batch = axes[0], time = axes[1];
  require_shape(call.stored(1), {shape[batch]}, "sequence_lens");
  const Ints lengths = call.ints(1);
  const int64_t stride = strides_of(shape)[time];
  Ints positions;
  for_each_index(shape, [&](const Ints& index, int64_t position) {
    const int64_t length = lengths[index[batch]];
    require(length >= 0 && length <= shape[time], "the length {} is out of range", length);
    positions.push_back(position +
                        (index[time] < length ? length - 1 - 2 * index[time] : 0) * stride);
  });
  call.give(take_flat(call.stored(0), positions, shape));
}

void compress(Call& call) {
  const Ints condition = call.ints(1);
  Ints kept = iota(0, std::ssize(condition));
  std::erase_if(kept, [&](int64_t i) { return condition[i] == 0; });
  call.give(call.node.has("axis") ? take(call.stored(0), call.axis(0), kept)
                                  : take_flat(call.stored(0), kept, {std::ssize(kept)}));
}

void non_zero(Call& call) {
  const Tensor mask = call.stored(0).to(DType::Bool);
  Ints found;
  int64_t count = 0;
  for_each_index(mask.shape(), [&](const Ints& index, int64_t position) {
    if (!mask.values<bool>()[position]) return;
    found.insert(found.end(), index.begin(), index.end());
    ++count;
  });
  call.give(transpose(Tensor({count, mask.rank()}, found), {1, 0}), DType::I64);
}

}  // namespace

Operators index_operators() {
  return {
      {"Compress", compress},
      {"Gather", gather},
      {"GatherElements",
       [](Call& call) {
         call.give(take_flat(call.stored(0), element_positions(call), call.shape(1)));
       }},
      {"GatherND", gather_nd},
      {"NonZero", non_zero},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", [](Call& call) { scatter(call, tuple_positions(call, 0), 2); }},
      {"TensorScatter", tensor_scatter},
      {"Trilu", trilu},
  };
}

}  // namespace plumb::reference
