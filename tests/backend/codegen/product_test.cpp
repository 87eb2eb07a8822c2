#include "backend/codegen/cases.h"
#include "backend/cuda/codegen/codegen.h"
#include "core/narrow.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::backend::cuda::testing {
namespace {

KERNEL_SUITE(Product);

enum class Tail : uint8_t { Plain, Residual, Mean, Moments };

plan::View dense(BufferId buffer, const Dims& dims) {
  return {buffer, 0, dims, row_major_strides(dims)};
}

/// Floats within `limit`, or codes from all of their range.
Fill spread(DType type, double limit) {
  if (is_float(type)) return uniform(-limit, limit);
  return uniform(value_range(type).low - 0.99, value_range(type).high + 0.99);
}

DType weight_type(DType left) { return is_integer(left) ? I8 : left; }

/// Adds a bias, then does what `tail` says. Sums of integers are stored as they are.
void add_epilogue(Case& c, DType type, Tail tail) {
  if (is_integer(type)) return c.store(I32, c.add({Instruction::Accumulator{}, I32}));
  const int last = static_cast<int>(c.kernel.axes.size()) - 1;
  const int bias = c.load(c.constant(F32, c.kernel.axes[last].constant()), c.i(last));
  int y = c.apply(Op::Add, {c.add({Instruction::Accumulator{}}), bias});
  if (tail == Tail::Residual) y = c.apply(Op::Relu, {c.apply(Op::Add, {y, c.dense_input(type)})});
  if (tail == Tail::Mean) y = c.apply(Op::Silu, {y});
  c.store(type, y);
  c.tolerance = 1e-5;
  if (tail != Tail::Mean && tail != Tail::Moments) return;
  for (int k = 1; k < last; ++k) c.kernel.reduced[k] = true;
  c.store(F32, c.reduce(Kind::Mean, y), {0, last});
  if (tail == Tail::Moments) {
    c.store(F32, c.apply(Op::Sqrt, {c.reduce(Kind::Variance, y)}), {0, last});
  }
}

struct Window {
  int64_t size, stride = 1, dilation = 1;
};

Case convolution(DType type, const Dims& x, int64_t filters, int64_t groups, Window window,
                 Tail tail, std::vector<Bindings> sizes = {{}}) {
  const size_t spatial = x.size() - 2;
  const int64_t pad = window.size / 2 * window.dilation;
  Dims axes = x, w(x.size(), window.size);
  for (size_t k = 1; k <= spatial; ++k) axes[k] = ceil_div(x[k], window.stride);
  axes.back() = w.front() = filters;
  w.back() = floor_div(x.back(), groups);

  Case c("convolution of " + to_string(x) + " by " + to_string(w), axes);
  const auto all = [&](int64_t value) { return Shape(spatial, value); };
  c.step.work = plan::Conv{
      dense(c.input(type, product(x), spread(type, 2)), x),
      dense(c.constant(weight_type(type), product(w).constant(), spread(weight_type(type), 0.5)),
            w),
      {all(window.size), all(window.stride), all(window.dilation), all(pad), all(pad)},
      groups};
  add_epilogue(c, type, tail);
  c.sizes = std::move(sizes);
  return c;
}

Case matrix_product(DType type, const Size& m, int64_t k, int64_t n, bool transposed, Tail tail,
                    std::vector<Bindings> sizes = {{}}) {
  Case c("product of " + to_string(Dims{m, k, n}), {m, n});
  const plan::View a = dense(c.input(type, m * k, spread(type, 2)), {m, k});
  plan::View b =
      dense(c.constant(weight_type(type), k * n, spread(weight_type(type), 0.3)), {k, n});
  if (transposed) b.strides = {1, k};
  c.step.work = plan::MatMul{a, b};
  add_epilogue(c, type, tail);
  c.sizes = std::move(sizes);
  c.offers = {"tiled", "dot-*"};
  return c;
}

TEST_P(Product, MultipliesMatricesOfAnyShape) {
  Case batched("batched", {2, 3, symbol(0), 5});
  const Size m = symbol(0), k = symbol(1);
  batched.step.work =
      plan::MatMul{{batched.input(F32, m * k * 6), 0, {2, 3, m, k}, {m * k * 3, m * k, 1, m}},
                   {batched.input(F32, k * 15), 0, {2, 3, k, 5}, {0, k * 5, 5, 1}}};
  add_epilogue(batched, F32, Tail::Plain);
  batched.sizes = {{7, 19}, {2, 0}, {0, 4}};
  check({matrix_product(F16, symbol(0), 240, 10, false, Tail::Plain, {{1}, {5}}),
         matrix_product(BF16, 67, 10, 70, true, Tail::Residual), batched});
}

TEST_P(Product, TakesADepthOfOneOrNoneAndWeightsThatAreInputs) {
  Case given("two inputs", {3, 16});
  given.step.work =
      plan::MatMul{dense(given.input(F16, 60), {3, 20}), dense(given.input(F16, 320), {20, 16})};
  add_epilogue(given, F16, Tail::Residual);
  given.offers = {"dot-columns-*"};
  check({given, matrix_product(F32, 3, 1, 8, false, Tail::Plain),
         matrix_product(F32, 2, 0, 3, false, Tail::Plain)});
}

TEST_P(Product, SumsIntegerCodesExactly) {
  Case depthwise = convolution(U8, {1, 6, 7, 16}, 16, 16, {5}, Tail::Plain);
  depthwise.offers = {"depthwise-*"};
  check({matrix_product(I8, 3, 1040, 5, true, Tail::Plain), depthwise});
}

TEST_P(Product, DequantisesWeightsAsItReadsThem) {
  Case c("packed weights", {5, 7});
  plan::MatMul work{dense(c.input(F32, 240), {5, 48}),
                    {c.constant(I4, 336, spread(I4, 0)), 0, {48, 7}, {1, 48}}};
  work.scales = {dense(c.constant(F32, 21, uniform(0.01, 0.1)), {3, 7}),
                 dense(c.constant(F32, 21, uniform(-3, 3)), {3, 7}), 16};
  c.step.work = work;
  add_epilogue(c, F32, Tail::Plain);
  check({c});
}

TEST(DotProducts, DeclineSizesThatTilesDoBetter) {
  Case c = matrix_product(F32, symbol(0), 512, 512, false, Tail::Plain);
  std::get<plan::MatMul>(c.step.work).epilogue = c.kernel;
  const KernelTactics tactics = codegen::tactics({c.step, c.buffers, c.gpu});
  ASSERT_GT(tactics.size(), 1);
  for (const auto& tactic : tactics) {
    EXPECT_TRUE(tactic->bind({2}));
    EXPECT_EQ(tactic->bind({4096}).has_value(), tactic->name() == "tiled");
  }
}

TEST_P(Product, AnEpilogueMayGather) {
  Case c = matrix_product(F32, 3, 4, 6, false, Tail::Plain);
  const int row = c.add({Instruction::Indirect{plan::kFirstIndirectId, 4},
                         I64,
                         {c.dense_input(I64, {0}, uniform(-4, 4))}});
  const int extra =
      c.load(c.input(F32, 24), Size::index(plan::kFirstIndirectId, 4) * 6 + c.i(1), {}, {row});
  c.store(F32, c.apply(Op::Add, {c.add({Instruction::Accumulator{}}), extra}));
  check({c});
}

TEST_P(Product, ConvolvesWithAnyGroupsInTwoAndThreeDimensions) {
  check({convolution(F16, {2, 9, 11, 6}, 10, 2, {3, 2}, Tail::Residual),
         convolution(F32, {1, 4, 5, 3, 3}, 5, 1, {3, 1, 2}, Tail::Plain),
         convolution(F32, {symbol(0), symbol(1), 9, 3}, 6, 3, {3}, Tail::Moments,
                     {{2, 10}, {0, 3}, {1, 0}})});
}

TEST_P(Product, DepthwiseConvolutionsSlideOverRaggedImages) {
  std::vector<Case> cases = {convolution(F16, {2, 7, 7, 24}, 24, 24, {5}, Tail::Mean),
                             convolution(BF16, {1, symbol(0), symbol(1), 12}, 12, 12, {3, 2},
                                         Tail::Moments, {{3, 5}, {61, 45}}),
                             convolution(F32, {1, 5, 9, 37}, 37, 37, {3, 1, 2}, Tail::Residual)};
  for (Case& c : cases) c.offers = {"depthwise-*"};
  check(cases);
}

}  // namespace
}  // namespace plumb::backend::cuda::testing
