#include <cmath>
#include <numbers>

#include "import/operators.h"

namespace plumb::import {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// In the type to compute in. The last axis has one entry for a real signal, or else two.
Expr signal_of(Expr x) {
  const int64_t parts = x.emitter().fixed(x.dim(-1), "the size of the last axis");
  if (parts != 1 && parts != 2) fail<ModelError>("the last axis has size {}, not 1 or 2", parts);
  return cast(conform_axis(x, -1, parts, "the signal"), working_type(x.dtype()));
}

/// A spectrum spans more digits than a half has, so it is never narrowed. A short one takes so
/// little arithmetic that it can be had in float64, and terms that cancel then leave no noise in
/// float32.
Expr transform(Expr signal, const ir::Fourier& op) {
  constexpr int64_t kLongestInFloat64 = 16;
  if (op.length.bounds().hi <= kLongestInFloat64) signal = cast(signal, DType::F64);
  const Expr spectrum = signal.emitter().add(op, {signal});
  spectrum.value()->sensitivity = ir::Sensitivity::Transform;
  return spectrum;
}

Size half_spectrum(const Size& length) { return floor_div(length, 2) + 1; }

Size positive_size(const Call& c, size_t input, std::string_view what) {
  const Size size = c.emitter().one_size(c.input(input), what);
  c.emitter().require(at_least(size, 1), fmt::format("{} must be positive", what));
  return c.emitter().extent(size, what);
}

Operands dft(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr given = c.input(0);
  const int64_t named = c.opset() < 20  ? c.integer("axis", 1)
                        : c.optional(2) ? emitter.integers(reshape(c.input(2), {}), "the axis")[0]
                                        : -2;
  const int axis = normalize_axis(named, given.rank());
  if (axis == given.rank() - 1)
    fail<ModelError>("the last axis holds the parts, and cannot be transformed");
  const bool inverse = c.flag("inverse");
  const bool onesided = c.flag("onesided");
  const bool gives_real = inverse && onesided;
  const Size& extent = given.dim(axis);
  const Size length = c.optional(1) ? positive_size(c, 1, "dft_length")
                      : gives_real  ? 2 * (extent - 1)
                                    : extent;
  const Size used = min(extent, gives_real ? half_spectrum(length) : length);
  Expr x = move_axis(slice(signal_of(given), axis, 0, used), axis, -2);
  if (gives_real) {
    // Each bin stands for its mirror image too, unless it is its own.
    const Expr copies =
        tabulate(emitter, used, [&](const Size& i) { return 1 + min(mod(2 * i, length), 1); });
    x = x * unsqueeze(cast(copies, x.dtype()), 1);
  }
  const Size bins = onesided && !inverse ? half_spectrum(length) : length;
  const Expr y = move_axis(transform(x, {length, bins, inverse}), -2, axis);
  return {cast(gives_real ? slice(y, -1, 0, 1) : y, given.dtype())};
}

Operands stft(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr signal =
      c.input(0).rank() == 2 ? unsqueeze(c.input(0), 2) : with_rank(c.input(0), 3, "the signal");
  const Size step = positive_size(c, 1, "frame_step");
  const Expr window = c.optional(2);
  const Size length = c.optional(3) ? positive_size(c, 3, "frame_length")
                      : window      ? window.dim(0)
                                    : signal.dim(1);
  emitter.require(at_least(signal.dim(1), length), "the signal must be at least one frame long");
  const Expr x = signal_of(signal);
  const Dims dims{x.dim(0), floor_div(x.dim(1) - length, step) + 1, length, x.dim(2)};
  const Dims at = indices_over(dims);
  Expr frames = emitter.add(ir::Remap{dims, {at[0], at[1] * step + at[2], at[3]}}, {x});
  if (window)
    frames = frames * unsqueeze(cast(conform(window, {length}, "the window"), x.dtype()), 1);
  const Size bins = c.flag("onesided", true) ? half_spectrum(length) : length;
  return {cast(transform(frames, {length, bins}), signal.dtype())};
}

/// a0 - a1 cos(x) + a2 cos(2x), over one turn.
Operands cosine_window(const Call& c, double a0, double a1, double a2) {
  Emitter& emitter = c.emitter();
  const Size size = emitter.extent(emitter.one_size(c.input(0), "the size"), "the size");
  const Expr places = cast(arange(emitter, size), DType::F64);
  const Expr angles = places * kTurn / size_as(places, c.flag("periodic", true) ? size : size - 1);
  Expr y = a0 - pointwise(ScalarOp::Cos, {angles}) * a1;
  if (a2 != 0) y = y + pointwise(ScalarOp::Cos, {angles * 2.0}) * a2;
  return {cast(y, c.dtype("output_datatype", DType::F32))};
}

Operands hann(const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }
Operands hamming(const Call& c) { return cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }
Operands blackman(const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }

Operands mel_weights(const Call& c) {
  Emitter& emitter = c.emitter();
  const Size bands = positive_size(c, 0, "num_mel_bins");
  const Size length = positive_size(c, 1, "dft_length");
  const auto real = [&](size_t input) { return cast(reshape(c.input(input), {}), DType::F64); };
  // The constant factor of the mel scale cancels.
  const Expr low = log(real(3) / 700.0 + 1.0);
  const Expr step = (log(real(4) / 700.0 + 1.0) - low) / size_as(low, bands + 2);
  const Expr hertz = (exp(cast(arange(emitter, bands + 2), DType::F64) * step + low) - 1.0) * 700.0;
  const Expr edges = floor(size_as(low, length + 1) * hertz / real(2));
  const Expr left = slice(edges, 0, 0, bands);
  const Expr peak = slice(edges, 0, 1, bands);
  const Expr right = slice(edges, 0, 2, bands);
  const Expr bin = cast(arange(emitter, half_spectrum(length), 0, 2), DType::F64);
  const Expr slope = where(bin < peak, (bin - left) / maximum(peak - left, 1),
                           (right - bin) / maximum(right - peak, 1));
  const Expr weights = where(equal(bin, peak), number(bin, 1), maximum(slope, 0));
  return {cast(weights, c.dtype("output_datatype", DType::F32))};
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", 17, blackman},     {"DFT", 17, dft},
      {"HammingWindow", 17, hamming},       {"HannWindow", 17, hann},
      {"MelWeightMatrix", 17, mel_weights}, {"STFT", 17, stft},
  };
}

}  // namespace plumb::import
