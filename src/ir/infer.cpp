#include <algorithm>

#include "core/fail.h"
#include "ir/shapes.h"

namespace plumb::ir {
namespace {

using plumb::to_string;
using Types = std::vector<Type>;

int rank_of(const Type& type) { return static_cast<int>(type.dims.size()); }
std::string str(const Type& type) {
  return fmt::format("{}{}", to_string(type.dtype), to_string(type.dims));
}
bool provably_negative(const Size& size) { return size.bounds().hi < 0; }

[[noreturn]] void mismatch(std::string_view what, std::string_view found,
                           std::string_view expected) {
  fail<ModelError>("{} is {}, but must be {}", what, found, expected);
}

void expect(bool holds, std::string_view what, const Type& found, std::string_view expected) {
  if (!holds) mismatch(what, str(found), expected);
}

void expect_count(const Types& operands, size_t least, size_t most) {
  if (operands.size() < least || operands.size() > most)
    mismatch("the number of operands", std::to_string(operands.size()),
             std::to_string(operands.size() < least ? least : most));
}

const Type& only(const Types& operands) {
  expect_count(operands, 1, 1);
  return operands.front();
}

void expect_dtype(std::string_view what, const Type& found, DType dtype) {
  if (found.dtype != dtype) mismatch(what, str(found), fmt::format("of {}", to_string(dtype)));
}

void expect_type(std::string_view what, const Type& found, const Type& expected) {
  if (found != expected) mismatch(what, str(found), str(expected));
}

void expect_rank(std::string_view what, const Type& found, size_t rank) {
  if (found.dims.size() != rank) mismatch(what, str(found), fmt::format("of rank {}", rank));
}

void expect_number(const Type& x) {
  expect(x.dtype != DType::Bool, "the input", x, "numeric");
  expect(!is_narrow(x.dtype), "the input", x, "cast or dequantised before any arithmetic");
}
void expect_float(const Type& x) {
  expect(is_float(x.dtype), "the input", x, "of a float type");
  expect_number(x);
}
void expect_indices(const Type& x) { expect(is_integer(x.dtype), "the index", x, "an integer"); }

void expect_axis(int axis, const Type& x) {
  if (axis < 0 || axis >= rank_of(x))
    fail<ModelError>("there is no axis {} in {}, which has rank {}", axis, str(x), rank_of(x));
}

void expect_axes(const Axes& axes, const Type& x) {
  for (size_t k = 0; k < axes.size(); ++k) {
    expect_axis(axes[k], x);
    if (k > 0 && axes[k] <= axes[k - 1])
      fail<ModelError>("axis {} is repeated or out of order", axes[k]);
  }
}

Dims extents(Dims dims) {
  if (std::ranges::any_of(dims, provably_negative))
    mismatch("the shape", to_string(dims), "free of negative extents");
  return dims;
}

void expect_window(const Window& window, const Type& x) {
  const size_t rank = window.kernel.size();
  expect_rank("the input", x, rank + 2);
  const auto check = [&](std::string_view what, const Shape& values, int64_t least) {
    if (values.size() != rank || std::ranges::any_of(values, [&](auto v) { return v < least; }))
      fail<ModelError>("the {} are {}, but there must be {} of them, each at least {}", what,
                       to_string(to_dims(values)), rank, least);
  };
  check("kernel's extents", window.kernel, 1);
  check("strides", window.strides, 1);
  check("dilations", window.dilations, 1);
  check("pads", window.pads_before, -kMaxExtent);
  check("pads", window.pads_after, -kMaxExtent);
}

/// The result of sliding a window over x, with `channels` channels.
Type slid(const Window& window, const Type& x, const Size& channels) {
  Type result{x.dtype, {x.dims[0], channels}};
  for (int axis = 0; axis < rank_of(x) - 2; ++axis) {
    result.dims.push_back(window_positions(window, axis, x.dims[axis + 2]));
    if (provably_negative(result.dims.back()))
      fail<ModelError>("a window of {} does not fit in the input, {}", to_string(window.kernel),
                       str(x));
  }
  return result;
}

/// The type of a product's result.
DType sum_type(const Type& left, const Type& right, std::string_view right_name,
               bool of_codes = false) {
  if (!of_codes) {
    expect_number(left);
    expect_dtype(right_name, right, left.dtype);
    return left.dtype;
  }
  expect(bit_size(left.dtype) == 8, "the input", left, "codes of 8 bits");
  if (!is_float(left.dtype)) expect_dtype(right_name, right, DType::I8);
  return is_float(left.dtype) ? DType::F32 : DType::I32;
}

void expect_filter(const Window& window, int64_t groups, const Type& x, const Type& w) {
  expect_window(window, x);
  expect_rank("the weight", w, x.dims.size());
  if (Dims(w.dims.begin() + 2, w.dims.end()) != to_dims(window.kernel))
    mismatch("the weight", str(w), fmt::format("a {} kernel", to_string(window.kernel)));
  if (groups < 1 || (w.dims[0].is_constant() && w.dims[0].constant() % groups != 0))
    fail<ModelError>("the weight, {}, cannot be split into {} groups", str(w), groups);
}

Type rule(const Parameter& op, const Types& in) {
  expect_count(in, 0, 0);
  return {op.type.dtype, extents(op.type.dims)};
}

Type rule(const Literal& op, const Types& in) {
  expect_count(in, 0, 0);
  return {op.value.dtype(), to_dims(op.value.shape())};
}

Type rule(const Iota& op, const Types& in) {
  expect_count(in, 0, 0);
  return {DType::I64, extents(op.dims)};
}

Type rule(const Elementwise& op, const Types& in) {
  const ScalarOpInfo& traits = info(op.op);
  expect_count(in, traits.arity, traits.arity);
  const DType dtype = in.back().dtype;
  if (!(is_float(dtype)     ? traits.takes_floats
        : is_integer(dtype) ? traits.takes_integers
                            : traits.takes_bool))
    fail<ModelError>("{} does not take {}", traits.name, to_string(dtype));
  if (is_narrow(dtype) && op.op != ScalarOp::Select) expect_number(in.back());
  Dims dims;
  for (size_t k = 0; k < in.size(); ++k) {
    const bool condition = op.op == ScalarOp::Select && k == 0;
    expect_dtype(condition ? "the condition" : "an operand", in[k],
                 condition ? DType::Bool : dtype);
    dims = broadcast_dims(dims, in[k].dims);
  }
  return {traits.gives_bool ? DType::Bool : dtype, std::move(dims)};
}

Type rule(const Cast& op, const Types& in) { return {op.to, only(in).dims}; }

void expect_parameters(const Blocks& blocks, const Types& in) {
  Type whole = in[0];
  if (blocks.size > 1) {
    expect_axis(blocks.axis, whole);
    whole.dims[blocks.axis] = ceil_div(whole.dims[blocks.axis], blocks.size);
  }
  for (size_t k = 1; k < in.size(); ++k) {
    const std::string_view what = k == 1 ? "the zero point" : "the scale";
    if (blocks.size > 1 && rank_of(in[k]) > 0) expect_rank(what, in[k], whole.dims.size());
    expect(broadcasts_to(in[k].dims, whole.dims), what, in[k],
           "broadcastable to " + to_string(whole.dims));
  }
  if (in.size() > 2) expect_dtype("the scale", in[2], DType::F32);
}

Type rule(const Quantize& op, const Types& in) {
  expect_count(in, 3, 3);
  expect_dtype("the input", in[0], DType::F32);
  expect(is_integer(in[1].dtype) || is_narrow(in[1].dtype), "the zero point", in[1],
         "of an integer, float8 or float4 type");
  expect_parameters(op.blocks, in);
  return {in[1].dtype, in[0].dims};
}

Type rule(const Dequantize& op, const Types& in) {
  const size_t count = op.to == DType::I32 ? 2 : 3;
  expect_count(in, count, count);
  expect(is_integer(in[0].dtype) || (is_narrow(in[0].dtype) && count == 3), "the input", in[0],
         "quantised");
  if (count == 2 || in[1].dtype != DType::F32) expect_dtype("the zero point", in[1], in[0].dtype);
  if (count == 3) expect_float({op.to, in[0].dims});
  expect_parameters(op.blocks, in);
  return {op.to, in[0].dims};
}

Type rule(const Reduce& op, const Types& in) {
  Type result = only(in);
  expect_axes(op.axes, result);
  if (op.kind == ReduceKind::Mean || op.kind == ReduceKind::Variance) expect_float(result);
  if (op.kind == ReduceKind::Sum || op.kind == ReduceKind::Prod) expect_number(result);
  if (op.kind == ReduceKind::ArgMax || op.kind == ReduceKind::ArgMin) result.dtype = DType::I64;
  for (const int axis : op.axes) result.dims[axis] = 1;
  return result;
}

Type rule(const Scan& op, const Types& in) {
  ensure(op.kind == ReduceKind::Sum || op.kind == ReduceKind::Prod, "a scan is a sum or a product");
  expect_number(only(in));
  expect_axis(op.axis, in[0]);
  return in[0];
}

Type rule(const Reshape& op, const Types& in) {
  const Type& x = only(in);
  if (!equal_to(product(extents(op.dims)), product(x.dims)).decided().value_or(true))
    fail<ModelError>("{} cannot be reshaped to {}: the element counts differ", str(x),
                     to_string(op.dims));
  return {x.dtype, op.dims};
}

Type rule(const Transpose& op, const Types& in) {
  const Type& x = only(in);
  expect_rank("the input", x, op.perm.size());
  Axes sorted = op.perm;
  std::ranges::sort(sorted);
  expect_axes(sorted, x);
  Type result{x.dtype, {}};
  for (const int axis : op.perm) result.dims.push_back(x.dims[axis]);
  return result;
}

Type rule(const Broadcast& op, const Types& in) {
  if (!broadcasts_to(only(in).dims, extents(op.dims)))
    fail<ModelError>("{} does not broadcast to {}", str(in[0]), to_string(op.dims));
  return {in[0].dtype, op.dims};
}

Type rule(const Slice& op, const Types& in) {
  const Type& x = only(in);
  for (const size_t rank : {op.starts.size(), op.steps.size(), op.dims.size()})
    expect_rank("the input", x, rank);
  for (int axis = 0; axis < rank_of(x); ++axis) {
    if (op.dims[axis].bounds().lo <= 0) continue;
    const Size& first = op.starts[axis];
    for (const Size& end : {first, first + (op.dims[axis] - 1) * op.steps[axis]})
      if (provably_negative(end) || provably_negative(x.dims[axis] - 1 - end))
        fail<ModelError>("a slice reads position {} along axis {} of {}", end.str(), axis, str(x));
  }
  return {x.dtype, extents(op.dims)};
}

Type rule(const Concat& op, const Types& in) {
  expect_count(in, 1, in.size());
  expect_axis(op.axis, in[0]);
  Type result = in[0];
  Size total;
  for (const Type& part : in) {
    expect_rank("a part", part, result.dims.size());
    result.dims[op.axis] = part.dims[op.axis];
    expect_type("a part", part, result);
    total += part.dims[op.axis];
  }
  result.dims[op.axis] = total;
  return result;
}

Type rule(const Pad& op, const Types& in) {
  const size_t count = op.mode == Pad::Mode::Fill ? 2 : 1;
  expect_count(in, count, count);
  Type result = in[0];
  if (count == 2) expect_type("the fill value", in[1], {result.dtype, {}});
  expect_rank("the input", result, extents(op.before).size());
  expect_rank("the input", result, extents(op.after).size());
  for (int axis = 0; axis < rank_of(result); ++axis) {
    result.dims[axis] += op.before[axis] + op.after[axis];
    if (count == 1 && in[0].dims[axis] == Size(0) && result.dims[axis].bounds().lo > 0)
      fail<ModelError>("axis {} of {} is empty, so it can only be padded with a constant", axis,
                       str(in[0]));
  }
  return result;
}

Type rule(const Remap& op, const Types& in) {
  const size_t count = op.mask.empty() ? 1 : 2;
  expect_count(in, count, count);
  if (count == 2) expect_type("the fill value", in[1], {in[0].dtype, {}});
  expect_rank("the input", in[0], op.coordinates.size());
  return {in[0].dtype, extents(op.dims)};
}

Type rule(const Gather& op, const Types& in) {
  expect_count(in, 2, 2);
  expect_axis(op.axis, in[0]);
  expect_indices(in[1]);
  Type result = in[0];
  const auto place = result.dims.erase(result.dims.begin() + op.axis);
  result.dims.insert(place, in[1].dims.begin(), in[1].dims.end());
  return result;
}

Type rule(const Index&, const Types& in) {
  expect_count(in, 1, in.size());
  expect_rank("the data", in[0], in.size() - 1);
  Type result{in[0].dtype, {}};
  for (size_t k = 1; k < in.size(); ++k) {
    expect_indices(in[k]);
    result.dims = broadcast_dims(result.dims, in[k].dims);
  }
  return result;
}

Type rule(const WrapIndex&, const Types& in) {
  expect_indices(only(in));
  return {DType::I64, in[0].dims};
}

Type rule(const Scatter&, const Types& in) {
  expect_count(in, 3, 3);
  expect_rank("the data", in[0], 2);
  expect_rank("the index", in[1], 1);
  expect_dtype("the index", in[1], DType::I64);
  expect_type("the update", in[2], {in[0].dtype, {in[1].dims[0], in[0].dims[1]}});
  return in[0];
}

Type rule(const Conv& op, const Types& in) {
  expect_count(in, 2, 2);
  const Type &x = in[0], &w = in[1];
  const DType sums = sum_type(x, w, "the weight", op.of_codes);
  expect_filter(op.window, op.groups, x, w);
  if (x.dims[1] != w.dims[1] * op.groups)
    fail<ModelError>("the input, {}, has {} channels, but the weight, {}, in {} group(s) takes {}",
                     str(x), x.dims[1].str(), str(w), op.groups, (w.dims[1] * op.groups).str());
  for (const Shape* pads : {&op.window.pads_before, &op.window.pads_after})
    if (std::ranges::any_of(*pads, [](int64_t pad) { return pad < 0; }))
      mismatch("the padding", to_string(to_dims(*pads)), "0 or more");
  return {sums, slid(op.window, x, w.dims[0]).dims};
}

Type rule(const ConvTranspose& op, const Types& in) {
  expect_count(in, 2, 2);
  const Type &x = in[0], &w = in[1];
  const Window& window = op.window;
  const DType sums = sum_type(x, w, "the weight");
  expect_filter(window, op.groups, x, w);
  if (x.dims[1] != w.dims[0])
    fail<ModelError>("the input, {}, has {} channels, but the weight, {}, takes {}", str(x),
                     x.dims[1].str(), str(w), w.dims[0].str());
  Dims dims{x.dims[0], w.dims[1] * op.groups};
  for (int k = 0; k < rank_of(x) - 2; ++k)
    dims.push_back((x.dims[k + 2] - 1) * window.strides[k] +
                   Size(window.kernel[k] - 1) * window.dilations[k] + 1 - window.pads_before[k] -
                   window.pads_after[k]);
  return {sums, extents(dims)};
}

Type rule(const MatMul& op, const Types& in) {
  const bool scaled = op.weight_block > 0;
  expect_count(in, scaled ? 3 : 2, scaled ? 4 : 2);
  const Type &a = in[0], &b = in[1];
  const DType sums = scaled ? a.dtype : sum_type(a, b, "the second operand", op.of_codes);
  for (const Type& operand : in) expect(rank_of(operand) >= 2, "an operand", operand, "a matrix");
  if (a.dims.back() != b.dims.end()[-2])
    fail<ModelError>("{} cannot be multiplied by {}: the summed extents differ", str(a), str(b));
  Dims dims =
      broadcast_dims({a.dims.begin(), a.dims.end() - 2}, {b.dims.begin(), b.dims.end() - 2});
  dims.insert(dims.end(), {a.dims.end()[-2], b.dims.back()});
  return {sums, std::move(dims)};
}

Type rule(const Pool& op, const Types& in) {
  const Type& x = only(in);
  ensure(op.kind == ReduceKind::Max || op.kind == ReduceKind::Sum || op.kind == ReduceKind::Mean,
         "a pool is a maximum, a sum or a mean");
  if (op.kind == ReduceKind::Mean) expect_float(x);
  expect_window(op.window, x);
  return slid(op.window, x, x.dims[1]);
}

Type rule(const Norm& op, const Types& in) {
  expect_float(only(in));
  expect_axes(op.axes, in[0]);
  return in[0];
}

Type rule(const Softmax& op, const Types& in) {
  expect_float(only(in));
  expect_axis(op.axis, in[0]);
  return in[0];
}

Type rule(const Attention&, const Types& in) {
  expect_count(in, 3, 4);
  for (const Type& operand : in) {
    expect_float(operand);
    expect_rank("an operand", operand, 4);
  }
  const Dims &q = in[0].dims, &k = in[1].dims, &v = in[2].dims;
  expect_type("the key", in[1], {in[0].dtype, {q[0], k[1], k[2], q[3]}});
  expect_type("the value", in[2], {in[0].dtype, {q[0], k[1], k[2], v[3]}});
  if (q[1] != k[1] && (k[1] == Size(0) || !equal_to(mod(q[1], k[1]), 0).decided().value_or(true)))
    fail<ModelError>("{} query heads cannot share {} key heads evenly", q[1].str(), k[1].str());
  const Dims scores{q[0], q[1], q[2], k[2]};
  if (in.size() == 4 && !broadcasts_to(in[3].dims, scores))
    fail<ModelError>("the mask, {}, does not broadcast to the scores, {}", str(in[3]),
                     to_string(scores));
  return {in[0].dtype, {q[0], q[1], q[2], v[3]}};
}

Types rule(const Recurrent& op, const Types& in) {
  const size_t states = state_count(op.cell);
  const size_t floats = 2 + states + (op.cell == Cell::Gru ? 1 : 0);
  expect_count(in, floats, floats + 1);
  expect_float(in[0]);
  expect_rank("the input", in[0], 4);
  expect_rank("R", in[1], 3);
  const DType dtype = in[0].dtype;
  const Size &steps = in[0].dims[0], &batch = in[0].dims[1], &directions = in[0].dims[2];
  const Size& hidden = in[1].dims[2];
  expect_type("R", in[1], {dtype, {directions, hidden * gate_count(op.cell), hidden}});
  expect_type("the input", in[0], {dtype, {steps, batch, directions, in[1].dims[1]}});
  Types results{{dtype, {steps, batch, directions, hidden}}};
  for (size_t k = 0; k < states; ++k) {
    results.push_back({dtype, {directions, batch, hidden}});
    expect_type("the initial state", in[2 + k], results.back());
  }
  if (op.cell == Cell::Gru) expect_type("the bias", in[3], {dtype, {directions, hidden}});
  if (in.size() > floats) expect_type("the lengths", in.back(), {DType::I32, {batch}});
  return results;
}

Types rule(const TopK& op, const Types& in) {
  const Type& x = only(in);
  expect_axis(0, x);
  if (provably_negative(op.k) || provably_negative(x.dims.back() - op.k))
    mismatch("k", op.k.str(), fmt::format("from 0 to {}", x.dims.back().str()));
  Dims dims = x.dims;
  dims.back() = op.k;
  return {{x.dtype, dims}, {DType::I64, dims}};
}

Type rule(const Suppress& op, const Types& in) {
  expect_count(in, 4, 5);
  expect_rank("the score tensor", in[1], 3);
  expect_dtype("the score tensor", in[1], DType::F32);
  const Dims& scores = in[1].dims;
  expect_type("the box tensor", in[0], {DType::F32, {scores[0], scores[2], 4}});
  expect_type("the threshold", in[2], {DType::F32, {}});
  expect_type("the limit", in[3], {DType::I64, {}});
  if (in.size() == 5) expect_type("the score threshold", in[4], {DType::F32, {}});
  return {DType::I64, {scores[0], scores[1], op.most}};
}

Type rule(const Fourier& op, const Types& in) {
  Type x = only(in);
  expect_axis(1, x);
  expect(x.dtype == DType::F32 || x.dtype == DType::F64, "the signal", x, "of float32 or float64");
  expect(x.dims.back() == 1 || x.dims.back() == 2, "the signal", x, "of one or two parts");
  x.dims.end()[-2] = op.bins;
  x.dims.back() = 2;
  return x;
}

Type rule(const RoiAlign& op, const Types& in) {
  expect_count(in, 3, 3);
  expect_float(in[0]);
  expect_rank("the input", in[0], 4);
  expect_rank("the image list", in[2], 1);
  expect_dtype("the image list", in[2], DType::I64);
  const Size& regions = in[2].dims[0];
  expect_type("the grid tensor", in[1],
              {in[0].dtype == DType::F64 ? DType::F64 : DType::F32, {regions, 2, 3}});
  return {in[0].dtype, {regions, op.height, op.width, in[0].dims[3]}};
}

Types rule(const ReadSizes& op, const Types& in) {
  expect_dtype("the shape", only(in), DType::I64);
  if (product(in[0].dims) != Size(static_cast<int64_t>(op.symbols.size())))
    mismatch("the shape", str(in[0]), fmt::format("of {} elements", op.symbols.size()));
  return {};
}

Types rule(const Require&, const Types& in) {
  expect_count(in, 0, 0);
  return {};
}

Types rule(const Custom& op, const Types&) { return op.results; }

Types rule(const If& op, const Types& in) {
  expect_count(in, 1, in.size());
  expect_type("the condition", in[0], {DType::Bool, {}});
  return op.results;
}

Types rule(const Loop& op, const Types& in) {
  expect_count(in, std::max(op.carried, op.conditional ? 1 : 0), in.size());
  ensure(op.results.size() >= op.carried, "a loop gives all that it carries");
  if (op.conditional) expect_type("the condition", in[0], {DType::Bool, {}});
  return op.results;
}

}  // namespace

bool broadcasts_to(const Dims& from, const Dims& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](const Size& a, const Size& b) { return a == b || a == Size(1); });
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  const bool a_leads = a.size() >= b.size();
  Dims result = a_leads ? a : b;
  const Dims& other = a_leads ? b : a;
  auto out = result.rbegin();
  for (auto dim = other.rbegin(); dim != other.rend(); ++dim, ++out) {
    if (*out == Size(1))
      *out = *dim;
    else if (*dim != *out && *dim != Size(1))
      fail<ModelError>("shapes {} and {} do not broadcast", to_string(a), to_string(b));
  }
  return result;
}

Size window_positions(const Window& window, int axis, const Size& extent) {
  const Size reach = Size(window.kernel[axis] - 1) * window.dilations[axis] + 1;
  const Size padded = extent + window.pads_before[axis] + window.pads_after[axis];
  return floor_div(padded - reach, window.strides[axis]) + 1;
}

std::vector<Type> infer(const Op& op, const std::vector<Type>& operands) {
  Types results = std::visit([&](const auto& held) { return Types{rule(held, operands)}; }, op);
  for (const Type& type : results) {
    // Zeros are left out, so that no stride of an empty tensor can overflow either.
    double least = 1;
    for (const Size& dim : type.dims) least *= std::max(static_cast<double>(dim.bounds().lo), 1.0);
    if (least > static_cast<double>(kMaxExtent)) {
      fail<ModelError>("a tensor is {}; the limit is {} elements", str(type), kMaxExtent);
    }
  }
  return results;
}

}  // namespace plumb::ir
