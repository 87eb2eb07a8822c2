#include "backend/cpu/simd/butterflies.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/butterflies.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace plumb::backend::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
struct Complex {
  using T = hn::TFromD<D>;
  hn::Vec<D> re, im;

  // GCC would not compile an implicit constructor for the target's instructions.
  HWY_INLINE Complex() {}
  HWY_INLINE Complex(hn::Vec<D> re, hn::Vec<D> im) : re(re), im(im) {}

  HWY_INLINE Complex plus(const Complex& b) const { return {Add(re, b.re), Add(im, b.im)}; }
  HWY_INLINE Complex minus(const Complex& b) const { return {Sub(re, b.re), Sub(im, b.im)}; }
  HWY_INLINE Complex times_i() const { return {Neg(im), re}; }
  HWY_INLINE Complex plus_scaled(const Complex& b, T scale) const {
    return {MulAdd(b.re, Set(D(), scale), re), MulAdd(b.im, Set(D(), scale), im)};
  }
  HWY_INLINE Complex times(const std::complex<T>& b) const {
    const auto c = Set(D(), b.real()), s = Set(D(), b.imag());
    return {NegMulAdd(im, s, Mul(re, c)), MulAdd(re, s, Mul(im, c))};
  }
};

/// Transforms z in place. `own` are the kRadix roots of unity.
template <int kRadix, class D>
HWY_INLINE void butterfly(Complex<D>* z, const std::complex<hn::TFromD<D>>* own) {
  using Z = Complex<D>;
  if constexpr (kRadix == 2) {
    const Z sum = z[0].plus(z[1]);
    z[1] = z[0].minus(z[1]), z[0] = sum;
  } else if constexpr (kRadix == 4) {
    const Z a = z[0].plus(z[2]), b = z[0].minus(z[2]);
    const Z c = z[1].plus(z[3]), d = z[1].minus(z[3]).times_i();
    z[0] = a.plus(c), z[1] = b.minus(d), z[2] = a.minus(c), z[3] = b.plus(d);
  } else {
    // Terms k and -k share the cosines' sum, and the sines' but for its sign.
    constexpr int kPairs = kRadix / 2;
    const Z first = z[0];
    Z sums[kPairs], differences[kPairs];
#pragma GCC unroll 3
    for (int j = 0; j < kPairs; ++j) {
      sums[j] = z[j + 1].plus(z[kRadix - 1 - j]);
      differences[j] = z[j + 1].minus(z[kRadix - 1 - j]);
      z[0] = z[0].plus(sums[j]);
    }
#pragma GCC unroll 3
    for (int k = 1; k <= kPairs; ++k) {
      Z even = first, odd{Zero(D()), Zero(D())};
#pragma GCC unroll 3
      for (int j = 0; j < kPairs; ++j) {
        even = even.plus_scaled(sums[j], own[(j + 1) * k % kRadix].real());
        odd = odd.plus_scaled(differences[j], own[(j + 1) * k % kRadix].imag());
      }
      z[k] = even.plus(odd.times_i()), z[kRadix - k] = even.minus(odd.times_i());
    }
  }
}

/// The stride is at least a vector of D.
template <int kRadix, class D>
HWY_NOINLINE void pass_with(const StockhamPass<hn::TFromD<D>> pass) {
  const auto lanes = static_cast<int64_t>(Lanes(D()));
  std::complex<hn::TFromD<D>> own[kRadix];
  for (int k = 0; k < kRadix; ++k) own[k] = pass.roots[k * pass.turns * pass.root_step];
  for (int64_t p = 0; p < pass.turns; ++p) {
    for (int64_t next = 0; next < pass.stride; next += lanes) {
      // The last vector may overlap the one before it, and then writes the same values again.
      const int64_t q = HWY_MIN(next, pass.stride - lanes);
      Complex<D> z[kRadix];
#pragma GCC unroll 7
      for (int j = 0; j < kRadix; ++j) {
        const int64_t at = (j * pass.turns + p) * pass.stride + q;
        z[j] = {LoadU(D(), pass.x.re + at), LoadU(D(), pass.x.im + at)};
      }
      butterfly<kRadix>(z, own);
#pragma GCC unroll 7
      for (int k = 0; k < kRadix; ++k) {
        const Complex<D> y = k == 0 ? z[0] : z[k].times(pass.roots[p * k * pass.root_step]);
        const int64_t at = (p * kRadix + k) * pass.stride + q;
        StoreU(y.re, D(), pass.y.re + at);
        StoreU(y.im, D(), pass.y.im + at);
      }
    }
  }
}

template <class D>
void pass_by_radix(const StockhamPass<hn::TFromD<D>>& pass) {
  switch (pass.radix) {
    case 2: return pass_with<2, D>(pass);
    case 3: return pass_with<3, D>(pass);
    case 4: return pass_with<4, D>(pass);
    case 5: return pass_with<5, D>(pass);
    default: return pass_with<7, D>(pass);
  }
}

template <class T>
void pass_by_stride(const StockhamPass<T>& pass) {
  using Widest = hn::ScalableTag<T>;
  if (pass.stride >= static_cast<int64_t>(Lanes(Widest()))) return pass_by_radix<Widest>(pass);
  // A long transform of one row comes here in its second pass.
  if (pass.stride == 4 && pass.radix == 4) return pass_with<4, hn::CappedTag<T, 4>>(pass);
  pass_by_radix<hn::CappedTag<T, 1>>(pass);
}

}  // namespace

void float_pass(const StockhamPass<float>& pass) { pass_by_stride(pass); }
void double_pass(const StockhamPass<double>& pass) { pass_by_stride(pass); }

}  // namespace plumb::backend::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plumb::backend::cpu {

HWY_EXPORT(float_pass);
HWY_EXPORT(double_pass);
void run_pass(const StockhamPass<float>& pass) { HWY_DYNAMIC_DISPATCH(float_pass)(pass); }
void run_pass(const StockhamPass<double>& pass) { HWY_DYNAMIC_DISPATCH(double_pass)(pass); }

}  // namespace plumb::backend::cpu
#endif
