#include <bit>
#include <cfloat>
#include <cmath>
#include <vector>

#include "backend/cpu/tile/maps.h"
#include "each_target.h"

namespace plumb::backend::cpu {
namespace {

using ir::ScalarOp;

/// Floats from all over the range, densely where activations bend, and the special ones.
std::vector<float> arguments() {
  std::vector<float> x{0.0F,     -0.0F, INFINITY, -INFINITY, NAN,   FLT_MAX,
                       -FLT_MAX, 2.5F,  -1.5F,    88.72F,    88.73F};
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 65521) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (int i = -60000; i < 60000; ++i) x.push_back(static_cast<float>(i) * 0.000251F);
  return x;
}

struct Function {
  ScalarOp op;
  double (*exact)(double);
  double ulps;
  /// Below this, the result is a product with a factor that is subnormal, or ill-conditioned.
  float least = -INFINITY;
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

const Function kFunctions[] = {
    {ScalarOp::Exp, [](double x) { return std::exp(x); }, 2},
    {ScalarOp::Expm1, [](double x) { return std::expm1(x); }, 3},
    {ScalarOp::Log, [](double x) { return std::log(x); }, 3},
    {ScalarOp::Floor, [](double x) { return std::floor(x); }, 0},
    {ScalarOp::Round, [](double x) { return std::nearbyint(x); }, 0},
    {ScalarOp::Erf, [](double x) { return std::erf(x); }, 3},
    {ScalarOp::Tanh, [](double x) { return std::tanh(x); }, 2},
    {ScalarOp::Rsqrt, [](double x) { return 1 / std::sqrt(x); }, 2},
    {ScalarOp::Sigmoid, sigmoid, 3, -87},
    {ScalarOp::Softplus, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }, 4},
    {ScalarOp::Silu, [](double x) { return x * sigmoid(x); }, 4, -87},
    {ScalarOp::Gelu, [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }, 8, -12.9F},
    {ScalarOp::GeluTanh,
     [](double x) { return x * sigmoid(std::sqrt(8 / M_PI) * (x + 0.044715 * x * x * x)); }, 8, -2},
};

void check(const Function& f, const std::vector<float>& x) {
  std::vector<float> y(x.size());
  const Plane operand{x.data(), 0, true};
  find_map(f.op, DType::F32)(&operand, y.data(), 0, {1, std::ssize(x)});
  for (size_t i = 0; i < x.size(); ++i) {
    const double exact = f.exact(x[i]);
    const auto rounded = static_cast<float>(exact);
    if (y[i] == rounded || (std::isnan(y[i]) && std::isnan(exact))) continue;
    const double ulp = std::ldexp(FLT_EPSILON, std::max(std::ilogb(exact), FLT_MIN_EXP - 1));
    const double allowed = x[i] < f.least ? std::abs(exact) * 3e-5 + 1e-35 : f.ulps * ulp;
    if (std::abs(y[i] - exact) <= allowed && std::isfinite(rounded)) continue;
    FAIL() << ir::info(f.op).name << "(" << x[i] << ") = " << y[i] << " is off by "
           << (y[i] - exact) / ulp << " ulp";
  }
}

TEST(VectorMath, FunctionsAreWithinAFewUlpAndRightAtTheExtremes) {
  const std::vector<float> x = arguments();
  for_each_target([&] {
    for (const Function& f : kFunctions) check(f, x);
  });
}

// One lane that is far out sends the whole vector another way, which must not show in the others.
TEST(VectorMath, GeluDoesNotDependOnItsNeighbours) {
  for_each_target([] {
    std::vector<float> x(150), alone(x.size()), together(x.size());
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * 37 % 150) * 0.1F - 8;
    x[70] = NAN;
    x[3] = -0.0F;
    const MapFunction gelu = find_map(ScalarOp::Gelu, DType::F32);
    const Plane row{x.data(), 0, true}, column{x.data(), 1, false};
    gelu(&row, together.data(), 0, {1, std::ssize(x)});
    gelu(&column, alone.data(), 1, {std::ssize(x), 1});
    EXPECT_TRUE(std::signbit(together[3]));
    EXPECT_TRUE(std::isnan(together[70]));
    together[70] = alone[70] = 0;
    EXPECT_EQ(together, alone);
  });
}

TEST(VectorMath, ChainsRoundEachStepAndStayInsideTheirRows) {
  const float steps = static_cast<int>(ChainStep::Sub) | static_cast<int>(ChainStep::Mul) << 2 |
                      static_cast<int>(ChainStep::Add) << 4;
  std::vector<float> x(4000);
  for (size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i));
  const Plane planes[] = {
      {&steps}, {x.data() + 1, 211, true}, {&x[7], 1, false}, {&x[100], 0, true}, {&x[9]}};
  for_each_target([&] {
    for (const int64_t rows : {1, 6, 13}) {
      for (const int64_t cols : {1, 3, 16, 24, 96, 205}) {
        std::vector<float> got(rows * (cols + 1), 5), exact = got;
        vector_maps().chain(planes, got.data(), cols + 1, {rows, cols});
        for (int64_t i = 0; i < rows * cols; ++i) {
          const auto at = [&](int k) { return planes[k].at<float>(i / cols, i % cols); };
          exact[i + i / cols] = (at(1) - at(2)) * at(3) + at(4);
        }
        ASSERT_EQ(got, exact) << rows << " x " << cols;
      }
    }
  });
}

TEST(VectorMath, NanWinsInMinMaxAndReluAtEveryPosition) {
  for_each_target([] {
    for (int64_t length = 1; length < 70; length += 3) {
      for (int64_t at = 0; at < length; ++at) {
        std::vector<float> x(length, -1.0F), y(length);
        const float other = 2;
        x[at] = NAN;
        const Plane planes[] = {{x.data(), 0, true}, {&other}, {x.data(), 0, true}};
        for (const ScalarOp op : {ScalarOp::Min, ScalarOp::Max, ScalarOp::Relu}) {
          for (const int first : {0, op == ScalarOp::Relu ? 0 : 1}) {
            find_map(op, DType::F32)(planes + first, y.data(), 0, {1, length});
            for (int64_t i = 0; i < length; ++i) ASSERT_EQ(std::isnan(y[i]), i == at);
          }
          if (op == ScalarOp::Relu) continue;
          vector_maps().fold_rows(op, planes[0], y.data(), {1, length});
          ASSERT_TRUE(std::isnan(y[0]));
        }
      }
    }
  });
}

template <class T>
T compute(ScalarOp op, T a, T b) {
  const Plane planes[] = {{&a}, {&b}};
  T result;
  find_map(op, dtype_of<T>())(planes, &result, 0, {});
  return result;
}

TEST(IntegerMath, NothingTrapsAndEverythingWraps) {
  EXPECT_EQ(compute<int64_t>(ScalarOp::Div, INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(compute<int32_t>(ScalarOp::Rem, INT32_MIN, -1), 0);
  EXPECT_EQ(compute<int32_t>(ScalarOp::Div, 5, 0), 0);
  EXPECT_EQ(compute<int16_t>(ScalarOp::Mod, -7, 3), 2);
  EXPECT_EQ(compute<int8_t>(ScalarOp::Mul, 100, 3), 44);
  EXPECT_EQ(compute<uint8_t>(ScalarOp::Div, 255, 255), 1);
  EXPECT_EQ(compute<uint32_t>(ScalarOp::ShiftLeft, 1, 32), 0);
  EXPECT_EQ(compute<int64_t>(ScalarOp::Pow, 3, 39), 4052555153018976267);
  EXPECT_EQ(compute<int64_t>(ScalarOp::Pow, -1, -3), -1);
}

}  // namespace
}  // namespace plumb::backend::cpu
