#include <algorithm>

#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"

// Each of ONNX Runtime's attention operators is brought to queries, keys and values of batch ×
// heads × tokens × depth, and one addend to the scores that holds all of its masks.
namespace plumb::reference {
namespace {

/// From batch × tokens × (heads · depth).
Tensor by_head(const Tensor& x, int64_t heads) {
  require_rank(x, 3, "an operand");
  const Shape& shape = x.shape();
  require(heads > 0 && shape[2] % heads == 0, "{} heads do not divide a width of {}", heads,
          shape[2]);
  return move_axis(x.reshaped({shape[0], shape[1], heads, shape[2] / heads}), 2, 1);
}

Tensor by_token(const Tensor& x) {
  const Shape& shape = x.shape();
  return move_axis(x, 1, 2).reshaped({shape[0], shape[2], shape[1] * shape[3]});
}

/// batch × 1 × queries × keys.
Tensor score_addend(
    const Tensor& q, int64_t keys,
    const std::function<double(int64_t sample, int64_t query, int64_t key)>& value) {
  Tensor addend = zeros({q.shape()[0], 1, q.shape()[2], keys});
  for_each_index(addend.shape(), [&](const Ints& index, int64_t position) {
    reals(addend)[position] = value(index[0], index[2], index[3]);
  });
  return addend;
}

void give_attention(Call& call, const std::vector<Tensor>& q_k_v_addend) {
  Attributes attributes{{"softcap", call.node.get("softcap", 0.0F)}};
  if (call.real_attribute("scale", 0) != 0) attributes["scale"] = call.node.get<float>("scale");
  call.give(by_token(reals_from(call, "Attention", attributes, q_k_v_addend)));
}

/// Whether the mask in input `input` lets a query of a sample see a key.
std::function<bool(int64_t, int64_t, int64_t)> mask_test(const Call& call, int input,
                                                         const Shape& scores) {
  if (!call.has(input)) return [](int64_t, int64_t, int64_t) { return true; };
  const int64_t batch = scores[0], count = call.stored(input).count();
  if (call.rank(input) == 1) {
    require(count == batch || count == 2 * batch || count == 3 * batch + 2,
            "a mask of {} entries does not fit a batch of {}", count, batch);
    return [=, limits = call.ints(input)](int64_t sample, int64_t, int64_t key) {
      return key < limits[sample] && (count != 2 * batch || key >= limits[batch + sample]);
    };
  }
  Shape shape = call.shape(input);
  if (shape.size() == 2) shape.insert(shape.begin() + 1, 1);
  require(shape.size() == 3, "its mask must have rank 1, 2 or 3");
  const Tensor mask = broadcast_to(call.real(input).reshaped(shape), scores);
  return [=](int64_t sample, int64_t query, int64_t key) {
    return reals(mask)[(sample * scores[1] + query) * scores[2] + key] > 0;
  };
}

void give_masked_attention(Call& call, const Tensor& q, const Tensor& k, const Tensor& v,
                           int mask) {
  const int64_t queries = q.shape()[2], keys = k.shape()[2];
  const auto sees = mask_test(call, mask, {q.shape()[0], queries, keys});
  const double penalty = call.real_attribute("mask_filter_value", -10000);
  const bool causal = call.flag("unidirectional");
  Tensor addend = score_addend(q, keys, [&](int64_t sample, int64_t query, int64_t key) {
    if (causal && keys - key < queries - query) return -HUGE_VAL;
    return sees(sample, query, key) ? 0 : penalty;
  });
  if (call.has(5)) addend = add(addend, call.real(5), call.threads);
  give_attention(call, {q, k, v, addend});
}

void projecting_attention(Call& call) {
  require_rank(call.stored(0), 3, "the input");
  require_rank(call.stored(1), 2, "the weights");
  const Ints widths = call.ints_attribute("qkv_hidden_sizes", Ints(3, call.shape(1)[1] / 3));
  require(widths.size() == 3, "qkv_hidden_sizes must have three entries");
  std::vector<Tensor> parts;
  int64_t first = 0;
  for (const int64_t width : widths) {
    Tensor part = matmul(call.real(0), slice(call.real(1), 1, first, width), call.threads);
    if (call.has(2)) part = add(part, slice(call.real(2), 0, first, width), call.threads);
    parts.push_back(by_head(part, call.int_attribute("num_heads")));
    first += width;
  }
  require(first == call.shape(1)[1], "Q, K and V do not make up the weights");
  for (int i = 1; i < 3 && call.has(4); ++i)
    parts[i] = concat({select(call.real(4), 0, i - 1), parts[i]}, 2);
  give_masked_attention(call, parts[0], parts[1], parts[2], 3);
  if (call.node.has_output(1)) call.give(stack({parts[1], parts[2]}, 0));
}

void multi_head_attention(Call& call) {
  std::vector<Tensor> parts;
  int64_t first = 0;
  const auto take_part = [&](Tensor x) {
    if (call.has(3)) {
      const Shape per_head{x.shape()[1], 1, x.shape()[3]};
      x = add(x, slice(call.real(3), 0, first, element_count(per_head)).reshaped(per_head),
              call.threads);
      first += element_count(per_head);
    }
    parts.push_back(x);
  };
  for (int input = 0; parts.size() < 3; ++input) {
    const Tensor x = call.real(input);
    if (x.rank() == 5) {
      for (int64_t i = 0; i < x.shape()[3]; ++i) take_part(move_axis(select(x, 3, i), 2, 1));
    } else if (x.rank() == 4) {
      parts.push_back(x);  // From a cache, with its bias already added.
    } else {
      take_part(by_head(x, call.int_attribute("num_heads")));
    }
  }
  require(parts.size() == 3, "its inputs must hold Q, K and V once each");
  require(!call.flag("unidirectional") || parts[1].shape()[2] == parts[0].shape()[2],
          "a unidirectional node needs a key for each query");
  for (int i = 1; i < 3 && (call.has(6) || call.has(7)); ++i)
    parts[i] = concat({call.real(5 + i), parts[i]}, 2);
  give_masked_attention(call, parts[0], parts[1], parts[2], 4);
  call.give(parts[1]);
  call.give(parts[2]);
}

/// x is batch × heads × tokens × depth. The tables are inputs `cos` and the next.
Tensor turned_heads(const Call& call, const Tensor& x, int cos, bool interleaved,
                    const std::function<int64_t(int64_t sample, int64_t token)>& position_of) {
  require_rank(call.stored(cos), 2, "a cache");
  Ints positions;
  const Shape tokens{x.shape()[0], x.shape()[2]};
  for_each_index(tokens,
                 [&](const Ints& at, int64_t) { positions.push_back(position_of(at[0], at[1])); });
  const Attributes attributes{{"interleaved", int64_t{interleaved}},
                              {"rotary_embedding_dim", 2 * call.shape(cos)[1]}};
  return evaluate_as(call, "RotaryEmbedding", attributes,
                     {{x, DType::F64},
                      call.value(cos),
                      call.value(cos + 1),
                      {Tensor(tokens, positions), DType::I64}})[0]
      .widened();
}

void offset_rotary_embedding(Call& call) {
  require_rank(call.stored(2), 2, "a cache");
  const int64_t turned = 2 * call.shape(2)[1], given_heads = call.int_attribute("num_heads", 0);
  require(turned > 0 && (call.rank(0) == 3 || call.rank(0) == 4), "its operands have wrong shapes");
  const Tensor x =
      call.rank(0) == 4
          ? call.real(0)
          : by_head(call.real(0), given_heads > 0 ? given_heads : call.shape(0)[2] / turned);
  const int64_t stated = call.int_attribute("rotary_embedding_dim", 0);
  require(turned == (stated > 0 ? stated : x.shape()[3]), "its caches do not fit the rotated size");
  const bool is_offset = call.rank(1) < 2;
  const Tensor ids = broadcast_to(is_offset ? Tensor::scalar(call.integer(1)) : call.wide(1),
                                  {x.shape()[0], x.shape()[2]});
  const Tensor y =
      turned_heads(call, x, 2, call.flag("interleaved"), [&](int64_t sample, int64_t token) {
        return ids.values<int64_t>()[sample * x.shape()[2] + token] + (is_offset ? token : 0);
      });
  call.give(call.rank(0) == 4 ? y : by_token(y));
}

/// Where each sample's tokens lie among the keys of a GroupQueryAttention node.
struct CacheLayout {
  explicit CacheLayout(const Call& call) : lengths(call.ints(5)), total(call.integer(6)) {
    require_rank(call.stored(0), 3, "the query");
    if (call.has(3)) require_rank(call.stored(3), 4, "past_key");
    const int64_t queries = call.shape(0)[1], room = call.has(3) ? call.shape(3)[2] : 0;
    require(std::ssize(lengths) == call.shape(0)[0],
            "seqlens_k must have an entry for each sample");
    keys = std::max(total, room);
    for (int64_t& length : lengths) {
      pasts.push_back(std::max<int64_t>(++length - queries, 0));
      require(pasts.back() <= room && pasts.back() + queries <= total,
              "a length of {} exceeds the past or total_sequence_length", length);
    }
  }

  Ints lengths;  ///< By sample, the new tokens included.
  Ints pasts;    ///< By sample, the keys before the new ones.
  int64_t total;
  int64_t keys;
};

/// Each sample's past, then its new rows, then zeros.
Tensor updated_cache(const Call& call, int past_input, const Tensor& fresh,
                     const CacheLayout& layout) {
  Tensor present = zeros(with_extent(fresh.shape(), 2, layout.keys));
  const Tensor past = call.has(3) ? call.real(past_input) : zeros(with_extent(fresh.shape(), 2, 0));
  const int64_t room = call.has(3) ? call.shape(3)[2] : 0, depth = fresh.shape()[3];
  require_shape(past, with_extent(fresh.shape(), 2, room), "the past");
  const int64_t added = fresh.shape()[2] * depth;
  for_each_index(part_of(fresh.shape(), 0, 2), [&](const Ints& at, int64_t head) {
    double* end = std::copy_n(reals(past) + head * room * depth, layout.pasts[at[0]] * depth,
                              reals(present) + head * layout.keys * depth);
    std::copy_n(reals(fresh) + head * added, added, end);
  });
  return present;
}

/// The new tokens' queries, keys and values.
std::vector<Tensor> grouped_heads(const Call& call, const CacheLayout& layout) {
  const int64_t heads = call.int_attribute("num_heads"),
                shared = call.int_attribute("kv_num_heads");
  std::vector<Tensor> parts;
  if (call.has(1) || call.has(2)) {
    parts = {by_head(call.real(0), heads), by_head(call.real(1), shared),
             by_head(call.real(2), shared)};
    require_shape(parts[1], with_extent(parts[0].shape(), 1, shared), "the key");
    require_shape(parts[2], with_extent(parts[1].shape(), 3, parts[2].shape()[3]), "the value");
  } else {
    const Tensor all = by_head(call.real(0), heads + 2 * shared);
    parts = {slice(all, 1, 0, heads), slice(all, 1, heads, shared),
             slice(all, 1, heads + shared, shared)};
  }
  for (int i = 0; i < 2 && (call.has(14) || call.has(15)); ++i) {
    const Attributes epsilon{{"epsilon", call.node.get("qk_norm_epsilon", 1e-6F)}};
    parts[i] = reals_from(call, "RMSNormalization", epsilon, {parts[i], call.real(14 + i)});
  }
  if (!call.flag("do_rotary")) return parts;
  const int64_t queries = call.shape(0)[1];
  if (call.has(9)) require_shape(call.stored(9), part_of(call.shape(0), 0, 2), "position_ids");
  const Ints ids = call.has(9) ? call.ints(9) : Ints();
  const auto position_of = [&](int64_t sample, int64_t token) {
    if (ids.empty()) return layout.pasts[sample] + token;
    return layout.total == queries ? ids[0] + token : ids[sample * queries + token];
  };
  for (const int i : {0, 1})
    parts[i] = turned_heads(call, parts[i], 7, call.flag("rotary_interleaved"), position_of);
  return parts;
}

/// The first `count` slices along an axis, with zeros where there are too few.
Tensor extended(const Tensor& x, int axis, int64_t count) {
  Ints rows = iota(0, x.shape()[axis]);
  rows.resize(count, -1);
  return take(x, axis, rows);
}

void group_query_attention(Call& call) {
  const CacheLayout layout(call);
  const std::vector<Tensor> parts = grouped_heads(call, layout);
  const Tensor& q = parts[0];
  const Tensor k = updated_cache(call, 3, parts[1], layout),
               v = updated_cache(call, 4, parts[2], layout);
  const bool causal = call.flag("causal", true);
  const int64_t window = call.int_attribute("local_window_size", -1);
  require(window == -1 || (window > 0 && causal), "local_window_size is out of range");
  Tensor addend = score_addend(q, layout.keys, [&](int64_t sample, int64_t query, int64_t key) {
    const int64_t own = layout.pasts[sample] + query;
    const bool hidden = key >= layout.lengths[sample] || (causal && key > own) ||
                        (window > 0 && key <= own - window);
    return hidden ? -HUGE_VAL : 0;
  });
  if (call.has(10)) {
    require(call.rank(10) == 4 && call.shape(10)[3] == layout.total,
            "attention_bias has a wrong shape");
    addend = add(addend, extended(call.real(10), 3, layout.keys), call.threads);
  }
  if (call.has(11) || call.int_attribute("smooth_softmax", -1) == 1) {
    // A sink is one more key and value, both zero, whose score is the sink's.
    const int64_t heads = q.shape()[1];
    const Tensor sinks = (call.has(11) ? call.real(11) : zeros({heads})).reshaped({heads, 1, 1});
    addend = concat({broadcast_to(addend, with_extent(q.shape(), 3, layout.keys)),
                     broadcast_to(sinks, with_extent(q.shape(), 3, 1))},
                    3);
  }
  const int64_t keys = addend.shape()[3];
  give_attention(call, {q, extended(k, 2, keys), extended(v, 2, keys), addend});
  call.give(k);
  call.give(v);
}

}  // namespace

Operators microsoft_attention_operators() {
  return {{"com.microsoft.Attention", projecting_attention},
          {"com.microsoft.GroupQueryAttention", group_query_attention},
          {"com.microsoft.MultiHeadAttention", multi_head_attention},
          {"com.microsoft.RotaryEmbedding", offset_rotary_embedding}};
}

}  // namespace plumb::reference
