#include <cmath>

#include "import/operators.h"
#include "import/ops/heads.h"
#include "import/regions.h"

namespace plumb::import {
namespace {

double scale_of(const Call& c, const Size& depth) {
  if (c.has("scale")) return c.real("scale", 0);
  return 1 / std::sqrt(static_cast<double>(c.emitter().fixed(depth, "the size of a head")));
}

/// The node's mask, shaped to broadcast to the scores.
Expr given_mask(Expr mask, const Dims& scores) {
  Emitter& emitter = mask.emitter();
  const Size missing = scores[3] - mask.dim(-1);
  if (!emitter.insist(equal_to(missing, 0), true))
    mask = pad_axis(mask, -1, 0, emitter.extent(missing, "the keys past the mask's end"),
                    mask.dtype() == DType::Bool ? 0 : kMasked);
  return fit(mask, scores, "the mask");
}

/// All that is added to the scores; none if nothing is. `past` keys precede the queries.
Expr bias_of(const Call& c, const Heads& heads, const Size& past, bool causal) {
  Emitter& emitter = c.emitter();
  const Dims scores = heads.scores();
  Expr allowed;
  const auto allow = [&](Expr test) { allowed = allowed ? allowed & test : test; };
  const Expr key = arange(emitter, scores[3], 3, 4);
  Expr query = along(tabulate(emitter, scores[2], [&](const Size& i) { return i + past; }), 2, 4);
  if (const Expr given = c.optional(6)) {
    const Expr lengths = along(conform(given, {scores[0]}, "nonpad_kv_seqlen"), 0, 4);
    query = query + lengths - emitter.size(scores[2]);
    allow(key < lengths);
  }
  if (causal) allow(key <= query);
  if (const int64_t left = c.integer("left_window_size", -1); left >= 0)
    allow(query - key <= emitter.size(left));
  if (const int64_t right = c.integer("right_window_size", -1); right >= 0)
    allow(key - query <= emitter.size(right));
  Expr bias;
  if (const Expr given = c.optional(3)) {
    const Expr mask = given_mask(given, scores);
    if (mask.dtype() == DType::Bool) {
      allow(mask);
    } else {
      bias = cast(mask, heads.q.dtype());
    }
  }
  if (allowed) bias = where(allowed, bias ? bias : number(heads.q, 0), kMasked);
  return bias ? reshape(bias, concat(Dims(4 - bias.rank(), 1), bias.dims())) : bias;
}

/// The result, and the stage of the scores that qk_matmul_output_mode asks for.
Exprs spelled_out(const Call& c, const Heads& heads, double scale, Expr bias) {
  const int64_t mode = c.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) fail<ModelError>("qk_matmul_output_mode is {}, not 0 to 3", mode);
  const DType type = wider(working_type(heads.q.dtype()), c.dtype("softmax_precision", DType::F32));
  const Expr raw = raw_scores(heads, scale, type);
  const double cap = c.real("softcap", 0);
  const Expr capped = cap > 0 ? tanh(raw / cap) * cap : raw;
  const Expr biased = bias ? capped + cast(bias, type) : capped;
  Expr weights = c.emitter().add(ir::Softmax{3}, {biased});
  if (bias) weights = where(~equal(reduce(ReduceKind::Max, bias, {3}), kMasked), weights, 0);
  return {weighted_values(heads, weights),
          cast(Exprs{raw, capped, biased, weights}[mode], heads.q.dtype())};
}

Operands attention(const Call& c) {
  const bool packed = c.input(0).rank() == 3;
  const auto read = [&](size_t input, std::string_view heads, std::string_view what) {
    const Expr x = c.input(input);
    return packed ? swap_heads(split_heads(x, c.positive(heads), what)) : with_rank(x, 4, what);
  };
  const Expr q = read(0, "q_num_heads", "Q");
  Expr k = read(1, "kv_num_heads", "K");
  Expr v = read(2, "kv_num_heads", "V");
  Size past;
  if (c.optional(4) || c.optional(5)) {
    if (c.optional(6)) fail<ModelError>("nonpad_kv_seqlen cannot be given with a past");
    past = c.input(4).dim(2);
    k = concat({c.input(4), k}, 2);
    v = concat({c.input(5), v}, 2);
  }
  const Heads heads = matched(q, k, v);
  const double scale = scale_of(c, q.dim(3));
  const bool causal = c.flag("is_causal");
  Exprs results;
  if (c.wants(3) || c.real("softcap", 0) > 0) {
    results = spelled_out(c, heads, scale, bias_of(c, heads, past, causal));
  } else {
    const bool ends_align = causal && !c.optional(6) && past + q.dim(2) == heads.k.dim(2);
    Exprs operands{heads.q, heads.k, cast(heads.v, q.dtype())};
    if (const Expr bias = bias_of(c, heads, past, causal && !ends_align)) operands.push_back(bias);
    results = {c.emitter().add(ir::Attention{{scale, ends_align, operands.size() == 4}}, operands),
               {}};
  }
  return {packed ? join_heads(swap_heads(results[0])) : results[0], heads.k, heads.v, results[1]};
}

Operands flex_attention(const Call& c) {
  const Heads heads = matched(c.input(0), c.input(1), c.input(2));
  const double scale = scale_of(c, heads.q.dim(3));
  if (!c.has("score_mod") && !c.has("prob_mod"))
    return {c.emitter().add(ir::Attention{{scale}}, {heads.q, heads.k, heads.v})};
  const DType type = c.dtype("softmax_precision", working_type(heads.q.dtype()));
  const auto modified = [&](std::string_view name, Expr x) {
    if (!c.has(name)) return x;
    const Operands results = c.scope().run_subgraph(c.graph(name), {x});
    if (results.size() != 1) fail<ModelError>("{} must have one output", name);
    return conform(results[0].as_tensor(), x.dims(), fmt::format("the output of {}", name));
  };
  const Expr scores =
      modified("score_mod", cast(raw_scores(heads, scale, working_type(heads.q.dtype())), type));
  return {weighted_values(heads, modified("prob_mod", c.emitter().add(ir::Softmax{3}, {scores})))};
}

Operands linear_attention(const Call& c) {
  Emitter& emitter = c.emitter();
  const std::string rule = c.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const bool gated = rule.starts_with("gated");
  const bool delta = rule.ends_with("delta");
  if (gated != static_cast<bool>(c.optional(4)) || delta != static_cast<bool>(c.optional(5)))
    fail<ModelError>("the rule '{}' does not match the presence of decay and beta", rule);
  const DType type = working_type(c.input(0).dtype());
  const int64_t shared = c.positive("kv_num_heads");
  const auto read = [&](size_t input, int64_t heads, std::string_view what) {
    return swap_heads(split_heads(cast(c.input(input), type), heads, what));
  };
  const auto [q, k, given_v] = matched(read(0, c.positive("q_num_heads"), "the query"),
                                       read(1, shared, "the key"), read(2, shared, "the value"));
  const Heads heads{q, conform_axis(k, 2, q.dim(2), "the key"),
                    conform_axis(given_v, 2, q.dim(2), "the value")};
  const Dims memory{q.dim(0), shared, q.dim(3), heads.v.dim(3)};
  const Expr decay = gated ? exp(fit(read(4, shared, "decay"), heads.k.dims(), "decay")) : Expr();
  const Expr rate =
      delta ? fit(swap_heads(unsqueeze(with_rank(cast(c.input(5), type), 3, "beta"), 3)),
                  concat(heads.k.dims(0, 3), {1}), "beta")
            : Expr();
  const Expr past = c.optional(3);
  const Expr initial =
      past ? conform(cast(past, type), memory, "past_state") : full(emitter, type, memory, 0);
  const Exprs results = repeat(emitter, q.dim(2), {initial}, [&](Expr step, const Exprs& carried) {
    const auto row = [&](Expr x) { return gather(x, reshape(step, {1}), 2); };
    const auto column = [&](Expr x) { return transpose(row(x), {0, 1, 3, 2}); };
    Expr state = decay ? carried[0] * column(decay) : carried[0];
    const Expr value =
        rate ? row(rate) * (row(heads.v) - matmul(row(heads.k), state)) : row(heads.v);
    state = state + column(heads.k) * value;
    const Expr queries =
        reshape(row(heads.q), {memory[0], shared, floor_div(heads.q.dim(1), shared), memory[2]});
    return Exprs{state, matmul(queries, state)};
  });
  const double scale =
      c.real("scale", 0) != 0
          ? c.real("scale", 0)
          : 1 / std::sqrt(static_cast<double>(emitter.fixed(memory[2], "the size of a head")));
  const Expr y =
      reshape(move_axis(results[1], 0, 1), {memory[0], q.dim(2), q.dim(1) * memory[3]}) * scale;
  return {cast(y, c.input(0).dtype()), cast(results[0], (past ? past : c.input(0)).dtype())};
}

Operands rotary_embedding(const Call& c) {
  const bool packed = c.input(0).rank() == 3;
  const Expr x = packed ? split_heads(c.input(0), c.positive("num_heads"), "the input")
                        : with_rank(c.input(0), 4, "the input");
  const Size turned =
      c.integer("rotary_embedding_dim", 0) != 0 ? c.positive("rotary_embedding_dim") : x.dim(3);
  const Size half = floor_div(turned, 2);
  c.emitter().require_equal(turned, 2 * half, "the rotated size must be even");
  c.emitter().require(at_least(x.dim(3), turned), "the rotated size must fit in a head");
  const auto table = [&](size_t input) {
    Expr rows = c.input(input);
    if (const Expr positions = c.optional(3))
      rows = gather(with_rank(rows, 2, "a cache"), positions, 0);
    rows = conform_axis(with_rank(rows, 3, "a cache"), 2, half, "a cache");
    return fit(unsqueeze(rows, packed ? 2 : 1), concat(x.dims(0, 3), {half}), "a cache");
  };
  const Expr cos = table(1);
  const Expr sin = table(2);
  const bool interleaved = c.flag("interleaved");
  const Expr a = slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Expr b = interleaved ? slice(x, 3, 1, half, 2) : slice(x, 3, half, half);
  Exprs parts{a * cos - b * sin, a * sin + b * cos};
  if (interleaved) parts = {reshape(stack(parts, 4), concat(x.dims(0, 3), {2 * half}))};
  if (turned != x.dim(3)) parts.push_back(slice(x, 3, turned, x.dim(3) - turned));
  const Expr y = concat(parts, 3);
  return {packed ? join_heads(y) : y};
}

}  // namespace

Operators attention_operators() {
  return {
      {"Attention", 23, attention},
      {"LinearAttention", 27, linear_attention},
      {"RotaryEmbedding", 23, rotary_embedding},
      {"ai.onnx.preview.FlexAttention", 1, flex_attention},
  };
}

}  // namespace plumb::import
