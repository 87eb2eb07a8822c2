#pragma once

#include <span>

namespace plumb::reference {

using Row = std::span<const double>;

double sum(Row row);
double sum_of_squares(Row row);
/// NaN if there is one, and minus infinity for an empty row.
double largest(Row row);
double p_norm(Row row, double p);
/// `out` may be the row itself.
void softmax(Row row, double* out);
void log_softmax(Row row, double* out);

}  // namespace plumb::reference
