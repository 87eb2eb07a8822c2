#include <algorithm>

#include "core/integers.h"
#include "core/parallel.h"
#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"
#include "reference/rows.h"
#include "reference/score_blocks.h"

namespace plumb::reference {
namespace {

/// batch × heads × tokens × depth, from that or from batch × tokens × (heads · depth).
Tensor split_heads(const Call& call, int input, std::string_view attribute) {
  Tensor x = call.real(input);
  if (x.rank() == 4) return x;
  require_rank(x, 3, "an operand");
  const int64_t heads = call.int_attribute(attribute);
  require(heads > 0, "{} must be positive", attribute);
  return move_axis(x.reshaped({x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads}), 2, 1);
}

/// In the form of the node's first input.
Tensor join_heads(const Call& call, const Tensor& y) {
  if (call.rank(0) == 4) return y;
  const Shape& shape = y.shape();
  return move_axis(y, 1, 2).reshaped({shape[0], shape[2], shape[1] * shape[3]});
}

/// Gives each query head the key or value head of its group.
Tensor share_heads(const Tensor& x, int64_t heads) {
  const int64_t own = x.shape()[1];
  require(own > 0 && heads % own == 0, "{} key heads do not divide {} query heads", own, heads);
  Ints sources = iota(0, heads);
  for (int64_t& head : sources) head /= heads / own;
  return own == heads ? x : take(x, 1, sources);
}

/// The mask, causality, the sliding window and the padding of the keys, all as one addend.
class AttentionBias {
 public:
  /// `scores` is batch × heads × queries × keys.
  AttentionBias(const Call& call, const Shape& scores)
      : keys_(scores[3]),
        left_(call.int_attribute("left_window_size", -1)),
        right_(call.flag("is_causal") ? 0 : call.int_attribute("right_window_size", -1)),
        lengths_(call.has(6) ? call.ints(6) : Ints(scores[0], scores[3])) {
    if (call.has(6)) require_shape(call.stored(6), {scores[0]}, "nonpad_kv_seqlen");
    for (const int64_t length : lengths_) {
      require(length >= 0 && length <= keys_, "the length {} is out of range", length);
      first_positions_.push_back(call.has(4)   ? call.shape(4)[2]
                                 : call.has(6) ? length - scores[2]
                                               : 0);
    }
    if (call.has(3)) read_mask(call, scores);
  }

  std::vector<double> row(int64_t sample, int64_t head, int64_t query) const {
    const int64_t position = first_positions_[sample] + query;
    const double* mask = reals(mask_) + sample * mask_strides_[0] + head * mask_strides_[1] +
                         query * mask_strides_[2];
    std::vector<double> bias(keys_, -HUGE_VAL);
    for (int64_t key = 0; key < std::min(lengths_[sample], masked_keys_); ++key) {
      if ((left_ < 0 || position - key <= left_) && (right_ < 0 || key - position <= right_))
        bias[key] = mask[key * mask_strides_[3]];
    }
    return bias;
  }

 private:
  void read_mask(const Call& call, const Shape& scores) {
    mask_ = call.real(3);
    if (call.type(3) == DType::Bool)
      mask_ = map_reals(mask_, [](double keep) { return keep != 0 ? 0 : -HUGE_VAL; }, 1);
    if (mask_.rank() > 0) masked_keys_ = std::min(keys_, mask_.shape().back());
    const Shape covered = with_extent(scores, 3, masked_keys_);
    require(broadcast_shape(mask_.shape(), covered) == covered, "{} does not broadcast to {}",
            to_string(mask_.shape()), to_string(scores));
    const Shape shape = joined(Shape(4 - mask_.rank(), 1), mask_.shape());
    mask_strides_ = strides_of(shape);
    for (int axis = 0; axis < 4; ++axis) {
      if (shape[axis] == 1) mask_strides_[axis] = 0;
    }
  }

  int64_t keys_, left_, right_;
  Ints lengths_, first_positions_;  ///< By sample.
  Tensor mask_ = Tensor::scalar(0.0);
  Ints mask_strides_ = Ints(4, 0);
  int64_t masked_keys_ = keys_;  ///< A short mask hides the keys that it does not reach.
};

/// Turns a query's products with the keys into its weights, in place.
struct Weigher {
  double scale;
  double cap;
  /// The optional last output shows the scores scaled (0), capped (1), masked (2) or as weights
  /// (3).
  int64_t shown_stage;

  void operator()(std::span<double> row, const std::vector<double>& bias, double* shown) const {
    const auto show = [&](int stage) {
      if (shown && stage == shown_stage) std::ranges::copy(row, shown);
    };
    for (double& x : row) x *= scale;
    show(0);
    for (double& x : row) x = cap > 0 ? cap * std::tanh(x / cap) : x;
    show(1);
    std::ranges::transform(row, bias, row.begin(), std::plus());
    show(2);
    // A query that may see no key gives zeros.
    if (largest(bias) == -HUGE_VAL) {
      std::ranges::fill(row, 0.0);
    } else {
      softmax(row, row.data());
    }
    show(3);
  }
};

/// Takes a block of queries at a time, since all the scores at once may not fit in memory.
/// `shown` is given one stage of the scores, if it is defined.
Tensor attend(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v, Tensor& shown) {
  const int64_t batch = q.shape()[0], heads = q.shape()[1], queries = q.shape()[2];
  const int64_t depth = q.shape()[3], keys = k.shape()[2], width = v.shape()[3];
  require_shape(k, {batch, heads, keys, depth}, "K");
  require_shape(v, {batch, heads, keys, width}, "V");
  const AttentionBias bias(call, {batch, heads, queries, keys});
  const Weigher weigh{
      call.node.has("scale") ? call.real_attribute("scale", 0) : 1 / std::sqrt(depth),
      call.real_attribute("softcap", 0),
      wrap_index(call.int_attribute("qk_matmul_output_mode", 0), 4)};
  Tensor y = zeros({batch, heads, queries, width});
  const int64_t step = rows_per_block(keys), per_head = divide_up(queries, step);
  const auto attend_block = [&](int64_t index) {
    const int64_t matrix = index / per_head, first = index % per_head * step;
    const int64_t rows = std::min(step, queries - first), row = matrix * queries + first;
    std::vector<double> scores(rows * keys);
    Gemm{rows,          keys, depth, reals(q) + row * depth, reals(k) + matrix * keys * depth,
         scores.data(), keys, true}
        .run(1);
    for (int64_t r = 0; r < rows; ++r) {
      weigh(std::span(scores).subspan(r * keys, keys),
            bias.row(matrix / heads, matrix % heads, first + r),
            shown.defined() ? reals(shown) + (row + r) * keys : nullptr);
    }
    Gemm{rows, width, keys, scores.data(), reals(v) + matrix * keys * width, reals(y) + row * width}
        .run(1);
  };
  parallel_jobs(batch * heads * per_head, attend_block, call.threads);
  return y;
}

void attention(Call& call) {
  const Tensor q = split_heads(call, 0, "q_num_heads");
  Tensor k = split_heads(call, 1, "kv_num_heads"), v = split_heads(call, 2, "kv_num_heads");
  if (call.has(4) || call.has(5)) {
    k = concat({call.real(4), k}, 2);
    v = concat({call.real(5), v}, 2);
  }
  const int64_t heads = q.shape()[1];
  Tensor shown =
      call.node.has_output(3) ? zeros(with_extent(q.shape(), 3, k.shape()[2])) : Tensor();
  call.give(join_heads(call, attend(call, q, share_heads(k, heads), share_heads(v, heads), shown)));
  call.give(k);
  call.give(v, call.type(2));
  if (shown.defined()) call.give(shown);
}

void rotary_embedding(Call& call) {
  Tensor x = split_heads(call, 0, "num_heads").clone();
  const Shape shape = x.shape();
  const int64_t given = call.int_attribute("rotary_embedding_dim", 0);
  const int64_t half = (given == 0 ? shape[3] : given) / 2;
  require(half >= 0 && 2 * half <= shape[3], "rotary_embedding_dim exceeds the head size");
  const auto table = [&](int input) {
    Tensor values = call.real(input);
    if (call.has(3)) {
      require_rank(values, 2, "a cache");
      Ints positions = call.ints(3);
      for (int64_t& position : positions) position = wrap_index(position, values.shape()[0]);
      values = take(values, 0, positions).reshaped(joined(call.shape(3), {values.shape()[1]}));
    }
    return broadcast_to(values, {shape[0], shape[2], half});
  };
  const Tensor cos = table(1), sin = table(2);
  const bool interleaved = call.flag("interleaved");
  for_each_index(part_of(shape, 0, 3), [&](const Ints& index, int64_t row) {
    const int64_t token = (index[0] * shape[2] + index[2]) * half;
    double* head = reals(x) + row * shape[3];
    for (int64_t i = 0; i < half; ++i) {
      double& a = head[interleaved ? 2 * i : i];
      double& b = head[interleaved ? 2 * i + 1 : half + i];
      const double c = reals(cos)[token + i], s = reals(sin)[token + i];
      std::tie(a, b) = std::pair(a * c - b * s, a * s + b * c);
    }
  });
  call.give(join_heads(call, x));
}

void linear_attention(Call& call) {
  const auto rule = call.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const Tensor q = split_heads(call, 0, "q_num_heads");
  const Tensor k = split_heads(call, 1, "kv_num_heads"), v = split_heads(call, 2, "kv_num_heads");
  const Tensor decay = rule.starts_with("gated") ? split_heads(call, 4, "kv_num_heads") : Tensor();
  const Tensor beta = rule.ends_with("delta") ? call.real(5) : Tensor();
  const int64_t batch = q.shape()[0], heads = q.shape()[1], tokens = q.shape()[2];
  const int threads = call.threads;
  const Shape shape{batch, k.shape()[1], k.shape()[3], v.shape()[3]};
  Tensor state = call.has(3) ? call.real(3) : zeros(shape);
  require_shape(state, shape, "past_state");
  std::vector<Tensor> outputs{zeros({batch, heads, 0, shape[3]})};
  for (int64_t t = 0; t < tokens; ++t) {
    if (decay.defined()) {
      state = zip_reals(
          state, move_axis(slice(decay, 2, t, 1), 2, 3),
          [](double s, double g) { return s * std::exp(g); }, threads);
    }
    const Tensor key = slice(k, 2, t, 1);
    Tensor value = slice(v, 2, t, 1);
    if (beta.defined()) {
      const Tensor rate = select(beta, 1, t);
      value = zip_reals(
          value, matmul(key, state, threads), [](double a, double b) { return a - b; }, 1);
      value = multiply(value, rate.reshaped(joined(rate.shape(), {1, 1})), 1);
    }
    state = add(state, multiply(move_axis(key, 2, 3), value, threads), threads);
    outputs.push_back(matmul(slice(q, 2, t, 1), share_heads(state, heads), threads));
  }
  const double given = call.real_attribute("scale", 0);
  const double scale = given == 0 ? 1 / std::sqrt(q.shape()[3]) : given;
  call.give(join_heads(call, multiply(concat(outputs, 2), Tensor::scalar(scale), threads)));
  call.give(state, call.type(call.has(3) ? 3 : 0));
}

}  // namespace

Operators attention_operators() {
  return {{"Attention", attention},
          {"LinearAttention", linear_attention},
          {"RotaryEmbedding", rotary_embedding}};
}

}  // namespace plumb::reference
