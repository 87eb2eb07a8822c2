#include <algorithm>

#include "core/parallel.h"
#include "reference/elementwise.h"
#include "reference/operators.h"
#include "reference/rows.h"

namespace plumb::reference {
namespace {

using RowFunction = std::function<void(Row row, double* out)>;

Tensor map_rows(const Call& call, const Tensor& x, const Ints& axes, const RowFunction& function) {
  const Rows rows(x, axes);
  Tensor result = zeros(rows.matrix().shape());
  double* out = reals(result);
  parallel_for(
      result.count() == 0 ? 0 : rows.count(), 1 + (1 << 14) / (rows.length() + 1),
      [&](int64_t begin, int64_t end) {
        for (int64_t r = begin; r < end; ++r) function(rows.row(r), out + r * rows.length());
      },
      call.threads);
  return rows.restore(result);
}

/// Before opset 13 these work on the input flattened to a matrix at the axis.
Operator like_softmax(void (*function)(Row, double*)) {
  return [=](Call& call) {
    const Ints axes =
        call.node.opset >= 13 ? Ints{call.axis(-1)} : iota(call.axis(1), call.rank(0));
    call.give(map_rows(call, call.real(0), axes, function));
  };
}

void hardmax(Row row, double* out) { out[std::ranges::max_element(row) - row.begin()] = 1; }

struct Moments {
  double mean;
  double variance;

  explicit Moments(Row row) : mean(sum(row) / static_cast<double>(row.size())), variance(0) {
    for (const double x : row) variance += (x - mean) * (x - mean);
    variance /= static_cast<double>(row.size());
  }
};

/// The means and the variances, with the axes kept.
std::pair<Tensor, Tensor> moments(const Tensor& x, const Ints& axes) {
  const Rows rows(x, axes);
  std::pair result(zeros(rows.reduced_shape(true)), zeros(rows.reduced_shape(true)));
  for (int64_t r = 0; r < rows.count(); ++r) {
    const Moments row(rows.row(r));
    reals(result.first)[r] = row.mean;
    reals(result.second)[r] = row.variance;
  }
  return result;
}

double epsilon_of(const Call& call) { return call.real_attribute("epsilon", 1e-5F); }

Tensor standardize(const Call& call, const Tensor& x, const Ints& axes) {
  return map_rows(call, x, axes, [epsilon = epsilon_of(call)](Row row, double* out) {
    const auto [mean, variance] = Moments(row);
    const double deviation = std::sqrt(variance + epsilon);
    for (const double value : row) *out++ = (value - mean) / deviation;
  });
}

/// Inputs 1 and 2 as a scale and a bias, which broadcast from the right.
Tensor scale_and_shift(const Call& call, const Tensor& x) {
  const Tensor scaled = multiply(x, broadcast_to(call.real(1), x.shape()), call.threads);
  return call.has(2) ? add(scaled, broadcast_to(call.real(2), x.shape()), call.threads) : scaled;
}

/// The same with one scale and bias for each index of axis 1.
Tensor scale_channels(const Call& call, const Tensor& x) {
  const Shape channels = part_of(x.shape(), 1, 2);
  require_shape(call.stored(1), channels, "the scale");
  require_shape(call.stored(2), channels, "the bias");
  const Shape column = joined(channels, Shape(x.rank() - 2, 1));
  return add(multiply(x, call.real(1).reshaped(column), call.threads),
             call.real(2).reshaped(column), call.threads);
}

void layer_norm(Call& call) {
  const Tensor x = call.real(0);
  const Ints axes = iota(call.axis(-1), x.rank());
  call.give(scale_and_shift(call, standardize(call, x, axes)));
  if (call.output_count() == 1) return;
  const auto [mean, variance] = moments(x, axes);
  const DType stash = call.type_attribute("stash_type", DType::F32);
  call.give(mean, stash);
  call.give(
      map_reals(variance, [&](double v) { return 1 / std::sqrt(v + epsilon_of(call)); }, 1), stash);
}

void rms_norm(Call& call) {
  const auto normalize = [epsilon = epsilon_of(call)](Row row, double* out) {
    const double rms = std::sqrt(sum_of_squares(row) / static_cast<double>(row.size()) + epsilon);
    for (const double x : row) *out++ = x / rms;
  };
  const Ints axes = iota(call.axis(-1), call.rank(0));
  call.give(scale_and_shift(call, map_rows(call, call.real(0), axes, normalize)), call.type(1));
}

void instance_norm(Call& call) {
  call.give(scale_channels(call, standardize(call, call.real(0), iota(2, call.rank(0)))));
}

void group_norm(Call& call) {
  const Shape& shape = call.shape(0);
  const int64_t groups = call.int_attribute("num_groups");
  require(shape.size() >= 2 && groups > 0 && shape[1] % groups == 0,
          "{} groups do not divide the channels of {}", groups, to_string(shape));
  const Shape grouped{shape[0], groups, element_count(part_of(shape, 1)) / groups};
  const Tensor unit = standardize(call, call.real(0).reshaped(grouped), {2});
  // Opset 18 has a scale for each group, and later ones for each channel.
  const bool by_group = call.node.opset < 21 && call.stored(1).count() == groups;
  call.give(scale_channels(call, by_group ? unit : unit.reshaped(shape)).reshaped(shape));
}

void batch_norm(Call& call) {
  const Tensor x = call.rank(0) == 1 ? call.real(0).reshaped({call.shape(0)[0], 1}) : call.real(0);
  const int last = call.flag("spatial", true) ? 2 : x.rank();
  const Shape channels = part_of(x.shape(), 1, last);
  const char* roles[] = {"the input", "the scale", "the bias", "the mean", "the variance"};
  for (int i = 1; i < 5; ++i) require_shape(call.stored(i), channels, roles[i]);
  const bool training =
      call.flag("training_mode") || (call.node.opset < 14 && call.node.has_output(1));
  const auto [mean, variance] = training ? moments(x, joined({0}, iota(last, x.rank())))
                                         : std::pair(call.real(3), call.real(4));
  const Tensor scale = call.real(1), bias = call.real(2);
  const Rows rows(x, iota(last, x.rank()));
  Tensor result = zeros(call.shape(0));
  double* out = reals(result);
  for (int64_t r = 0; r < rows.count(); ++r) {
    const int64_t c = r % scale.count();
    const double gain = reals(scale)[c] / std::sqrt(reals(variance)[c] + epsilon_of(call));
    const double centre = reals(mean)[c], shift = reals(bias)[c];
    for (const double value : rows.row(r)) *out++ = (value - centre) * gain + shift;
  }
  call.give(result);
  if (!training) return;
  const double momentum = call.real_attribute("momentum", 0.9F);
  for (const auto& [input, current] : {std::pair(3, mean), std::pair(4, variance)}) {
    call.give(add(multiply(call.real(input), Tensor::scalar(momentum), 1),
                  multiply(current.reshaped(channels), Tensor::scalar(1 - momentum), 1), 1),
              call.type(input));
  }
}

void mean_variance_norm(Call& call) {
  call.give(map_rows(call, call.real(0), call.ints_attribute("axes", {0, 2, 3}),
                     [](Row row, double* out) {
                       const auto [mean, variance] = Moments(row);
                       for (const double x : row)
                         *out++ = (x - mean) / (std::sqrt(variance) + 1e-9F);
                     }));
}

void lp_norm(Call& call) {
  const auto p = static_cast<double>(call.int_attribute("p", 2));
  call.give(map_rows(call, call.real(0), {call.axis(-1)}, [&](Row row, double* out) {
    const double norm = p_norm(row, p);
    for (const double x : row) *out++ = norm == 0 ? 0 : x / norm;
  }));
}

void local_response_norm(Call& call) {
  const int64_t size = call.int_attribute("size");
  require(size > 0, "its size must be positive");
  const double alpha = call.real_attribute("alpha", 1e-4F) / static_cast<double>(size);
  const double beta = call.real_attribute("beta", 0.75F), bias = call.real_attribute("bias", 1);
  call.give(map_rows(call, call.real(0), {1}, [&](Row row, double* out) {
    for (int64_t c = 0; c < std::ssize(row); ++c) {
      const int64_t begin = std::max<int64_t>(c - (size - 1) / 2, 0);
      const int64_t end = std::min(c + size / 2 + 1, std::ssize(row));
      out[c] =
          row[c] / std::pow(bias + alpha * sum_of_squares(row.subspan(begin, end - begin)), beta);
    }
  }));
}

Tensor likelihood_loss(const Call& call, const Tensor& log_probabilities) {
  const Rows rows(log_probabilities, {1});
  require_shape(call.stored(1), rows.reduced_shape(false), "the target");
  const Tensor weights =
      call.has(2) ? call.real(2) : broadcast_to(Tensor::scalar(1.0), {rows.length()});
  require_shape(weights, {rows.length()}, "the weight");
  const Ints targets = call.ints(1);
  Tensor losses = zeros(call.shape(1));
  double total_weight = 0;
  for (int64_t r = 0; r < rows.count(); ++r) {
    if (call.node.has("ignore_index") && targets[r] == call.int_attribute("ignore_index")) continue;
    const int64_t target = wrap_index(targets[r], rows.length());
    reals(losses)[r] = -rows.row(r)[target] * reals(weights)[target];
    total_weight += reals(weights)[target];
  }
  const auto reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  return Tensor::scalar(sum(losses.values<double>()) / (reduction == "mean" ? total_weight : 1));
}

void cross_entropy_loss(Call& call) {
  const Tensor log_probabilities = map_rows(call, call.real(0), {1}, log_softmax);
  call.give(likelihood_loss(call, log_probabilities));
  call.give(log_probabilities);
}

}  // namespace

Operators normalize_operators() {
  return {
      {"BatchNormalization", batch_norm},
      {"GroupNormalization", group_norm},
      {"Hardmax", like_softmax(hardmax)},
      {"InstanceNormalization", instance_norm},
      {"LayerNormalization", layer_norm},
      {"LogSoftmax", like_softmax(log_softmax)},
      {"LpNormalization", lp_norm},
      {"LRN", local_response_norm},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"NegativeLogLikelihoodLoss",
       [](Call& call) { call.give(likelihood_loss(call, call.real(0))); }},
      {"RMSNormalization", rms_norm},
      {"Softmax", like_softmax(softmax)},
      {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
  };
}

}  // namespace plumb::reference
