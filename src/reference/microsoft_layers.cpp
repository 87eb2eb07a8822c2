#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"
#include "reference/window.h"

namespace plumb::reference {
namespace {

/// With one value for each index of the last axis added, if the node has that input.
Tensor last_axis_biased(const Call& call, const Tensor& x, int input) {
  if (!call.has(input)) return x;
  require_shape(call.stored(input), {x.shape()[wrap_axis(-1, x.rank())]}, "the bias");
  return add(x, call.real(input), call.threads);
}

Tensor gelu_of(const Call& call, const Tensor& x, const std::string& approximation) {
  return reals_from(call, "Gelu", {{"approximate", approximation}}, {x});
}

Operator biased_gelu(const std::string& approximation) {
  return [=](Call& call) {
    call.give(gelu_of(call, last_axis_biased(call, call.real(0), 1), approximation));
  };
}

void quick_gelu(Call& call) {
  const double alpha = call.real_attribute("alpha", 1.702F);
  call.give(
      map_reals(call.real(0), [&](double x) { return x * sigmoid(alpha * x); }, call.threads));
}

void bias_split_gelu(Call& call) {
  const Tensor x = last_axis_biased(call, call.real(0), 1);
  const int axis = wrap_axis(-1, x.rank());
  const int64_t half = x.shape()[axis] / 2;
  require(x.shape()[axis] == 2 * half, "its last axis must have an even size");
  call.give(multiply(slice(x, axis, 0, half), gelu_of(call, slice(x, axis, half, half), "none"),
                     call.threads));
}

void bias_add(Call& call) {
  require_shape(call.stored(2), call.shape(0), "the skip");
  call.give(add(last_axis_biased(call, call.real(0), 1), call.real(2), call.threads));
}

void gemm_fast_gelu(Call& call) {
  const Tensor product = matmul(call.real(0), call.real(1), call.threads);
  call.give(gelu_of(call, last_axis_biased(call, product, 2), "tanh"));
}

void fused_matmul(Call& call) {
  const auto factor = [&](int input, const std::string& letter) {
    const int rank = call.rank(input);
    if (rank < 2) return call.real(input);
    Ints order = iota(0, rank);
    if (call.flag("transBatch" + letter)) order = joined(iota(1, rank - 1), {0, rank - 1});
    if (call.flag("trans" + letter)) std::swap(order[rank - 2], order[rank - 1]);
    return transpose(call.real(input), order);
  };
  call.give(multiply(matmul(factor(0, "A"), factor(1, "B"), call.threads),
                     Tensor::scalar(call.real_attribute("alpha", 1)), call.threads));
}

void give_activated(Call& call, const Tensor& x, Attributes parameters) {
  const std::string name = call.node.get("activation", std::string("Identity"));
  call.give(reals_from(call, name, std::move(parameters), {x}));
}

void fused_gemm(Call& call) {
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (call.node.has("activation_" + name))
      parameters[name] = call.node.get<float>("activation_" + name);
  }
  give_activated(call, evaluate_as(call, "Gemm", call.node.attributes, call.inputs())[0].widened(),
                 std::move(parameters));
}

void fused_conv(Call& call) {
  Tensor y = convolve(call, call.real(0), call.real(1), call.optional_real(2));
  if (call.has(3)) {
    require_shape(call.stored(3), y.shape(), "Z");
    y = add(y, call.real(3), call.threads);
  }
  const auto values = call.node.get("activation_params", std::vector<float>());
  if (call.node.get("activation", std::string()) == "Clip") {
    require(values.size() == 2, "Clip takes two activation_params");
    const auto clip = [&](double x) { return minimum(maximum(x, values[0]), values[1]); };
    return call.give(map_reals(y, clip, call.threads));
  }
  Attributes parameters;
  if (!values.empty()) parameters["alpha"] = values[0];
  if (values.size() > 1) parameters["beta"] = values[1];
  give_activated(call, y, std::move(parameters));
}

void channels_last_conv(Call& call) {
  const Tensor x = move_axis(call.real(0), -1, 1), w = move_axis(call.real(1), -1, 1);
  call.give(move_axis(convolve(call, x, w, call.optional_real(2)), 1, -1));
}

void bias_softmax(Call& call) {
  const Shape& shape = call.shape(0);
  const int64_t rows = element_count(part_of(shape, 0, call.axis(1)));
  const int64_t length = element_count(part_of(shape, call.axis(1)));
  if (rows * length == 0) return call.give(call.stored(0));
  const int64_t own = call.stored(1).count() / length;
  require(own > 0 && rows % own == 0, "the bias's rows do not divide the input's");
  Ints sources = iota(0, rows);
  const bool inner = call.int_attribute("is_inner_broadcast") != 0;
  for (int64_t& row : sources) row = inner ? row / (rows / own) : row % own;
  const Tensor sum = add(call.real(0).reshaped({rows, length}),
                         take(call.real(1).reshaped({own, length}), 0, sources), call.threads);
  call.give(reals_from(call, "Softmax", {}, {sum}).reshaped(shape));
}

/// T5's bucket: the number of edges that a distance has reached.
int64_t bucket_of(int64_t distance, int64_t buckets, int64_t farthest) {
  const int64_t exact = buckets / 2;
  require(exact > 0 && farthest > exact, "max_distance does not suit the number of buckets");
  if (distance < exact) return distance;
  const double growth = static_cast<double>(farthest) / static_cast<double>(exact);
  int64_t bucket = exact;
  const auto next_edge = [&] {
    const double share =
        static_cast<double>(bucket + 1 - exact) / static_cast<double>(buckets - exact);
    return static_cast<double>(exact) * std::pow(growth, share) * (1 - 1e-12);
  };
  while (bucket + 1 < buckets && static_cast<double>(distance) >= next_edge()) ++bucket;
  return bucket;
}

void relative_position_bias(Call& call) {
  require_rank(call.stored(0), 2, "the table");
  const int64_t buckets = call.shape(0)[0], farthest = call.int_attribute("max_distance");
  const Shape shape{1, call.shape(0)[1], call.integer(1), call.integer(2)};
  Ints chosen;
  for_each_index(part_of(shape, 2), [&](const Ints& at, int64_t) {
    const int64_t behind = at[0] - at[1];
    chosen.push_back(call.flag("is_bidirectional")
                         ? bucket_of(std::abs(behind), buckets / 2, farthest) +
                               (behind < 0 ? buckets / 2 : 0)
                         : bucket_of(std::max<int64_t>(behind, 0), buckets, farthest));
  });
  call.give(take(call.stored(0).reshaped({shape[1], buckets}), 1, chosen).reshaped(shape));
}

Operator same_as(const std::string& op_type) {
  return [=](Call& call) {
    call.give(evaluate_as(call, op_type, call.node.attributes, call.inputs()).front());
  };
}

}  // namespace

Operators microsoft_layer_operators() {
  return {{"MemcpyFromHost", same_as("Identity")},
          {"MemcpyToHost", same_as("Identity")},
          {"com.microsoft.BiasAdd", bias_add},
          {"com.microsoft.BiasGelu", biased_gelu("none")},
          {"com.microsoft.BiasSoftmax", bias_softmax},
          {"com.microsoft.BiasSplitGelu", bias_split_gelu},
          {"com.microsoft.FastGelu", biased_gelu("tanh")},
          {"com.microsoft.FusedConv", fused_conv},
          {"com.microsoft.FusedGemm", fused_gemm},
          {"com.microsoft.FusedMatMul", fused_matmul},
          {"com.microsoft.Gelu", biased_gelu("none")},
          {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
          {"com.microsoft.GridSample", same_as("GridSample")},
          {"com.microsoft.NhwcConv", channels_last_conv},
          {"com.microsoft.QuickGelu", quick_gelu},
          {"com.microsoft.RelativePositionBias", relative_position_bias},
          {"com.microsoft.TransposeMatMul", fused_matmul},
          {"com.microsoft.Trilu", same_as("Trilu")}};
}

}  // namespace plumb::reference
