#include "model/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "reference/operators.h"
#include "reference/rows.h"

namespace plumb::reference {
namespace {

/// The two numbers in [0, 1), of 24 bits each, that an element of a node's result is made from.
struct Draw {
  double first;
  double second;
};

/// The tensor whose element i is value(draw i, i).
Tensor map_draws(const Call& call, Shape shape, const std::function<double(Draw, int64_t)>& value) {
  Tensor result = zeros(std::move(shape));
  uint64_t counter = call.random_key + model::random::stream_of(call.node);
  for (int64_t i = 0; i < result.count(); ++i) {
    const uint64_t bits = model::random::mix(counter++ * model::random::kGoldenGamma);
    const auto fraction = [&](int lowest) { return std::ldexp((bits >> lowest) % (1 << 24), -24); };
    reals(result)[i] = value({fraction(40), fraction(16)}, i);
  }
  return result;
}

void give_draws(Call& call, const std::function<double(Draw, int64_t)>& value) {
  const bool like = call.node.op_type.ends_with("Like");
  const DType type = call.type_attribute("dtype", like ? call.type() : DType::F32);
  require(is_float(type), "it can give only floats");
  call.give(map_draws(call, like ? call.shape(0) : call.node.get<Shape>("shape"), value), type);
}

void random_uniform(Call& call) {
  const double low = call.real_attribute("low", 0), high = call.real_attribute("high", 1);
  give_draws(call, [&](Draw draw, int64_t) { return low + (high - low) * draw.first; });
}

void random_normal(Call& call) {
  const double mean = call.real_attribute("mean", 0), scale = call.real_attribute("scale", 1);
  give_draws(call, [&](Draw draw, int64_t) {
    const double radius = std::sqrt(-2 * std::log(1 - draw.first));
    return mean + scale * radius * std::cos(std::numbers::pi * (2 * draw.second - 1));
  });
}

void bernoulli(Call& call) {
  const Tensor p = call.real(0);
  const auto happens = [&](Draw draw, int64_t i) { return draw.first < reals(p)[i]; };
  call.give(map_draws(call, p.shape(), happens), call.type_attribute("dtype", call.type()));
}

void multinomial(Call& call) {
  require_rank(call.stored(0), 2, "the input");
  const Rows logits(call.real(0), {1});
  const int64_t classes = logits.length(), samples = call.int_attribute("sample_size", 1);
  require(classes > 0 && samples > 0, "it needs a class and a sample");
  Tensor bounds = zeros(call.shape(0));
  for (int64_t r = 0; r < logits.count(); ++r) {
    double* row = reals(bounds) + r * classes;
    softmax(logits.row(r), row);
    std::partial_sum(row, row + classes, row);
  }
  const auto choose = [&](Draw draw, int64_t i) {
    const double* row = reals(bounds) + i / samples * classes;
    const auto is_passed = [&](double bound) { return bound <= draw.first; };
    return static_cast<double>(std::partition_point(row, row + classes, is_passed) - row);
  };
  call.give(map_draws(call, {logits.count(), samples}, choose),
            call.type_attribute("dtype", DType::I32));
}

void dropout(Call& call) {
  const bool training = call.has(2) && call.integer(2) != 0;
  const double ratio = !training ? 0 : call.has(1) ? call.number(1) : 0.5;
  if (ratio == 0) {
    call.give(call.stored(0));
  } else {
    const Tensor x = call.real(0);
    call.give(map_draws(call, x.shape(), [&](Draw draw, int64_t i) {
      return draw.first < ratio ? 0 : reals(x)[i] / (1 - ratio);
    }));
  }
  if (!call.node.has_output(1)) return;
  call.give(map_draws(call, call.shape(0), [&](Draw draw, int64_t) { return draw.first >= ratio; }),
            call.node.opset < 10 ? call.type() : DType::Bool);
}

}  // namespace

Operators random_operators() {
  return {{"Bernoulli", bernoulli},
          {"Dropout", dropout},
          {"Multinomial", multinomial},
          {"RandomNormal", random_normal},
          {"RandomNormalLike", random_normal},
          {"RandomUniform", random_uniform},
          {"RandomUniformLike", random_uniform}};
}

}  // namespace plumb::reference
