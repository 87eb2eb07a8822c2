#include <algorithm>
#include <cmath>
#include <utility>

#include "core/half.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

void constant(Call& call) {
  require(call.node.attributes.size() == 1, "it must have exactly one attribute");
  const Tensor value = std::visit(
      Overloaded{[](const Tensor& tensor) { return tensor; },
                 [](int64_t scalar) { return Tensor::scalar(scalar); },
                 [](float scalar) { return Tensor::scalar(scalar); },
                 [](const Ints& list) { return vector_of(list); },
                 [](const std::vector<float>& list) { return Tensor({std::ssize(list)}, list); },
                 [&](const auto&) -> Tensor {
                   fail<UnsupportedError>("{}: only numbers are supported", call.node.describe());
                 }},
      call.node.attributes.begin()->second);
  call.give(value, value.dtype());
}

void constant_of_shape(Call& call) {
  const auto value = call.node.get<Tensor>("value", Tensor::scalar(0.0F));
  call.give(broadcast_to(value.reshaped({}), call.ints(0)), value.dtype());
}

void integer_range(Call& call) {
  __extension__ using Exact = __int128;
  const Exact start = call.integer(0), delta = call.integer(2);
  const Exact count = (call.integer(1) - start + delta - (delta > 0 ? 1 : -1)) / delta;
  Tensor result(DType::I64, {static_cast<int64_t>(std::clamp<Exact>(count, 0, INT64_MAX))});
  Exact next = start;
  for (int64_t& value : result.values<int64_t>())
    value = static_cast<int64_t>(std::exchange(next, next + delta));
  call.give(result);
}

void range(Call& call) {
  const double start = call.number(0), delta = call.number(2);
  require(delta != 0, "its step is 0");
  if (!is_float(call.type())) return integer_range(call);
  const DType type = is_half(call.type()) ? DType::F32 : call.type();
  const double count = std::ceil(round_to(type, round_to(type, call.number(1) - start) / delta));
  require(count < 1e18, "it has no end");
  Tensor result = zeros({static_cast<int64_t>(std::max(count, 0.0))});
  double* out = reals(result);
  for (int64_t i = 0; i < result.count(); ++i) out[i] = start + static_cast<double>(i) * delta;
  call.give(result);
}

void eye_like(Call& call) {
  require_rank(call.stored(0), 2, "the input");
  const int64_t diagonal = call.int_attribute("k", 0);
  Tensor result = zeros(call.shape(0));
  for_each_index(result.shape(), [&](const Ints& index, int64_t position) {
    reals(result)[position] = index[1] - index[0] == diagonal;
  });
  call.give(result, call.type_attribute("dtype", call.type()));
}

void one_hot(Call& call) {
  require_shape(call.stored(2), {2}, "values");
  const int64_t depth = call.integer(1);
  const Shape shape = joined(call.shape(0), {depth});
  Ints choices(element_count(shape));
  int64_t row = 0;
  for (int64_t index : call.ints(0)) {
    if (index < 0 && call.node.opset >= 11) index += depth;
    if (index >= 0 && index < depth) choices[row * depth + index] = 1;
    ++row;
  }
  const int axis = wrap_axis(call.int_attribute("axis", -1), call.rank(0) + 1);
  call.give(move_axis(take_flat(call.stored(2), choices, shape), -1, axis), call.type(2));
}

}  // namespace

Operators generate_operators() {
  return {
      {"Constant", constant}, {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},  {"OneHot", one_hot},
      {"Range", range},
  };
}

}  // namespace plumb::reference
