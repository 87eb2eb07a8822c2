#include "backend/cuda/tuning/verdict.h"

#include <algorithm>
#include <cmath>

namespace plumb::backend::cuda {
namespace {

/// Tight enough to notice TF32 in the place of fp32.
constexpr double kFp32Tolerance = 1e-4;
constexpr double kTolerance = 3e-2;
/// From one E5M2 code to the next.
constexpr double kFloat8Step = 0.25;
/// A comparison or a rounding in an epilogue can turn a last bit into any difference.
constexpr size_t kElementsPerOutlier = 500;

bool agree(const Tensor& first, const Tensor& second, double tolerance) {
  const Tensor wide_first = first.to(DType::F64);
  const Tensor wide_second = second.to(DType::F64);
  const std::span<const double> a = wide_first.values<double>();
  const std::span<const double> b = wide_second.values<double>();
  double typical = 0;
  for (size_t i = 0; i < a.size(); ++i)
    if (std::isfinite(a[i]) && std::isfinite(b[i]))
      typical += std::min(std::abs(a[i]), std::abs(b[i])) / static_cast<double>(a.size());
  // A value near the midpoint between two codes may get either.
  const bool codes = is_integer(first.dtype()) && bit_size(first.dtype()) <= 8;
  if (is_float(first.dtype()) && is_narrow(first.dtype())) tolerance = kFloat8Step;
  size_t outliers = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    const bool same = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    const double allowed =
        codes ? 1 : tolerance * (std::min(std::abs(a[i]), std::abs(b[i])) + typical);
    outliers += same || std::abs(a[i] - b[i]) <= allowed ? 0 : 1;
  }
  return outliers <= a.size() / kElementsPerOutlier;
}

}  // namespace

bool agree(const Trial& a, const Trial& b, bool exact_fp32) {
  for (size_t i = 0; i < a.samples.size(); ++i) {
    const DType type = a.samples[i].dtype();
    const bool tight = exact_fp32 && (type == DType::F32 || type == DType::I32);
    if (!agree(a.samples[i], b.samples[i], tight ? kFp32Tolerance : kTolerance)) return false;
  }
  return true;
}

Verdict judge(std::span<const Trial> trials, bool exact_fp32) {
  std::vector<size_t> ranking;
  for (size_t i = 0; i < trials.size(); ++i)
    if (trials[i].failure.empty()) ranking.push_back(i);
  if (ranking.size() == 1) return {ranking[0]};
  std::ranges::stable_sort(ranking, {}, [&](size_t i) { return trials[i].microseconds; });
  const bool one_family = std::ranges::all_of(
      ranking, [&](size_t i) { return trials[i].family == trials[ranking[0]].family; });

  Verdict verdict;
  for (const size_t i : ranking) {
    const auto vouches = [&](size_t other) {
      return other != i && (one_family || trials[other].family != trials[i].family) &&
             agree(trials[i], trials[other], exact_fp32);
    };
    if (std::ranges::any_of(ranking, vouches)) {
      verdict.winner = i;
      break;
    }
    verdict.rejected.push_back(i);
  }
  return verdict;
}

}  // namespace plumb::backend::cuda
