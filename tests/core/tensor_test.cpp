#include "plumb/tensor.h"

#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstring>

#include "core/align.h"
#include "core/half.h"
#include "core/parallel.h"
#include "plumb/error.h"

namespace plumb {
namespace {

template <class T>
std::vector<T> converted(const Tensor& tensor) {
  const Tensor result = tensor.to(dtype_of<T>());
  return {result.values<T>().begin(), result.values<T>().end()};
}

/// The value of a non-negative, finite half, from the definition of its format.
double decode(DType type, int bits) {
  const int fraction_bits = type == DType::F16 ? 10 : 7;
  const int bias = type == DType::F16 ? 15 : 127;
  const int exponent = bits >> fraction_bits;
  const int significand =
      (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
}

TEST(Tensor, EveryHalfAndEveryMidpointRoundsOnceToEven) {
  for (const DType type : {DType::F16, DType::BF16}) {
    const int infinity = type == DType::F16 ? 0x7C00 : 0x7F80;
    std::vector<double> values;
    std::vector<uint16_t> expected;
    for (int bits = 0; bits < infinity; ++bits) {
      const double middle = (decode(type, bits) + decode(type, bits + 1)) / 2;
      values.insert(values.end(), {-decode(type, bits), std::nextafter(middle, 0), middle,
                                   std::nextafter(middle, INFINITY)});
      for (const int e : {bits | 0x8000, bits, bits + bits % 2, bits + 1}) expected.push_back(e);
    }
    const Tensor narrow = Tensor({std::ssize(values)}, values).to(type);
    const std::vector<double> wide = converted<double>(narrow);
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(static_cast<const uint16_t*>(narrow.data())[i], expected[i]) << values[i];
      ASSERT_EQ(round_to(type, values[i]), wide[i]);
      if (i % 4 == 0) {
        ASSERT_EQ(wide[i], values[i]);
      }
    }
    EXPECT_TRUE(std::isnan(round_to(type, NAN)));
    EXPECT_EQ(round_to(type, -1e300), -INFINITY);
    EXPECT_EQ(float_format(type).largest, decode(type, infinity - 1));
  }
}

TEST(Tensor, FloatsTruncateAndSaturateToIntegers) {
  const Tensor x({5}, std::vector<float>{-1.9F, 300, -1e30F, INFINITY, NAN});
  EXPECT_EQ(converted<int8_t>(x), (std::vector<int8_t>{-1, 127, -128, 127, 0}));
  EXPECT_EQ(converted<uint64_t>(x), (std::vector<uint64_t>{0, 300, 0, UINT64_MAX, 0}));
  EXPECT_EQ(converted<int64_t>(x), (std::vector<int64_t>{-1, 300, INT64_MIN, INT64_MAX, 0}));
}

TEST(Tensor, IntegersWrapAndRoundOnce) {
  const int64_t above_tie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  const Tensor x({3}, std::vector<int64_t>{above_tie, -1, 256});
  EXPECT_EQ(converted<uint8_t>(x), (std::vector<uint8_t>{1, 255, 0}));
  EXPECT_EQ(converted<uint8_t>(x.to(DType::Bool)), (std::vector<uint8_t>{1, 1, 1}));
  EXPECT_EQ(converted<float>(x), (std::vector<float>{0x1.000002p60F, -1, 256}));
}

TEST(Tensor, OnlyMisalignedElementsAreCopiedToAlignThem) {
  const Tensor x({3}, std::vector<float>{1, 2, 3});
  EXPECT_EQ(aligned(x).data(), x.data());
  alignas(float) char bytes[13];
  std::memcpy(bytes + 1, x.data(), 12);
  const Tensor copy = aligned(Tensor::borrow(DType::F32, {3}, bytes + 1));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(copy.data()) % sizeof(float), 0);
  EXPECT_EQ(converted<float>(copy), converted<float>(x));
}

TEST(Tensor, MisuseIsRefused) {
  EXPECT_THROW(Tensor(DType::F32, {2, -1}), InputError);
  EXPECT_THROW(Tensor(DType::F32, {int64_t{1} << 40, int64_t{1} << 40}), InputError);
  EXPECT_THROW(Tensor({3}, std::vector<float>{1}), UsageError);
  EXPECT_THROW(Tensor(DType::F32, {2}).values<double>(), UsageError);
  EXPECT_THROW(Tensor(DType::F32, {2}).reshaped({3}), UsageError);
}

TEST(Parallel, RangesCoverEverythingOnce) {
  std::vector<std::atomic<int>> visits(1001);
  const auto visit = [&](int64_t begin, int64_t end) {
    EXPECT_GE(end - begin, 100);
    for (int64_t i = begin; i < end; ++i) ++visits[i];
  };
  parallel_for(std::ssize(visits), 100, visit, 3);
  for (const auto& count : visits) ASSERT_EQ(count, 1);
}

TEST(Parallel, TheFirstFailureIsRethrown) {
  const auto job = [](int64_t i) {
    if (i == 3) throw InputError("first");
    if (i > 3) throw ModelError("later");
  };
  EXPECT_THROW(parallel_jobs(50, job, 3), InputError);
}

}  // namespace
}  // namespace plumb
