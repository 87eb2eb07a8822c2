// The inner loops for quantised tensors, on every instruction set, against plain loops.

#include "backend/cpu/simd/codes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "backend/cpu/matrix/panels.h"
#include "backend/cpu/matrix/words.h"
#include "each_target.h"

namespace plumb::backend::cpu {
namespace {

/// Half of them are `low` or `high`, whose products are the first to saturate.
template <class T>
std::vector<T> codes_between(int low, int high, int64_t count, std::mt19937& random) {
  std::vector<T> codes(count);
  for (T& code : codes) {
    const int reach = (high - low) / 2;
    const int drawn = std::uniform_int_distribution(low - reach, high + reach)(random);
    code = static_cast<T>(std::clamp(drawn, low, high));
  }
  return codes;
}

template <class Left>
void expect_exact_sums(const VectorProducts& simd, int right_low, int right_high) {
  std::mt19937 random(1);
  using Limits = std::numeric_limits<Left>;
  for (const auto [rows, words, cols] : {std::array<int64_t, 3>{1, 1, 1},
                                         {5, 49, 3},
                                         {6, 16, 64},
                                         {7, 3, 17},
                                         {14, 97, 131},
                                         {9, 384, 50}}) {
    const int64_t depth = 4 * words, width = round_up(cols, simd.lanes);
    const auto a = codes_between<Left>(Limits::min(), Limits::max(), rows * depth, random);
    const auto b = codes_between<int8_t>(right_low, right_high, cols * depth, random);
    std::vector<float> panels(words * width);
    pack_block(simd, {b.data(), DType::F32, 1, words}, {words, cols}, panels.data(), nullptr);
    std::vector<int32_t> sums(rows * width);
    BlockProduct product{
        {reinterpret_cast<const float*>(a.data()), words}, panels.data(), words, {rows, cols}};
    simd.multiply_block(product, {.out = reinterpret_cast<float*>(sums.data()), .stride = width});
    for (int64_t p = 0; p < rows * cols; ++p) {
      int32_t exact = 0;
      for (int64_t k = 0; k < depth; ++k)
        exact += a[p / cols * depth + k] * b[p % cols * depth + k];
      ASSERT_EQ(sums[p / cols * width + p % cols], exact) << rows << "x" << depth << "x" << cols;
    }
  }
}

TEST(Codes, SumsOfProductsAreExact) {
  for_each_target([] {
    expect_exact_sums<uint8_t>(code_products().unsigned_left, -128, 127);
    expect_exact_sums<int8_t>(code_products().signed_left, -128, 127);
    expect_exact_sums<uint8_t>(code_products().small_right, -64, 64);
  });
}

TEST(Codes, OnlyWeightsThatCannotSaturateAreAddedInPairs) {
  constexpr int64_t kBatches = 2, kWords = 3, kCols = 16;
  const auto loop_for = [&](DType left, int8_t first, int8_t second) {
    std::vector<int8_t> codes(kBatches * kWords * kCols * 4, 64);
    codes.end()[-2] = first;
    codes.end()[-1] = second;
    const std::vector<plan::Buffer> buffers{{plan::Buffer::Role::Temporary, left, 1}};
    WeightPool pool;
    Weights weights(pool);
    const Resources resources{buffers, weights, 1};
    const Elements elements({.buffer = 0}, resources);
    return elements.simd({codes.data(), DType::F32, kWords, kCols}, kBatches).multiply_block;
  };
  for_each_target([&] {
    const CodeProducts& loops = code_products();
    EXPECT_EQ(loop_for(DType::U8, 64, 64), loops.small_right.multiply_block);
    EXPECT_EQ(loop_for(DType::U8, -128, 0), loops.small_right.multiply_block);
    // 255 * 129 is over 32,767.
    EXPECT_EQ(loop_for(DType::U8, 64, 65), loops.unsigned_left.multiply_block);
    EXPECT_EQ(loop_for(DType::U8, -128, -1), loops.unsigned_left.multiply_block);
    EXPECT_EQ(loop_for(DType::I8, 1, 1), loops.signed_left.multiply_block);
  });
}

TEST(Codes, PoolingTakesTheLargestByteOfEachWindow) {
  constexpr int64_t kRows = 3, kStride = 150;
  const std::vector<int64_t> taps{0, 7, 301};
  std::mt19937 random(4);
  const auto x = codes_between<uint8_t>(0, 255, 5 * kStride, random);
  for (const int64_t cols : {1, 3, 4, 17, 64, 133}) {
    std::vector<uint8_t> exact(kRows * (cols + 1), 9);
    for (int64_t p = 0; p < kRows * cols; ++p) {
      const uint8_t* first = &x[p / cols * kStride + p % cols];
      exact[p + p / cols] = std::max({first[0], first[7], first[301]});
    }
    for_each_target([&] {
      std::vector<uint8_t> got(exact.size(), 9);
      code_maps().pool_bytes(x.data(), kStride, taps, got.data(), cols + 1, {kRows, cols});
      EXPECT_EQ(got, exact);
    });
  }
}

/// Whole numbers and powers of two, so that every order of summing gives the same bits.
void expect_packed_weights(int bits, bool centres) {
  constexpr int64_t kDepth = 96, kBlock = 32, kRows = 4;
  const int64_t width = vector_products().panel_width, per_word = 32 / bits;
  std::mt19937 random(2);
  const int half = 1 << (bits - 1);
  const auto codes = codes_between<int>(-half, half - 1, kDepth * width, random);
  const auto zeros = codes_between<float>(-5, 5, kDepth / kBlock * width, random);
  const auto a = codes_between<float>(-9, 9, kRows * kDepth, random);
  auto scales = codes_between<float>(-2, 2, std::ssize(zeros), random);
  for (float& scale : scales) scale = std::exp2(scale);
  std::vector<int32_t> words(kDepth / per_word * width);
  std::vector<float> weights(codes.size()), exact(kRows * width);
  for (int64_t p = 0; p < std::ssize(codes); ++p) {
    const int64_t k = p / width, n = p % width, at = k / kBlock * width + n;
    words[k / per_word * width + n] |= (codes[p] & (2 * half - 1)) << (k % per_word * bits);
    weights[p] = (static_cast<float>(codes[p]) - (centres ? zeros[at] : 0)) * scales[at];
    for (int64_t r = 0; r < kRows; ++r) exact[r * width + n] += a[r * kDepth + k] * weights[p];
  }
  const PackedPanel panel{words.data(), scales.data(), centres ? zeros.data() : nullptr, kBlock,
                          bits};
  std::vector<float> got(exact.size());
  code_products().multiply_packed({a.data(), kDepth}, kRows, kDepth, panel, got.data(), width);
  EXPECT_EQ(got, exact);
  got.resize((kDepth - 16) * width);
  code_products().expand(panel, 16, {kDepth - 16, width}, got.data());
  EXPECT_EQ(got, std::vector(weights.begin() + 16 * width, weights.end()));
}

TEST(Codes, PackedWeightsAreDequantisedBlockByBlock) {
  for_each_target([] {
    for (const int bits : {4, 8}) {
      expect_packed_weights(bits, false);
      expect_packed_weights(bits, true);
    }
  });
}

template <class T>
T quantized_plainly(float x, float scale, float zero_point) {
  using Limits = std::numeric_limits<T>;
  const float steps = std::rint(x / scale) + zero_point;
  return std::isnan(steps) ? 0
                           : static_cast<T>(std::clamp<float>(steps, Limits::min(), Limits::max()));
}

template <class T>
void expect_quantized(DType type) {
  std::vector<float> x{NAN, INFINITY, -INFINITY, 3e9F, -3e9F, -0.0F, 1e-42F};
  const float scale = 0.3F, zero_point = 7;
  for (int i = -600; i < 600; ++i) x.push_back(static_cast<float>(i) / 2 * scale);
  for (const int64_t count : {int64_t{1}, int64_t{5}, int64_t{17}, std::ssize(x)}) {
    const Plane operands[] = {{x.data(), 0, true}, {&scale}, {&zero_point}};
    std::vector<T> got(count + 1, 99), exact = got;
    code_maps().quantize(type)(operands, got.data(), 0, {1, count});
    for (int64_t i = 0; i < count; ++i) exact[i] = quantized_plainly<T>(x[i], scale, zero_point);
    EXPECT_EQ(got, exact);
  }
}

TEST(Codes, QuantisingRoundsTiesToEvenAndSaturates) {
  for_each_target([] {
    if (!code_maps().quantize(DType::U8)) return;
    expect_quantized<uint8_t>(DType::U8);
    expect_quantized<int8_t>(DType::I8);
  });
}

TEST(Codes, RequantisingTakesOperandsByRowOrByColumn) {
  constexpr int64_t kRows = 3;
  std::mt19937 random(3);
  for (const int64_t cols : {1, 3, 16, 37}) {
    const auto sums = codes_between<int32_t>(-40000, 40000, kRows * cols, random);
    const auto offsets = codes_between<int32_t>(-9000, 9000, kRows, random);
    const auto biases = codes_between<float>(-20, 20, cols, random);
    const float scale = 1.7e-3F, floor = 0, step = 0.41F, zero_point = -100;
    std::vector<int8_t> exact(sums.size());
    for (int64_t p = 0; p < kRows * cols; ++p) {
      const float y = static_cast<float>(sums[p] - offsets[p / cols]) * scale + biases[p % cols];
      exact[p] = quantized_plainly<int8_t>(std::max(y, floor), step, zero_point);
    }
    const Plane operands[] = {{sums.data(), cols, true},
                              {offsets.data(), 1},
                              {&scale},
                              {biases.data(), 0, true},
                              {&floor},
                              {&step},
                              {&zero_point}};
    for_each_target([&] {
      const MapFunction map = code_maps().requantize(DType::I8);
      if (!map) return;
      std::vector<int8_t> got(exact.size());
      map(operands, got.data(), cols, {kRows, cols});
      EXPECT_EQ(got, exact);
    });
  }
}

}  // namespace
}  // namespace plumb::backend::cpu
