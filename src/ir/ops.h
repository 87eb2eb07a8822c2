#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/size.h"
#include "ir/attributes.h"
#include "ir/constant.h"
#include "ir/scalar_op.h"

namespace plumb::model {
struct CustomBinding;
}

/// The compiler's operators. Axes are never negative. Where operands broadcast, ranks align at the
/// right and two dimensions are provably equal or one is the constant 1: the importer has settled
/// every other case.
namespace plumb::ir {

using Axes = std::vector<int>;

struct Type {
  DType dtype = DType::F32;
  Dims dims;
  bool operator==(const Type&) const = default;
};

// ---- Sources

/// An input of the graph or region.
struct Parameter {
  Type type;
  bool operator==(const Parameter&) const = default;
};

struct Literal {
  Constant value;
  /// Kernels load it even if it is a scalar, so that layers which differ only in it share code.
  bool loaded = false;
  bool operator==(const Literal&) const = default;
};

/// I64: element [i0, i1, ...] is `value`, an expression over indices_over(dims). This is Range,
/// and how a symbolic size becomes data.
struct Iota {
  Dims dims;
  Size value;
  bool operator==(const Iota&) const = default;
};

// ---- Arithmetic

struct Elementwise {
  ScalarOp op;
  bool operator==(const Elementwise&) const = default;
};

/// As Tensor::to does it. A Cast to a narrower float rounds even inside a fused kernel.
struct Cast {
  DType to;
  /// If not, it only ends an operator that was computed in fp32, and a float is rounded where any
  /// operator's result would be. Legalization alone makes these.
  bool rounds = true;
  bool operator==(const Cast&) const = default;
};

/// The reduced axes, which are sorted, stay with extent 1.
struct Reduce {
  ReduceKind kind;
  Axes axes;
  bool operator==(const Reduce&) const = default;
};

/// The inclusive running Sum or Prod.
struct Scan {
  ReduceKind kind;
  int axis;
  bool operator==(const Scan&) const = default;
};

// ---- Quantisation. Folding leaves these alone, so that a product can see its operands' codes.

/// A zero point and a scale broadcast to the codes. But if `size` is more than 1, each is a scalar
/// or has the codes' rank, and along `axis` each of its elements serves a block of that many.
struct Blocks {
  int axis = 0;
  int64_t size = 1;
  bool operator==(const Blocks&) const = default;
};

/// Operands: F32 x, a zero point, an F32 scale. Gives codes of the zero point's type: the nearest
/// to x / scale + zero point, the quotient being rounded first if they are integers.
struct Quantize {
  Blocks blocks;
  bool saturate = true;  ///< If not, a float code overflows as in a Cast.
  bool operator==(const Quantize&) const = default;
};

/// Operands: codes, a zero point (of their type, or F32), an F32 scale. Gives (codes - zero point)
/// * scale as the float type `to`. If `to` is I32 there is no scale.
struct Dequantize {
  DType to;
  Blocks blocks;
  bool operator==(const Dequantize&) const = default;
};

// ---- Data movement

struct Reshape {
  Dims dims;
  bool operator==(const Reshape&) const = default;
};

/// Result axis k is operand axis perm[k].
struct Transpose {
  Axes perm;
  bool operator==(const Transpose&) const = default;
};

struct Broadcast {
  Dims dims;
  bool operator==(const Broadcast&) const = default;
};

/// Along every axis, element i is the operand's starts + i * steps, which is in range.
struct Slice {
  Dims starts;
  Shape steps;
  Dims dims;
  bool operator==(const Slice&) const = default;
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

/// Operands: data, and for Fill a scalar. Amounts are given for every axis and are not negative.
struct Pad {
  enum class Mode : uint8_t { Fill, Reflect, Edge, Wrap };
  Mode mode;
  Dims before;
  Dims after;
  bool operator==(const Pad&) const = default;
};

/// Any rearrangement: tiling, nearest resizing, windows, triangles. Element [i0, i1, ...] is the
/// operand's at `coordinates`, expressions over indices_over(dims), where all of `mask` hold. Else
/// it is the second operand, a scalar, which is there only if there is a mask.
struct Remap {
  Dims dims;
  Dims coordinates;
  std::vector<Condition> mask;
  bool operator==(const Remap&) const = default;
};

/// Operands: data, indices. As ONNX's: negative indices wrap, and others out of range are an error.
struct Gather {
  int axis;
  bool operator==(const Gather&) const = default;
};

/// Operands: data, then one index tensor per axis of it. These broadcast to the result's shape, and
/// each is treated as Gather's is.
struct Index {
  bool operator==(const Index&) const = default;
};

/// Integers to I64 in [0, extent): negative ones wrap, and others out of range are an error.
struct WrapIndex {
  Size extent;
  bool operator==(const WrapIndex&) const = default;
};

/// Operands: data [n, w], rows [m] (I64, in [0, n)), updates [m, w].
struct Scatter {
  ScatterKind kind;
  bool operator==(const Scatter&) const = default;
};

// ---- Composites

/// Operands: x [N, C, spatial...], w [K, C / groups, kernel...]. A bias is an Add after it.
struct Conv {
  Window window;
  int64_t groups = 1;
  std::optional<DType> operands;  ///< As MatMul's.
  bool of_codes = false;          ///< As MatMul's. The padding is the code 0.
  bool operator==(const Conv&) const = default;
};

/// Operands: x [N, C, spatial...], w [C, K / groups, kernel...]. The pads are cut from the full
/// result; a negative one (output padding) extends it with zeros.
struct ConvTranspose {
  Window window;
  int64_t groups = 1;
  bool operator==(const ConvTranspose&) const = default;
};

/// Operands: a [..., M, K], b [..., K, N]. Both have rank 2 or more; leading dimensions broadcast.
struct MatMul {
  /// Only the planner sets it: both operands are rounded to this type, whatever the precision.
  std::optional<DType> operands;
  /// Only legalisation sets it: the operands are codes of 8 bits, whose types may differ. The
  /// result is I32 for integers, and else F32.
  bool of_codes = false;
  /// Likewise: if it is not 0, b is a matrix of I4 or I8 codes. A scale and perhaps a zero point
  /// follow it, F32 [K / weight_block, N].
  int64_t weight_block = 0;
  bool operator==(const MatMul&) const = default;
};

/// Max, Sum or Mean of the elements of each window that lie inside x [N, C, spatial...].
struct Pool {
  ReduceKind kind;
  Window window;
  bool operator==(const Pool&) const = default;
};

/// (x - mean) / sqrt(variance + epsilon) over `axes`; if not centred, x / sqrt(mean(x^2) +
/// epsilon). Gain and shift are a Mul and an Add after it.
struct Norm {
  Axes axes;
  double epsilon;
  bool centred = true;
  bool operator==(const Norm&) const = default;
};

struct Softmax {
  int axis;
  bool log = false;
  bool operator==(const Softmax&) const = default;
};

/// softmax(scale * q k' + bias) v. Operands: q [B, H, Sq, D], k [B, Hk, Sk, D], v [B, Hk, Sk, Dv],
/// and optionally a float bias of rank 4 that broadcasts to [B, H, Sq, Sk]. Head h of q uses head
/// h / (H / Hk) of k and v.
struct Attention {
  AttentionOptions options;
  bool operator==(const Attention&) const = default;
};

/// All T steps of a recurrent layer of H units and G gates, for B samples, in D directions.
///
/// Operands: x [T, B, D, G * H], the input's share of the gates, biases included; the recurrent
/// weights [D, G * H, H]; each initial state [D, B, H]; for a GRU, the bias [D, H] that its reset
/// gate scales; and optionally I32 lengths [B]. From its length on, a sample keeps its states and
/// gives zeros. Results: every step's output [T, B, D, H], then each last state.
struct Recurrent {
  Cell cell;
  bool reverse = false;  ///< Of the first direction. A second one always goes backwards.
  bool operator==(const Recurrent&) const = default;
};

/// The first k of a stable sort along the last axis: values, and I64 positions. NaN is largest.
struct TopK {
  Size k;
  bool largest = true;
  bool operator==(const TopK&) const = default;
};

/// Greedy box suppression. Operands: F32 boxes [B, n, 4] as (low0, low1, high0, high1); F32 scores
/// [B, classes, n]; an F32 scalar threshold; an I64 scalar limit; and perhaps an F32 scalar that a
/// score must exceed. Each class takes boxes in TopK's order, and keeps the first `limit` whose
/// overlap with every kept one is at most the threshold. Gives their I64 positions, followed by -1:
/// [B, classes, most].
struct Suppress {
  Size most;  ///< At least the lesser of n and the limit.
  bool operator==(const Suppress&) const = default;
};

/// The first `bins` terms of the discrete Fourier transform of x [..., n, parts], F32 or F64, which
/// is padded with zeros to `length`. A real signal has one part. Gives [..., bins, 2].
struct Fourier {
  Size length;
  Size bins;
  bool inverse = false;  ///< It divides by the length.
  bool operator==(const Fourier&) const = default;
};

/// Pools bilinear samples of regions, as ONNX's. Operands: x [N, H, W, C]; grids [R, 2, 3], F32 or
/// as x if that is F64, which hold down and then across a region's start, the size of a bin and the
/// samples in one; I64 images [R], in [0, N). Gives [R, height, width, C].
struct RoiAlign {
  int64_t height = 1;
  int64_t width = 1;
  bool mean = true;  ///< Else the largest of the weighted pixels.
  bool operator==(const RoiAlign&) const = default;
};

// ---- What the host must see. These have effects, keep their order, and cut a plan into segments.

/// Gives symbols the values of an I64 tensor's elements. No results.
struct ReadSizes {
  Dims symbols;
  bool operator==(const ReadSizes&) const = default;
};

/// Stops the run with an InputError unless a condition on data-dependent sizes holds.
struct Require {
  Condition condition;
  std::string message;
  bool operator==(const Require&) const = default;
};

// Regions are closed: all that they use comes in as parameters, but for symbols, which are shared
// by the whole module. Whenever a tensor becomes a region's parameter or an If's or Loop's result,
// each dimension of the receiving type that is a bare symbol takes the tensor's extent. That is how
// sizes that differ between branches or iterations get their values.

/// Operands: a Bool scalar, then the parameters of both regions (then, else).
struct If {
  std::vector<Type> results;
  bool operator==(const If&) const = default;
};

/// Operands: `carried` initial values, then constant ones. The region takes the iteration (an I64
/// scalar), then those, and gives the next carried values, then items. Results: the last carried
/// values, then the items stacked on a new first axis, or if the ranks are equal, joined on theirs.
struct Loop {
  std::optional<Size> trips;
  int carried = 0;
  /// The first carried value is a Bool scalar, and the loop goes on only while it is true.
  bool conditional = false;
  std::vector<Type> results;
  bool operator==(const Loop&) const = default;
};

/// A user's operator. The host calls it between segments.
struct Custom {
  std::shared_ptr<const model::CustomBinding> binding;
  std::vector<Type> results;
  bool operator==(const Custom&) const = default;
};

using Op =
    std::variant<Parameter, Literal, Iota, Elementwise, Cast, Reduce, Scan, Reshape, Transpose,
                 Broadcast, Slice, Concat, Pad, Remap, Gather, Index, WrapIndex, Scatter, Conv,
                 ConvTranspose, MatMul, Pool, Norm, Softmax, Attention, TopK, Fourier, RoiAlign,
                 Suppress, ReadSizes, Require, If, Loop, Custom, Quantize, Dequantize, Recurrent>;

/// "conv", "gelu", "reduce_mean".
std::string name_of(const Op& op);

/// Whether the operator matters even if its results are unused.
bool has_effects(const Op& op);

/// The shape rule. Throws ModelError, saying what was found and what was expected, if the operands
/// do not fit.
std::vector<Type> infer(const Op& op, const std::vector<Type>& operands);

/// Computes an operator on the host, for folding: floats in float64 (a Cast still rounds), given in
/// any type that holds them exactly. All sizes must be static.
bool can_evaluate(const Op& op);
Tensor evaluate(const Op& op, const std::vector<Tensor>& operands, const Type& result);

/// A constant for an operator on constants: held if small, deferred if large.
Constant fold(const Op& op, const std::vector<Constant>& operands);

}  // namespace plumb::ir
