#include "reference/rows.h"

#include <cmath>
#include <numeric>

namespace plumb::reference {

double sum(Row row) { return std::accumulate(row.begin(), row.end(), 0.0); }

double sum_of_squares(Row row) {
  return std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
}

double largest(Row row) {
  double top = -HUGE_VAL;
  for (const double x : row) {
    if (x <= top) [[likely]]
      continue;
    if (std::isnan(x)) return x;
    top = x;
  }
  return top;
}

double p_norm(Row row, double p) {
  double total = 0;
  for (const double x : row) total += std::pow(std::abs(x), p);
  return std::pow(total, 1 / p);
}

void softmax(Row row, double* out) {
  const double top = largest(row);
  double total = 0;
  for (size_t i = 0; i < row.size(); ++i) total += out[i] = std::exp(row[i] - top);
  for (size_t i = 0; i < row.size(); ++i) out[i] /= total;
}

void log_softmax(Row row, double* out) {
  const double top = largest(row);
  double total = 0;
  for (const double x : row) total += std::exp(x - top);
  const double shift = std::log(total);
  for (size_t i = 0; i < row.size(); ++i) out[i] = row[i] - top - shift;
}

}  // namespace plumb::reference
