// TopK and Suppress.

#include <bit>
#include <cmath>
#include <cstring>

#include "backend/cpu/routines.h"
#include "core/convert.h"

namespace plumb::backend::cpu {
namespace {

struct CompiledTopK {
  const plan::TopK& step;
  Slot x, values, positions;
};

class TopKTask final : public Task {
 public:
  TopKTask(const CompiledTopK& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        rows_(compiled.step.rows.evaluate(sizes)),
        length_(compiled.step.length.evaluate(sizes)),
        k_(compiled.step.k.evaluate(sizes)) {
    ensure(k_ <= length_, "TopK takes more elements than there are");
  }

  void run(const Frame& frame) const override {
    if (k_ <= 0) return;
    const int64_t per_job = divide_up(1024, length_);
    const auto job = [&](int64_t i, Scratch scratch) {
      auto* keys = scratch.take<uint64_t>(length_);
      auto* order = scratch.take<int64_t>(length_);
      for (int64_t row = i * per_job; row < std::min(rows_, (i + 1) * per_job); ++row) {
        rank(frame.address(compiled_.x, row * length_), keys);
        select(frame, row, keys, order);
      }
    };
    frame.spread(divide_up(rows_, per_job), 16 * static_cast<double>(rows_ * length_), job);
  }
  std::string tactic() const override { return "select"; }
  int64_t thread_bytes() const override { return 2 * round_up(length_ * 8, kCacheLine); }

 private:
  /// Keys whose ascending order is the order asked for.
  void rank(const void* x, uint64_t* keys) const {
    constexpr uint64_t kSign = uint64_t{1} << 63;
    const DType type = compiled_.x.dtype;
    convert(type, x, is_float(type) ? DType::F64 : DType::I64, keys, length_);
    for (uint64_t& key : std::span(keys, length_)) {
      if (is_float(type)) {
        const auto value = std::bit_cast<double>(key);
        key = std::isnan(value) ? UINT64_MAX : value < 0 ? ~key : key | kSign;
      } else if (type != DType::U64) {
        key ^= kSign;
      }
      if (compiled_.step.largest) key = ~key;
    }
  }

  void select(const Frame& frame, int64_t row, const uint64_t* keys, int64_t* order) const {
    const auto before = [&](int64_t a, int64_t b) {
      return keys[a] != keys[b] ? keys[a] < keys[b] : a < b;
    };
    for (int64_t i = 0; i < length_; ++i) order[i] = i;
    if (k_ * 64 < length_) {
      std::partial_sort(order, order + k_, order + length_, before);
    } else {
      std::nth_element(order, order + k_ - 1, order + length_, before);
      std::sort(order, order + k_, before);
    }
    std::memcpy(frame.address(compiled_.positions, row * k_), order, k_ * sizeof(int64_t));
    for (int64_t i = 0; i < k_; ++i) {
      std::memcpy(frame.address(compiled_.values, row * k_ + i),
                  frame.address(compiled_.x, row * length_ + order[i]),
                  byte_size(compiled_.x.dtype));
    }
  }

  const CompiledTopK& compiled_;
  int64_t rows_, length_, k_;
};

struct CompiledSuppress {
  const plan::Suppress& step;
  Slot boxes, candidates, threshold, limit, output;
};

struct Box {
  float low0, low1, high0, high1;

  float area() const { return (high0 - low0) * (high1 - low1); }
};

/// Intersection over union; 0 for boxes that do not meet.
float overlap(const Box& a, const Box& b) {
  const Box common{std::max(a.low0, b.low0), std::max(a.low1, b.low1), std::min(a.high0, b.high0),
                   std::min(a.high1, b.high1)};
  if (common.high0 <= common.low0 || common.high1 <= common.low1) return 0;
  return common.area() / (a.area() + b.area() - common.area());
}

class SuppressTask final : public Task {
 public:
  SuppressTask(const CompiledSuppress& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        groups_(compiled.step.groups.evaluate(sizes)),
        count_(compiled.step.n.evaluate(sizes)) {}

  void run(const Frame& frame) const override {
    if (count_ == 0) return;
    const float threshold = *static_cast<const float*>(frame.address(compiled_.threshold));
    const int64_t limit = *static_cast<const int64_t*>(frame.address(compiled_.limit));
    frame.spread(
        groups_, 64 * static_cast<double>(groups_ * count_), [&](int64_t group, Scratch scratch) {
          const int64_t first = group * count_;
          const auto* boxes = static_cast<const Box*>(frame.address(compiled_.boxes, first * 4));
          const auto* candidates =
              static_cast<const uint8_t*>(frame.address(compiled_.candidates, first));
          auto* chosen = static_cast<uint8_t*>(frame.address(compiled_.output, first));
          Box* kept = scratch.take<Box>(count_);
          int64_t taken = 0;
          for (int64_t i = 0; i < count_; ++i) {
            const auto covers = [&](const Box& earlier) {
              return overlap(earlier, boxes[i]) > threshold;
            };
            chosen[i] =
                candidates[i] != 0 && taken < limit && std::none_of(kept, kept + taken, covers);
            if (chosen[i] != 0) kept[taken++] = boxes[i];
          }
        });
  }
  std::string tactic() const override { return "greedy"; }
  int64_t thread_bytes() const override { return count_ * static_cast<int64_t>(sizeof(Box)); }

 private:
  const CompiledSuppress& compiled_;
  int64_t groups_, count_;
};

}  // namespace

std::unique_ptr<Routine> compile(const plan::TopK& step, const Resources& resources) {
  return routine_of<TopKTask>(CompiledTopK{
      step, resources.slot(step.x), resources.slot(step.values), resources.slot(step.positions)});
}

std::unique_ptr<Routine> compile(const plan::Suppress& step, const Resources& resources) {
  return routine_of<SuppressTask>(CompiledSuppress{
      step, resources.slot(step.boxes), resources.slot(step.candidates),
      resources.slot(step.threshold), resources.slot(step.limit), resources.slot(step.output)});
}

}  // namespace plumb::backend::cpu
