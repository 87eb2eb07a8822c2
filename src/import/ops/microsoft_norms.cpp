#include "import/operators.h"

// The norms that ONNX Runtime's optimisers write.
namespace plumb::import {
namespace {

/// Smaller than the standard norms' default.
constexpr float kSkipEpsilon = 1e-12F;

Attributes skip_epsilon(const Call& c) {
  return {{"epsilon", c.node().get("epsilon", kSkipEpsilon)}};
}

Expr inverse_rms(Expr x, const ir::Axes& axes, double epsilon) {
  const Expr wide = cast(x, DType::F32);
  return pointwise(ScalarOp::Rsqrt, {reduce(ReduceKind::Mean, wide * wide, axes) + epsilon});
}

Operands simplified_norm(const Call& c) {
  const Expr x = c.input(0);
  Operands results = import_as(c, "RMSNormalization", c.node().attributes, c.inputs());
  if (!c.wants(1)) return results;
  const ir::Axes axes = axis_range(c.axis(x.rank(), -1), x.rank());
  return {results[0], inverse_rms(x, axes, c.real("epsilon", 1e-5F))};
}

/// The input, the skip and the bias. The bias goes first to the operand that a product gives, where
/// it can be part of that product's kernel.
Expr sum_with_skip(const Call& c, Expr bias) {
  Expr x = c.input(0);
  Expr skip = fit(c.input(1), x.dims(), "the skip");
  if (bias) {
    Expr& biased = skip.value()->producer->is<ir::MatMul>() ? skip : x;
    biased = biased + conform(bias, {x.dim(-1)}, "the bias");
  }
  return x + skip;
}

Operands skip_layer_norm(const Call& c) {
  const Expr sum = sum_with_skip(c, c.optional(4));
  Operands results = import_as(c, "LayerNormalization", skip_epsilon(c),
                               {sum, c.input(2), c.optional(3)}, c.wants(1) || c.wants(2) ? 3 : 1);
  results.resize(3);
  results.emplace_back(sum);
  return results;
}

Operands skip_simplified_norm(const Call& c) {
  if (c.wants(1)) fail<UnsupportedError>("output 1, the mean, is not supported");
  const Expr sum = sum_with_skip(c, c.optional(3));
  const Expr y = import_as(c, "RMSNormalization", skip_epsilon(c), {sum, c.input(2)})[0].tensor;
  const double epsilon = c.real("epsilon", kSkipEpsilon);
  return {y, {}, c.wants(2) ? inverse_rms(sum, {sum.rank() - 1}, epsilon) : Expr(), sum};
}

Operands embed_layer_norm(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr ids = with_rank(c.input(0), 2, "input_ids");
  const auto lookup = [&](size_t table, Expr rows) {
    return gather(with_rank(c.input(table), 2, "an embedding"), rows, 0);
  };
  Expr sum = lookup(2, ids);
  if (const Expr positions = c.optional(8)) {
    sum = sum + lookup(3, fit(positions, ids.dims(), "position_ids"));
  } else {
    emitter.require(at_least(c.input(3).dim(0), ids.dim(1)),
                    "there must be a position embedding for each token");
    sum = sum + slice(with_rank(c.input(3), 2, "an embedding"), 0, 0, ids.dim(1));
  }
  if (c.optional(1) || c.optional(4))
    sum = sum + lookup(4, conform(c.input(1), ids.dims(), "segment_ids"));
  const Expr mask = c.optional(7) ? conform(c.input(7), ids.dims(), "the mask")
                                  : full(emitter, DType::I32, ids.dims(), 0);
  return {import_as(c, "LayerNormalization", skip_epsilon(c), {sum, c.input(5), c.input(6)})[0],
          reduce(ReduceKind::Sum, cast(equal(mask, 1), DType::I32), {1}, false), sum};
}

Expr channels_to_front(const Call& c, Expr x) {
  return c.flag("channels_last", true) ? move_axis(x, -1, 1) : x;
}

Expr channels_back(const Call& c, Expr x) {
  return c.flag("channels_last", true) ? move_axis(x, 1, -1) : x;
}

/// Of x [N, C, ...]. The scale and the bias are often fp32 beside an input in fp16.
Expr activated_group_norm(const Call& c, Expr x) {
  const int64_t activation = c.integer("activation");
  if (activation != 0 && activation != 1)
    fail<UnsupportedError>("activation is {}; only 0 (none) and 1 (SiLU) are supported",
                           activation);
  const DType type = wider(x.dtype(), c.input(1).dtype());
  const Attributes attributes{{"num_groups", c.positive("groups")},
                              {"epsilon", c.node().get("epsilon", 1e-5F)}};
  const Exprs inputs{cast(x, type), cast(c.input(1), type), cast(c.input(2), type)};
  const Expr y = import_as(c, "GroupNormalization", attributes, inputs)[0].tensor;
  return cast(activation == 1 ? pointwise(ScalarOp::Silu, {y}) : y, x.dtype());
}

Operands fused_group_norm(const Call& c) {
  return {channels_back(c, activated_group_norm(c, channels_to_front(c, c.input(0))))};
}

Operands skip_group_norm(const Call& c) {
  const Expr x = channels_to_front(c, with_rank(c.input(0), 4, "the input"));
  const Expr given = c.input(3);
  const Expr skip = given.rank() == 2 ? reshape(given, concat(given.dims(), {1, 1}))
                                      : channels_to_front(c, with_rank(given, 4, "the skip"));
  const Expr bias = c.optional(4);
  const Expr biased = bias ? x + along(conform(bias, {x.dim(1)}, "the bias"), 1, 4) : x;
  const Expr sum = biased + fit(skip, x.dims(), "the skip");
  return {channels_back(c, activated_group_norm(c, sum)), channels_back(c, sum)};
}

}  // namespace

Operators microsoft_norm_operators() {
  return {
      {"SimplifiedLayerNormalization", 1, simplified_norm},
      {"com.microsoft.EmbedLayerNormalization", 1, embed_layer_norm},
      {"com.microsoft.GroupNorm", 1, fused_group_norm},
      {"com.microsoft.SkipGroupNorm", 1, skip_group_norm},
      {"com.microsoft.SkipLayerNormalization", 1, skip_layer_norm},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 1, skip_simplified_norm,
       "the mean output"},
  };
}

}  // namespace plumb::import
