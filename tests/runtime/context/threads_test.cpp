// What ThreadSanitizer is pointed at: all that the threads of a server share.

#include <gtest/gtest.h>

#include <random>
#include <thread>

#include "plumb/doctor.h"
#include "plumb/engine.h"
#include "plumb/network.h"

namespace plumb {
namespace {

constexpr int kThreads = 8;
constexpr int64_t kWidth = 32;

Tensor noise(const Shape& shape, int seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, 0.3F);
  std::vector<float> values(element_count(shape));
  for (float& value : values) value = normal(random);
  return {shape, values};
}

struct Served {
  Model model;
  std::string inner;
};

/// Its sum broadcasts at some shapes, for which the engine makes a variant while it runs.
Served served() {
  using Ints = std::vector<int64_t>;
  Network net;
  const auto x = net.input("x", DType::F32, {-1, kWidth, -1, 8}, {"n", "", "h", ""});
  const auto shift = net.input("shift", DType::F32, {-1, kWidth, 1, 1}, {"m", "", "", ""});
  const auto weights = net.constant(noise({kWidth, kWidth, 3, 3}, 1));
  const auto image = net.add("Relu", {net.add("Conv", {net.add("Add", {x, shift}), weights},
                                              {{"pads", Ints{1, 1, 1, 1}}})});
  const auto product = net.add("MatMul", {image, net.constant(noise({8, kWidth}, 2))});
  net.output(net.add("Softmax", {product}), "y");
  net.output(net.add("NonZero", {net.add("Relu", {shift})}), "places");
  return {net.model(), image.name};
}

std::vector<Tensors> feeds() {
  std::vector<Tensors> all;
  for (int k = 0; k < 40; ++k) {
    const int64_t batch = 1 + k % 3;
    all.push_back({{"x", noise({batch, kWidth, 1 + k, 8}, k)},
                   {"shift", noise({k % 2 == 0 ? batch : 1, kWidth, 1, 1}, -k)}});
  }
  return all;
}

std::string bits_of(const Tensors& outputs) {
  std::string bits;
  for (const char* name : {"y", "places"})
    bits.append(reinterpret_cast<const char*>(outputs.at(name).data()),
                outputs.at(name).byte_count());
  return bits;
}

template <class Work>
void on_threads(const Work& work) {
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int id = 0; id < kThreads; ++id) threads.emplace_back(work, id);
}

class Threads : public testing::TestWithParam<std::string> {
  void SetUp() override {
    if (GetParam() == "cuda" && gpu_count() == 0) GTEST_SKIP() << "there is no GPU";
  }
};

// The threads come first, so that they race to tune, to make the variant and to compile the tap.
TEST_P(Threads, ContextsOfOneEngineGiveTheBitsOfOneThread) {
  const Served source = served();
  const Engine engine = build(source.model, {.device = GetParam(), .threads = 2});
  const std::vector<Tensors> inputs = feeds();
  std::vector<std::vector<std::string>> results(kThreads);
  on_threads([&](int id) {
    Context context = engine.create_context();
    if (id % 4 == 0) context.tap(source.inner, id == 0);
    for (size_t call = 0; call < 3 * inputs.size(); ++call)
      results[id].push_back(bits_of(context.run(inputs[(call + id) % inputs.size()])));
    if (id == 1) engine.inspect();
    if (id == 2) engine.serialize();
    if (id > 2) engine.run(inputs[id]);
  });
  for (size_t k = 0; k < inputs.size(); ++k) {
    const std::string expected = bits_of(engine.run(inputs[k]));
    for (int id = 0; id < kThreads; ++id) {
      for (size_t call = 0; call < results[id].size(); ++call) {
        if ((call + id) % inputs.size() != k) continue;
        EXPECT_TRUE(results[id][call] == expected) << "call " << call << " of thread " << id;
      }
    }
  }
}

TEST_P(Threads, EnginesOfOneModelAreBuiltSideBySide) {
  const Served source = served();
  const Tensors input = feeds()[7];
  const Tensor exact = build(source.model, {.device = "reference"}).run(input).at("y");
  on_threads([&](int) {
    const Tensor got = build(source.model, {.device = GetParam(), .threads = 2}).run(input).at("y");
    for (int64_t i = 0; i < got.count(); ++i)
      ASSERT_NEAR(got.values<float>()[i], exact.values<double>()[i], 1e-5);
  });
}

INSTANTIATE_TEST_SUITE_P(Devices, Threads, testing::Values("cpu", "cuda"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace plumb
