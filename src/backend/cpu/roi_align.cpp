// RoiAlign on channels-last images: a sample's place and weights serve all the channels.

#include <array>
#include <cmath>

#include "backend/cpu/routines.h"
#include "core/convert.h"
#include "ir/extrema.h"

namespace plumb::backend::cpu {
namespace {

template <class T>
struct LinearSample {
  std::array<int64_t, 2> places;
  std::array<T, 2> weights;
  bool inside;
};

/// The samples of a bin along one axis.
template <class T>
class BinSamples {
 public:
  BinSamples(const T* grid, int64_t bin, int64_t extent)
      : start_(grid[0]),
        offset_(static_cast<T>(bin) * grid[1]),
        size_(grid[1]),
        count_(grid[2]),
        extent_(extent) {
    // However large a region is, only so many of its samples can touch the image.
    const auto most = static_cast<T>(2 * extent + 8);
    const bool overhangs = count_ > most && 2 * size_ >= count_;
    if (overhangs) {
      const T outside = std::floor((-1 - start_ - offset_) / size_ * count_) - 1;
      first_ = std::fmin(std::fmax(outside, T{0}), count_ - most);
    }
    visited_ = static_cast<int64_t>(overhangs ? most : count_ >= 1 ? count_ : 0);
  }

  T count() const { return count_; }
  int64_t visited() const { return visited_; }

  /// The small terms are added first, which rounds less. Dividing last keeps a sample that lies
  /// exactly on the image's edge there.
  LinearSample<T> operator[](int64_t n) const {
    const T at = start_ + (offset_ + (first_ + static_cast<T>(n) + T{0.5}) * size_ / count_);
    if (!(at >= -1 && at <= static_cast<T>(extent_))) return {{}, {}, false};
    const T clamped = std::clamp<T>(at, 0, static_cast<T>(extent_ - 1));
    const int64_t low = std::min(static_cast<int64_t>(clamped), extent_ - 1);
    const T phase = clamped - static_cast<T>(low);
    return {{low, std::min(low + 1, extent_ - 1)}, {1 - phase, phase}, true};
  }

 private:
  T start_, offset_, size_, count_;
  T first_ = 0;
  int64_t extent_;
  int64_t visited_;
};

struct CompiledRoiAlign {
  const plan::RoiAlign& step;
  Slot x, grids, images, output;
};

template <class T>
class RoiAlignTask final : public Task {
 public:
  RoiAlignTask(const CompiledRoiAlign& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        shape_(evaluate(compiled.step.dims, sizes)),
        channels_(shape_[3]),
        regions_(compiled.step.regions.evaluate(sizes)) {}

  void run(const Frame& frame) const override {
    if (channels_ == 0) return;
    const plan::RoiAlign& step = compiled_.step;
    const double cost = 4 * static_cast<double>(regions_ * step.height * step.width * channels_);
    frame.spread(regions_ * step.height, cost, [&](int64_t line, Scratch scratch) {
      const int64_t region = line / step.height;
      const auto* grids = static_cast<const T*>(frame.address(compiled_.grids, 6 * region));
      const int64_t image = *static_cast<const int64_t*>(frame.address(compiled_.images, region));
      const BinSamples<T> down(grids, line % step.height, shape_[1]);
      T* result = scratch.take<T>(5 * channels_);
      for (int64_t bin = 0; bin < step.width; ++bin) {
        pool(frame, image, down, {grids + 3, bin, shape_[2]}, result);
        convert(dtype_of<T>(), result, compiled_.output.dtype,
                frame.address(compiled_.output, (line * step.width + bin) * channels_), channels_);
      }
    });
  }
  std::string tactic() const override { return "roi_align"; }
  int64_t thread_bytes() const override { return 5 * channels_ * int64_t{sizeof(T)}; }

 private:
  /// After `result` there is room for four pixels.
  void pool(const Frame& frame, int64_t image, const BinSamples<T>& down,
            const BinSamples<T>& across, T* result) const {
    const bool mean = compiled_.step.mean;
    const bool has_samples =
        shape_[0] * shape_[1] * shape_[2] > 0 && down.visited() > 0 && across.visited() > 0;
    std::fill_n(result, channels_, mean || !has_samples ? 0 : -T{INFINITY});
    if (!has_samples) return;
    for (int64_t i = 0; i < down.visited(); ++i) {
      const LinearSample<T> row = down[i];
      for (int64_t j = 0; j < across.visited(); ++j) take_in(frame, image, row, across[j], result);
    }
    const T count = down.count() * across.count();
    for (int64_t c = 0; mean && c < channels_; ++c) result[c] /= count;
  }

  void take_in(const Frame& frame, int64_t image, const LinearSample<T>& row,
               const LinearSample<T>& column, T* __restrict result) const {
    const int64_t channels = channels_;
    const bool mean = compiled_.step.mean;
    if (!row.inside || !column.inside) {
      for (int64_t c = 0; !mean && c < channels; ++c) result[c] = ir::ieee_maximum(result[c], T{0});
      return;
    }
    std::array<const T*, 4> x;
    std::array<T, 4> w;
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t line = image * shape_[1] + row.places[corner / 2];
      x[corner] = pixel(frame, line * shape_[2] + column.places[corner % 2],
                        result + (corner + 1) * channels);
      w[corner] = row.weights[corner / 2] * column.weights[corner % 2];
    }
    if (mean) {
      for (int64_t c = 0; c < channels; ++c)
        result[c] += (w[0] * x[0][c] + w[1] * x[1][c]) + (w[2] * x[2][c] + w[3] * x[3][c]);
      return;
    }
    for (int corner = 0; corner < 4; ++corner) {
      for (int64_t c = 0; c < channels; ++c)
        result[c] = ir::ieee_maximum(result[c], w[corner] * x[corner][c]);
    }
  }

  const T* pixel(const Frame& frame, int64_t position, T* room) const {
    const void* stored = frame.address(compiled_.x, position * channels_);
    if (compiled_.x.dtype == dtype_of<T>()) return static_cast<const T*>(stored);
    convert(compiled_.x.dtype, stored, dtype_of<T>(), room, channels_);
    return room;
  }

  const CompiledRoiAlign& compiled_;
  Shape shape_;
  int64_t channels_, regions_;
};

}  // namespace

std::unique_ptr<Routine> compile(const plan::RoiAlign& step, const Resources& resources) {
  const CompiledRoiAlign compiled{step, resources.slot(step.x), resources.slot(step.grids),
                                  resources.slot(step.images), resources.slot(step.output)};
  return compiled.x.dtype == DType::F64 ? routine_of<RoiAlignTask<double>>(compiled)
                                        : routine_of<RoiAlignTask<float>>(compiled);
}

}  // namespace plumb::backend::cpu
