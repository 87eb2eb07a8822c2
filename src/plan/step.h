#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/attributes.h"
#include "ir/constant.h"
#include "plan/kernel/kernel.h"

/// What a backend has to run. Any size may be 0 at run time.
namespace plumb::plan {

struct Buffer {
  enum class Role : uint8_t {
    Constant,   ///< The backend's to place, and to repack if it likes.
    Parameter,  ///< Given to the block.
    Result,     ///< Given by the block.
    Lasting,    ///< Lives from one stage of the block into another.
    Temporary,  ///< Lives inside one segment, in the arena.
  };
  Role role = Role::Temporary;
  DType dtype = DType::F32;
  Size count;
  ir::Constant constant;  ///< Read it as `dtype`.
  /// The source nodes that give the value in it, where the planner knows them.
  std::vector<int32_t> sources;

  Size bytes() const { return count * static_cast<int64_t>(byte_size(dtype)); }
  /// The same at known sizes, without making an expression.
  size_t bytes_at(const Bindings& sizes) const {
    return static_cast<size_t>(count.evaluate(sizes)) * byte_size(dtype);
  }
};

struct Generated {
  Kernel kernel;
};

/// The type of the sums of a product whose left operand has this type.
inline DType accumulator_type(DType left) { return is_float(left) ? DType::F32 : DType::I32; }

/// Whether a product with this left operand multiplies codes: the second or third form below.
inline bool is_code_type(DType left) { return bit_size(left) == 8; }

/// Weight [k, n] is (code - zero_point[k / block, n]) * scale[k / block, n]. Both views are dense
/// F32 constants. The block is K, or a multiple of 16 that divides K.
struct WeightScales {
  View scale;
  std::optional<View> zero_point;  ///< It may be fractional.
  int64_t block = 0;
};

/// a [batch..., M, K] times b [batch..., K, N]. Both have the same batch dims, often none; a batch
/// stride may be 0. In each, one of the last two strides is 1. The epilogue's axes are [batch...,
/// M, N]; it has no reduction. The first form suits every device, and rewrite::Target allows
/// others:
///
///   a                    b                    sums
///   F32, F16 or BF16     the same             F32
///   U8 or I8             I8                   I32, which wraps
///   F8E4M3FN or F8E5M2   F8E4M3FN or F8E5M2   F32
///   F32, F16 or BF16     I4 or I8, `scales`   F32
///
/// In the second and third, scales and zero points are the epilogue's work. K is last in the memory
/// of both operands, and it, the offsets and the other strides are multiples of the target's
/// code_alignment.
///
/// In the fourth, b is a dense constant with K last, there is no batch, and 16 divides K.
struct MatMul {
  View a;
  View b;
  bool tf32 = false;  ///< F32 operands may be rounded to TF32.
  Kernel epilogue;
  std::optional<WeightScales> scales;
};

/// Elementwise work that makes a Conv's x, which is then scratch for that step alone. A backend may
/// run it first, or apply it to the pixels as it loads them and leave x unwritten.
///
/// The kernel's axes are x's dims, and it ends with its one Store. One Load reads `source`, which
/// has x's type, a half. Any others depend on the image and the channel alone.
struct Prologue {
  Kernel kernel;
  int pixels = 0;  ///< The position of that Load.
  /// Channels-last, with pixels aligned to 16 bytes. If x has more channels, they are zeros, and
  /// the kernel only copies. If it has more pixels, they are a margin, and the window has no
  /// padding.
  View source;
  Shape margin_before;    ///< Empty if there is no margin.
  bool reflects = false;  ///< The margin mirrors the image, and does not repeat its edge.
};

/// Channels-last, with two or three spatial axes: x is [N, spatial..., C] and dense; w is
/// [K, kernel..., C / groups], dense too unless it is a constant left as given. Types are as in
/// MatMul's first three forms; with codes w is dense, and in one group C is aligned as its K is.
/// The padding is the code 0. The epilogue's axes are [N, spatial..., K]. If it reduces, it does so
/// over exactly the spatial axes, in one stage, by Sum, Mean or Variance, and only per_row
/// instructions follow.
struct Conv {
  View x;
  View w;
  ir::Window window;
  int64_t groups = 1;
  bool tf32 = false;
  Kernel epilogue;
  std::optional<Prologue> prologue;
};

/// As ir::Attention. q, k, v and the output are of one type, and their last stride is 1. The bias
/// is F32 [B, H, Sq, Sk], with strides of 0 where it broadcasts; it may hold -inf, or the lowest
/// float. Its first dim may be a constant that divides B, and it then repeats along the batch.
struct Attention {
  View q;
  View k;
  View v;
  std::optional<View> bias;
  View output;
  ir::AttentionOptions options;
};

// The rest take whole, dense, row-major buffers, and mean what the ir operators of their names do.

/// x [rows, length]; values and positions [rows, k].
struct TopK {
  BufferId x, values, positions;
  Size rows, length, k;
  bool largest = true;
};

/// x and output [outer, length, inner]. Halves accumulate in fp32.
struct Scan {
  BufferId x, output;
  Size outer, length, inner;
  ir::ReduceKind kind;
};

/// data and output [n, width]; rows [m], in range unless n is 0; updates [m, width]. If the
/// two are one buffer, the kind is Replace, and nothing is written once a step has met a bad index.
struct Scatter {
  BufferId data, rows, updates, output;
  Size n, m, width;
  ir::ScatterKind kind;
};

/// The weights are of the step's precision, to which the hidden state is rounded for each product,
/// and the output is of that type or F32. All other floats are F32, so the states are carried in
/// it.
struct Recurrent {
  BufferId x, weights, output;
  std::vector<BufferId> initial, last;  ///< The hidden state, then an LSTM's cell state.
  std::optional<BufferId> bias, lengths;
  Size steps, batch;
  int64_t directions, hidden;
  ir::Cell cell;
  bool reverse = false;
};

/// boxes [batch, n, 4]; scores [batch, classes, n]; output [batch, classes, most].
struct Suppress {
  BufferId boxes, scores, threshold, limit, output;
  Size batch, classes, n, most;
  std::optional<BufferId> score_threshold;
};

/// x [rows, n, parts]; output [rows, bins, 2].
struct Fourier {
  BufferId x, output;
  Size rows, n, length, bins;
  int parts = 2;
  bool inverse = false;
};

/// x has `dims`, [N, H, W, C], and the output is of its type.
struct RoiAlign {
  BufferId x, grids, images, output;
  Dims dims;
  Size regions;
  int64_t height = 1, width = 1;
  bool mean = true;
};

/// One kernel, as the user sees it. A backend may use more than one launch for it.
struct Step {
  std::variant<Generated, MatMul, Conv, Attention, TopK, Scan, Scatter, Suppress, Fourier, RoiAlign,
               Recurrent>
      work;
  int id = 0;        ///< Unique in the program.
  std::string name;  ///< Ours alone, so safe as an identifier: "conv_add_relu_12".
  std::vector<int32_t> sources;
  DType precision = DType::F32;  ///< Its operands' type; in a product, the left one's.
  /// Constants included. Each buffer is written by one step, whole, but for a Concat's and for
  /// state that is updated in place. Steps that write one buffer write regions that do not meet.
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  /// Globs of tactics that the user has switched off for this step.
  std::vector<std::string> disabled_tactics;
  /// A backend may run this many of the next steps together with this one, in its place. None of
  /// their buffers share memory.
  int joined = 0;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&work);
  }
};

/// Steps that run in order with no word from the host.
struct Segment {
  std::vector<Step> steps;
};

}  // namespace plumb::plan
