#include "quantize/activations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/half.h"

namespace plumb::quantization {
namespace {

using Factors = std::vector<float>;

constexpr double kSteps = 255;
constexpr double kWeightSteps = 127;
/// How much of the unevenness of the channels moves into the weights, in each trial.
constexpr double kStrengths[] = {0.35, 0.5, 0.65, 0.8};
/// A channel that calibration finds fainter than this share of the loudest is treated as that
/// loud, since other inputs may wake it.
constexpr double kFaintest = 1.0 / 256;
/// Smoothing costs a multiplication, so it has to cut the error's variance by this factor.
constexpr double kLeastGain = 1.5;

/// The mean square of the error of rounding to steps of 1.
constexpr double kRoundingVariance = 1.0 / 12;

/// Estimates the variance that rounding adds to the layers' outputs, summed over them all. Errors
/// of different channels are taken to be independent.
class NoiseModel {
 public:
  NoiseModel(const Statistics& statistics, const std::vector<const Layer*>& layers, bool shared)
      : statistics_(statistics),
        channels_(statistics.channels()),
        energies_(channels_.size()),
        weight_peaks_(channels_.size()) {
    for (const Layer* layer : layers) {
      for_each_weight(weights_.emplace_back(*layer), [&](int64_t, int64_t channel, double w) {
        energies_[channel] += w * w;
        weight_peaks_[channel] = std::max(weight_peaks_[channel], std::abs(w));
      });
    }
    if (!shared) return;
    // A residual sum passes on every channel, even those that the layers' weights ignore.
    const double total = std::reduce(energies_.begin(), energies_.end());
    for (double& energy : energies_)
      energy += total > 0 ? total / static_cast<double>(energies_.size()) : 1;
  }

  Factors no_factors() const { return Factors(channels_.size(), 1); }

  /// SmoothQuant's factors, scaled so that the largest input keeps its size.
  Factors factors(double strength, DType float_type) const {
    const double loudest = std::ranges::max(channels_, {}, &Channel::peak).peak();
    const double heaviest = std::ranges::max(weight_peaks_);
    if (loudest == 0 || heaviest == 0) return no_factors();
    std::vector<double> factors;
    double after = 0;
    for (size_t c = 0; c < channels_.size(); ++c) {
      const double input = std::max(channels_[c].peak() / loudest, kFaintest);
      const double weight = std::max(weight_peaks_[c] / heaviest, kFaintest);
      factors.push_back(std::pow(weight, 1 - strength) / std::pow(input, strength));
      after = std::max(after, input * factors.back());
    }
    Factors rounded;
    for (const double factor : factors)
      rounded.push_back(static_cast<float>(round_to(float_type, factor / after)));
    return rounded;
  }

  QuantizationRange whole_range(const Factors& factors) const {
    QuantizationRange range;
    for (size_t c = 0; c < channels_.size(); ++c) {
      range.low = std::min<double>(range.low, channels_[c].low * factors[c]);
      range.high = std::max<double>(range.high, channels_[c].high * factors[c]);
    }
    return range;
  }

  /// Pulls in each end of the range for as long as finer steps gain more than clipping loses.
  QuantizationRange best_range(const Factors& factors) const {
    constexpr double kShrink = 0.93;
    constexpr int kMostTrials = 40;
    QuantizationRange best = whole_range(factors);
    double least = input_noise(factors, best);
    for (const auto end : {&QuantizationRange::high, &QuantizationRange::low}) {
      QuantizationRange trial = best;
      for (int k = 0; k < kMostTrials; ++k) {
        trial.*end *= kShrink;
        const double noise = input_noise(factors, trial);
        if (noise >= least) break;
        best = trial;
        least = noise;
      }
    }
    return best;
  }

  double input_noise(const Factors& factors, const QuantizationRange& range) const {
    double noise = 0;
    for (size_t c = 0; c < channels_.size(); ++c)
      noise += energies_[c] * squared_error(channels_[c], factors[c], range);
    return noise / statistics_.count();
  }

  /// For int8 weights with one scale for each output.
  double weight_noise(const Factors& factors) const {
    double noise = 0;
    for (const WeightMatrix& matrix : weights_) {
      std::vector<double> peaks(matrix.outputs), powers(matrix.outputs);
      for_each_weight(matrix, [&](int64_t output, int64_t c, double w) {
        peaks[output] = std::max(peaks[output], std::abs(w) / factors[c]);
        powers[output] += statistics_.mean_square(c) * factors[c] * factors[c];
      });
      for (int64_t output = 0; output < matrix.outputs; ++output)
        noise += std::pow(peaks[output] / kWeightSteps, 2) * kRoundingVariance * powers[output];
    }
    return noise;
  }

  /// The variance of the outputs themselves, on the same assumption.
  double signal() const {
    double power = 0;
    for (int64_t c = 0; c < std::ssize(channels_); ++c)
      power += energies_[c] * statistics_.mean_square(c);
    return power;
  }

 private:
  template <class Visit>
  static void for_each_weight(const WeightMatrix& matrix, const Visit& visit) {
    for (int64_t output = 0; output < matrix.outputs; ++output) {
      const float* next = matrix.row(output).data();
      const int64_t first = matrix.first_channel(output);
      for (int64_t channel = first; channel < first + matrix.inputs; ++channel) {
        for (int64_t tap = 0; tap < matrix.taps; ++tap) visit(output, channel, *next++);
      }
    }
  }

  /// Summed over the channel's values, in their units before the factor.
  static double squared_error(const Channel& channel, double factor,
                              const QuantizationRange& range) {
    const double low = range.low / factor, high = range.high / factor;
    const double rounding = std::pow((high - low) / kSteps, 2) * kRoundingVariance;
    double sum = 0;
    for (int bin = 0; bin < Channel::kBins; ++bin) {
      if (channel.counts[bin] == 0) continue;
      const double x = channel.outer_edge(bin), clipped = x - std::clamp(x, low, high);
      // A value far below one step becomes 0, and loses only itself.
      sum += channel.counts[bin] * (std::min(rounding, x * x) + clipped * clipped);
    }
    return sum;
  }

  const Statistics& statistics_;
  const std::vector<Channel>& channels_;
  std::vector<WeightMatrix> weights_;
  std::vector<double> energies_;  ///< By channel: the sum of the squares of its weights.
  std::vector<double> weight_peaks_;
};

/// Empty if no factors gain enough.
Factors best_factors(const NoiseModel& model, const QuantizationRange& plain, DType float_type) {
  const Factors none = model.no_factors();
  double least = (model.input_noise(none, plain) + model.weight_noise(none)) / kLeastGain;
  Factors best;
  for (const double strength : kStrengths) {
    Factors trial = model.factors(strength, float_type);
    const double noise =
        model.input_noise(trial, model.whole_range(trial)) + model.weight_noise(trial);
    if (noise >= least) continue;
    least = noise;
    best = std::move(trial);
  }
  return best;
}

}  // namespace

InputEncoding choose_encoding(const Statistics& statistics, const std::vector<const Layer*>& layers,
                              bool shared) {
  // A float's error is relative to each value, so neither clipping nor smoothing lessens it.
  if (!layers.empty() && is_float(*layers.front()->input_codes)) {
    const NoiseModel unweighted(statistics, {}, false);
    const QuantizationRange range = unweighted.whole_range(unweighted.no_factors());
    return {.range = range, .plain_range = range};
  }
  const NoiseModel model(statistics, layers, shared);
  const Factors none = model.no_factors();
  if (layers.empty()) {
    const QuantizationRange range = model.best_range(none);
    return {.range = range, .plain_range = range};
  }

  InputEncoding encoding{.plain_range = model.best_range(none)};
  if (std::ranges::all_of(layers, [](const Layer* l) { return l->weight_codes == DType::I8; }))
    encoding.factors = best_factors(model, encoding.plain_range, layers.front()->float_type());
  const bool smoothed = !encoding.factors.empty();
  encoding.range = smoothed ? model.best_range(encoding.factors) : encoding.plain_range;
  const double noise = model.input_noise(smoothed ? encoding.factors : none, encoding.range);
  encoding.error = noise == 0 ? 0 : std::sqrt(noise / model.signal());
  return encoding;
}

double usable_scale(double scale, DType float_type) {
  // The product of two scales is then a normal float too. In fp16 this is the least subnormal.
  const double least = float_type == DType::F16 ? 0x1p-24 : 0x1p-60;
  return round_to(float_type, std::clamp(scale, least, float_format(float_type).largest));
}

ScaleAndZero cover(QuantizationRange range, DType codes, DType float_type) {
  range = {std::min(range.low, 0.0), std::max(range.high, 0.0)};
  if (range.low == range.high) return {1, 0};
  if (is_float(codes)) {
    const double peak = std::max(-range.low, range.high);
    return {usable_scale(peak / float_format(codes).largest, float_type), 0};
  }
  const double scale = usable_scale((range.high - range.low) / kSteps, float_type);
  return {scale, std::min(std::nearbyint(-range.low / scale), kSteps)};
}

}  // namespace plumb::quantization
