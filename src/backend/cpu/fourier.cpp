// The fast Fourier transform. Several rows go through it together, element i of each side by side,
// so that vectors are full from the first pass on.

#include "plan/fourier.h"

#include <cmath>
#include <numbers>

#include "backend/cpu/routines.h"
#include "backend/cpu/simd/butterflies.h"

namespace plumb::backend::cpu {
namespace {

/// exp(-2 pi i k / n). Whole quarters of a turn are taken out first, so they are exact.
template <class T>
std::complex<T> unit_root(int64_t k, int64_t n) {
  const int64_t quarters = (8 * k + n) / (2 * n);
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * k - quarters * n) / static_cast<double>(n);
  const auto c = static_cast<T>(std::cos(angle)), s = static_cast<T>(std::sin(angle));
  switch (quarters % 4) {
    case 0: return {c, -s};
    case 1: return {-s, -c};
    case 2: return {-c, s};
    default: return {s, c};
  }
}

/// The product, without the library's slow search for infinities.
template <class T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// The forward transform of complex sequences of one length, which lie as [length, batch].
template <class T>
class ComplexTransform {
 public:
  using Split = SplitComplex<T>;

  explicit ComplexTransform(int64_t length) : passes_(length), roots_(passes_.length) {
    for (int64_t k = 0; k < room(); ++k) roots_[k] = unit_root<T>(k, room());
    if (passes_.by_chirp) prepare_chirp(length);
  }

  /// The elements that each sequence needs, in `z` and in `spare`.
  int64_t room() const { return passes_.length; }

  /// The sequences are padded with zeros to room(). The two arrays may change places.
  void run(Split& z, Split& spare, int64_t batch) const {
    if (!passes_.by_chirp) return run_passes(z, spare, batch);
    multiply(z, chirp_, batch);
    run_passes(z, spare, batch);
    multiply(z, filter_, batch);
    // Exchanging the parts, before and after, makes the transform its inverse.
    std::swap(z.re, z.im);
    run_passes(z, spare, batch);
    std::swap(z.re, z.im);
    multiply(z, chirp_, batch);
  }

 private:
  void run_passes(Split& z, Split& spare, int64_t batch) const {
    int64_t step = 1;
    for (const int radix : passes_.radices) {
      run_pass(StockhamPass<T>{z, spare, radix, room() / step / radix, step * batch, roots_.data(),
                               step});
      std::swap(z, spare);
      step *= radix;
    }
  }

  static void multiply(Split z, const std::vector<std::complex<T>>& factors, int64_t batch) {
    for (const std::complex<T> factor : factors) {
      for (int64_t b = 0; b < batch; ++b) {
        const std::complex<T> product = times({z.re[b], z.im[b]}, factor);
        z.re[b] = product.real(), z.im[b] = product.imag();
      }
      z.re += batch, z.im += batch;
    }
  }

  /// The filter's spectrum is computed in float64, so that it adds only its own rounding.
  void prepare_chirp(int64_t length) {
    std::vector<double> memory(4 * room());
    SplitComplex<double> z{memory.data(), &memory[room()]};
    SplitComplex<double> spare{&memory[2 * room()], &memory[3 * room()]};
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      const std::complex<double> chirp = unit_root<double>(square, 2 * length);
      chirp_.emplace_back(chirp);
      for (const int64_t place : {k, (room() - k) % room()})
        z.re[place] = chirp.real(), z.im[place] = -chirp.imag();
    }
    ComplexTransform<double>(room()).run(z, spare, 1);
    for (int64_t k = 0; k < room(); ++k)
      filter_.emplace_back(std::complex(z.re[k], z.im[k]) / static_cast<double>(room()));
  }

  plan::FourierPasses passes_;
  std::vector<std::complex<T>> roots_;
  std::vector<std::complex<T>> chirp_;
  std::vector<std::complex<T>> filter_;
};

struct CompiledFourier {
  const plan::Fourier& step;
  Slot x, output;
};

template <class T>
class FourierTask final : public Task {
 public:
  FourierTask(const CompiledFourier& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        rows_(compiled.step.rows.evaluate(sizes)),
        numbers_(compiled.step.n.evaluate(sizes) * compiled.step.parts),
        length_(std::max<int64_t>(compiled.step.length.evaluate(sizes), 1)),
        bins_(compiled.step.bins.evaluate(sizes)),
        halved_(compiled.step.parts == 1 && length_ % 2 == 0),
        transform_(halved_ ? length_ / 2 : length_) {
    constexpr int64_t kFullBatch = kCacheLine / sizeof(T);
    constexpr int64_t kLongestBatched = 2048;  // A batch then fits the second-level cache.
    if (rows_ >= kFullBatch && transform_.room() <= kLongestBatched) batch_ = kFullBatch;
    for (int64_t k = 0; halved_ && k < bins_; ++k) roots_.push_back(unit_root<T>(k, length_));
  }

  void run(const Frame& frame) const override {
    const double cost = 16 * static_cast<double>(rows_ * transform_.room());
    frame.spread(divide_up(rows_, batch_), cost, [&](int64_t job, Scratch scratch) {
      SplitComplex<T> z = take_arrays(scratch), spare = take_arrays(scratch);
      const int64_t first = job * batch_, count = std::min(batch_, rows_ - first);
      load(static_cast<const T*>(frame.address(compiled_.x, first * numbers_)), count, z);
      transform_.run(z, spare, batch_);
      store(z, count, static_cast<T*>(frame.address(compiled_.output, first * bins_ * 2)));
    });
  }
  std::string tactic() const override { return "fft"; }
  int64_t thread_bytes() const override {
    Scratch measure;
    take_arrays(measure);
    return 2 * measure.used();
  }

 private:
  /// One more line keeps arrays whose length is a power of two out of each other's cache sets.
  SplitComplex<T> take_arrays(Scratch& scratch) const {
    const int64_t count = transform_.room() * batch_ + kCacheLine / int64_t{sizeof(T)};
    return {scratch.take<T>(count), scratch.take<T>(count)};
  }

  /// The inverse is the conjugate of the transform of the conjugate.
  void load(const T* x, int64_t count, SplitComplex<T> z) const {
    std::fill_n(z.re, transform_.room() * batch_, 0);
    std::fill_n(z.im, transform_.room() * batch_, 0);
    const bool paired = halved_ || compiled_.step.parts == 2;
    const T sign = compiled_.step.inverse && !halved_ ? -1 : 1;
    for (int64_t i = 0; i < numbers_; ++i) {
      const bool imaginary = paired && i % 2 == 1;
      T* to = (imaginary ? z.im : z.re) + (paired ? i / 2 : i) * batch_;
      const T factor = imaginary ? sign : 1;
      for (int64_t b = 0; b < count; ++b) to[b] = factor * x[b * numbers_ + i];
    }
  }

  /// A real signal has gone in as a complex one of half the length, its odd samples imaginary. The
  /// spectra of the even and the odd samples are the two symmetric parts of what came out.
  std::complex<T> join_halves(SplitComplex<T> z, int64_t b, int64_t k) const {
    const int64_t half = length_ / 2, own = k < half ? k : k - half;
    const int64_t i = own * batch_ + b, mirror = (own == 0 ? 0 : half - own) * batch_ + b;
    const std::complex<T> even{z.re[i] + z.re[mirror], z.im[i] - z.im[mirror]};
    const std::complex<T> odd{z.im[i] + z.im[mirror], z.re[mirror] - z.re[i]};
    return (even + times(odd, roots_[k])) * T{0.5};
  }

  void store(SplitComplex<T> z, int64_t count, T* y) const {
    const bool inverse = compiled_.step.inverse;
    for (int64_t k = 0; k < bins_; ++k) {
      for (int64_t b = 0; b < count; ++b) {
        std::complex<T> term = halved_ ? join_halves(z, b, k)
                                       : std::complex(z.re[k * batch_ + b], z.im[k * batch_ + b]);
        if (inverse) term = std::conj(term) / static_cast<T>(length_);
        y[2 * (b * bins_ + k)] = term.real();
        y[2 * (b * bins_ + k) + 1] = term.imag();
      }
    }
  }

  const CompiledFourier& compiled_;
  int64_t rows_, numbers_, length_, bins_;
  bool halved_;
  ComplexTransform<T> transform_;
  std::vector<std::complex<T>> roots_;  ///< Of the whole length, if it is halved.
  int64_t batch_ = 1;
};

}  // namespace

std::unique_ptr<Routine> compile(const plan::Fourier& step, const Resources& resources) {
  const CompiledFourier compiled{step, resources.slot(step.x), resources.slot(step.output)};
  return compiled.x.dtype == DType::F64 ? routine_of<FourierTask<double>>(compiled)
                                        : routine_of<FourierTask<float>>(compiled);
}

}  // namespace plumb::backend::cpu
