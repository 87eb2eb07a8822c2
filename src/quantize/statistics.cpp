#include "quantize/statistics.h"

#include <cmath>

namespace plumb::quantization {
namespace {

constexpr int kMiddleBin = Channel::kBins / 2;
/// Keeps the bins' width and its reciprocal normal floats.
constexpr float kLeastLimit = 0x1p-100F;
constexpr float kGreatestValue = 0x1p120F;

void widen_histogram(Channel& channel) {
  const auto peak = static_cast<float>(channel.peak());
  if (channel.limit == 0 && peak > 0)
    channel.limit = std::max(std::ldexp(2.0F, std::ilogb(peak)), kLeastLimit);
  for (; peak > 0 && peak >= channel.limit; channel.limit *= 2) {
    std::array<uint32_t, Channel::kBins> merged{};
    for (int bin = 0; bin < Channel::kBins; ++bin)
      merged[(bin + kMiddleBin) / 2] += channel.counts[bin];
    channel.counts = merged;
  }
}

/// Calls visit(channel, values) on each run of values that lie together in one channel.
template <class Visit>
void for_each_run(std::span<const float> values, int64_t run, std::vector<Channel>& channels,
                  const Visit& visit) {
  for (size_t at = 0; at < values.size();) {
    for (Channel& channel : channels) {
      visit(channel, values.subspan(at, run));
      at += run;
    }
  }
}

}  // namespace

double Channel::outer_edge(int bin) const {
  const int steps = bin < kMiddleBin ? bin - kMiddleBin : bin + 1 - kMiddleBin;
  return std::clamp<double>(static_cast<double>(limit) * steps / kMiddleBin, low, high);
}

bool Statistics::add(const Tensor& tensor) {
  if (tensor.count() == 0) return true;
  last_shape_ = tensor.shape();
  const int axis = axis_ < 0 ? tensor.rank() - 1 : axis_;
  const int64_t run = element_count({last_shape_.begin() + axis + 1, last_shape_.end()});
  channels_.resize(last_shape_[axis]);
  count_ += static_cast<double>(tensor.count()) / static_cast<double>(channels_.size());

  const Tensor floats = tensor.to(DType::F32);
  for_each_run(floats.values<float>(), run, channels_, [](Channel& channel, auto values) {
    float low = channel.low, high = channel.high;
    double sum = 0, squares = 0;
    for (const float x : values) {
      low = std::min(low, x);
      high = std::max(high, x);
      sum += x;
      squares += double{x} * x;
    }
    channel.low = low;
    channel.high = high;
    channel.sum += sum;
    channel.squares += squares;
  });
  for (Channel& channel : channels_) {
    if (std::isnan(channel.sum) || channel.peak() > kGreatestValue) return false;
    widen_histogram(channel);
  }
  for_each_run(floats.values<float>(), run, channels_, [](Channel& channel, auto values) {
    if (channel.limit == 0) return;
    const float per_bin = kMiddleBin / channel.limit;
    for (const float x : values) {
      const int bin = static_cast<int>(x * per_bin + kMiddleBin);
      channel.counts[std::min(bin, Channel::kBins - 1)] += x != 0;
    }
  });
  return true;
}

}  // namespace plumb::quantization
