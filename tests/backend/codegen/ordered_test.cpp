#include <cmath>

#include "backend/codegen/cases.h"

namespace plumb::backend::cuda::testing {
namespace {

KERNEL_SUITE(Ordered);

const Size kA = symbol(0), kB = symbol(1), kC = symbol(2);

Case top_k(DType type, bool largest) {
  Case c("top k of " + std::string(to_string(type)));
  const Fill ties = [](int64_t n) { return n % 97 == 5 ? NAN : std::round(uniform(-40, 40)(n)); };
  c.step.work = plan::TopK{c.input(type, kA * kB, ties),
                           c.output(type, kA * kC),
                           c.output(I64, kA * kC),
                           kA,
                           kB,
                           kC,
                           largest};
  c.sizes = {{3, 100, 100}, {2, 1, 1}, {2, 9, 0}, {0, 9, 2}};
  return c;
}

TEST_P(Ordered, TopKIsStableAtAnyLength) {
  Case merged = top_k(F16, true);
  merged.sizes = {{2, 4500, 4500}, {1, 8200, 30}, {1, 2048, 5}};
  check({merged, top_k(F16, true), top_k(F64, false), top_k(I64, true), top_k(U8, false)});
}

Case scan(DType type, Kind kind, Fill fill) {
  Case c("scan of " + std::string(to_string(type)));
  const Size count = kA * kB * kC;
  c.step.work =
      plan::Scan{c.input(type, count, std::move(fill)), c.output(type, count), kA, kB, kC, kind};
  c.sizes = {{3, 50, 1}, {2, 3, 300}, {1, 0, 4}, {2, 77, 5}};
  return c;
}

TEST_P(Ordered, ScansAlongAnyAxis) {
  Case split = scan(I64, Kind::Sum, uniform(-9, 9));
  split.sizes = {{1, 20001, 1}, {1, 9000, 2}};
  check({split, scan(F16, Kind::Sum, uniform(0, 1)), scan(F32, Kind::Prod, uniform(0.9, 1.1))});
}

TEST_P(Ordered, ScatterAppliesUpdatesInOrder) {
  std::vector<Case> cases;
  using enum ir::ScatterKind;
  for (const auto& [kind, type] :
       {std::pair{Replace, F16}, {Add, F32}, {Mul, I32}, {Max, F32}, {Min, I8}}) {
    Case& c = cases.emplace_back("scatter of " + std::string(to_string(type)));
    c.step.work = plan::Scatter{c.input(type, kA * kC, uniform(-9, 9)),
                                c.input(I64, kB, uniform(0, 19.9)),
                                c.input(type, kB * kC, uniform(-9, 9)),
                                c.output(type, kA * kC),
                                kA,
                                kB,
                                kC,
                                kind};
    c.sizes = {{20, 9, 3}, {23, 0, 2}, {0, 0, 2}, {25, kind == Replace ? 2100 : 60, 17}};
    c.tolerance = 0;
  }
  check(cases);
}

TEST_P(Ordered, SuppressionIsGreedyAndStopsAtTheLimit) {
  std::vector<Case> cases;
  for (const auto& [limit, cuts] :
       {std::pair{3000.0, true}, {37.0, true}, {37.0, false}, {0.0, false}}) {
    Case& c = cases.emplace_back("suppress");
    const Fill corners = [](int64_t n) {
      const double low = uniform(0, 20)(n / 4 * 4 + n % 2);
      return n % 4 < 2 ? low : low + std::round(uniform(0, 6)(n));
    };
    const Fill ties = [](int64_t n) { return n % 97 == 5 ? NAN : std::round(uniform(-40, 40)(n)); };
    const Size most = min(kB, static_cast<int64_t>(limit) + 1);
    c.step.work =
        plan::Suppress{c.input(F32, kA * kB * 4, corners),
                       c.input(F32, kA * kC * kB, ties),
                       c.input(F32, 1, cycle({0.2})),
                       c.input(I64, 1, cycle({limit})),
                       c.output(I64, kA * kC * most),
                       kA,
                       kC,
                       kB,
                       most,
                       cuts ? std::optional(c.input(F32, 1, cycle({-30}))) : std::nullopt};
    c.sizes = {{2, 300, 2}, {3, 5, 1}, {1, 0, 2}, {1, cuts ? 2500 : 6500, 1}};
  }
  check(cases);
}

}  // namespace
}  // namespace plumb::backend::cuda::testing
