#include <cmath>

#include "backend/codegen/cases.h"

namespace plumb::backend::cuda::testing {
namespace {

KERNEL_SUITE(OverflowWatch);

/// Rounds 37 floats to fp16. The last is `last`, and lies in a vector that is not full.
Case rounding(double last, bool overflows) {
  Case c("rounding " + std::to_string(last), Dims{37});
  const Fill others = cycle({1, INFINITY, -65504, NAN, -INFINITY});
  c.store(F16, c.dense_input(F32, {}, [=](int64_t n) { return n == 36 ? last : others(n); }));
  c.overflows = overflows;
  return c;
}

TEST_P(OverflowWatch, FiresForExactlyTheFiniteValuesThatBecomeInfinite) {
  check({rounding(65519.99, false), rounding(65520, true), rounding(-65520, true),
         rounding(3.4e38, true), rounding(INFINITY, false), rounding(NAN, false)});
}

TEST_P(OverflowWatch, SeesOnlyWhatAReluKeeps) {
  const auto rectified = [](double last, bool overflows) {
    Case c("the Relu of " + std::to_string(last), Dims{37});
    const Fill others = cycle({1, INFINITY, -3e38, NAN, -INFINITY, -NAN});
    const int x = c.dense_input(F32, {}, [=](int64_t n) { return n == 36 ? last : others(n); });
    c.store(F16, c.apply(Op::Relu, {x}));
    c.overflows = overflows;
    return c;
  };
  check({rectified(65519.99, false), rectified(65520, true), rectified(3.4e38, true),
         rectified(-65520, false)});
}

TEST_P(OverflowWatch, IgnoresLanesPastTheEnd) {
  Case c("a quotient that is huge for zeros", Dims{37});
  const int divisor = c.apply(Op::Add, {c.dense_input(F16, {}, uniform(1, 2)), c.literal(1e-9)});
  c.store(F16, c.apply(Op::Div, {c.literal(1), divisor}));
  c.overflows = false;
  check({c});
}

TEST_P(OverflowWatch, LeavesTheModelsOwnCastAlone) {
  Case c("a cast", Dims{16});
  c.store(F16, c.convert(F16, c.dense_input(F32, {}, cycle({1, -3e38}))));
  c.overflows = false;
  check({c});
}

TEST_P(OverflowWatch, SeesSumsAndWhatFollowsThem) {
  std::vector<Case> cases;
  for (const bool per_row : {true, false}) {
    Case& c = cases.emplace_back("a sum", Dims{3, 200}, std::vector{false, true});
    const int x = c.dense_input(F16, {}, [](int64_t n) { return n < 400 ? 1 : 400; });
    const int sum = c.reduce(Kind::Sum, x);
    per_row ? c.store(F16, sum, {0}) : c.store(F16, c.apply(Op::Add, {sum, x}));
    c.overflows = true;
  }
  check(cases);
}

TEST_P(OverflowWatch, SeesScansAndScatters) {
  Case scan("a scan");
  scan.step.work =
      plan::Scan{scan.input(F16, 70, cycle({1024})), scan.output(F16, 70), 1, 70, 1, Kind::Sum};
  Case scatter("a scatter");
  scatter.step.work = plan::Scatter{scatter.input(F16, 4, cycle({4e4})),
                                    scatter.input(I64, 1, cycle({3})),
                                    scatter.input(F16, 1, cycle({4e4})),
                                    scatter.output(F16, 4),
                                    4,
                                    1,
                                    1,
                                    ir::ScatterKind::Add};
  scan.overflows = scatter.overflows = true;
  check({scan, scatter});
}

}  // namespace
}  // namespace plumb::backend::cuda::testing
