#include "import/operators.h"

namespace plumb::import {
namespace {

double epsilon_of(const Call& c) { return c.real("epsilon", 1e-5F); }

Expr normalize(const Call& c, Expr x, ir::Axes axes, bool centred = true) {
  return c.emitter().add(ir::Norm{std::move(axes), epsilon_of(c), centred}, {x});
}

/// One value per channel of x [N, C, ...], shaped to broadcast.
Expr per_channel(Expr values, Expr x, std::string_view what) {
  return along(conform(values, {x.dim(1)}, what), 1, x.rank());
}

/// The input with its channel count tied to that of the scale.
Expr channels_first(const Call& c) {
  return conform_axis(c.input(0), 1, with_rank(c.input(1), 1, "the scale").dim(0), "the input");
}

Operands batch_norm(const Call& c) {
  const bool per_element = c.opset() < 9 && !c.flag("spatial", true);
  const Expr given = c.input(0).rank() == 1 ? unsqueeze(c.input(0), 1)
                     : per_element          ? c.input(0)
                                            : channels_first(c);
  const DType type = wider(wider(given.dtype(), c.input(1).dtype()), c.input(3).dtype());
  const Expr x = cast(given, type);
  const auto parameter = [&](size_t index, std::string_view what) {
    const Expr values = cast(c.input(index), type);
    return per_element ? conform(values, x.dims(1, x.rank()), what) : per_channel(values, x, what);
  };
  Expr mean = parameter(3, "the mean");
  Expr variance = parameter(4, "the variance");
  Operands results(1);
  if (c.flag("training_mode")) {
    ir::Axes axes = axis_range(1, x.rank());
    axes[0] = 0;
    const double momentum = c.real("momentum", 0.9F);
    const auto update = [&](Expr& statistic, ReduceKind kind) {
      const Expr running = flatten(statistic);
      statistic = reduce(kind, x, axes);
      const Expr next = running * momentum + flatten(statistic) * (1 - momentum);
      results.emplace_back(cast(next, c.input(3).dtype()));
    };
    update(mean, ReduceKind::Mean);
    update(variance, ReduceKind::Variance);
  } else if (c.wants(1)) {
    fail<UnsupportedError>("training outputs are supported from opset 14, with training_mode");
  }
  const Expr gain = parameter(1, "the scale") / sqrt(variance + epsilon_of(c));
  const Expr y = (x - mean) * gain + parameter(2, "the bias");
  results[0] =
      reshape(cast(y, given.dtype()), c.input(0).rank() == 1 ? c.input(0).dims() : y.dims());
  return results;
}

Operands instance_norm(const Call& c) {
  const Expr x = channels_first(c);
  return {normalize(c, x, axis_range(2, x.rank())) * per_channel(c.input(1), x, "the scale") +
          per_channel(c.input(2), x, "the bias")};
}

Operands group_norm(const Call& c) {
  const int64_t groups = c.positive("num_groups");
  const Size each = floor_div(c.input(0).dim(1), groups);
  const Expr x = conform_axis(c.input(0), 1, each * groups, "the input");
  const Expr grouped = reshape(x, concat({x.dim(0), groups, each}, x.dims(2, x.rank())));
  Expr y = normalize(c, grouped, axis_range(2, grouped.rank()));
  // Before opset 21, scale and bias are per group.
  if (c.opset() >= 21) y = reshape(y, x.dims());
  y = y * per_channel(c.input(1), y, "the scale") + per_channel(c.input(2), y, "the bias");
  return {reshape(y, x.dims())};
}

Operands layer_norm(const Call& c) {
  const Expr x = c.input(0);
  const ir::Axes axes = axis_range(c.axis(x.rank(), -1), x.rank());
  Expr y = normalize(c, x, axes) * fit(c.input(1), x.dims(), "the scale");
  if (const Expr bias = c.optional(2)) y = y + fit(bias, x.dims(), "the bias");
  if (!c.wants(1) && !c.wants(2)) return {y};
  const Expr stashed = cast(x, c.dtype("stash_type", DType::F32));
  const Expr variance = reduce(ReduceKind::Variance, stashed, axes);
  return {y, reduce(ReduceKind::Mean, stashed, axes),
          pointwise(ScalarOp::Rsqrt, {variance + epsilon_of(c)})};
}

Operands rms_norm(const Call& c) {
  const Expr x = c.input(0);
  const Expr scale = fit(c.input(1), x.dims(), "the scale");
  const Expr unit = normalize(c, x, axis_range(c.axis(x.rank(), -1), x.rank()), false);
  return {cast(unit, scale.dtype()) * scale};
}

Operands lp_normalization(const Call& c) {
  const Expr x = cast(c.input(0), working_type(c.input(0).dtype()));
  const ir::Axes axes{c.axis(x.rank(), -1)};
  const int64_t p = c.integer("p", 2);
  if (p != 1 && p != 2) fail<ModelError>("p is {}; it must be 1 or 2", p);
  const Expr norm =
      p == 1 ? reduce(ReduceKind::Sum, abs(x), axes) : sqrt(reduce(ReduceKind::Sum, x * x, axes));
  return {cast(where(equal(norm, 0), number(x, 0), x / norm), c.input(0).dtype())};
}

Operands mean_variance_norm(const Call& c) {
  const Expr x = cast(c.input(0), working_type(c.input(0).dtype()));
  const ir::Axes axes = normalize_axes(c.integers("axes", {0, 2, 3}), x.rank());
  const Expr deviation = sqrt(reduce(ReduceKind::Variance, x, axes)) + 1e-9F;
  return {cast((x - reduce(ReduceKind::Mean, x, axes)) / deviation, c.input(0).dtype())};
}

/// Before opset 13, these operators work on all the axes from `axis` on, as one.
Operands along_rows(const Call& c, Expr (*function)(Expr x, int axis)) {
  const Expr x = c.input(0);
  const int axis = c.axis(x.rank(), c.opset() < 13 ? 1 : -1);
  if (c.opset() >= 13) return {function(x, axis)};
  const Expr rows = reshape(x, concat(x.dims(0, axis), {product(x.dims(axis, x.rank()))}));
  return {reshape(function(rows, axis), x.dims())};
}

template <bool log>
Operands softmax(const Call& c) {
  return along_rows(c,
                    [](Expr x, int axis) { return x.emitter().add(ir::Softmax{axis, log}, {x}); });
}

Operands hardmax(const Call& c) {
  return along_rows(c, [](Expr x, int axis) {
    const Expr places = arange(x.emitter(), x.dim(axis), axis, x.rank());
    return cast(equal(places, reduce(ReduceKind::ArgMax, x, {axis})), x.dtype());
  });
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", 7, batch_norm, "training outputs before opset 14"},
      {"GroupNormalization", 18, group_norm},
      {"Hardmax", 1, hardmax},
      {"InstanceNormalization", 6, instance_norm},
      {"LayerNormalization", 1, layer_norm},
      {"LogSoftmax", 1, softmax<true>},
      {"LpNormalization", 1, lp_normalization},
      {"MeanVarianceNormalization", 9, mean_variance_norm},
      {"RMSNormalization", 23, rms_norm},
      {"Softmax", 1, softmax<false>},
  };
}

}  // namespace plumb::import
