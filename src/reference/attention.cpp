#include <algorithm>

#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"
#include "reference/rows.h"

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

Tensor mask_bias(const Call& call, const Shape& scores) {
  if (!call.has(3)) return zeros(scores);
  Tensor mask = call.real(3);
  if (call.type(3) == DType::Bool) {
    mask = map_reals(mask, [](double keep) { return keep != 0 ? 0 : -HUGE_VAL; }, 1);
  }
  if (mask.rank() > 0 && mask.shape().back() < scores[3]) {
    Ints keys = iota(0, mask.shape().back());
    keys.resize(scores[3], -1);
    mask = take(mask, mask.rank() - 1, keys, Tensor::scalar(-HUGE_VAL));
  }
  return broadcast_to(mask, scores).clone();
}

/// The mask, causality, the sliding window and the padding of the keys, all as one addend.
Tensor attention_bias(const Call& call, const Shape& scores) {
  Tensor bias = mask_bias(call, scores);
  if (call.has(6)) require_shape(call.stored(6), {scores[0]}, "nonpad_kv_seqlen");
  const Ints lengths = call.has(6) ? call.ints(6) : Ints(scores[0], scores[3]);
  const int64_t left = call.int_attribute("left_window_size", -1);
  const int64_t right = call.flag("is_causal") ? 0 : call.int_attribute("right_window_size", -1);
  for_each_index(part_of(scores, 0, 3), [&](const Ints& index, int64_t row) {
    const int64_t length = lengths[index[0]];
    require(length >= 0 && length <= scores[3], "the length {} is out of range", length);
    const int64_t position = index[2] + (call.has(4)   ? call.shape(4)[2]
                                         : call.has(6) ? length - scores[2]
                                                       : 0);
    double* out = reals(bias) + row * scores[3];
    for (int64_t key = 0; key < scores[3]; ++key) {
      if (key >= length || (left >= 0 && position - key > left) ||
          (right >= 0 && key - position > right))
        out[key] = -HUGE_VAL;
    }
  });
  return bias;
}

void attention(Call& call) {
  const Tensor q = split_heads(call, 0, "q_num_heads");
  Tensor k = split_heads(call, 1, "kv_num_heads"), v = split_heads(call, 2, "kv_num_heads");
  if (call.has(4) || call.has(5)) {
    k = concat({call.real(4), k}, 2);
    v = concat({call.real(5), v}, 2);
  }
  const int64_t heads = q.shape()[1];
  const double scale =
      call.node.has("scale") ? call.real_attribute("scale", 0) : 1 / std::sqrt(q.shape()[3]);
  const double cap = call.real_attribute("softcap", 0);
  const Tensor scores = multiply(matmul(q, share_heads(k, heads), call.threads, true),
                                 Tensor::scalar(scale), call.threads);
  const Tensor capped =
      cap > 0 ? map_reals(
                    scores, [&](double x) { return cap * std::tanh(x / cap); }, call.threads)
              : scores;
  const Tensor bias = attention_bias(call, scores.shape());
  const Tensor biased = add(capped, bias, call.threads);
  const Rows rows(biased, {3}), masks(bias, {3});
  Tensor weights = zeros(scores.shape());
  for (int64_t r = 0; r < rows.count(); ++r) {
    // A query that may see no key gives zeros.
    if (largest(masks.row(r)) != -HUGE_VAL)
      softmax(rows.row(r), reals(weights) + r * rows.length());
  }
  call.give(join_heads(call, matmul(weights, share_heads(v, heads), call.threads)));
  call.give(k);
  call.give(v, call.type(2));
  const Tensor stages[] = {scores, capped, biased, weights};
  call.give(stages[wrap_index(call.int_attribute("qk_matmul_output_mode", 0), 4)]);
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
