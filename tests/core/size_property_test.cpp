#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "core/size.h"

namespace plumb {
namespace {

constexpr int kPoints = 24;

/// A Size beside its values at some points, worked out in plain integers. A point where a divisor
/// was zero has no value.
struct Sample {
  Size size;
  std::vector<std::optional<int64_t>> values;
};

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {
    const Size a = Size::symbol(0, "a");
    const Size b = Size::symbol(1, "b", {1, 9});
    const Size c = Size::symbol(2, "c", {-4, 6});
    const Dims choices{4, 6, 12, 35, a, b, a * b, 4 * a, a + 2, a + b, b * (a + 1), a - 2, c};
    Dims extents;
    for (int k = 0; k < 3; ++k) extents.push_back(choices[pick(0, choices.size() - 1)]);
    while (symbols.size() < kPoints) {
      const Bindings values{pick(0, 9), pick(1, 9), pick(-4, 6)};
      Shape point = evaluate(extents, values);
      if (*std::min_element(point.begin(), point.end()) < 1) continue;
      for (int64_t& x : point) x = pick(0, 2) == 0 ? x - 1 : pick(0, x - 1);
      symbols.push_back(values);
      indices.push_back(point);
    }
    for (const Size& size : indices_over(extents)) moving_.push_back(leaf(size));
    for (const Size& size : extents) fixed_.push_back(leaf(size));
    for (const Size& size : Dims{a, b, c, 2, 3, 4, 8, 12, -1, -3}) fixed_.push_back(leaf(size));
  }

  Sample tree(int depth) {
    if (depth == 0) return any_of(pick(0, 2) == 0 ? fixed_ : moving_);
    const Sample x = tree(depth - 1);
    const Sample y = tree(pick(0, depth - 1));
    const Sample d = pick(0, 9) == 0 ? y : any_of(fixed_);
    switch (pick(0, 9)) {
      case 0: return apply('+', x, y);
      case 1: return apply('-', x, y);
      case 2: return apply('*', x, d);
      case 3: return apply('+', apply('*', x, d), y);
      case 4: return apply('+', apply('*', apply('/', x, d), d), apply('%', x, d));
      case 5: return apply(pick(0, 1) == 0 ? '<' : '>', x, y);
      case 6:
      case 7: return apply('/', x, d);
      default: return apply('%', x, d);
    }
  }

  std::vector<Bindings> symbols;
  std::vector<Shape> indices;

 private:
  int64_t pick(int64_t lo, int64_t hi) { return lo + random_() % (hi - lo + 1); }
  const Sample& any_of(const std::vector<Sample>& all) { return all[pick(0, all.size() - 1)]; }

  Sample leaf(const Size& size) const {
    Sample sample{size, {}};
    for (int p = 0; p < kPoints; ++p)
      sample.values.push_back(size.evaluate(symbols[p], indices[p]));
    return sample;
  }

  template <class T>
  static T compute(char op, const T& x, const T& y) {
    using std::max, std::min;
    switch (op) {
      case '+': return x + y;
      case '-': return x - y;
      case '*': return x * y;
      case '<': return min(x, y);
      case '>': return max(x, y);
      default: break;
    }
    if constexpr (std::is_same_v<T, Size>) {
      return op == '/' ? floor_div(x, y) : mod(x, y);
    } else {
      const auto quotient = static_cast<int64_t>(std::floor(static_cast<long double>(x) / y));
      return op == '/' ? quotient : x - quotient * y;
    }
  }

  static Sample apply(char op, const Sample& x, const Sample& y) {
    Sample result{compute(op, x.size, y.size), {}};
    for (int p = 0; p < kPoints; ++p) {
      const auto a = x.values[p];
      const auto b = y.values[p];
      const bool defined = a && b && (*b != 0 || (op != '/' && op != '%'));
      result.values.push_back(defined ? std::optional(compute(op, *a, *b)) : std::nullopt);
    }
    return result;
  }

  std::mt19937 random_;
  std::vector<Sample> moving_;
  std::vector<Sample> fixed_;
};

void check(const Generator& generator, const Sample& sample) {
  const Size& size = sample.size;
  const auto non_negative = at_least(size, 0).decided();
  const auto zero = equal_to(size, 0).decided();
  for (int p = 0; p < kPoints; ++p) {
    if (!sample.values[p]) continue;
    const int64_t value = *sample.values[p];
    const Bindings& symbols = generator.symbols[p];
    ASSERT_EQ(size.evaluate(symbols, generator.indices[p]), value);
    ASSERT_LE(size.bounds().lo, value);
    ASSERT_GE(size.bounds().hi, value);
    ASSERT_EQ(non_negative.value_or(value >= 0), value >= 0);
    ASSERT_EQ(zero.value_or(value == 0), value == 0);
    if (p < 2) {
      ASSERT_EQ(size.with_symbols(symbols).evaluate({}, generator.indices[p]), value);
    }
  }
}

TEST(SizeProperty, RandomExpressionsAgreeWithPlainIntegers) {
  constexpr unsigned kSeeds = 6000;
  const unsigned first = kSeeds * GTEST_FLAG_GET(random_seed);
  for (unsigned seed = first; seed < first + kSeeds && !HasFailure(); ++seed) {
    Generator generator(seed);
    const Sample sample = generator.tree(1 + static_cast<int>(seed % 4));
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + sample.size.str());
    check(generator, sample);
  }
}

}  // namespace
}  // namespace plumb
