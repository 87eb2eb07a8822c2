#include "reference/elementwise.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

/// x + more, unless there is no more. Only `more` may be broadcast.
Tensor added_to(const Call& call, const Tensor& x, const Tensor& more) {
  return more.defined() ? add(x, broadcast_to(more, x.shape()), call.threads) : x;
}

Attributes with_epsilon(const Call& call, float fallback) {
  return {{"epsilon", call.node.get("epsilon", fallback)}};
}

Tensor inverse_root(const Call& call, const Tensor& x, int first_axis, float usual_epsilon) {
  const Ints axes = iota(first_axis, x.rank());
  const double epsilon = call.real_attribute("epsilon", usual_epsilon);
  const Tensor mean = reals_from(call, "ReduceMean", {{"axes", axes}}, {multiply(x, x, 1)});
  return map_reals(mean, [&](double square) { return 1 / std::sqrt(square + epsilon); }, 1);
}

void simplified_norm(Call& call) {
  call.give(evaluate_as(call, "RMSNormalization", call.node.attributes, call.inputs()).front());
  if (call.node.has_output(1))
    call.give(inverse_root(call, call.real(0), call.axis(-1), 1e-5F), DType::F32);
}

Tensor residual_sum(const Call& call, int bias) {
  return added_to(call, added_to(call, call.real(0), call.real(1)), call.optional_real(bias));
}

void skip_layer_norm(Call& call) {
  const Value sum{residual_sum(call, 4), call.type()};
  const Values inputs{sum, call.value(2), call.has(3) ? call.value(3) : Value()};
  for (Value& result :
       evaluate_as(call, "LayerNormalization", with_epsilon(call, 1e-12F), inputs, 3))
    call.give(std::move(result));
  call.give(sum);
}

void skip_simplified_norm(Call& call) {
  if (call.node.has_output(1))
    fail<UnsupportedError>("{}: the mean is not supported as an output", call.node.describe());
  const Tensor sum = residual_sum(call, 3);
  call.give(reals_from(call, "RMSNormalization", with_epsilon(call, 1e-12F), {sum, call.real(2)}));
  call.give(Value());
  call.give(inverse_root(call, sum, sum.rank() - 1, 1e-12F), DType::F32);
  call.give(sum);
}

void embed_layer_norm(Call& call) {
  require_rank(call.stored(0), 2, "input_ids");
  const Shape& tokens = call.shape(0);
  const auto rows_of = [&](int table, const Tensor& ids) {
    require_rank(call.stored(table), 2, "an embedding");
    return evaluate_as(call, "Gather", {}, {call.value(table), make_value(ids, DType::I64)})[0]
        .widened();
  };
  Tensor sum = added_to(call, rows_of(2, call.stored(0)),
                        rows_of(3, call.has(8) ? call.stored(8) : vector_of(iota(0, tokens[1]))));
  if (call.has(1) || call.has(4)) sum = added_to(call, sum, rows_of(4, call.stored(1)));
  call.give(reals_from(call, "LayerNormalization", with_epsilon(call, 1e-12F),
                       {sum, call.real(5), call.real(6)}),
            call.type(2));
  Ints lengths(tokens[0]);
  if (call.has(7)) {
    require_shape(call.stored(7), tokens, "the mask");
    const Ints mask = call.ints(7);
    for (size_t i = 0; i < mask.size(); ++i) lengths[i / tokens[1]] += mask[i] == 1;
  }
  call.give(vector_of(lengths), DType::I32);
  call.give(sum, call.type(2));
}

/// Also SkipGroupNorm, whose skip is input 3 and whose bias is input 4.
void fused_group_norm(Call& call) {
  const int channel_axis = call.flag("channels_last", true) ? -1 : 1;
  Tensor sum = move_axis(call.real(0), channel_axis, -1);
  if (call.has(3)) {
    const Shape& shape = call.shape(3);
    sum = added_to(call, sum,
                   shape.size() == 2 ? call.real(3).reshaped({shape[0], 1, 1, shape[1]})
                                     : move_axis(call.real(3), channel_axis, -1));
  }
  sum = added_to(call, sum, call.optional_real(4));
  Attributes attributes = with_epsilon(call, 1e-5F);
  attributes["num_groups"] = call.int_attribute("groups");
  Tensor y = reals_from(call, "GroupNormalization", attributes,
                        {move_axis(sum, -1, 1), call.real(1), call.real(2)});
  const int64_t activation = call.int_attribute("activation");
  require(activation == 0 || activation == 1, "its activation must be 0 or 1");
  if (activation == 1) y = reals_from(call, "Swish", {}, {y});
  call.give(move_axis(y, 1, channel_axis));
  call.give(move_axis(sum, -1, channel_axis));
}

}  // namespace

Operators microsoft_norm_operators() {
  return {{"SimplifiedLayerNormalization", simplified_norm},
          {"com.microsoft.EmbedLayerNormalization", embed_layer_norm},
          {"com.microsoft.GroupNorm", fused_group_norm},
          {"com.microsoft.SkipGroupNorm", fused_group_norm},
          {"com.microsoft.SkipLayerNormalization", skip_layer_norm},
          {"com.microsoft.SkipSimplifiedLayerNormalization", skip_simplified_norm}};
}

}  // namespace plumb::reference
