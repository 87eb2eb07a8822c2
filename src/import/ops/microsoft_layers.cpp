#include <cmath>

#include "import/operators.h"
#include "import/ops/linear_algebra.h"
#include "import/ops/window.h"

// The products, convolutions and activations that ONNX Runtime's optimisers write.
namespace plumb::import {
namespace {

Expr with_last_bias(Expr x, Expr bias) {
  return bias ? x + conform(bias, {x.dim(-1)}, "the bias") : x;
}

template <ScalarOp activation>
Operands biased_activation(const Call& c) {
  return {pointwise(activation, {with_last_bias(c.input(0), c.optional(1))})};
}

Operands quick_gelu(const Call& c) {
  return import_as(c, "Swish", {{"alpha", c.node().get("alpha", 1.702F)}}, {c.input(0)});
}

Operands bias_split_gelu(const Call& c) {
  const Size half = floor_div(c.input(0).dim(-1), 2);
  const Expr x = with_last_bias(conform_axis(c.input(0), -1, 2 * half, "the input"), c.input(1));
  return {slice(x, -1, 0, half) * pointwise(ScalarOp::Gelu, {slice(x, -1, half, half)})};
}

Operands bias_add(const Call& c) {
  const Expr x = with_last_bias(c.input(0), c.input(1));
  return {x + conform(c.input(2), x.dims(), "the skip")};
}

Operands gemm_fast_gelu(const Call& c) {
  const Expr y = with_last_bias(numpy_matmul(c.input(0), c.input(1)), c.optional(2));
  return {pointwise(ScalarOp::GeluTanh, {y})};
}

Operands fused_matmul(const Call& c) {
  const auto factor = [&](size_t input, std::string_view batch_flag, std::string_view flag) {
    Expr x = c.input(input);
    if (c.flag(batch_flag)) x = move_axis(x, 0, -2);
    return c.flag(flag) && x.rank() > 1 ? move_axis(x, -1, -2) : x;
  };
  const Expr a = factor(0, "transBatchA", "transA");
  return {numpy_matmul(a, factor(1, "transBatchB", "transB")) * c.real("alpha", 1)};
}

Operands fused_gemm(const Call& c) {
  constexpr std::string_view kPrefix = "activation_";
  const Expr y =
      import_as(c, "Gemm", c.node().attributes, {c.input(0), c.input(1), c.optional(2)})[0].tensor;
  const std::string activation =
      c.choice("activation", {"Identity", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu",
                              "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  Attributes parameters;
  for (const auto& [name, value] : c.node().attributes)
    if (name.starts_with(kPrefix)) parameters.emplace(name.substr(kPrefix.size()), value);
  return import_as(c, activation, std::move(parameters), {y});
}

Operands fused_conv(const Call& c) {
  Expr y = add_bias(convolve(c, c.input(0), c.input(1)), c.optional(2));
  if (const Expr residual = c.optional(3)) y = y + conform(residual, y.dims(), "Z");
  const std::string activation = c.choice(
      "activation",
      {"Identity", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"});
  const auto given = c.node().get("activation_params", std::vector<float>());
  const auto parameter = [&](size_t index) {
    if (index >= given.size())
      fail<ModelError>("activation_params is too short for {}", activation);
    return given[index];
  };
  if (activation == "Clip") return {clamp(y, parameter(0), parameter(1))};
  Attributes parameters;
  if (activation == "HardSigmoid" || activation == "LeakyRelu") parameters["alpha"] = parameter(0);
  if (activation == "HardSigmoid") parameters["beta"] = parameter(1);
  return import_as(c, activation, std::move(parameters), {y});
}

/// The weight has its input channels last too.
Operands channels_last_conv(const Call& c) {
  const Expr y = convolve(c, move_axis(c.input(0), -1, 1), move_axis(c.input(1), -1, 1));
  return {move_axis(add_bias(y, c.optional(2)), 1, -1)};
}

/// The axes from `axis` on are one row. Each of the bias's rows serves several rows in a run if
/// is_inner_broadcast is set, and else they take turns.
Operands bias_softmax(const Call& c) {
  const Expr x = c.input(0);
  const int axis = c.axis(x.rank(), 1);
  const Expr bias = fit(c.input(1), x.dims(), "the bias");
  const Dims own = concat(Dims(x.rank() - bias.rank(), 1), bias.dims());
  const bool inner = c.integer("is_inner_broadcast") != 0;
  bool repeated = false;
  for (int i = 0; i < axis; ++i) {
    const int k = inner ? i : axis - 1 - i;
    if (repeated && own[k] != 1)
      fail<ModelError>("is_inner_broadcast does not fit the bias's shape");
    repeated |= own[k] != x.dim(k);
  }
  const Expr rows = reshape(x + bias, concat(x.dims(0, axis), {product(x.dims(axis, x.rank()))}));
  return {reshape(c.emitter().add(ir::Softmax{axis}, {rows}), x.dims())};
}

/// T5's bucket for each distance up to `farthest`: the nearer half have one each, and the rest
/// widen geometrically.
Tensor distance_buckets(int64_t buckets, int64_t farthest) {
  constexpr double kOnEdge = 1e-9;  // A distance that is exactly on an edge goes above it.
  constexpr int64_t kLongestTable = 1 << 20;
  const int64_t exact = buckets / 2;
  if (exact < 1 || farthest <= exact || farthest > kLongestTable)
    fail<ModelError>("max_distance is {}, which does not suit {} buckets", farthest, buckets);
  const auto octaves = [&](int64_t distance) {
    return std::log2(static_cast<double>(distance) / static_cast<double>(exact));
  };
  Shape table;
  for (int64_t distance = 0; distance < exact; ++distance) table.push_back(distance);
  for (int64_t distance = exact; distance <= farthest; ++distance) {
    const double above =
        octaves(distance) / octaves(farthest) * static_cast<double>(buckets - exact);
    table.push_back(std::min(exact + static_cast<int64_t>(above + kOnEdge), buckets - 1));
  }
  return {{farthest + 1}, table};
}

/// The table has the shape [buckets, heads], but holds one head after another.
Operands relative_position_bias(const Call& c) {
  Emitter& emitter = c.emitter();
  const Expr given = with_rank(c.input(0), 2, "the table");
  const auto places = [&](size_t input, int axis) {
    const Size length = emitter.one_size(c.input(input), "a length");
    return arange(emitter, emitter.extent(length, "a length"), axis, 2);
  };
  const Expr queries = places(1, 0);
  const Expr ahead = places(2, 1) - queries;
  const bool both_ways = c.flag("is_bidirectional");
  const int64_t each_way =
      emitter.fixed(given.dim(0), "the number of buckets") / (both_ways ? 2 : 1);
  const int64_t farthest = c.positive("max_distance");
  const Expr distance =
      clamp(both_ways ? abs(ahead) : -ahead, emitter.size(0), emitter.size(farthest));
  Expr bucket = gather(emitter.literal(distance_buckets(each_way, farthest)), distance, 0);
  if (both_ways) bucket = bucket + where(ahead > 0.0, emitter.size(each_way), 0);
  return {unsqueeze(gather(reshape(given, {given.dim(1), given.dim(0)}), bucket, 1), 0)};
}

Operands early_grid_sample(const Call& c) {
  const std::string mode = c.choice("mode", {"bilinear", "nearest", "bicubic"});
  Attributes attributes = c.node().attributes;
  attributes["mode"] = mode.starts_with("bi") ? mode.substr(2) : mode;
  return import_as(c, "GridSample", std::move(attributes), c.inputs());
}

Operands early_trilu(const Call& c) {
  return import_as(c, "Trilu", c.node().attributes, {c.input(0), c.optional(1)});
}

/// ONNX Runtime puts these between nodes that it has given to different devices.
Operands device_copy(const Call& c) { return {c.operand(0)}; }

}  // namespace

Operators microsoft_layer_operators() {
  return {
      {"MemcpyFromHost", 1, device_copy},
      {"MemcpyToHost", 1, device_copy},
      {"com.microsoft.BiasAdd", 1, bias_add},
      {"com.microsoft.BiasGelu", 1, biased_activation<ScalarOp::Gelu>},
      {"com.microsoft.BiasSoftmax", 1, bias_softmax},
      {"com.microsoft.BiasSplitGelu", 1, bias_split_gelu},
      {"com.microsoft.FastGelu", 1, biased_activation<ScalarOp::GeluTanh>},
      {"com.microsoft.FusedConv", 1, fused_conv},
      {"com.microsoft.FusedGemm", 1, fused_gemm},
      {"com.microsoft.FusedMatMul", 1, fused_matmul},
      {"com.microsoft.Gelu", 1, biased_activation<ScalarOp::Gelu>},
      {"com.microsoft.GemmFastGelu", 1, gemm_fast_gelu},
      {"com.microsoft.GridSample", 1, early_grid_sample},
      {"com.microsoft.NhwcConv", 1, channels_last_conv},
      {"com.microsoft.QuickGelu", 1, quick_gelu},
      {"com.microsoft.RelativePositionBias", 1, relative_position_bias},
      {"com.microsoft.TransposeMatMul", 1, fused_matmul},
      {"com.microsoft.Trilu", 1, early_trilu},
  };
}

}  // namespace plumb::import
