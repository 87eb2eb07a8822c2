// Attention a block of keys at a time, with a running maximum and sum for each query, so that
// scores exist only for a few queries at once.

#include <cmath>

#include "backend/cpu/matrix/panels.h"
#include "backend/cpu/routines.h"
#include "backend/cpu/tile/maps.h"

namespace plumb::backend::cpu {
namespace {

constexpr int64_t kKeyBlock = 256;
constexpr int64_t kQueryBlock = 128 * kStripRows;
constexpr int64_t kQueryStrip = ScoreBlock::kMostRows;

/// Starts to fetch one of `shares` parts of some rows. The rows of a head lie too far apart for the
/// processor to foresee them.
void fetch_share(const Matrix& x, Extent extent, int64_t share = 0, int64_t shares = 1) {
  const auto bytes = static_cast<int64_t>(byte_size(x.dtype));
  const int64_t end = extent.rows * (share + 1) / shares;
  for (int64_t r = extent.rows * share / shares; r < end; ++r) {
    const void* row = advance(x.data, r * x.row_stride * bytes);
    for (int64_t i = 0; i < extent.cols * bytes; i += kCacheLine)
      __builtin_prefetch(advance(row, i), 0, 2);
  }
}

struct CompiledAttention {
  const plan::Attention& step;
  const VectorProducts& simd;
  const VectorMaps& maps;
  Slot q, k, v, bias, output;
};

class AttentionTask final : public Task {
 public:
  AttentionTask(const CompiledAttention& compiled, const Bindings& sizes, int threads)
      : compiled_(compiled),
        q_(compiled.step.q, compiled.q, sizes),
        k_(compiled.step.k, compiled.k, sizes),
        v_(compiled.step.v, compiled.v, sizes),
        output_(compiled.step.output, compiled.output, sizes),
        queries_(q_.dims[2]),
        keys_(k_.dims[2]),
        key_block_(even_piece(keys_, kKeyBlock, 64)) {
    if (compiled.step.bias) bias_.emplace(*compiled.step.bias, compiled.bias, sizes);
    // Each job packs all keys and values, so queries are cut up only as far as the threads need.
    const int64_t cuts =
        divide_up(threads > 1 ? 2 * threads : 1, std::max<int64_t>(q_.batches(), 1));
    query_block_ = even_piece(
        queries_,
        std::clamp(round_up(divide_up(queries_, cuts), kQueryStrip), kQueryStrip, kQueryBlock),
        kQueryStrip);
  }

  void run(const Frame& frame) const override;
  std::string tactic() const override {
    return fmt::format("attention_{}x{}", query_block_, key_block_);
  }
  int64_t thread_bytes() const override;

 private:
  class Worker;

  const CompiledAttention& compiled_;
  BoundView q_, k_, v_, output_;
  std::optional<BoundView> bias_;
  int64_t queries_;
  int64_t keys_;
  int64_t key_block_;
  int64_t query_block_;
};

class AttentionTask::Worker {
 public:
  Worker(const AttentionTask& task, const Frame& frame, Scratch& scratch)
      : task_(task),
        frame_(frame),
        simd_(task.compiled_.simd),
        maps_(task.compiled_.maps),
        options_(task.compiled_.step.options),
        depth_(task.q_.dims[3]),
        width_(task.v_.dims[3]),
        padded_width_(round_up(width_, simd_.lanes)),
        padded_keys_(round_up(task.key_block_, simd_.lanes)),
        scores_(scratch.take<float>(kQueryStrip * padded_keys_)),
        key_panels_(scratch.take<float>(depth_ * padded_keys_)),
        value_panels_(scratch.take<float>(task.key_block_ * padded_width_)),
        sums_(scratch.take<float>(task.query_block_ * padded_width_)),
        largest_(scratch.take<float>(task.query_block_)),
        totals_(scratch.take<float>(task.query_block_ * simd_.lanes)),
        bias_room_(scratch.take<float>(task.bias_ ? kQueryStrip * task.key_block_ : 0)),
        room_(scratch.take<float>(std::max(task.key_block_, kQueryStrip) *
                                  std::max({depth_, width_, int64_t{1}}))) {}

  void run(int64_t head, int64_t first, int64_t count) {
    const int64_t shared_head = head / (task_.q_.dims[1] / task_.k_.dims[1]);
    q_ = task_.q_.matrix(frame_, head).from(first, 0);
    output_ = task_.output_.matrix(frame_, head).from(first, 0);
    if (task_.bias_) bias_ = task_.bias_->matrix(frame_, head).from(first, 0);
    first_query_ = first;
    queries_ = count;
    std::fill_n(sums_, count * padded_width_, 0.0F);
    std::fill_n(largest_, count, -INFINITY);
    std::fill_n(totals_, count * simd_.lanes, 0.0F);
    const int64_t end = visible_keys(count - 1);
    for (int64_t key = 0; key < end; key += task_.key_block_) {
      const bool is_last = key + task_.key_block_ >= end;
      const int64_t next_head = std::min(shared_head + 1, task_.k_.batches() - 1);
      attend(keys_at(shared_head, key),
             is_last ? keys_at(next_head, 0) : keys_at(shared_head, key + task_.key_block_),
             is_last);
    }
    write();
  }

 private:
  struct KeyBlock {
    Matrix k, v;
    int64_t first, count;
  };

  KeyBlock keys_at(int64_t head, int64_t key) const {
    return {task_.k_.matrix(frame_, head).from(key, 0), task_.v_.matrix(frame_, head).from(key, 0),
            key, std::min(task_.key_block_, task_.keys_ - key)};
  }

  void attend(const KeyBlock& keys, const KeyBlock& next, bool is_last) {
    const bool keys_as_rows = task_.queries_ == 1 && is_narrow(1, depth_, simd_.lanes);
    if (keys_as_rows) {
      score_one_query(q_, keys.k, keys.count);
    } else {
      pack_block(simd_, keys.k.transposed(), {depth_, keys.count}, key_panels_, room_);
    }
    pack_block(simd_, keys.v, {keys.count, width_}, value_panels_, room_);
    const int64_t strips = divide_up(queries_, kQueryStrip);
    for (int64_t row = 0; row < queries_; row += kQueryStrip) {
      const int64_t rows = std::min(kQueryStrip, queries_ - row);
      const int64_t visible = visible_keys(row + rows - 1) - keys.first;
      if (strips > 1) {
        fetch_share(next.k, {next.count, depth_}, row / kQueryStrip, strips);
        fetch_share(next.v, {next.count, width_}, row / kQueryStrip, strips);
        fetch_share(q_.from(row + rows, 0), {kQueryStrip, depth_});
        if (is_last) fetch_share(output_.from(row, 0), {rows, width_});
      }
      if (visible <= 0) continue;
      if (!keys_as_rows)
        score(q_.from(row, 0), {rows, std::min(round_up(visible, simd_.panel_width), keys.count)});
      weigh(row, keys.first, {rows, keys.count});
      add_values(row, {rows, keys.count});
    }
  }

  int64_t visible_keys(int64_t row) const {
    return options_.causal ? first_query_ + row + 1 + task_.keys_ - task_.queries_ : task_.keys_;
  }

  void score(const Matrix& q, Extent extent) {
    BlockProduct scores{float_rows(q, {extent.rows, depth_}, room_), key_panels_, depth_, extent};
    simd_.multiply_block(scores, {.out = scores_, .stride = padded_keys_});
  }

  /// A decoder's step: the query is a narrow panel as it stands, so the keys need no packing.
  void score_one_query(const Matrix& q, const Matrix& k, int64_t keys) {
    BlockProduct scores{float_rows(k, {keys, depth_}, room_),
                        float_rows(q, {1, depth_}, key_panels_).data,
                        depth_,
                        {keys, 1}};
    simd_.multiply_block(scores, {.out = scores_, .stride = 1});
  }

  void add_values(int64_t row, Extent extent) {
    float* sums = sums_ + row * padded_width_;
    BlockProduct values{{scores_, padded_keys_}, value_panels_, extent.cols, {extent.rows, width_}};
    simd_.multiply_block(
        values, {.addends = {Rows{sums, padded_width_}}, .out = sums, .stride = padded_width_});
  }

  void weigh(int64_t row, int64_t key, Extent extent) {
    Rows bias;
    if (bias_) {
      const bool is_shared = bias_->row_stride == 0;
      bias =
          float_rows(bias_->from(row, key), {is_shared ? 1 : extent.rows, extent.cols}, bias_room_);
      if (is_shared) bias.stride = 0;
      if (options_.bias_replaces) clear_replaced(bias, extent);
    }
    maps_.weigh_scores({.scores = scores_,
                        .stride = padded_keys_,
                        .extent = extent,
                        .scale = static_cast<float>(options_.scale),
                        .bias = bias,
                        .visible = visible_keys(row) - key,
                        .largest = largest_ + row,
                        .totals = totals_ + row * simd_.lanes,
                        .sums = sums_ + row * padded_width_,
                        .width = padded_width_});
  }

  void clear_replaced(Rows bias, Extent extent) {
    for (int64_t r = 0; r < extent.rows; ++r) {
      float* scores = scores_ + r * padded_keys_;
      const float* terms = bias.data + r * bias.stride;
      for (int64_t k = 0; k < extent.cols; ++k)
        scores[k] = terms[k] <= ir::AttentionOptions::kReplacingBias ? 0 : scores[k];
    }
  }

  void write() {
    float* weights = largest_;
    maps_.fold_rows(ir::ScalarOp::Add, {totals_, simd_.lanes, true}, weights,
                    {queries_, simd_.lanes});
    for (int64_t r = 0; options_.zero_nan_rows && r < queries_; ++r) {
      if (!std::isnan(weights[r])) continue;
      std::fill_n(sums_ + r * padded_width_, width_, 0.0F);
      weights[r] = 1;
    }
    if (options_.zero_masked_rows || task_.keys_ == 0)
      std::replace(weights, weights + queries_, 0.0F, 1.0F);
    const Extent extent{queries_, width_};
    const std::array planes{Plane{sums_, padded_width_, true}, Plane{weights, 1, false}};
    const MapFunction divide = maps_.find(ir::ScalarOp::Div);
    if (output_.dtype == DType::F32) {
      return divide(planes.data(), const_cast<void*>(output_.data), output_.row_stride, extent);
    }
    divide(planes.data(), sums_, padded_width_, extent);
    for (int64_t r = 0; r < queries_; ++r) {
      convert(DType::F32, sums_ + r * padded_width_, output_.dtype,
              const_cast<void*>(output_.from(r, 0).data), width_);
    }
  }

  const AttentionTask& task_;
  const Frame& frame_;
  const VectorProducts& simd_;
  const VectorMaps& maps_;
  const ir::AttentionOptions& options_;
  int64_t depth_;
  int64_t width_;
  int64_t padded_width_;
  int64_t padded_keys_;
  float* scores_;
  float* key_panels_;
  float* value_panels_;
  float* sums_;     ///< Of weighted values, for each query.
  float* largest_;  ///< Each query's largest score.
  float* totals_;   ///< As ScoreBlock has them.
  float* bias_room_;
  float* room_;
  std::optional<Matrix> bias_;
  Matrix q_{}, output_{};
  int64_t first_query_ = 0;
  int64_t queries_ = 0;
};

void AttentionTask::run(const Frame& frame) const {
  if (v_.dims[3] == 0) return;
  const int64_t blocks = divide_up(queries_, query_block_);
  const double cost = static_cast<double>(q_.batches() * (queries_ + 16)) *
                      static_cast<double>(keys_ * (q_.dims[3] + v_.dims[3] + 32)) / 16;
  frame.spread(q_.batches() * blocks, cost, [&](int64_t job, Scratch scratch) {
    const int64_t first = job % blocks * query_block_;
    Worker(*this, frame, scratch)
        .run(job / blocks, first, std::min(query_block_, queries_ - first));
  });
}

int64_t AttentionTask::thread_bytes() const {
  Scratch measure;
  Worker(*this, Frame{}, measure);
  return measure.used();
}

}  // namespace

std::unique_ptr<Routine> compile(const plan::Attention& step, const Resources& resources) {
  const auto slot = [&](const plan::View& view) { return resources.slot(view.buffer); };
  return routine_of<AttentionTask>(
      CompiledAttention{step, vector_products(), vector_maps(), slot(step.q), slot(step.k),
                        slot(step.v), step.bias ? slot(*step.bias) : Slot{}, slot(step.output)});
}

}  // namespace plumb::backend::cpu
