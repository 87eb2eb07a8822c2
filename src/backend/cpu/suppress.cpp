// Greedy box suppression. The scores are never sorted: those that pass the threshold make a heap,
// from which boxes are taken until the limit is reached.

#include <array>
#include <functional>

#include "backend/cpu/ranks.h"
#include "backend/cpu/routines.h"
#include "backend/cpu/simd/simd.h"
#include "core/fail.h"

namespace plumb::backend::cpu {
namespace {

struct Box {
  float low0, low1, high0, high1;

  float area() const { return (high0 - low0) * (high1 - low1); }
};

/// The boxes that have been kept, with an array for each coordinate so that the search vectorises.
class KeptBoxes {
 public:
  KeptBoxes(Scratch& scratch, int64_t most) {
    for (float*& column : columns_) column = scratch.take<float>(most);
  }

  int64_t count() const { return count_; }
  void add(const Box& box) {
    const std::array values{box.low0, box.low1, box.high0, box.high1};
    for (size_t i = 0; i < values.size(); ++i) columns_[i][count_] = values[i];
    ++count_;
  }

  /// Whether the intersection over union with any of them exceeds the threshold.
  bool cover(const Box& box, float threshold) const {
    constexpr int64_t kStretch = 64;
    const auto [low0, low1, high0, high1] = columns_;
    const int apart_counts = threshold < 0;
    int found = 0;
    for (int64_t first = 0; first < count_ && found == 0; first += kStretch) {
      const int64_t last = std::min(first + kStretch, count_);
      for (int64_t i = first; i < last; ++i) {
        const Box kept{low0[i], low1[i], high0[i], high1[i]};
        const Box common{std::max(kept.low0, box.low0), std::max(kept.low1, box.low1),
                         std::min(kept.high0, box.high0), std::min(kept.high1, box.high1)};
        const int apart = (common.high0 <= common.low0) | (common.high1 <= common.low1);
        const int exceeds = common.area() / (kept.area() + box.area() - common.area()) > threshold;
        found |= (apart & apart_counts) | (~apart & exceeds);
      }
    }
    return found != 0;
  }

 private:
  std::array<float*, 4> columns_{};
  int64_t count_ = 0;
};

struct CompiledSuppress {
  const plan::Suppress& step;
  Slot boxes, scores, threshold, limit, output;
  std::optional<Slot> score_threshold;
};

class SuppressTask final : public Task {
 public:
  SuppressTask(const CompiledSuppress& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        classes_(compiled.step.classes.evaluate(sizes)),
        groups_(compiled.step.batch.evaluate(sizes) * classes_),
        count_(compiled.step.n.evaluate(sizes)),
        most_(compiled.step.most.evaluate(sizes)) {
    ensure(count_ <= kRankedPositions, "a box's position fits 32 bits");
  }

  void run(const Frame& frame) const override {
    if (most_ == 0) return;
    frame.spread(groups_, static_cast<double>(groups_ * (count_ + 256 * most_)) / 4,
                 [&](int64_t group, Scratch scratch) { suppress(frame, group, scratch); });
  }
  std::string tactic() const override { return "greedy"; }
  int64_t thread_bytes() const override {
    Scratch measure;
    measure.take<uint64_t>(count_);
    KeptBoxes(measure, most_);
    return measure.used();
  }

 private:
  /// Gives how many pass the threshold.
  int64_t rank_candidates(const Frame& frame, int64_t group, uint64_t* ranks) const {
    const auto* scores = static_cast<const float*>(frame.address(compiled_.scores, group * count_));
    if (!compiled_.score_threshold) {
      for (int64_t i = 0; i < count_; ++i) ranks[i] = rank_of(scores[i], i, true);
      return count_;
    }
    const float bound = *static_cast<const float*>(frame.address(*compiled_.score_threshold));
    std::array<int32_t, 1024> found;
    int64_t total = 0;
    for (int64_t first = 0; first < count_; first += std::ssize(found)) {
      const auto size = static_cast<int32_t>(std::min<int64_t>(std::ssize(found), count_ - first));
      const int64_t passed =
          vector_maps().find_beyond(scores + first, size, 1, bound, found.data());
      for (const int32_t i : std::span(found).first(passed)) {
        if (scores[first + i] > bound) ranks[total++] = rank_of(scores[first + i], first + i, true);
      }
    }
    return total;
  }

  void suppress(const Frame& frame, int64_t group, Scratch scratch) const {
    const float threshold = *static_cast<const float*>(frame.address(compiled_.threshold));
    const int64_t limit =
        std::min(*static_cast<const int64_t*>(frame.address(compiled_.limit)), most_);
    const auto* boxes =
        static_cast<const Box*>(frame.address(compiled_.boxes, group / classes_ * count_ * 4));
    auto* chosen = static_cast<int64_t*>(frame.address(compiled_.output, group * most_));
    auto* heap = scratch.take<uint64_t>(count_);
    KeptBoxes kept(scratch, most_);
    uint64_t* end = heap + rank_candidates(frame, group, heap);
    std::make_heap(heap, end, std::greater());
    for (; end != heap && kept.count() < limit; std::pop_heap(heap, end--, std::greater())) {
      const int64_t position = position_of(*heap);
      if (kept.cover(boxes[position], threshold)) continue;
      chosen[kept.count()] = position;
      kept.add(boxes[position]);
    }
    std::fill(chosen + kept.count(), chosen + most_, -1);
  }

  const CompiledSuppress& compiled_;
  int64_t classes_, groups_, count_, most_;
};

}  // namespace

std::unique_ptr<Routine> compile(const plan::Suppress& step, const Resources& resources) {
  CompiledSuppress compiled{step,
                            resources.slot(step.boxes),
                            resources.slot(step.scores),
                            resources.slot(step.threshold),
                            resources.slot(step.limit),
                            resources.slot(step.output)};
  if (step.score_threshold) compiled.score_threshold = resources.slot(*step.score_threshold);
  return routine_of<SuppressTask>(compiled);
}

}  // namespace plumb::backend::cpu
