#include "core/parallel.h"
#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/interpolate.h"
#include "reference/operators.h"
#include "reference/window.h"

namespace plumb::reference {
namespace {

/// How many elements of an image are unfolded at a time.
constexpr int64_t kPatchElements = 1 << 19;

Tensor with_bias(Tensor y, const Tensor& bias) {
  if (!bias.defined()) return y;
  require_shape(bias, {y.shape()[1]}, "the bias");
  const int64_t plane = element_count(part_of(y.shape(), 2));
  double* out = reals(y);
  for (int64_t row = 0; row * plane < y.count(); ++row) {
    const double shift = reals(bias)[row % bias.count()];
    for (int64_t i = 0; i < plane; ++i) *out++ += shift;
  }
  return y;
}

int64_t checked_groups(const Call& call, const Tensor& x, const Tensor& w, bool transposed) {
  require(x.rank() >= 3, "its input is {}, which has no spatial axes", to_string(x.shape()));
  require_rank(w, x.rank(), "the weight");
  const int64_t groups = call.int_attribute("group", 1), channels = x.shape()[1];
  require(groups > 0 && w.shape()[0] % groups == 0 && channels % groups == 0 &&
              (transposed ? w.shape()[0] == channels : w.shape()[1] == channels / groups),
          "a weight of {} in {} groups does not fit an input of {}", to_string(w.shape()), groups,
          to_string(x.shape()));
  return groups;
}

/// The adjoint of unfolding: adds each of planes × taps × stops values to its place in an image.
Tensor fold_patches(const Tensor& columns, const Shape& planes, const Window& window) {
  Tensor image = zeros(joined(planes, window.image));
  const Ints sources = window.sources();
  const double* in = reals(columns);
  for (int64_t plane = 0; plane < element_count(planes); ++plane) {
    double* out = reals(image) + plane * element_count(window.image);
    for (const int64_t source : sources) {
      if (source >= 0) out[source] += *in;
      ++in;
    }
  }
  return image;
}

void conv_transpose(Call& call) {
  const Tensor x = call.real(0), w = call.real(1);
  const int64_t groups = checked_groups(call, x, w, true);
  const Window window = Window::transposed(call, part_of(x.shape(), 2), part_of(w.shape(), 2));
  const int64_t depth = x.shape()[1] / groups, channels = w.shape()[1] * groups;
  const Tensor filters =
      move_axis(w.reshaped({groups, depth, element_count(part_of(w.shape(), 1))}), 1, 2);
  std::vector<Tensor> images{zeros(joined({0, channels}, window.image))};
  for (int64_t n = 0; n < x.shape()[0]; ++n) {
    const Tensor sample = select(x, 0, n).reshaped({groups, depth, element_count(window.stops)});
    images.push_back(fold_patches(matmul(filters, sample, call.threads), {1, channels}, window));
  }
  call.give(with_bias(concat(images, 0), call.optional_real(2)));
}

void col2im(Call& call) {
  require_rank(call.stored(0), 3, "the input");
  const Window window = Window::sliding(call, call.ints(1), call.ints(2));
  const int64_t taps = element_count(window.kernel);
  const Shape planes{call.shape(0)[0], call.shape(0)[1] / taps};
  require_shape(call.stored(0), {planes[0], planes[1] * taps, element_count(window.stops)},
                "the input");
  call.give(fold_patches(call.real(0), planes, window));
}

void deform_conv(Call& call) {
  const Tensor x = call.real(0), w = call.real(1), offsets = call.real(2),
               mask = call.optional_real(4);
  const int64_t groups = checked_groups(call, x, w, false);
  const Window window = Window::sliding(call, part_of(x.shape(), 2), part_of(w.shape(), 2));
  const int64_t batch = x.shape()[0], channels = x.shape()[1], rank = window.rank();
  const int64_t taps = element_count(window.kernel), stops = element_count(window.stops);
  const int64_t sets = call.int_attribute("offset_group", 1);
  require(sets > 0 && sets <= channels && channels % sets == 0,
          "offset_group does not divide the channels");
  require_shape(offsets, joined({batch, sets * taps * rank}, window.stops), "offset");
  if (mask.defined()) require_shape(mask, joined({batch, sets * taps}, window.stops), "mask");

  Tensor patches = zeros({batch, groups, channels / groups * taps, stops});
  std::vector<Taps> axes(rank);
  for_each_index(
      joined(joined({batch, channels}, window.kernel), window.stops),
      [&](const Ints& index, int64_t position) {
        const int64_t stop = position % stops;
        const int64_t row =
            (index[0] * sets + index[1] / (channels / sets)) * taps + position / stops % taps;
        for (int axis = 0; axis < rank; ++axis) {
          const auto regular =
              static_cast<double>(window.coordinate(axis, index[2 + rank + axis], index[2 + axis]));
          axes[axis] = linear_taps(regular + reals(offsets)[(row * rank + axis) * stops + stop]);
        }
        const double* plane =
            reals(x) + (index[0] * channels + index[1]) * element_count(window.image);
        reals(patches)[position] = interpolate(plane, window.image, axes) *
                                   (mask.defined() ? reals(mask)[row * stops + stop] : 1);
      });
  const Tensor y = matmul(w.reshaped({groups, w.shape()[0] / groups, patches.shape()[2]}), patches,
                          call.threads);
  call.give(
      with_bias(y.reshaped(joined({batch, w.shape()[0]}, window.stops)), call.optional_real(3)));
}

void causal_conv(Call& call) {
  require_rank(call.stored(0), 3, "the input");
  require_rank(call.stored(1), 3, "the weight");
  const int64_t channels = call.shape(0)[1], length = call.shape(0)[2], taps = call.shape(1)[2];
  require_shape(call.stored(1), {channels, 1, taps}, "the weight");
  const Shape state = with_extent(call.shape(0), 2, taps - 1);
  if (call.has(3)) require_shape(call.stored(3), state, "past_state");
  const Tensor history = concat({call.has(3) ? call.real(3) : zeros(state), call.real(0)}, 2);
  Tensor y = zeros(call.shape(0));
  for (int64_t tap = 0; tap < taps; ++tap) {
    y = add(y, multiply(slice(history, 2, tap, length), select(call.real(1), 2, tap), call.threads),
            call.threads);
  }
  y = with_bias(y, call.optional_real(2));
  const bool silu = call.choice("activation", {"none", "silu", "swish"}) != "none";
  call.give(silu ? map_reals(y, [](double v) { return v * sigmoid(v); }, call.threads) : y);
  call.give(slice(history, 2, length, taps - 1));
}

}  // namespace

Tensor convolve(const Call& call, const Tensor& x, const Tensor& w, const Tensor& bias) {
  const int64_t groups = checked_groups(call, x, w, false);
  const Window window = Window::sliding(call, part_of(x.shape(), 2), part_of(w.shape(), 2));
  Tensor y = zeros(joined({x.shape()[0], w.shape()[0]}, window.stops));
  if (y.count() == 0) return y;
  const int64_t depth = w.shape()[1], filters = w.shape()[0] / groups;
  const int64_t plane = element_count(window.image), stops = element_count(window.stops);
  const int64_t terms = depth * element_count(window.kernel);
  const int64_t blocks = 1 + (stops - 1) / std::max<int64_t>(kPatchElements / (terms + 1), 256);
  parallel_jobs(
      x.shape()[0] * blocks,
      [&](int64_t job) {
        const int64_t first = stops * (job % blocks) / blocks;
        const int64_t count = stops * (job % blocks + 1) / blocks - first;
        const Ints sources = window.sources(first, count);
        parallel_jobs(
            groups,
            [&](int64_t group) {
              const int64_t part = job / blocks * groups + group;
              Tensor patches = Tensor::uninitialized(DType::F64, {terms, count});
              double* out = reals(patches);
              for (int64_t channel = 0; channel < depth; ++channel) {
                const double* in = reals(x) + (part * depth + channel) * plane;
                for (const int64_t source : sources) *out++ = source < 0 ? 0 : in[source];
              }
              Gemm{filters,        count,
                   terms,          reals(w) + group * filters * terms,
                   reals(patches), reals(y) + part * filters * stops + first,
                   stops}
                  .run(call.threads);
            },
            call.threads);
      },
      call.threads);
  return with_bias(y, bias);
}

Operators convolution_operators() {
  return {
      {"CausalConvWithState", causal_conv},
      {"Col2Im", col2im},
      {"Conv",
       [](Call& call) {
         call.give(convolve(call, call.real(0), call.real(1), call.optional_real(2)));
       }},
      {"ConvTranspose", conv_transpose},
      {"DeformConv", deform_conv},
  };
}

}  // namespace plumb::reference
