#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "plumb/tensor.h"

namespace plumb::quantization {

/// What calibration has seen of one channel of a tensor.
struct Channel {
  static constexpr int kBins = 128;

  float low = 0;  ///< The range always includes 0.
  float high = 0;
  double sum = 0;
  double squares = 0;
  /// The histogram covers [-limit, limit) evenly. That is a power of two, which doubles as needed,
  /// so one pass is enough. Zeros are left out, since every encoding has them exactly.
  float limit = 0;
  std::array<uint32_t, kBins> counts{};

  double peak() const { return std::max(-low, high); }
  /// Of the values that a bin can hold, the one farthest from 0.
  double outer_edge(int bin) const;
};

/// The statistics of a tensor by channel. Their size does not depend on how much has been added.
class Statistics {
 public:
  /// `axis` is that of the channels; -1 is the last.
  explicit Statistics(int axis) : axis_(axis) {}

  /// False, with nothing more to be learned, if a value is not finite.
  bool add(const Tensor& tensor);

  const std::vector<Channel>& channels() const { return channels_; }
  /// The number of values that each channel has had.
  double count() const { return count_; }
  double mean(int64_t channel) const { return channels_[channel].sum / count_; }
  double mean_square(int64_t channel) const { return channels_[channel].squares / count_; }
  const Shape& last_shape() const { return last_shape_; }

 private:
  int axis_;
  std::vector<Channel> channels_;
  double count_ = 0;
  Shape last_shape_;
};

}  // namespace plumb::quantization
