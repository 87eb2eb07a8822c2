#include <cmath>

#include "backend/codegen/cases.h"

namespace plumb::backend::cuda::testing {
namespace {

KERNEL_SUITE(Reduction);

std::vector<int> kept_axes(const Case& c) {
  std::vector<int> kept;
  for (int k = 0; k < c.kernel.axes.size(); ++k) {
    if (!c.kernel.reduced[k]) kept.push_back(k);
  }
  return kept;
}

Case normalised(DType type, const Dims& axes, const std::vector<bool>& reduced,
                std::vector<Bindings> sizes, Fill fill = uniform(-2, 2)) {
  Case c("norm over " + to_string(axes), axes, reduced);
  const int last = static_cast<int>(axes.size()) - 1;
  const int x = c.dense_input(type, {}, std::move(fill));
  const int mean = c.reduce(Kind::Mean, x);
  const int scale =
      c.apply(Op::Rsqrt, {c.apply(Op::Add, {c.reduce(Kind::Variance, x), c.literal(1e-5)})});
  const int gain = c.load(c.constant(F32, axes[last].constant()), c.i(last));
  c.store(type, c.apply(Op::Mul, {c.apply(Op::Mul, {c.apply(Op::Sub, {x, mean}), scale}), gain}));
  c.store(F32, mean, kept_axes(c));
  c.sizes = std::move(sizes);
  return c;
}

Case softmax(DType type, const Dims& axes, const std::vector<bool>& reduced,
             std::vector<Bindings> sizes) {
  Case c("softmax over " + to_string(axes), axes, reduced);
  const int x = c.dense_input(type, {}, uniform(-8, 8));
  const int e = c.apply(Op::Exp, {c.apply(Op::Sub, {x, c.reduce(Kind::Max, x)})});
  c.store(type, c.apply(Op::Div, {e, c.reduce(Kind::Sum, e)}));
  c.sizes = std::move(sizes);
  return c;
}

Case reduced_by(const std::vector<Kind>& kinds, DType type, const Dims& axes,
                const std::vector<bool>& reduced, std::vector<Bindings> sizes, Fill fill) {
  Case c("reductions of " + std::string(to_string(type)) + " over " + to_string(axes), axes,
         reduced);
  const int x = c.dense_input(type, {}, std::move(fill));
  for (const Kind kind : kinds) {
    const int result = c.reduce(kind, x);
    c.store(c.kernel.body[result].type, result, kept_axes(c));
  }
  c.sizes = std::move(sizes);
  return c;
}

TEST_P(Reduction, RowsOfStaticLengthStayInRegisters) {
  std::vector<Case> cases = {normalised(F16, {symbol(0), 768}, {false, true}, {{5}, {0}}),
                             normalised(F32, {3, 1100}, {false, true}, {{}}),
                             softmax(BF16, {7, 197}, {false, true}, {{}}),
                             softmax(F32, {130, 6}, {false, true}, {{}})};
  for (Case& c : cases) c.offers = {"rows-t*"};
  check(cases);
}

TEST_P(Reduction, OneKernelTakesRowsOfAnyLength) {
  Case c = softmax(F16, {symbol(0), symbol(1)}, {false, true},
                   {{9, 128}, {3, 1}, {2, 0}, {0, 5}, {40, 77}, {2, 10007}});
  c.offers = {"rows-stream"};
  check({c, normalised(F16, {2, symbol(0), 8}, {false, true, true}, {{3}, {9001}})});
}

TEST_P(Reduction, ColumnsAreSharedOutWhenLong) {
  check({normalised(F16, {2, 49, 40}, {false, true, false}, {{}}),
         normalised(F32, {symbol(0), symbol(1), 12}, {false, true, false},
                    {{2, 5}, {1, 3001}, {2, 0}, {300, 2}}),
         softmax(F32, {2, 21, symbol(0)}, {false, true, false}, {{45}})});
}

TEST_P(Reduction, VarianceSurvivesALargeMean) {
  std::vector<Case> cases;
  for (const bool rows : {true, false}) {
    cases.push_back(reduced_by({Kind::Variance}, F32, {symbol(0), symbol(1)}, {!rows, rows},
                               {{4, 20000}, {20000, 4}}, uniform(999, 1001)));
    cases.back().sizes.erase(cases.back().sizes.begin() + rows);
    cases.back().tolerance = 1e-4;  // From squares, the error would be about 0.1.
  }
  check(cases);
}

TEST_P(Reduction, VarianceSurvivesAnOutlierAtTheStartOfALongColumn) {
  const Fill outlier = [](int64_t n) { return n < 1024 ? 300 : uniform(-1, 1)(n); };
  Case c = reduced_by({Kind::Variance}, F32, {symbol(0), 1024}, {true, false}, {{1000}}, outlier);
  c.gpu.multiprocessors = 1;  // So that each thread has a long stretch.
  c.tolerance = 1e-5;
  check({c});
}

TEST_P(Reduction, EveryKindTakesTiesNaNsAndEmptyRows) {
  const Fill steps = [](int64_t n) { return n % 499 == 498 ? NAN : std::round(uniform(-3, 3)(n)); };
  const std::vector<Kind> ordered = {Kind::Max, Kind::Min, Kind::ArgMax, Kind::ArgMin, Kind::Sum};
  const Dims any = {symbol(0), symbol(1)};
  check({reduced_by(ordered, F32, any, {false, true}, {{9, 100}, {1, 20000}}, steps),
         reduced_by(ordered, F16, {symbol(0), 16}, {true, false}, {{40}, {6000}}, steps),
         reduced_by(ordered, I8, {5, 64}, {false, true}, {{}}, uniform(-128, 127)),
         reduced_by({Kind::Prod, Kind::Sum, Kind::Mean}, I64, any, {false, true}, {{3, 70}},
                    uniform(1, 9)),
         reduced_by({Kind::Max, Kind::Min}, Bool, any, {true, false}, {{3, 70}, {0, 2}},
                    cycle({0, 1, 1, 1})),
         reduced_by({Kind::Sum, Kind::Mean, Kind::Prod, Kind::Max, Kind::Min, Kind::Variance}, F64,
                    any, {false, true}, {{3, 0}, {3, 50}}, uniform(0.5, 1.5))});
}

TEST_P(Reduction, TakesRowsOfOnePointAndKernelsOfOneRow) {
  Case whole("a whole tensor", {symbol(0)}, {true});
  const int total = whole.reduce(Kind::Sum, whole.dense_input(I32, {}, uniform(-99, 99)));
  whole.add({Instruction::Store{whole.output(I32, 1), 0}, I32, {total}});
  whole.sizes = {{0}, {5}, {30000}};
  const std::vector<Kind> kinds = {Kind::Mean, Kind::Variance, Kind::ArgMax};
  Case scalar("a scalar");
  scalar.store(F32, scalar.reduce(Kind::Mean, scalar.dense_input(F32)));
  check({whole, scalar, reduced_by(kinds, F16, {24, 1}, {false, true}, {{}}, uniform(-2, 2)),
         reduced_by(kinds, F32, {5}, {false}, {{}}, uniform(-2, 2))});
}

TEST_P(Reduction, PoolsWindows) {
  Case c("max pool", {2, 5, symbol(0), 3, 3, 16}, {false, false, false, true, true, false});
  const Size y = c.i(1) * 2 + c.i(3) - 1, x = c.i(2) * 2 + c.i(4) - 1, width = symbol(0) * 2;
  const std::vector<Condition> inside = {at_least(y, 0), less_than(y, 9), at_least(x, 0)};
  const int value =
      c.load(c.input(F16, width * 288), ((c.i(0) * 9 + y) * width + x) * 16 + c.i(5), inside);
  const int filled =
      c.apply(Op::Select, {c.add({Instruction::Test{inside}, Bool}), value, c.literal(-INFINITY)});
  c.store(F16, c.reduce(Kind::Max, filled), kept_axes(c));
  c.sizes = {{7}};
  c.offers = {"columns-t1"};
  c.gpu.architecture = 80;
  check({c});
}

}  // namespace
}  // namespace plumb::backend::cuda::testing
