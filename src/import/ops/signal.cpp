#include <cmath>
#include <numbers>

#include "import/operators.h"

namespace plumb::import {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// The imaginary part is none for a real signal.
struct Complex {
  Expr real;
  Expr imaginary;
};

/// From a tensor whose last axis has one entry, or two.
Complex parts_of(Expr x) {
  const int64_t parts = x.emitter().fixed(x.dim(-1), "the size of the last axis");
  if (parts != 1 && parts != 2) fail<ModelError>("the last axis has size {}, not 1 or 2", parts);
  x = cast(x, working_type(x.dtype()));
  return {select(x, -1, 0), parts == 2 ? select(x, -1, 1) : Expr()};
}

/// A spectrum spans more digits than a half has, so this product is never narrowed.
Expr project(Expr signal, Expr basis) {
  const Expr result = signal.emitter().add(ir::MatMul{}, {signal, basis});
  result.value()->sensitivity = ir::Sensitivity::Transform;
  return result;
}

/// The first `bins` terms of the transform of period `length`, along the last axis. It is a
/// product with the transform's matrix, whose angles are reduced exactly.
Complex transform(const Complex& x, const Size& length, const Size& bins, bool inverse) {
  Emitter& emitter = x.real.emitter();
  const Dims grid{x.real.dim(-1), bins};
  const Dims at = indices_over(grid);
  const Expr steps = cast(emitter.add(ir::Iota{grid, mod(at[0] * at[1], length)}, {}), DType::F64);
  const Expr angles = steps / size_as(steps, length) * (inverse ? kTurn : -kTurn);
  const Expr cos = cast(pointwise(ScalarOp::Cos, {angles}), x.real.dtype());
  const Expr sin = cast(pointwise(ScalarOp::Sin, {angles}), x.real.dtype());
  if (!x.imaginary) return {project(x.real, cos), project(x.real, sin)};
  return {project(x.real, cos) - project(x.imaginary, sin),
          project(x.real, sin) + project(x.imaginary, cos)};
}

Complex mapped(const Complex& x, const std::function<Expr(Expr)>& function) {
  return {function(x.real), x.imaginary ? function(x.imaginary) : Expr()};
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
  Complex x = mapped(parts_of(given), [&](Expr part) {
    return unsqueeze(move_axis(slice(part, axis, 0, used), axis, -1), 0);
  });
  if (gives_real) {
    // Each bin stands for its mirror image too, unless it is its own.
    const Expr copies =
        tabulate(emitter, used, [&](const Size& i) { return 1 + min(mod(2 * i, length), 1); });
    x = mapped(x, [&](Expr part) { return part * cast(copies, part.dtype()); });
  }
  const Complex y = mapped(
      transform(x, length, onesided && !inverse ? half_spectrum(length) : length, inverse),
      [&](Expr part) {
        return move_axis(squeeze(inverse ? part / size_as(part, length) : part, 0), -1, axis);
      });
  return {cast(stack(gives_real ? Exprs{y.real} : Exprs{y.real, y.imaginary}, -1), given.dtype())};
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
  const Dims dims{signal.dim(0), floor_div(signal.dim(1) - length, step) + 1, length};
  const Dims at = indices_over(dims);
  const Complex frames = mapped(parts_of(signal), [&](Expr part) {
    const Expr cut = emitter.add(ir::Remap{dims, {at[0], at[1] * step + at[2]}}, {part});
    return window ? cut * cast(conform(window, {length}, "the window"), cut.dtype()) : cut;
  });
  const Complex y =
      transform(frames, length, c.flag("onesided", true) ? half_spectrum(length) : length, false);
  return {cast(stack({y.real, y.imaginary}, -1), signal.dtype())};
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
