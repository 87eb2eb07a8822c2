#include "accuracy/self_test/models.h"

#include <cmath>
#include <random>

#include "plumb/network.h"

namespace plumb::accuracy {
namespace {

/// A network whose layers keep their values near 1.
class SeededNetwork : public Network {
 public:
  Value weights(const Shape& shape, int64_t fan_in) {
    std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(fan_in)));
    std::vector<float> values(element_count(shape));
    for (float& value : values) value = normal(random_);
    return constant(Tensor(shape, values));
  }

  Value integers(const Shape& values) { return constant(Tensor({std::ssize(values)}, values)); }

  Value conv(const Value& x, int64_t from, int64_t to, int64_t size, int64_t stride = 1,
             int64_t groups = 1) {
    const Value w = weights({to, from / groups, size, size}, from / groups * size * size);
    return add("Conv", {x, w, weights({to}, 16)},
               {{"strides", Shape(2, stride)}, {"pads", Shape(4, size / 2)}, {"group", groups}});
  }

  Value linear(const Value& x, int64_t from, int64_t to) {
    return add("Add", {add("MatMul", {x, weights({from, to}, from)}), weights({to}, 16)});
  }

 private:
  std::mt19937 random_{1};
};

Model convolutions() {
  SeededNetwork net;
  auto x = net.input("image", DType::F32, {2, 3, 90, 106});
  x = net.add("Relu", {net.conv(x, 3, 64, 7, 2)});
  x = net.add("MaxPool", {x}, {{"kernel_shape", Shape{3, 3}}, {"strides", Shape{2, 2}}});
  x = net.add("Relu", {net.add("Add", {net.conv(x, 64, 64, 3), x})});
  x = net.add("HardSwish", {net.conv(x, 64, 64, 3, 1, 64)});
  net.output(net.conv(x, 64, 136, 1), "features");
  return net.model();
}

Model transformer_layer() {
  constexpr int64_t kTokens = 197, kHeads = 4, kWidth = 256;
  SeededNetwork net;
  const auto x = net.input("tokens", DType::F32, {2, kTokens, kWidth});
  const auto normed = net.add("LayerNormalization", {x, net.weights({kWidth}, 1)});
  const auto heads = [&](const Shape& order) {
    const auto split = net.add("Reshape", {net.linear(normed, kWidth, kWidth),
                                           net.integers({2, kTokens, kHeads, kWidth / kHeads})});
    return net.add("Transpose", {split}, {{"perm", order}});
  };
  auto scores = net.add("MatMul", {heads({0, 2, 1, 3}), heads({0, 2, 3, 1})});
  scores = net.add("Mul", {scores, net.constant(Tensor::scalar(0.125F))});
  auto mixed = net.add("MatMul", {net.add("Softmax", {scores}), heads({0, 2, 1, 3})});
  mixed = net.add("Transpose", {mixed}, {{"perm", Shape{0, 2, 1, 3}}});
  mixed = net.add("Reshape", {mixed, net.integers({2, kTokens, kWidth})});
  const auto hidden = net.add("Gelu", {net.linear(mixed, kWidth, 520)});
  net.output(net.add("Add", {net.linear(hidden, 520, kWidth), x}), "hidden");
  return net.model();
}

Model recurrent_layer() {
  constexpr int64_t kUnits = 96;
  SeededNetwork net;
  const auto x = net.input("frames", DType::F32, {21, 3, 40});
  const auto w = net.weights({2, 4 * kUnits, 40}, 40);
  const auto r = net.weights({2, 4 * kUnits, kUnits}, kUnits);
  net.output(net.add("LSTM", {x, w, r}, {{"hidden_size", kUnits}, {"direction", "bidirectional"}}),
             "states");
  return net.model();
}

Model sorting_and_sums() {
  SeededNetwork net;
  const auto x = net.input("scores", DType::F32, {5, 3001});
  const auto best = net.add_many("TopK", {x, net.integers({37})}, 2);
  net.output(best[0], "best");
  net.output(best[1], "positions");
  net.output(net.add("CumSum", {net.add("Softmax", {x}), net.constant(Tensor::scalar(int64_t{1}))}),
             "shares");
  return net.model();
}

}  // namespace

std::vector<SelfTestModel> self_test_models() {
  return {{"convolutions", convolutions()},
          {"a transformer layer", transformer_layer()},
          {"an LSTM", recurrent_layer()},
          {"sorting and sums", sorting_and_sums()}};
}

}  // namespace plumb::accuracy
