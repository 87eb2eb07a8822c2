#include "quantize/weights.h"

#include <algorithm>
#include <cmath>

#include "core/integers.h"
#include "core/narrow.h"
#include "core/parallel.h"
#include "quantize/activations.h"

namespace plumb::quantization {
namespace {

/// Quantises one group of weights after another. A group is the weights that share a scale.
class GroupQuantizer {
 public:
  explicit GroupQuantizer(const WeightEncoding& encoding)
      : encoding_(encoding), range_(value_range(encoding.codes)) {
    // Without -128, negating a code never overflows, which some kernels count on.
    if (encoding.codes == DType::I8) range_.low = -range_.high;
  }

  std::vector<float> weights, importance;  ///< The caller's to fill.
  std::vector<float> codes;                ///< The result.

  /// Gives the scale.
  float quantize(double least_scale) {
    const auto [low, high] = std::ranges::minmax(weights);
    const double whole = std::max({low / range_.low, high / range_.high, 0.0});
    const auto scale_for = [&](double share) {
      return static_cast<float>(
          usable_scale(std::max(whole * share, least_scale), encoding_.float_type));
    };
    // Clipping a few weights makes the steps finer for the rest. The fewer the bits, the more pays.
    const int trials = is_float(encoding_.codes) ? 0 : encoding_.codes == DType::I8 ? 3 : 7;
    float best = scale_for(1);
    float least = trials > 0 ? round_with(best) : 0;
    for (int k = 1; k <= trials; ++k) {
      const float scale = scale_for(1 - 0.04 * k), error = round_with(scale);
      if (error >= least) continue;
      best = scale;
      least = error;
    }
    round_with(best);
    return best;
  }

 private:
  /// Sets the codes, and gives their weighted squared error.
  float round_with(float scale) {
    const auto count = std::ssize(weights);
    const auto low = static_cast<float>(range_.low), high = static_cast<float>(range_.high);
    codes.resize(count);
    for (int64_t i = 0; i < count; ++i)
      codes[i] = std::min(std::max(weights[i] / scale, low), high);
    if (is_float(encoding_.codes)) {
      bytes_.resize(count);
      encode_minifloats(codes.data(), encoding_.codes, bytes_.data(), count);
      decode_minifloats(encoding_.codes, bytes_.data(), codes.data(), count);
    } else {
      // Floats of this size are whole numbers. Unlike a call of nearbyint, the loop vectorises.
      constexpr float kWhole = 0x1.8p23F;
      for (float& code : codes) code = (code + kWhole) - kWhole;
    }
    float error = 0;
    for (int64_t i = 0; i < count; ++i) {
      const float difference = codes[i] * scale - weights[i];
      error += importance[i] * difference * difference;
    }
    return error;
  }

  const WeightEncoding& encoding_;
  ValueRange range_;
  std::vector<uint8_t> bytes_;
};

/// The positions in a row of one group: first, first + step, and so on below `end`.
struct Group {
  int64_t first, end, step;
};

/// In the order of their scales.
std::vector<Group> groups_of_row(const WeightMatrix& matrix, int64_t block) {
  const int64_t length = matrix.inputs * matrix.taps;
  if (block == 0) return {{0, length, 1}};
  std::vector<Group> groups;
  for (int64_t start = 0; start < length; start += block * matrix.taps) {
    for (int64_t tap = 0; tap < matrix.taps; ++tap)
      groups.push_back({start + tap, std::min(start + block * matrix.taps, length), matrix.taps});
  }
  return groups;
}

double sum_of_squares(const Tensor& values) {
  double sum = 0;
  for (const float value : values.values<float>()) sum += double{value} * value;
  return sum;
}

}  // namespace

QuantizedWeights quantize_weights(const WeightMatrix& matrix, const WeightEncoding& encoding,
                                  int threads) {
  const std::vector<Group> groups = groups_of_row(matrix, encoding.block_size);
  Tensor codes = Tensor::uninitialized(DType::F32, matrix.values.shape());
  Tensor errors = Tensor::uninitialized(DType::F32, matrix.values.shape());
  Tensor scales = Tensor::uninitialized(DType::F32, {matrix.outputs * std::ssize(groups)});
  const auto quantize_row = [&](int64_t output, GroupQuantizer& quantizer) {
    const std::span<const float> row = matrix.row(output);
    const int64_t offset = output * std::ssize(row), channel = matrix.first_channel(output);
    float* row_codes = codes.values<float>().data() + offset;
    float* row_errors = errors.values<float>().data() + offset;
    float* scale = scales.values<float>().data() + output * std::ssize(groups);
    for (const auto& [first, end, step] : groups) {
      quantizer.weights.clear();
      quantizer.importance.clear();
      for (int64_t i = first; i < end; i += step) {
        quantizer.weights.push_back(row[i]);
        quantizer.importance.push_back(static_cast<float>(
            encoding.importance.empty() ? 1 : encoding.importance[channel + i / matrix.taps]));
      }
      *scale =
          quantizer.quantize(encoding.least_scales.empty() ? 0 : encoding.least_scales[output]);
      const float* code = quantizer.codes.data();
      for (int64_t i = first; i < end; i += step, ++code) {
        row_codes[i] = *code;
        row_errors[i] = *code * *scale - row[i];
      }
      ++scale;
    }
  };
  const auto quantize_rows = [&](int64_t output, int64_t end) {
    GroupQuantizer quantizer(encoding);
    for (; output < end; ++output) quantize_row(output, quantizer);
  };
  parallel_for(matrix.outputs, 1, quantize_rows, threads);

  if (encoding.block_size > 0) {
    const int64_t blocks = divide_up(matrix.inputs, encoding.block_size);
    scales = scales.reshaped({matrix.outputs, blocks, matrix.taps});
  }
  const double lost = sum_of_squares(errors);
  return {codes.to(encoding.codes), scales.to(encoding.float_type), errors,
          lost == 0 ? 0 : std::sqrt(lost / sum_of_squares(matrix.values))};
}

}  // namespace plumb::quantization
