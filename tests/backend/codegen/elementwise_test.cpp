#include <cmath>

#include "backend/codegen/cases.h"
#include "backend/cuda/codegen/codegen.h"

#include "plan/kernel/kernel_edit.h"

namespace plumb::backend::cuda::testing {
namespace {

KERNEL_SUITE(Elementwise);

constexpr double kInf = INFINITY;

/// Every operator that takes `type`, on every pair of `values`, each to an output of its own.
Case all_operators(DType type, const std::vector<double>& values) {
  const auto count = static_cast<int64_t>(values.size());
  Case c("operators on " + std::string(to_string(type)), {count, count});
  const BufferId table = c.input(type, count, cycle(values));
  const int a = c.load(table, c.i(0));
  const int b = c.load(table, c.i(1));
  for (int n = 0; n < static_cast<int>(Op::Select); ++n) {
    const ir::ScalarOpInfo& info = ir::info(static_cast<Op>(n));
    if (!(type == Bool     ? info.takes_bool
          : is_float(type) ? info.takes_floats
                           : info.takes_integers))
      continue;
    const int value =
        c.apply(static_cast<Op>(n), info.arity == 1 ? std::vector{a} : std::vector{a, b});
    c.store(info.gives_bool ? Bool : type, value);
  }
  return c;
}

TEST_P(Elementwise, OperatorsMeanWhatTheyDoOnTheCpu) {
  const std::vector<double> reals = {0,    -0.0, 1,   -1,  0.5,  2.5, -3.5, 0.3,
                                     -0.7, 7,    -20, 100, kInf, NAN, 1e-5, 3};
  const std::vector<double> integers = {0, 1, -1, 2, -7, 3, 8, 64, 127, -128, 1e19, -1e19};
  check({all_operators(F32, reals), all_operators(F64, reals), all_operators(I8, integers),
         all_operators(I64, integers), all_operators(U16, integers), all_operators(Bool, {0, 1})});
}

TEST_P(Elementwise, RoughFormsAreWithinARoundingOfAHalf) {
  std::vector<Case> cases;
  for (const DType type : {F16, BF16}) {
    Case& c = cases.emplace_back("rough forms", Dims{4096});
    const Fill special = cycle({kInf, NAN, 0, 6e4, -6e4, -14, -100, 100});
    const int x =
        c.dense_input(type, {}, [=](int64_t n) { return n < 8 ? special(n) : uniform(-9, 9)(n); });
    for (const Op op : {Op::Rsqrt, Op::Exp, Op::Sigmoid, Op::Silu, Op::Gelu, Op::GeluTanh}) {
      c.store(type, c.apply(op, {x}));
    }
    c.store(type, c.apply(Op::Div, {c.literal(3), x}));
    c.tolerance = 1e-7;
  }
  check(cases);
}

TEST_P(Elementwise, AQuotientThatIsRoundedDownIsExact) {
  Case c("floor of a quotient", {2048});
  const int x = c.dense_input(F16, {}, [](int64_t n) { return n + 1; });
  c.store(F16, c.apply(Op::Floor, {c.apply(Op::Div, {c.apply(Op::Mul, {x, c.literal(7)}), x})}));
  check({c});
}

TEST_P(Elementwise, ConversionsRoundOnceSaturateAndWrap) {
  const std::vector<double> values = {0,
                                      -0.9,
                                      1.5,
                                      300,
                                      -300,
                                      7e4,
                                      3e9,
                                      -3e9,
                                      1e19,
                                      -1e19,
                                      kInf,
                                      NAN,
                                      1e-7,
                                      2049,
                                      1 + 0x1p-11 + 0x1p-40,
                                      1 + 0x1p-8 + 0x1p-40};
  std::vector<Case> cases;
  for (const DType from : {F64, F32, I64, U8, Bool}) {
    Case& c = cases.emplace_back("from " + std::string(to_string(from)), Dims{16});
    const int x = c.dense_input(from, {}, cycle(values));
    for (int to = 0; to <= static_cast<int>(F64); ++to) {
      c.store(static_cast<DType>(to), c.convert(static_cast<DType>(to), x));
    }
    c.store(F64, c.convert(F64, c.convert(BF16, x)));
    c.store(F64, c.convert(F64, c.convert(F16, x)));
    c.tolerance = 0;
  }
  check(cases);
}

TEST_P(Elementwise, NarrowTypesAreConvertedAndStoredAsOnTheCpu) {
  // Every multiple of 1/64 of a power of two, of both signs, so every tie of every narrow float.
  const Fill special = cycle({0, -0.0, kInf, -kInf, NAN, 1e30, 0x1p-127, 0x1.8p-127});
  const Fill values = [=](int64_t n) {
    return n < 8 ? special(n) : std::ldexp((n % 2 ? -1 : 1) * (32 + n / 2 % 32), n / 64 - 26);
  };
  std::vector<Case> cases;
  for (const TypeTraits& narrow : kTypeTraits) {
    if (!is_narrow(narrow.type)) continue;
    Case& c = cases.emplace_back(std::string(narrow.name), Dims{64 * 40 + 3});
    const int converted = c.convert(narrow.type, c.dense_input(F32, {}, values));
    c.store(narrow.type, converted);
    c.store(F64, c.convert(F64, converted));
    c.store(F64, c.convert(F64, c.convert(narrow.type, c.dense_input(I32, {}, uniform(-40, 40)))));
    c.store(F64, c.convert(F64, c.dense_input(narrow.type, {}, values)));
    c.tolerance = 0;
  }
  check(cases);
}

TEST_P(Elementwise, AQuotientThatBecomesACodeIsRoundedAsADivisionIs) {
  const Fill scales = cycle({6, 0.1F, 0.0213F, 1.9999999F, -7, 0x1.8p-140, 0x1.4p120, 0, kInf});
  constexpr int64_t kLevels = 501;
  Case c("codes at and beside midpoints", {3, kLevels, 9});
  const int scale = c.dense_input(F32, {2}, scales);
  const int x = c.dense_input(F32, {}, [=](int64_t n) {
    const auto midpoint = static_cast<float>((n / 9 % kLevels - 250) * 0.5 * scales(n));
    const int64_t side = n / (9 * kLevels);
    return side == 0 ? midpoint : std::nextafter(midpoint, side == 1 ? INFINITY : -INFINITY);
  });
  c.store(I8, c.convert(I8, c.apply(Op::Round, {c.apply(Op::Div, {x, scale})})));
  check({c});
}

Case biased(const char* name, DType type, const Dims& axes, std::vector<Bindings> sizes) {
  Case c(name, axes);
  c.store(type, c.apply(Op::Add, {c.dense_input(type), c.dense_input(F32, {1})}));
  c.sizes = std::move(sizes);
  return c;
}

TEST_P(Elementwise, TakesRaggedUnalignedAndEmptySizes) {
  Case sliced("an unaligned slice", {5, 24});
  sliced.store(F16, sliced.load(sliced.input(F16, 5 * 27), sliced.i(0) * 27 + sliced.i(1) + 3));
  Case reversed("reversed", {symbol(0)});
  reversed.store(I8, reversed.load(reversed.input(I8, symbol(0), uniform(-99, 99)),
                                   symbol(0) - 1 - reversed.i(0)));
  reversed.sizes = {{1}, {0}, {13}, {4099}};
  Case scalar("a scalar");
  scalar.store(F32, scalar.apply(Op::Neg, {scalar.dense_input(F32)}));
  check(
      {biased("rows of vectors", F16, {symbol(0), 24}, {{3}, {0}, {700}}),
       biased("odd rows", BF16, {7, 13}, {{}}), biased("rows of half vectors", F16, {9, 12}, {{}}),
       biased("planes", F16, {2, 3, symbol(0)}, {{49}, {1}, {0}, {64}}), sliced, reversed, scalar});
}

Case transposed(DType from, DType to, const Dims& axes, const std::vector<int>& in,
                const std::vector<int>& out) {
  Case c("transposed", axes);
  c.store(to, c.dense_input(from, in), out);
  c.sizes = {{37, 70}, {1, 1}, {0, 3}, {64, 8}};
  c.offers = {"transpose"};
  return c;
}

TEST_P(Elementwise, ChangesLayouts) {
  Case stem("an image to space-to-depth", {2, 5, symbol(0), 16});
  const Size y = stem.i(1) * 2 + floor_div(stem.i(3), 8) - 1;
  const Size x = stem.i(2) * 2 + mod(floor_div(stem.i(3), 4), 2) - 1;
  const Size channel = mod(stem.i(3), 4);
  const Size width = symbol(0) * 2;
  stem.store(
      F16, stem.load(stem.input(F32, width * 60), ((stem.i(0) * 3 + channel) * 10 + y) * width + x,
                     {at_least(y, 0), at_least(x, 0), less_than(channel, 3)}));
  stem.sizes = {{7}, {1}};

  Case heads("heads", {3, 5, 128});
  const Size head = heads.i(0) * 2 + floor_div(heads.i(2), 64);
  heads.store(
      F16, heads.load(heads.input(F16, 1920), (head * 5 + heads.i(1)) * 64 + mod(heads.i(2), 64)));

  check({transposed(F32, F16, {2, symbol(0), 24}, {0, 2, 1}, {}),
         transposed(F16, F32, {2, symbol(0), 3}, {}, {0, 2, 1}),
         transposed(F16, F16, {symbol(0), symbol(1)}, {1, 0}, {}), stem, heads});
}

Case concatenated(int64_t first, int64_t second) {
  Case c("concatenated", {5, first + second});
  const Condition in_first = less_than(c.i(1), first);
  const int a = c.load(c.input(F16, 5 * first), c.i(0) * first + c.i(1), {in_first});
  const int b =
      c.load(c.input(F16, 5 * second), c.i(0) * second + c.i(1) - first, {in_first.negated()});
  c.store(F16, c.apply(Op::Select, {c.add({Instruction::Test{{in_first}}, Bool}), a, b}));
  return c;
}

TEST_P(Elementwise, MasksAndIndexArithmeticFollowTheAlgebra) {
  Case c("index values", {symbol(0), 8});
  const Size moved = c.i(0) - c.i(1);
  for (const Size& value :
       {floor_div(moved, 3), mod(moved, symbol(0)), min(moved, 2) * max(c.i(1), 3)}) {
    c.store(I64, c.add({Instruction::IndexValue{value}, I64}));
  }
  c.sizes = {{5}};
  check({concatenated(16, 8), concatenated(5, 11), concatenated(4, 3), c});
}

Case gathered(int64_t width, double low, double high) {
  Case c("gathered", {symbol(0), width});
  const int position = c.dense_input(I32, {0}, uniform(low, high));
  const int row = c.add({Instruction::Indirect{plan::kFirstIndirectId, 10}, I64, {position}});
  const Size offset = Size::index(plan::kFirstIndirectId, 10) * width + c.i(1);
  c.store(F16, c.load(c.constant(F16, 10 * width), offset, {}, {row}));
  c.sizes = {{33}, {0}};
  return c;
}

/// The sum of two taps of each plane of 10 pixels, at places that are computed or are data.
Case interpolated(int64_t planes, bool by_data) {
  Case c("interpolated", {planes, symbol(0)});
  const BufferId x = c.input(F16, planes * 10);
  std::vector<int> taps;
  for (const int tap : {0, 1}) {
    if (!by_data) {
      taps.push_back(c.load(x, c.i(0) * 10 + min(floor_div(c.i(1) * 2, 7) + tap, 9)));
      continue;
    }
    const int id = plan::kFirstIndirectId + tap;
    const int place =
        c.add({Instruction::Indirect{id, 10}, I64, {c.dense_input(I32, {1}, uniform(tap, 9.9))}});
    taps.push_back(c.load(x, c.i(0) * 10 + Size::index(id, 10), {}, {place}));
  }
  c.store(F16, c.apply(Op::Add, taps));
  c.sizes = {{37}, {1}, {0}, {300}};
  c.offers = {"sample"};
  return c;
}

TEST_P(Elementwise, InterpolationSharesItsPlacesBetweenPlanes) {
  check({interpolated(21, false), interpolated(3, true), interpolated(16, true)});
}

TEST_P(Elementwise, GathersWrapAndReportIndicesOutOfRange) {
  check({gathered(16, -10.9, 9.9), gathered(3, -10.9, 9.9), gathered(16, -30, 30),
         gathered(1, 0, 12)});
}

TEST_P(Elementwise, IndicesWidenOnlyWhereTheSizesNeedIt) {
  Case c("large values", {symbol(0)});
  c.store(I64, c.add({Instruction::IndexValue{c.i(0) * symbol(1)}, I64}));
  c.sizes = {{100, 1000}, {100, 100'000'000}, {7, 3}};
  check({c});

  plan::finish(c.kernel);
  c.step.work = plan::Generated{c.kernel};
  const KernelTactics tactics = codegen::tactics({c.step, c.buffers, c.gpu});
  const auto source_at = [&](int n) { return tactics[0]->bind(c.sizes[n])->kernels[0].source; };
  EXPECT_EQ(source_at(0), source_at(2));
  EXPECT_NE(source_at(0), source_at(1));
}

TEST_P(Elementwise, QuantisesTiesAndExtremesAsTheLongFormDoes) {
  const Fill values =
      cycle({0,     -0.0,   0.15, 0.45, -0.15, -0.75, 1.05, 38.25,    -38.55,    76.35, 76.65,
             134.4, -140.0, 2e6,  -4e6, 3e9,   -3e38, 1e-3, HUGE_VAL, -HUGE_VAL, NAN});
  Case c("codes", {67});
  const int steps = c.apply(Op::Div, {c.dense_input(F32, {}, values), c.literal(0.3)});
  const auto rounded = [&] { return c.apply(Op::Round, {steps}); };
  for (const DType type : {U8, I8}) {
    c.store(type, c.convert(type, rounded()));
    const int shifted = c.convert(type, c.apply(Op::Add, {rounded(), c.literal(101)}));
    c.store(type, shifted);
    c.store(F32, c.convert(F32, shifted));
    c.store(F32, c.convert(F32, c.dense_input(type, {}, uniform(-129, 256))));
  }
  for (const auto& [type, largest] : {std::pair{F8E4M3FN, 448.0}, {F8E5M2, 57344.0}}) {
    const int raised = c.apply(Op::Max, {steps, c.literal(-largest)});
    c.store(type, c.convert(type, c.apply(Op::Min, {raised, c.literal(largest)})));
  }
  c.tolerance = 0;
  check({c});
}

}  // namespace
}  // namespace plumb::backend::cuda::testing
