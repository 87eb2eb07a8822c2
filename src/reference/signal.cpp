#include <cmath>
#include <complex>
#include <numbers>

#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// a0 - a1·cos(x) + a2·cos(2x)
Operator cosine_window(double a0, double a1, double a2) {
  return [=](Call& call) {
    Tensor window = zeros({call.integer(0)});
    const auto period = static_cast<double>(window.count() - (call.flag("periodic", true) ? 0 : 1));
    for (int64_t i = 0; i < window.count(); ++i) {
      const double x = kTurn * static_cast<double>(i) / period;
      reals(window)[i] = a0 - a1 * std::cos(x) + a2 * std::cos(2 * x);
    }
    call.give(window, call.type_attribute("output_datatype", DType::F32));
  };
}

/// Exact at quarter turns, so that the last bin of a real signal is real, and has no phase by
/// chance.
std::complex<double> root_of_unity(int64_t step, int64_t length) {
  constexpr std::complex<double> kQuarters[] = {{1, 0}, {0, 1}, {-1, 0}, {0, -1}};
  if (4 * step % length == 0) return kQuarters[4 * step / length];
  return std::polar(1.0, kTurn * static_cast<double>(step) / static_cast<double>(length));
}

/// The direct transform of period `length`, from ... × samples × (1 or 2) to ... × bins × 2.
/// Samples past the period are ignored.
Tensor transform(const Tensor& signal, int64_t length, int64_t bins, double sign, int threads) {
  const int64_t parts = signal.shape().back(), samples = signal.shape()[signal.rank() - 2];
  require(parts == 1 || parts == 2, "its last axis must have size 1 or 2");
  require(length > 0 && length <= INT32_MAX, "the length {} is out of range", length);
  const Rows rows(signal, {-2, -1});
  std::vector<Tensor> spectrum{zeros({rows.count(), 0})};
  // A few bins at a time, since the whole matrix grows with the square of the length.
  constexpr int64_t kBlock = 64;
  for (int64_t first = 0; first < bins; first += kBlock) {
    const int64_t count = std::min(kBlock, bins - first);
    Tensor waves = zeros({samples * parts, count * 2});
    for (int64_t n = 0; n < std::min(samples, length); ++n) {
      for (int64_t k = 0; k < count; ++k) {
        const std::complex<double> wave = root_of_unity(n * (first + k) % length, length);
        double* from_real = reals(waves) + (n * parts * count + k) * 2;
        from_real[0] = wave.real();
        from_real[1] = sign * wave.imag();
        if (parts == 1) continue;
        from_real[2 * count] = -from_real[1];
        from_real[2 * count + 1] = from_real[0];
      }
    }
    spectrum.push_back(matmul(rows.matrix(), waves, threads));
  }
  return concat(spectrum, 1).reshaped(joined(rows.reduced_shape(false), {bins, 2}));
}

/// Each bin of half a spectrum also stands for its mirror image, unless it is its own.
Tensor mirror_weights(int64_t bins, int64_t length) {
  Tensor weights = zeros({bins, 1});
  for (int64_t k = 0; k < bins; ++k)
    reals(weights)[k] = k == 0 || 2 * k == length ? 1 : 2 * k < length ? 2 : 0;
  return weights;
}

void dft(Call& call) {
  const int64_t given = call.node.opset < 20 ? call.int_attribute("axis", 1)
                        : call.has(2)        ? call.integer(2)
                                             : -2;
  const int axis = wrap_axis(given, call.rank(0));
  require(axis < call.rank(0) - 1, "the last axis cannot be transformed");
  Tensor signal = move_axis(call.real(0), axis, -2);
  const int64_t samples = call.shape(0)[axis];
  const bool inverse = call.flag("inverse"), one_sided = call.flag("onesided");
  const int64_t length = call.has(1)            ? call.integer(1)
                         : inverse && one_sided ? 2 * (samples - 1)
                                                : samples;
  if (inverse && one_sided) signal = multiply(signal, mirror_weights(samples, length), 1);
  Tensor result = transform(signal, length, one_sided && !inverse ? length / 2 + 1 : length,
                            inverse ? 1 : -1, call.threads);
  if (inverse) result = multiply(result, Tensor::scalar(1 / static_cast<double>(length)), 1);
  if (inverse && one_sided) result = slice(result, -1, 0, 1);
  call.give(move_axis(result, -2, axis));
}

void stft(Call& call) {
  const Tensor signal = call.real(0);
  const Shape& shape = signal.shape();
  require(shape.size() == 2 || shape.size() == 3, "the signal must have 3 dimensions");
  const int64_t parts = shape.size() == 3 ? shape[2] : 1, step = call.integer(1);
  const int64_t length = call.has(3)   ? call.integer(3)
                         : call.has(2) ? call.stored(2).count()
                                       : shape[1];
  require(step > 0 && step <= INT32_MAX && length > 0 && length <= shape[1],
          "frames of {} every {} do not fit {} samples", length, step, shape[1]);
  Tensor frames = strided(signal, {shape[0], (shape[1] - length) / step + 1, length, parts},
                          {shape[1] * parts, step * parts, parts, 1});
  if (call.has(2)) frames = multiply(frames, call.real(2).reshaped({length, 1}), call.threads);
  call.give(transform(frames, length, call.flag("onesided", true) ? length / 2 + 1 : length, -1,
                      call.threads));
}

void mel_weight_matrix(Call& call) {
  const int64_t bands = call.integer(0), length = call.integer(1);
  Tensor result = zeros({length / 2 + 1, bands});
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double low = mel(call.number(3)),
               step = (mel(call.number(4)) - low) / static_cast<double>(bands + 2);
  const auto edge = [&](int64_t i) {
    const double hertz = 700 * (std::pow(10, (low + static_cast<double>(i) * step) / 2595) - 1);
    return std::floor(static_cast<double>(length + 1) * hertz / call.number(2));
  };
  for_each_index(result.shape(), [&](const Ints& index, int64_t position) {
    const auto bin = static_cast<double>(index[0]);
    const double centre = edge(index[1] + 1), foot = edge(index[1] + (bin < centre ? 0 : 2));
    reals(result)[position] = bin == centre    ? 1
                              : foot == centre ? 0
                                               : std::max((bin - foot) / (centre - foot), 0.0);
  });
  call.give(result, call.type_attribute("output_datatype", DType::F32));
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", cosine_window(0.42, 0.5, 0.08)},
      {"DFT", dft},
      {"HammingWindow", cosine_window(25.0 / 46, 21.0 / 46, 0)},
      {"HannWindow", cosine_window(0.5, 0.5, 0)},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
}

}  // namespace plumb::reference
