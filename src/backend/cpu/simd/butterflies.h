#pragma once

#include <complex>
#include <cstdint>

namespace plumb::backend::cpu {

/// Complex numbers, with their parts in separate arrays.
template <class T>
struct SplitComplex {
  T* re;
  T* im;
};

/// A pass of Stockham's transform. With x as [radix, turns, stride] and y as [turns, radix,
/// stride], y[p, k, q] is term k of the transform of x[:, p, q], times roots[p * k * root_step].
template <class T>
struct StockhamPass {
  SplitComplex<T> x, y;
  int radix;  ///< 2, 3, 4, 5 or 7.
  int64_t turns;
  int64_t stride;
  const std::complex<T>* roots;  ///< The radix * turns * root_step roots of unity, clockwise.
  int64_t root_step;
};

/// These use the vectors of this CPU, along the stride.
void run_pass(const StockhamPass<float>& pass);
void run_pass(const StockhamPass<double>& pass);

}  // namespace plumb::backend::cpu
