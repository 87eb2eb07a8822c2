#include "scene.h"

namespace plumb::rewrite::test {
namespace {

class Raise : public Scene {
 protected:
  void SetUp() override { tolerance = 3e-7; }  // Exported constants are rounded.

  Value* one_plus_erf(Value* x, double divisor = M_SQRT2) {
    return op(Add, op(Erf, {op(Div, x, divisor)}), 1);
  }
  Value* tanh_gelu(Value* x, double cubic) {
    Value* inner = op(Mul, op(Add, {x, op(Mul, op(Pow, x, 3), cubic)}), std::sqrt(2 / M_PI));
    return op(Mul, {op(Mul, x, 0.5), op(Add, op(Tanh, {inner}), 1)});
  }
  Value* mean(Value* x, int axis = 1) { return reduce(ReduceKind::Mean, x, {axis}); }
};

TEST_F(Raise, GeluInAnyOrder) {
  Value* x = input({n, 4});
  Value* y = op(Mul, op(Mul, {x, one_plus_erf(x)}), 0.5);
  EXPECT_EQ(shown({y}), "mul(mul(x0, add(erf(div(x0, 1.414)), 1)), 0.5)");
  EXPECT_EQ(optimized({y}), "gelu(x0)");
  x = op(Add, {input({n, 4}), weights({4})});
  EXPECT_EQ(optimized({op(Mul, {op(Mul, one_plus_erf(x), 0.5), x})}), "gelu(add(x0, c))");
  x = input({4});
  Value* half = op(Mul, x, 0.5);
  EXPECT_EQ(optimized({op(Add, {half, op(Mul, {half, op(Erf, {op(Mul, x, M_SQRT1_2)})})})}),
            "gelu(x0)");
}

TEST_F(Raise, TanhGeluStaysTheTanhOne) {
  EXPECT_EQ(optimized({tanh_gelu(input({4}), 0.044715)}), "gelu_tanh(x0)");
}

TEST_F(Raise, LookAlikesOfGeluStay) {
  Value *x = input({4}), *other = input({4});
  optimized({op(Mul, op(Mul, {x, one_plus_erf(x, 1.4142)}), 0.5),
             op(Mul, op(Mul, {other, one_plus_erf(x)}), 0.5),
             op(Mul, op(Mul, {x, one_plus_erf(x)}), 0.6), tanh_gelu(x, 0.0447)});
  EXPECT_FALSE(fired("raise-gelu") || fired("raise-gelu-tanh"));
  x = input({4}, DType::F64);
  optimized({op(Mul, op(Mul, {x, one_plus_erf(x, static_cast<float>(M_SQRT2))}), 0.5)});
  EXPECT_FALSE(fired("raise-gelu")) << "float64 can tell that divisor from the root of 2";
}

TEST_F(Raise, SiluButNotAGateOrQuickGelu) {
  Value *x = input({4}), *other = input({4});
  EXPECT_EQ(optimized({op(Mul, {op(Sigmoid, {x}), x}), op(Mul, {op(Sigmoid, {x}), other}),
                       op(Mul, {x, op(Sigmoid, {op(Mul, x, 1.702)})})}),
            "silu(x0); mul(sigmoid(x0), x1); mul(x0, sigmoid(mul(x0, 1.702)))");
}

TEST_F(Raise, Softmax) {
  const auto spelled = [&](int max_axis) {
    Value* x = input({3, 3});
    Value* powers = op(Exp, {op(Sub, {x, reduce(ReduceKind::Max, x, {max_axis})})});
    return op(Div, {powers, reduce(ReduceKind::Sum, powers, {1})});
  };
  EXPECT_EQ(optimized({spelled(1)}), "softmax(x0)");
  EXPECT_EQ(optimized({spelled(0)}), "softmax(sub(x0, reduce_max(x0)))");
  Value* x = input({3, 3});
  EXPECT_EQ(optimized({op(Div, {op(Exp, {x}), reduce(ReduceKind::Sum, x, {1})})}),
            "div(exp(x0), reduce_sum(x0))");
}

TEST_F(Raise, LayerNormKeepsItsEpsilon) {
  Value* x = input({n, 6});
  Value* variance = mean(op(Pow, op(Sub, {x, mean(x)}), 2));
  Value* y = op(Div, {op(Sub, {x, mean(x)}), op(Sqrt, {op(Add, variance, 1e-12)})});
  EXPECT_EQ(shown({y}),
            "div(sub(x0, reduce_mean(x0)), sqrt(add(reduce_mean(pow(sub(x0, reduce_mean(x0)), 2)), "
            "1e-12)))");
  EXPECT_EQ(optimized({y}), "norm(x0)");
  EXPECT_EQ(attributes<ir::Norm>().epsilon, static_cast<double>(1e-12F));
}

TEST_F(Raise, LayerNormFromTheMeanOfSquares) {
  Value* x = input({n, 6});
  Value* variance = op(Sub, {mean(op(Mul, {x, x})), op(Pow, mean(x), 2)});
  EXPECT_EQ(optimized({op(Mul, {op(Pow, op(Add, variance, 1e-5), -0.5), op(Sub, {x, mean(x)})})}),
            "norm(x0)");
}

TEST_F(Raise, RmsNorm) {
  Value* x = input({n, 6});
  Value* squares = op(Div, reduce(ReduceKind::Sum, op(Pow, cast(x, DType::F32), 2), {1}), 6);
  EXPECT_EQ(optimized({op(Mul, {x, op(Div, {number(1), op(Sqrt, {op(Add, squares, 1e-6)})})})}),
            "rms_norm(x0)");
}

TEST_F(Raise, LookAlikesOfNormsStay) {
  Value* x = input({4, 4});
  Value *d = op(Sub, {x, mean(x)}), *squares = op(Mul, {d, d});
  optimized(
      {op(Div, {d, op(Sqrt, {reshape(mean(squares), {4})})}),   // The axis is dropped.
       op(Div, {d, op(Add, op(Sqrt, {mean(squares)}), 1e-3)}),  // Epsilon is outside.
       op(Div, {d, op(Sqrt, {op(Div, reduce(ReduceKind::Sum, squares, {1}), 3)})}),  // Unbiased.
       op(Div, {x, op(Sqrt, {mean(squares)})})});
  EXPECT_FALSE(fired("raise-norm"));
  x = input({4, 4});
  d = op(Sub, {x, mean(x, 0)});
  EXPECT_EQ(optimized({op(Div, {d, op(Sqrt, {mean(op(Mul, {d, d}))})})}),
            "rms_norm(sub(x0, reduce_mean(x0)))");
}

}  // namespace
}  // namespace plumb::rewrite::test
