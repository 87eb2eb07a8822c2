#include "core/integers.h"
#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"
#include "reference/quantize.h"

namespace plumb::reference {
namespace {

Value as_float(const Tensor& values) { return make_value(values, DType::F32); }
Value input_or_nothing(const Call& call, int input) {
  return call.has(input) ? call.value(input) : Value();
}

/// A float operator with the node's attributes and outputs.
model::Node float_node(const Call& call, std::string domain, std::string op_type, int opset) {
  model::Node node = call.node;
  node.domain = std::move(domain);
  node.op_type = std::move(op_type);
  node.opset = opset;
  return node;
}

Values evaluate_node(model::Node node, Values operands, int threads) {
  node.inputs.resize(operands.size());
  const Operator* evaluate = find_operator(node);
  ensure(evaluate != nullptr, "a quantised operator has a float form");
  Call inner(node, std::move(operands), threads, {});
  (*evaluate)(inner);
  return inner.take_results();
}

void give_results_of(Call& call, const model::Node& node, const Values& operands) {
  for (Value& result : evaluate_node(node, operands, call.threads)) call.give(std::move(result));
}

// ---- Operators on codes. Each operand is followed by its scale and zero point.

Value values_at(const Call& call, int first) {
  return as_float(dequantized(call, first, first + 1, first + 2, -1));
}

/// `like` is the input whose type the codes have, if they have no zero point.
void give_codes(Call& call, const Tensor& y, int scale, int like) {
  const DType type = call.type(call.has(scale + 1) ? scale + 1 : like);
  call.give(quantized(y, Tensor::scalar(call.number(scale)), parameter(call, scale + 1, {}, 0),
                      type, DType::F64, call.threads),
            type);
}

/// The standard operator that the node is named after, on float operands.
Tensor plain_result(const Call& call, Values operands) {
  const auto opset = static_cast<int>(call.int_attribute("opset", 17));
  model::Node node =
      float_node(call, "", call.node.op_type.substr(std::string_view("QLinear").size()), opset);
  if (node.op_type == "Softmax") node.attributes.try_emplace("axis", int64_t{-1});
  return evaluate_node(node, std::move(operands), call.threads).front().widened();
}

/// Applies a function of channels-first tensors in the layout that the node has.
Tensor in_own_layout(const Call& call, const Tensor& x,
                     const std::function<Tensor(const Tensor&)>& function) {
  return call.flag("channels_last") ? move_axis(function(move_axis(x, x.rank() - 1, 1)), 1, -1)
                                    : function(x);
}

void qlinear_unary(Call& call) {
  const auto plain = [&](const Tensor& x) { return plain_result(call, {as_float(x)}); };
  give_codes(call, in_own_layout(call, values_at(call, 0).tensor, plain), 3, 0);
}

void qlinear_binary(Call& call) {
  give_codes(call, plain_result(call, {values_at(call, 0), values_at(call, 3)}), 6, 0);
}

void qlinear_where(Call& call) {
  give_codes(call, plain_result(call, {call.value(0), values_at(call, 1), values_at(call, 4)}), 7,
             1);
}

void qlinear_concat(Call& call) {
  Values parts;
  for (int first = 2; first < call.input_count(); first += 3)
    parts.push_back(values_at(call, first));
  give_codes(call, plain_result(call, std::move(parts)), 0, 2);
}

void qlinear_conv(Call& call) {
  const auto plain = [&](const Tensor& x) { return quantized_convolution(call, x); };
  call.give(in_own_layout(call, call.real(0), plain), call.type(7));
}

// ---- Products

Tensor plus_bias(const Call& call, const Tensor& y, int bias) {
  if (!call.has(bias)) return y;
  require_shape(call.stored(bias), {y.shape().back()}, "the bias");
  return add(y, call.real(bias), call.threads);
}

void qgemm(Call& call) {
  require_rank(call.stored(0), 2, "A");
  require_rank(call.stored(3), 2, "B");
  const Tensor a = centred(call, 0, 2, -1);
  const bool b_transposed = call.flag("transB");
  Tensor sums = matmul(call.flag("transA") ? transpose(a, {1, 0}) : a,
                       centred(call, 3, 5, b_transposed ? 0 : 1), call.threads, b_transposed);
  if (call.has(6)) sums = add(sums, broadcast_to(call.real(6), sums.shape()), call.threads);
  const Tensor scale =
      multiply(parameter(call, 4, sums.shape(), 1),
               Tensor::scalar(call.number(1) * call.real_attribute("alpha", 1)), 1);
  const Tensor y = multiply(sums, scale, call.threads);
  call.has(7) ? give_codes(call, y, 7, 0) : call.give(y, DType::F32);
}

void matmul_integer_to_float(Call& call) {
  const Tensor y =
      matmul(dequantized(call, 0, 2, 4, -2), dequantized(call, 1, 3, 5, -1), call.threads);
  call.give(plus_bias(call, y, 6), call.type(2));
}

void dynamic_quantize_matmul(Call& call) {
  const DynamicCodes a = quantize_dynamically(call.real(0), call.threads);
  const double scale = *reals(a.scale), zero = *reals(a.zero_point);
  const Tensor left = map_reals(a.codes, [&](double code) { return (code - zero) * scale; }, 1);
  call.give(plus_bias(call, matmul(left, dequantized(call, 1, 2, 3, -1), call.threads), 4));
}

/// Only the weights are quantised. ONNX Runtime also rounds the input and each state to 8 bits.
void dynamic_quantize_lstm(Call& call) {
  const auto weights = [&](int input, int scale) {
    require_rank(call.stored(input), 3, "a weight");
    const auto by_gate = [&](int k) {
      return call.real(k).reshaped(
          {call.shape(input)[0], 1, call.rank(k) == 2 ? call.shape(k)[1] : 1});
    };
    const Tensor steps = zip_reals(
        call.real(input), by_gate(scale + 1), [](double w, double zero) { return w - zero; }, 1);
    return as_float(transpose(multiply(steps, by_gate(scale), 1), {0, 2, 1}));
  };
  Values operands{call.value(0), weights(1, 8), weights(2, 10)};
  for (int k = 3; k < 8; ++k) operands.push_back(input_or_nothing(call, k));
  give_results_of(call, float_node(call, "", "LSTM", 13), operands);
}

void quantized_attention(Call& call) {
  const Values operands{make_value(dequantized(call, 0, 3, 6, -1), call.type(2)),
                        make_value(dequantized(call, 1, 4, 7, -1), call.type(2)), call.value(2),
                        input_or_nothing(call, 5), input_or_nothing(call, 8)};
  give_results_of(call, float_node(call, "com.microsoft", "Attention", 1), operands);
}

void quantized_embed_layer_norm(Call& call) {
  constexpr int kFirstTable = 2, kMask = 7, kFirstScale = 8, kFirstZeroPoint = 13;
  Values operands{call.value(0), input_or_nothing(call, 1)};
  for (int k = 0; kFirstTable + k < kMask; ++k) {
    operands.push_back(
        call.has(kFirstTable + k)
            ? as_float(dequantized(call, kFirstTable + k, kFirstScale + k, kFirstZeroPoint + k, -1))
            : Value());
  }
  operands.push_back(input_or_nothing(call, kMask));
  give_results_of(call, float_node(call, "com.microsoft", "EmbedLayerNormalization", 1), operands);
}

// ---- Codes that are packed into bytes, the first in the lowest bits

/// Rows of codes, each of which starts a new byte. Codes of any other type than uint8 are plain.
class CodeRows {
 public:
  /// An input that is left out has `absent` everywhere.
  CodeRows(const Call& call, int input, int64_t rows, int64_t length, double absent = 0)
      : absent_(absent) {
    if (!call.has(input)) return;
    codes_ = call.stored(input);
    const bool is_packed = codes_.dtype() == DType::U8;
    bits_ = is_packed ? call.int_attribute("bits", 4) : 0;
    require(!is_packed || bits_ == 2 || bits_ == 4 || bits_ == 8, "bits must be 2, 4 or 8");
    stride_ = is_packed ? divide_up(length * bits_, 8) : length;
    require(codes_.count() == rows * stride_, "input {} has {} elements but must have {}", input,
            codes_.count(), rows * stride_);
    if (!is_packed) codes_ = codes_.to(DType::F32);
  }

  double at(int64_t row, int64_t k) const {
    if (!codes_.defined()) return absent_;
    if (bits_ == 0) return static_cast<const float*>(codes_.data())[row * stride_ + k];
    const uint8_t byte = static_cast<const uint8_t*>(codes_.data())[row * stride_ + k * bits_ / 8];
    return (byte >> (k * bits_ % 8)) % (1 << bits_);
  }

 private:
  Tensor codes_;
  double absent_;
  int64_t bits_ = 0;
  int64_t stride_ = 0;
};

double middle_code(const Call& call) {
  return std::exp2(static_cast<double>(call.int_attribute("bits", 4) - 1));
}

void matmul_n_bits(Call& call) {
  if (call.flag("weight_prepacked"))
    fail<UnsupportedError>("{}: prepacked weights are not supported", call.node.describe());
  const int64_t depth = call.int_attribute("K"), width = call.int_attribute("N");
  const int64_t block = call.int_attribute("block_size");
  require(depth > 0 && width > 0 && block > 0, "K, N and block_size must be positive");
  Tensor weights = zeros({width, depth});
  const int64_t blocks = divide_up(depth, block);
  const CodeRows codes(call, 1, width, blocks * block);
  const CodeRows zero_points(call, 3, width, blocks, middle_code(call));
  const Tensor scales = call.real(2).reshaped({width, blocks});
  Ints groups = call.has(4) ? call.ints(4) : iota(0, depth);
  require(std::ssize(groups) >= depth, "g_idx has fewer than K elements");
  for (int64_t& group : groups) group = call.has(4) ? wrap_index(group, blocks) : group / block;
  const double* scale = reals(scales);
  double* next = reals(weights);
  for (int64_t n = 0; n < width; ++n) {
    for (int64_t k = 0; k < depth; ++k)
      *next++ = (codes.at(n, k) - zero_points.at(n, groups[k])) * scale[n * blocks + groups[k]];
  }
  call.give(plus_bias(call, matmul(call.real(0), weights, call.threads, true), 5));
}

/// An element of a tensor, as its row and its place along the last axis.
std::pair<int64_t, int64_t> row_and_place(const Ints& index, const Shape& shape) {
  int64_t row = 0;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) row = row * shape[axis] + index[axis];
  return {row, index.back()};
}

void gather_block_quantized(Call& call) {
  const int rank = call.rank(0);
  const int axis = wrap_axis(call.int_attribute("gather_axis", 0), rank);
  const int blocked = wrap_axis(call.int_attribute("quantize_axis", 1), rank);
  const int64_t block = call.int_attribute("block_size", 128), bits = call.int_attribute("bits", 4);
  require(block > 0 && bits > 0, "block_size and bits must be positive");
  const bool is_packed = call.type(0) == DType::U8;
  Shape table = call.shape(0);
  if (is_packed) table.back() = table.back() * 8 / bits;
  const Shape coarse = with_extent(table, blocked, divide_up(table[blocked], block));
  require_shape(call.stored(2), coarse, "the scales");
  const auto rows_of = [&](int input, const Shape& shape, double absent) {
    return CodeRows(call, input, element_count(part_of(shape, 0, rank - 1)), shape.back(), absent);
  };
  const CodeRows codes = rows_of(0, table, 0), scales = rows_of(2, coarse, 0);
  const CodeRows zero_points = rows_of(3, coarse, is_packed ? middle_code(call) : 0);

  const Ints indices = call.ints(1);
  Tensor y = zeros(with_extent(table, axis, std::ssize(indices)));
  for_each_index(y.shape(), [&](Ints index, int64_t position) {
    index[axis] = wrap_index(indices[index[axis]], table[axis]);
    const auto [row, place] = row_and_place(index, table);
    index[blocked] /= block;
    const auto [coarse_row, coarse_place] = row_and_place(index, coarse);
    reals(y)[position] = (codes.at(row, place) - zero_points.at(coarse_row, coarse_place)) *
                         scales.at(coarse_row, coarse_place);
  });
  call.give(
      y.reshaped(joined(joined(part_of(table, 0, axis), call.shape(1)), part_of(table, axis + 1))),
      call.type(2));
}

}  // namespace

Operators microsoft_quantize_operators() {
  return {
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeLSTM", dynamic_quantize_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embed_layer_norm},
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QLinearAdd", qlinear_binary},
      {"com.microsoft.QLinearAveragePool", qlinear_unary},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearConv", qlinear_conv},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear_unary},
      {"com.microsoft.QLinearLeakyRelu", qlinear_unary},
      {"com.microsoft.QLinearMul", qlinear_binary},
      {"com.microsoft.QLinearReduceMean", qlinear_unary},
      {"com.microsoft.QLinearSigmoid", qlinear_unary},
      {"com.microsoft.QLinearSoftmax", qlinear_unary},
      {"com.microsoft.QLinearWhere", qlinear_where},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace plumb::reference
