#include <algorithm>
#include <cmath>
#include <numeric>

#include "import/operators.h"
#include "import/ops/heads.h"

// ONNX Runtime's attention operators. B is the batch, S the queries, P the past keys, T all the
// keys, H the heads and D the size of a head.
namespace plumb::import {
namespace {

struct Scoring {
  Expr bias;            ///< Of rank 4, or none.
  bool causal = false;  ///< The last query sees all the keys, and each before it one fewer.
  double cap = 0;
  Expr sink;  ///< A further score for each head, whose value is zero.
};

Expr plus_bias(Expr bias, Expr more) {
  return bias && more ? bias + cast(more, bias.dtype()) : bias ? bias : more;
}

Expr query_places(Emitter& emitter, const Dims& scores) {
  return arange(emitter, scores[2], 2, 4) + emitter.size(scores[3] - scores[2]);
}

/// For what ir::Attention cannot do.
Expr attend_in_steps(const Heads& heads, double scale, const Scoring& scoring) {
  Emitter& emitter = heads.q.emitter();
  const Dims dims = heads.scores();
  Expr scores = raw_scores(heads, scale, working_type(heads.q.dtype()));
  if (scoring.cap > 0) scores = tanh(scores / scoring.cap) * scoring.cap;
  scores = plus_bias(scores, scoring.bias);
  if (scoring.causal)
    scores = where(arange(emitter, dims[3], 3, 4) <= query_places(emitter, dims), scores, kMasked);
  if (scoring.sink) {
    const Expr sink = along(cast(scoring.sink, scores.dtype()), 1, 4);
    scores = concat({scores, expand(sink, {dims[0], dims[1], dims[2], 1})}, 3);
  }
  Expr weights = slice(emitter.add(ir::Softmax{3}, {scores}), 3, 0, dims[3]);
  if (scoring.bias)
    weights = where(~equal(reduce(ReduceKind::Max, scoring.bias, {3}), kMasked), weights, 0);
  return weighted_values(heads, weights);
}

/// Gives [B, S, H * D].
Expr attend(const Call& c, const Heads& heads, const Scoring& scoring) {
  double scale = c.real("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(c.emitter().fixed(heads.q.dim(3), "the size of a head"));
  if (scoring.cap > 0 || scoring.sink)
    return join_heads(swap_heads(attend_in_steps(heads, scale, scoring)));
  Exprs operands{heads.q, heads.k, heads.v};
  if (scoring.bias) operands.push_back(scoring.bias);
  const ir::Attention op{{scale, scoring.causal, operands.size() == 4}};
  return join_heads(swap_heads(c.emitter().add(op, operands)));
}

Expr attention_bias(Expr given, const Dims& scores) {
  return given ? fit(with_rank(given, 4, "attention_bias"), scores, "attention_bias") : given;
}

// ---- Attention and MultiHeadAttention

/// A mask of rank 1 holds each sample's end, then either its start or offsets that follow from it.
Expr keys_within(Expr mask, const Dims& scores) {
  Emitter& emitter = mask.emitter();
  const Size& batch = scores[0];
  const auto has_length = [&](const Size& length) {
    return emitter.insist(equal_to(mask.dim(0), length), may_be_equal(mask.dim(0), length));
  };
  const auto bound = [&](const Size& first) {
    return along(cast(slice(mask, 0, first, batch), DType::I64), 0, 4);
  };
  const Expr key = arange(emitter, scores[3], 3, 4);
  if (has_length(batch)) return key < bound(0);
  if (has_length(2 * batch)) return (key >= bound(batch)) & (key < bound(0));
  emitter.require_equal(mask.dim(0), 3 * batch + 2,
                        "a mask of rank 1 must have B, 2B or 3B + 2 entries for a batch of B");
  return key < bound(0);
}

/// A hidden key's score is lowered by a finite amount, so a query that sees none weighs them all.
Expr padding_bias(const Call& c, Expr mask, const Dims& scores) {
  if (!mask) return mask;
  if (mask.rank() < 1 || mask.rank() > 3)
    fail<UnsupportedError>("the mask has rank {}; ranks 1 to 3 are supported", mask.rank());
  if (mask.rank() == 2) mask = unsqueeze(mask, 1);
  const Expr visible = mask.rank() == 1 ? keys_within(mask, scores)
                                        : fit(unsqueeze(mask, 1), scores, "the mask") > 0.0;
  const Expr zero = c.emitter().scalar(working_type(c.input(0).dtype()), 0);
  return where(visible, zero, c.real("mask_filter_value", -10000));
}

Expr attend_with_mask(const Call& c, const Heads& heads, size_t mask_input) {
  const Dims scores = heads.scores();
  const Expr padding = padding_bias(c, c.optional(mask_input), scores);
  return attend(
      c, heads,
      {plus_bias(padding, attention_bias(c.optional(5), scores)), c.flag("unidirectional")});
}

Operands projecting_attention(const Call& c) {
  const Expr weights = with_rank(c.input(1), 2, "the weights");
  const int64_t width = c.emitter().fixed(weights.dim(1), "the width of the weights");
  const Shape widths = c.integers("qkv_hidden_sizes", Shape(3, width / 3));
  const auto fits = [&](int64_t part) { return part > 0 && part < width; };
  if (widths.size() != 3 || !std::ranges::all_of(widths, fits) ||
      std::reduce(widths.begin(), widths.end()) != width) {
    fail<ModelError>("Q, K and V of widths {} do not make up the weights' {}", to_string(widths),
                     width);
  }
  Expr all = matmul(with_rank(c.input(0), 3, "the input"), weights);
  if (const Expr bias = c.optional(2)) all = all + conform(bias, {width}, "the bias");
  const auto part = [&](int64_t first, int64_t count) {
    return swap_heads(
        split_heads(slice(all, 2, first, count), c.positive("num_heads"), "Q, K and V"));
  };
  Expr k = part(widths[0], widths[1]);
  Expr v = part(widths[0] + widths[1], widths[2]);
  if (c.optional(4)) {
    const Expr past = conform_axis(with_rank(c.input(4), 5, "the past"), 0, 2, "the past");
    k = concat({select(past, 0, 0), k}, 2);
    v = concat({select(past, 0, 1), v}, 2);
  }
  const Heads heads = matched(part(0, widths[0]), k, v);
  return {attend_with_mask(c, heads, 3), c.wants(1) ? stack({heads.k, heads.v}, 0) : Expr()};
}

/// Q, K and V with their bias, from any of the ways to pack them.
Heads unpacked_heads(const Call& c) {
  const int64_t count = c.positive("num_heads");
  const auto separate = [&](size_t input, std::string_view what) {
    return split_heads(c.input(input), count, what);
  };
  const auto packed = [&](size_t input, int64_t parts, int64_t which) {
    const Expr x = c.input(input);
    return select(conform(x, {x.dim(0), x.dim(1), count, parts, x.dim(4)}, "a packed input"), 3,
                  which);
  };
  const bool all_packed = c.input(0).rank() == 5;
  const bool projected = !all_packed && c.input(1).rank() == 4;  // K and V are already cached.
  Exprs parts{all_packed ? packed(0, 3, 0) : separate(0, "the query")};
  if (all_packed) {
    parts.insert(parts.end(), {packed(0, 3, 1), packed(0, 3, 2)});
  } else if (c.input(1).rank() == 5) {
    parts.insert(parts.end(), {packed(1, 2, 0), packed(1, 2, 1)});
  } else if (!projected) {
    parts.insert(parts.end(), {separate(1, "the key"), separate(2, "the value")});
  }
  Size first;
  for (Expr& part : parts) {
    if (const Expr bias = c.optional(3)) {
      const Size width = count * part.dim(3);
      c.emitter().require(at_least(with_rank(bias, 1, "the bias").dim(0), first + width),
                          "the bias must cover Q, K and V");
      part = reshape(join_heads(part) + slice(bias, 0, first, width), part.dims());
      first += width;
    }
    part = swap_heads(part);
  }
  return projected ? Heads{parts[0], c.input(1), c.input(2)} : Heads{parts[0], parts[1], parts[2]};
}

Operands multi_head_attention(const Call& c) {
  auto [q, k, v] = unpacked_heads(c);
  if (c.flag("unidirectional")) k = conform_axis(k, 2, q.dim(2), "a unidirectional node's key");
  if (c.optional(6) || c.optional(7)) {
    k = concat({c.input(6), k}, 2);
    v = concat({c.input(7), v}, 2);
  }
  const Heads heads = matched(q, k, v);
  return {attend_with_mask(c, heads, 4), heads.k, heads.v};
}

// ---- RotaryEmbedding

/// x is [B, S, H * D] or [B, H, S, D]. The first `turned` elements of each head are rotated.
Expr rotated(const Call& c, Expr x, int64_t heads, int64_t turned, bool interleaved,
             const Exprs& cos_sin_positions) {
  const Attributes attributes{{"num_heads", heads},
                              {"rotary_embedding_dim", turned},
                              {"interleaved", int64_t{interleaved}}};
  Exprs inputs{x};
  inputs.insert(inputs.end(), cos_sin_positions.begin(), cos_sin_positions.end());
  return import_as(c, "RotaryEmbedding", attributes, inputs)[0].tensor;
}

/// [1, S], counting from the first element of `first`.
Expr positions_from(Expr first, const Size& count) {
  return cast(select(flatten(first), 0, 0), DType::I64) + arange(first.emitter(), count, 1, 2);
}

Operands offset_rotary_embedding(const Call& c) {
  const Expr x = c.input(0);
  Expr positions = c.input(1);
  if (positions.rank() < 2)
    positions = positions_from(reshape(positions, {1}), x.dim(x.rank() == 4 ? 2 : 1));
  int64_t heads = c.integer("num_heads", 0);
  if (heads == 0 && x.rank() == 3) {
    const Size depth = 2 * with_rank(c.input(2), 2, "a cache").dim(1);
    heads = c.emitter().fixed(floor_div(x.dim(2), max(depth, 1)), "the number of heads");
  }
  return {rotated(c, x, heads, c.integer("rotary_embedding_dim", 0), c.flag("interleaved"),
                  {c.input(2), c.input(3), positions})};
}

// ---- GroupQueryAttention

/// The node says how many keys each sample has, the new ones included, and puts the new keys at the
/// end of those. Unless the batch is padded or the past has spare room, that is a concatenation,
/// which is guessed to be so. The other case is a second variant of the program.
class GroupQuery {
 public:
  explicit GroupQuery(const Call& c)
      : c_(c),
        emitter_(c.emitter()),
        batch_(with_rank(c.input(0), 3, "the query").dim(0)),
        queries_(c.input(0).dim(1)),
        past_(c.optional(3) || c.optional(4) ? with_rank(c.input(3), 4, "past_key").dim(2) : 0),
        total_(emitter_.one_size(c.input(6), "total_sequence_length")) {
    const Expr last_keys = conform(flatten(c.input(5)), {batch_}, "seqlens_k");
    keys_ = past_ + queries_;
    if (emitter_.insist(equal_to(total_, keys_), may_be_equal(total_, keys_)) &&
        emitter_.insist_all_equal(c.input(5), keys_ - 1)) {
      first_query_ = reshape(emitter_.size(past_), {1, 1, 1, 1});
      return;
    }
    emitter_.require(at_least(total_, queries_), "total_sequence_length must count the queries");
    emitter_.require(at_least(queries_, 1), "there must be a query");
    keys_ = max(total_, past_);
    lengths_ = reshape(cast(last_keys, DType::I64) + 1.0, {batch_, 1, 1, 1});
    // As an index, so that a length beyond the past is an error.
    first_query_ = emitter_.add(ir::WrapIndex{min(past_, total_ - queries_) + 1},
                                {maximum(lengths_ - emitter_.size(queries_), 0)});
  }

  Operands run() const {
    const auto [q, k, v] = new_heads();
    const Heads heads = matched(q, present(3, k), present(4, v));
    return {attend(c_, heads, scoring(heads.scores())), heads.k, heads.v};
  }

 private:
  Heads new_heads() const {
    const int64_t count = c_.positive("num_heads");
    const int64_t shared = c_.positive("kv_num_heads");
    Expr q = c_.input(0), k, v;
    if (c_.optional(1) || c_.optional(2)) {
      k = conform_axis(c_.input(1), 1, queries_, "the key");
      v = conform_axis(c_.input(2), 1, queries_, "the value");
    } else {
      const Size depth = split_heads(q, count + 2 * shared, "the packed query").dim(3);
      k = slice(q, 2, count * depth, shared * depth);
      v = slice(q, 2, (count + shared) * depth, shared * depth);
      q = slice(q, 2, 0, count * depth);
    }
    if (c_.optional(14) || c_.optional(15)) {
      q = head_norm(q, count, c_.input(14));
      k = head_norm(k, shared, c_.input(15));
    }
    if (c_.flag("do_rotary")) {
      const Exprs tables = rotary_tables();
      const int64_t turned = 2 * emitter_.fixed(tables[0].dim(-1), "the width of cos_cache");
      q = rotated(c_, q, count, turned, c_.flag("rotary_interleaved"), tables);
      k = rotated(c_, k, shared, turned, c_.flag("rotary_interleaved"), tables);
    }
    return {swap_heads(split_heads(q, count, "the query")),
            swap_heads(split_heads(k, shared, "the key")),
            swap_heads(split_heads(v, shared, "the value"))};
  }

  Expr head_norm(Expr x, int64_t heads, Expr gain) const {
    const Attributes epsilon{{"epsilon", c_.node().get("qk_norm_epsilon", 1e-6F)}};
    const Exprs inputs{split_heads(x, heads, "Q and K"), gain};
    return join_heads(import_as(c_, "RMSNormalization", epsilon, inputs)[0].tensor);
  }

  /// The cosines and sines, and the positions to look up in them unless those are one range.
  Exprs rotary_tables() const {
    const Expr cos = with_rank(c_.input(7), 2, "cos_cache");
    const Expr sin = conform(c_.input(8), cos.dims(), "sin_cache");
    if (lengths_ || c_.optional(9)) return {cos, sin, positions()};
    emitter_.require(at_least(cos.dim(0), keys_), "cos_cache must have a row for each position");
    const auto own_rows = [&](Expr table) {
      return unsqueeze(slice(table, 0, past_, queries_), 0);
    };
    return {own_rows(cos), own_rows(sin)};
  }

  /// [B or 1, S]. A prompt without a past counts on from the first of the given positions.
  Expr positions() const {
    const Expr given = c_.optional(9);
    if (!given) return unsqueeze(flatten(first_query_), 1) + arange(emitter_, queries_, 1, 2);
    const Expr own = conform(cast(given, DType::I64), {batch_, queries_}, "position_ids");
    emitter_.require(at_least(own.count(), 1), "position_ids must not be empty");
    const Expr is_prompt = equal(emitter_.size(total_), emitter_.size(queries_));
    return where(is_prompt, positions_from(own, queries_), own);
  }

  /// Each sample's past, then `fresh`, then zeros.
  Expr present(size_t past_input, Expr fresh) const {
    Dims dims = fresh.dims();
    dims[2] = past_;
    const Expr past = c_.optional(3) ? conform(c_.input(past_input), dims, "the past") : Expr();
    if (!lengths_) return past ? concat({past, fresh}, 2) : fresh;
    const Expr place = arange(emitter_, keys_, 2, 4) - first_query_;
    const Expr row = clamp(place, emitter_.size(0), emitter_.size(queries_ - 1));
    const Expr moved =
        index(fresh, {arange(emitter_, dims[0], 0, 4), arange(emitter_, dims[1], 1, 4), row,
                      arange(emitter_, dims[3], 3, 4)});
    const Expr rest = where(place < emitter_.size(queries_), moved, 0);
    return past ? where(place < 0.0, pad_axis(past, 2, 0, keys_ - past_, 0), rest) : rest;
  }

  /// None if ir::Attention's causal option says it all.
  Expr visible_keys(bool causal) const {
    const Expr key = arange(emitter_, keys_, 3, 4);
    const Expr behind = first_query_ + arange(emitter_, queries_, 2, 4) - key;
    Expr visible = lengths_ ? key < lengths_ : Expr();
    if (lengths_ && causal) visible = visible & (behind >= 0.0);
    const int64_t window = c_.integer("local_window_size", -1);
    if (window == -1) return visible;
    if (window < 1 || !causal)
      fail<UnsupportedError>("local_window_size is {}; it must be -1, or positive in a causal node",
                             window);
    const Expr near = behind < emitter_.size(window);
    return visible ? visible & near : near;
  }

  Scoring scoring(const Dims& scores) const {
    const bool causal = c_.flag("causal", true);
    Scoring result{.causal = causal && !lengths_, .cap = c_.real("softcap", 0)};
    const Size covered = lengths_ ? total_ : keys_;
    if (const Expr given =
            attention_bias(c_.optional(10), {scores[0], scores[1], scores[2], covered})) {
      const Expr whole = conform_axis(given, 3, covered, "attention_bias");
      result.bias = pad_axis(whole, 3, 0, keys_ - covered, 0);
    }
    if (const Expr visible = visible_keys(causal))
      result.bias = where(visible, result.bias ? result.bias : number(c_.input(0), 0), kMasked);
    if (const Expr sink = c_.optional(11)) {
      result.sink = conform(sink, {scores[1]}, "head_sink");
    } else if (c_.integer("smooth_softmax", -1) == 1) {
      result.sink = number(c_.input(0), 0);
    }
    return result;
  }

  const Call& c_;
  Emitter& emitter_;
  Size batch_, queries_, past_, total_;
  Size keys_;         ///< The length of the present.
  Expr first_query_;  ///< I64 [B or 1, 1, 1, 1]: where the first new key goes.
  Expr lengths_;      ///< I64 [B, 1, 1, 1]; none if every sample fills the present.
};

Operands group_query_attention(const Call& c) { return GroupQuery(c).run(); }

}  // namespace

Operators microsoft_attention_operators() {
  return {
      {"com.microsoft.Attention", 1, projecting_attention,
       "do_rotary, past_present_share_buffer, a mask of rank 4"},
      {"com.microsoft.GroupQueryAttention", 1, group_query_attention,
       "a quantised or window-sized cache, the scores as an output"},
      {"com.microsoft.MultiHeadAttention", 1, multi_head_attention,
       "past_sequence_length, cache_indirection, the scores as an output"},
      {"com.microsoft.RotaryEmbedding", 1, offset_rotary_embedding,
       "is_packed_batching, a scale other than 1"},
  };
}

}  // namespace plumb::import
