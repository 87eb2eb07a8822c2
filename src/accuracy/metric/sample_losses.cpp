#include "accuracy/metric/sample_losses.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/array.h"

namespace plumb::accuracy {
namespace {

using Row = std::span<const double>;

int class_axis(const Tensor& output) { return output.rank() <= 3 ? output.rank() - 1 : 1; }

reference::Rows rows_of_scores(const Tensor& output) {
  return {output.to(DType::F64), {class_axis(output)}};
}

bool has_nan(Row row) {
  return std::ranges::any_of(row, [](double x) { return std::isnan(x); });
}

bool are_probabilities(const reference::Rows& rows) {
  // A half model's probabilities are each rounded.
  constexpr double kSlack = 0.01;
  for (int64_t k = 0; k < rows.count(); ++k) {
    const Row row = rows.row(k);
    if (std::ranges::min(row) < 0 || std::abs(std::reduce(row.begin(), row.end()) - 1) > kSlack)
      return false;
  }
  return true;
}

std::vector<double> log_probabilities(Row row, bool from_probabilities) {
  // One that underflowed to 0 would make the divergence infinite.
  constexpr double kLeastProbability = 1e-12;
  std::vector<double> logs(row.begin(), row.end());
  if (from_probabilities) {
    for (double& x : logs) x = std::log(std::max(x, kLeastProbability));
  }
  const double top = std::ranges::max(logs);
  double sum = 0;
  for (const double x : logs) sum += std::exp(x - top);
  for (double& x : logs) x = (x - top) - std::log(sum);
  return logs;
}

double divergence(Row got, Row expected, bool from_probabilities) {
  const std::vector<double> q = log_probabilities(got, from_probabilities),
                            p = log_probabilities(expected, from_probabilities);
  double sum = 0;
  for (size_t k = 0; k < p.size(); ++k) {
    if (const double share = std::exp(p[k]); share != 0) sum += share * (p[k] - q[k]);
  }
  return std::isnan(sum) ? HUGE_VAL : std::max(sum, 0.0);
}

double cosine_loss(Row got, Row expected) {
  if (std::ranges::equal(got, expected)) return 0;
  double product = 0, got_squares = 0, expected_squares = 0;
  for (size_t k = 0; k < got.size(); ++k) {
    if (std::isinf(got[k]) && got[k] == expected[k]) continue;
    product += got[k] * expected[k];
    got_squares += got[k] * got[k];
    expected_squares += expected[k] * expected[k];
  }
  const double lengths = std::sqrt(got_squares) * std::sqrt(expected_squares);
  if (!std::isfinite(lengths)) return HUGE_VAL;
  return lengths == 0 ? 1 : std::max(1 - product / lengths, 0.0);
}

}  // namespace

int64_t samples_in(const Tensor& output) {
  return output.rank() >= (is_float(output.dtype()) ? 2 : 1) ? output.shape()[0] : 1;
}

int64_t classes_in(const Tensor& output) {
  return output.rank() == 0 ? 1 : output.shape()[class_axis(output)];
}

int64_t positions_in(const Tensor& output) {
  if (!is_float(output.dtype()) || output.count() == 0) return output.count();
  return output.count() / classes_in(output);
}

std::vector<int64_t> chosen_classes(const Tensor& output) {
  if (!is_float(output.dtype())) {
    const Tensor classes = output.to(DType::I64);
    return {classes.values<int64_t>().begin(), classes.values<int64_t>().end()};
  }
  const reference::Rows rows = rows_of_scores(output);
  std::vector<int64_t> classes;
  for (int64_t k = 0; k < rows.count(); ++k) {
    const Row row = rows.row(k);
    classes.push_back(has_nan(row) ? -1 : std::ranges::max_element(row) - row.begin());
  }
  return classes;
}

std::vector<double> shares_wrong(const Tensor& output, std::span<const int64_t> wanted) {
  const std::vector<int64_t> chosen = chosen_classes(output);
  const size_t each = chosen.size() / samples_in(output);
  std::vector<double> shares;
  for (size_t first = 0; first < chosen.size(); first += each) {
    double counted = 0, wrong = 0;
    for (size_t k = first; k < first + each; ++k) {
      counted += wanted[k] >= 0;
      wrong += wanted[k] >= 0 && chosen[k] != wanted[k];
    }
    if (counted > 0) shares.push_back(wrong / counted);
  }
  return shares;
}

std::vector<double> cosine_losses(const Tensor& got, const Tensor& expected) {
  const Tensor x = got.to(DType::F64), y = expected.to(DType::F64);
  const int64_t each = y.count() / samples_in(y);
  std::vector<double> losses;
  for (int64_t first = 0; first < y.count(); first += each) {
    losses.push_back(cosine_loss(x.values<double>().subspan(first, each),
                                 y.values<double>().subspan(first, each)));
  }
  return losses;
}

std::vector<double> kl_losses(const Tensor& got, const Tensor& expected) {
  const reference::Rows x = rows_of_scores(got), y = rows_of_scores(expected);
  const bool from_probabilities = are_probabilities(y);
  std::vector<double> losses(samples_in(expected));
  const int64_t each = y.count() / std::ssize(losses);
  for (int64_t k = 0; k < y.count(); ++k) {
    losses[k / each] +=
        divergence(x.row(k), y.row(k), from_probabilities) / static_cast<double>(each);
  }
  return losses;
}

Tensor with_error_scaled(const Tensor& got, const Tensor& expected, double factor) {
  Tensor result = got.to(DType::F64).clone();
  const Tensor base = expected.to(DType::F64);
  const double* y = reference::reals(base);
  for (double& x : result.values<double>()) {
    if (x != *y) x = *y + factor * (x - *y);
    ++y;
  }
  return result;
}

}  // namespace plumb::accuracy
