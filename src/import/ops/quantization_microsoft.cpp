#include "core/integers.h"
#include "core/narrow.h"
#include "import/ops/linear_algebra.h"
#include "import/ops/quantization.h"

namespace plumb::import {
namespace {

/// Imports a float operator with the node's attributes and outputs, on these operands.
Operands import_float_form(const Call& c, std::string domain, std::string op_type, int opset,
                           const Exprs& operands) {
  model::Node node = c.node();
  node.domain = std::move(domain);
  node.op_type = std::move(op_type);
  node.opset = opset;
  node.inputs.clear();
  for (const Expr operand : operands) node.inputs.emplace_back(operand ? "operand" : "");
  return importer_for(node)(Call(c.scope(), node, Operands(operands.begin(), operands.end())));
}

// ---- Operators on codes. Each operand is followed by its scale and zero point.

Expr operand_at(const Call& c, int first) {
  return dequantized(c, c.input(first), first + 1, first + 2, -1);
}

Expr result_at(const Call& c, int scale, Expr y, DType type) {
  return requantize(y, encoding_along(y, -1, c.input(scale), c.optional(scale + 1)), type);
}

Expr to_channels_first(const Call& c, Expr x) {
  return c.flag("channels_last") ? move_axis(x, -1, 1) : x;
}

Expr to_given_layout(const Call& c, Expr y) {
  return c.flag("channels_last") ? move_axis(y, 1, -1) : y;
}

/// QLinearSigmoid is Sigmoid between a Dequantize and a Quantize, and so on.
Operands qlinear_unary(const Call& c) {
  // From this opset on, pools have all their attributes, and ReduceMean's axes are still one.
  constexpr int kOpset = 17;
  const std::string plain = c.node().op_type.substr(std::string_view("QLinear").size());
  const Expr x = to_channels_first(c, operand_at(c, 0));
  const Expr y = import_float_form(c, "", plain, kOpset, {x}).front().as_tensor();
  return {to_given_layout(c, result_at(c, 3, y, c.input(0).dtype()))};
}

Operands qlinear_softmax(const Call& c) {
  const Expr x = operand_at(c, 0);
  const int axis = c.axis(x.rank(), -1);
  const bool flattens = c.integer("opset") < 13 && axis + 1 < x.rank();
  const Expr rows =
      flattens ? reshape(x, concat(x.dims(0, axis), {product(x.dims(axis, x.rank()))})) : x;
  const Expr y = reshape(c.emitter().add(ir::Softmax{axis}, {rows}), x.dims());
  return {result_at(c, 3, y, c.input(0).dtype())};
}

template <ScalarOp op>
Operands qlinear_binary(const Call& c) {
  return {result_at(c, 6, pointwise(op, {operand_at(c, 0), operand_at(c, 3)}), c.input(0).dtype())};
}

Operands qlinear_where(const Call& c) {
  const Expr yes = operand_at(c, 1);
  return {result_at(c, 7, where(c.input(0), yes, operand_at(c, 4)), c.input(1).dtype())};
}

Operands qlinear_concat(const Call& c) {
  Exprs parts;
  for (int first = 2; first < std::ssize(c.operands()); first += 3)
    parts.push_back(operand_at(c, first));
  const int axis = normalize_axis(c.integer("axis"), c.input(2).rank());
  return {result_at(c, 0, concat(parts, axis), c.input(2).dtype())};
}

Operands qlinear_conv_in_any_layout(const Call& c) {
  return {to_given_layout(c, quantized_convolution(c, to_channels_first(c, c.input(0))))};
}

// ---- Products

Expr with_bias(Expr y, Expr bias) {
  return bias ? y + cast(conform(bias, {y.dim(-1)}, "the bias"), y.dtype()) : y;
}

Operands qgemm(const Call& c) {
  const auto factor = [&](int first, std::string_view flag) {
    const Expr codes = with_rank(c.input(first), 2, "each factor");
    return dequantized(c, c.flag(flag) ? transpose(codes, {1, 0}) : codes, first + 1, first + 2, 1);
  };
  const Expr a = factor(0, "transA");
  Expr y = matmul(a, factor(3, "transB"));
  if (const Expr bias = c.optional(6)) {
    const Expr scale = reshape(c.input(1), {}) * c.input(4);
    y = y + cast(fit(bias, y.dims(), "C"), DType::F32) * fit(scale, y.dims(), "B's scale");
  }
  y = y * c.real("alpha", 1);
  return {c.optional(7) ? result_at(c, 7, y, c.input(0).dtype()) : y};
}

Operands matmul_integer_to_float(const Call& c) {
  const Expr a = dequantized(c, c.input(0), 2, 4, -2);
  const Expr y = numpy_matmul(a, dequantized(c, c.input(1), 3, 5, -1));
  return {cast(with_bias(y, c.optional(6)), c.input(2).dtype())};
}

Operands dynamic_quantize_matmul(const Call& c) {
  const Encoding encoding = dynamic_encoding(c.input(0));
  const Expr a = dequantize(quantize(c.input(0), encoding), encoding);
  const Expr y = numpy_matmul(a, dequantized(c, c.input(1), 2, 3, -1));
  return {cast(with_bias(y, c.optional(4)), c.input(0).dtype())};
}

/// Only the weights are quantised. ONNX Runtime also rounds the input and each state to 8 bits.
Operands dynamic_quantize_lstm(const Call& c) {
  const auto weights = [&](int input, int scale) {
    const Expr codes = with_rank(c.input(input), 3, "each weight");
    const auto by_gate = [&](Expr values) {
      return reshape(values, {codes.dim(0), 1, values.rank() == 2 ? values.dim(1) : Size(1)});
    };
    const Encoding encoding =
        encoding_along(codes, -1, by_gate(c.input(scale)), by_gate(c.input(scale + 1)));
    return transpose(dequantize(codes, encoding), {0, 2, 1});
  };
  Exprs operands{c.input(0), weights(1, 8), weights(2, 10)};
  for (size_t k = 3; k < 8; ++k) operands.push_back(c.optional(k));
  return import_float_form(c, "", "LSTM", 13, operands);
}

Operands quantized_attention(const Call& c) {
  const auto operand = [&](int codes, int scale, int zero_point) {
    const Expr x = c.input(codes);
    return dequantize(x, encoding_along(x, -1, c.input(scale), c.optional(zero_point)),
                      c.input(2).dtype());
  };
  return import_float_form(
      c, "com.microsoft", "Attention", 1,
      {operand(0, 3, 6), operand(1, 4, 7), c.input(2), c.optional(5), c.optional(8)});
}

/// Inputs 2 to 6 are the three tables, the gain and the shift. Scales and zero points follow.
Operands quantized_embed_layer_norm(const Call& c) {
  Exprs operands{c.input(0), c.optional(1)};
  for (int k = 2; k < 7; ++k)
    operands.push_back(c.optional(k) ? dequantized(c, c.input(k), k + 6, k + 11, -1) : Expr());
  operands.push_back(c.optional(7));
  return import_float_form(c, "com.microsoft", "EmbedLayerNormalization", 1, operands);
}

// ---- Codes that are packed into bytes, the first in the lowest bits

DType packed_type(const Call& c) {
  const int64_t bits = c.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail<UnsupportedError>("codes of {} bits are not supported; 2, 4 and 8 are", bits);
  return bits == 2 ? DType::U2 : bits == 4 ? DType::U4 : DType::U8;
}

Size codes_in(const Size& bytes, DType type) { return bytes * (8 / bit_size(type)); }

/// Each byte along the last axis becomes the codes that it holds.
Expr unpack(Expr bytes, DType type) {
  if (bytes.dtype() != DType::U8)
    fail<ModelError>("packed codes must be uint8, not {}", to_string(bytes.dtype()));
  if (type == DType::U8) return bytes;
  Emitter& emitter = bytes.emitter();
  const int64_t bits = bit_size(type), per_byte = 8 / bits;
  const Size length = codes_in(bytes.dim(-1), type);
  if (const ir::Constant* constant = bytes.value()->constant()) {
    Shape shape = constant->shape();
    shape.back() = length.constant();
    const auto read = [source = *constant, type, shape] {
      const Tensor values = source.exact();
      return unpacked(type, shape, std::as_bytes(values.values<uint8_t>()));
    };
    return emitter.add(ir::Literal{ir::Constant::deferred(type, shape, read)}, {});
  }
  const Expr repeated = remap_axis(bytes, bytes.rank() - 1, length,
                                   [&](const Size& i) { return floor_div(i, per_byte); });
  const Expr shifts =
      tabulate(emitter, length, [&](const Size& i) { return mod(i, per_byte) * bits; });
  return cast(pointwise(ScalarOp::ShiftRight, {repeated, cast(shifts, DType::U8)}), type);
}

/// A reshape that leaves a constant one, so that it can be unpacked when it is read.
Expr reshape_bytes(Expr bytes, const Dims& dims) {
  const Expr reshaped = reshape(bytes, dims);
  const ir::Constant* constant = bytes.value()->constant();
  if (constant == nullptr || !static_shape(dims)) return reshaped;
  return bytes.emitter().add(ir::Literal{ir::fold(ir::Reshape{dims}, {*constant})}, {});
}

/// One for each scale. Each row starts a new byte, and the default is the middle of the range.
Expr packed_zero_points(Expr bytes, DType type, Expr scales) {
  if (!bytes) return scales.emitter().scalar(type, 1 << (bit_size(type) - 1));
  Dims dims = scales.dims();
  dims.back() = ceil_div(scales.dim(-1) * bit_size(type), 8);
  return slice(unpack(reshape_bytes(bytes, dims), type), -1, 0, scales.dim(-1));
}

Operands matmul_n_bits(const Call& c) {
  if (c.flag("weight_prepacked"))
    fail<UnsupportedError>("its weights are packed for one kernel; export without prepacking");
  const DType type = packed_type(c);
  const int64_t depth = c.positive("K"), width = c.positive("N"), block = c.positive("block_size");
  const int64_t blocks = divide_up(depth, block);
  const Expr bytes = reshape_bytes(c.input(1), {width, packed_size(type, blocks * block)});
  const Expr codes = slice(unpack(bytes, type), 1, 0, depth);

  Encoding encoding{reshape(c.input(2), {width, blocks}), c.optional(3), {1, block}};
  encoding.zero_point = encoding.zero_point && is_float(encoding.zero_point.dtype())
                            ? cast(reshape(encoding.zero_point, {width, blocks}), DType::F32)
                            : packed_zero_points(encoding.zero_point, type, encoding.scale);
  if (const Expr groups = c.optional(4)) {
    const auto by_group = [&](Expr values) {
      return gather(expand(values, {width, blocks}), slice(flatten(groups), 0, 0, depth), 1);
    };
    encoding = {by_group(encoding.scale), by_group(encoding.zero_point)};
  }
  const Expr weights = transpose(dequantize(codes, encoding, c.input(0).dtype()), {1, 0});
  return {with_bias(numpy_matmul(c.input(0), weights), c.optional(5))};
}

/// Gathers first, so that the table stays as small as it is in the file.
Operands gather_block_quantized(const Call& c) {
  Expr data = c.input(0);
  const Expr indices = c.input(1), scales = c.input(2);
  const int axis = c.axis(data.rank(), 0, "gather_axis");
  const ir::Blocks blocks{c.axis(data.rank(), 1, "quantize_axis"), c.positive("block_size", 128)};
  const bool is_packed = data.dtype() == DType::U8;
  const DType type = is_packed ? packed_type(c) : data.dtype();
  if (is_packed && axis + 1 == data.rank()) data = unpack(data, type);
  Expr codes = gather(data, indices, axis);
  if (codes.dtype() != type) codes = unpack(codes, type);

  Dims dims = data.dims();
  if (data.dtype() != type) dims.back() = codes_in(dims.back(), type);
  const Size rows = dims[axis];
  dims[blocks.axis] = ceil_div(dims[blocks.axis], blocks.size);
  const Expr scale = conform(scales, dims, "the scales");
  const Expr zero = is_packed ? packed_zero_points(c.optional(3), type, scale) : c.optional(3);

  Expr places = indices;
  Encoding encoding;
  if (blocks.axis == axis) {
    places = c.emitter().add(ir::WrapIndex{rows}, {indices}) / static_cast<double>(blocks.size);
  } else {
    encoding.blocks = {blocks.axis + (blocks.axis > axis ? indices.rank() - 1 : 0), blocks.size};
  }
  encoding.scale = gather(scale, places, axis);
  encoding.zero_point =
      zero && zero.rank() > 0 ? gather(conform(zero, dims, "the zero points"), places, axis) : zero;
  return {dequantize(codes, encoding, scales.dtype())};
}

}  // namespace

Operators microsoft_quantization_operators() {
  return {
      {"com.microsoft.DequantizeLinear", 1, dequantize_linear},
      {"com.microsoft.DynamicQuantizeLSTM", 1, dynamic_quantize_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", 1, dynamic_quantize_matmul},
      {"com.microsoft.GatherBlockQuantized", 1, gather_block_quantized},
      {"com.microsoft.MatMulIntegerToFloat", 1, matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", 1, matmul_n_bits, "weights that are prepacked for one kernel"},
      {"com.microsoft.QAttention", 1, quantized_attention},
      {"com.microsoft.QEmbedLayerNormalization", 1, quantized_embed_layer_norm},
      {"com.microsoft.QGemm", 1, qgemm},
      {"com.microsoft.QLinearAdd", 1, qlinear_binary<ScalarOp::Add>},
      {"com.microsoft.QLinearAveragePool", 1, qlinear_unary},
      {"com.microsoft.QLinearConcat", 1, qlinear_concat},
      {"com.microsoft.QLinearConv", 1, qlinear_conv_in_any_layout},
      {"com.microsoft.QLinearGlobalAveragePool", 1, qlinear_unary},
      {"com.microsoft.QLinearLeakyRelu", 1, qlinear_unary},
      {"com.microsoft.QLinearMul", 1, qlinear_binary<ScalarOp::Mul>},
      {"com.microsoft.QLinearReduceMean", 1, qlinear_unary},
      {"com.microsoft.QLinearSigmoid", 1, qlinear_unary},
      {"com.microsoft.QLinearSoftmax", 1, qlinear_softmax},
      {"com.microsoft.QLinearWhere", 1, qlinear_where},
      {"com.microsoft.QuantizeLinear", 1, quantize_linear},
  };
}

}  // namespace plumb::import
