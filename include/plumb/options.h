#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "plumb/tensor.h"

namespace plumb {

/// The type of stored tensors and matrix operands. Arithmetic inside a kernel is always fp32 or
/// wider, and graph inputs and outputs keep their declared types.
///
/// TF32, FP16X3 and BF16X3 store fp32, and let a GPU multiply matrices on its tensor cores. The
/// last two write each operand as a sum of two halves, and add three of the four products.
///
/// INT8 and FP8 tell quantize() (plumb/quantize.h) which layers to quantise, and build() then takes
/// the model that it gives. Whatever is not quantised is stored in fp32.
enum class Precision : uint8_t { Declared, FP32, TF32, FP16, BF16, FP16X3, BF16X3, INT8, FP8 };

PLUMB_API std::string_view to_string(Precision precision);
/// Throws UsageError.
PLUMB_API Precision parse_precision(std::string_view name);

/// Takes "a:1x3x224x224,b:1x128" and "a:[1,3,224,224] b:[1,128]". Throws UsageError.
PLUMB_API Shapes parse_shapes(std::string_view text);

/// What a call does when a finite value is too large for the fp16 that a kernel stores it in.
enum class OverflowPolicy : uint8_t {
  /// A call that waits for its results runs again with that part of the model in fp32, and says so
  /// once. One that is only queued warns.
  Recover,
  Warn,   ///< The results stand, with a warning.
  Error,  ///< InputError is thrown.
  Off,    ///< The kernels do not look.
};

PLUMB_API std::string_view to_string(OverflowPolicy policy);
/// Throws UsageError.
PLUMB_API OverflowPolicy parse_overflow_policy(std::string_view name);

struct NodePrecision {
  std::string nodes;  ///< A source node's name, or a glob. Matching no node is an error.
  Precision precision = Precision::FP32;
};

/// Takes "GLOB=fp32" or "GLOB:fp32". Throws UsageError.
PLUMB_API NodePrecision parse_node_precision(std::string_view text);

/// An output that is the next call's input, as a cache is. Each is a name or a glob, in which
/// a * stands for the same text on both sides. {"auto", ""} stands for what propose_state() gives.
struct StatePair {
  std::string output;
  std::string input;
};

/// Everything that decides what an engine computes. An engine file keeps all but timing_cache.
struct BuildOptions {
  std::string device = "auto";  ///< auto, cpu, cuda, cuda:N or reference.
  Precision precision = Precision::Declared;
  std::vector<NodePrecision> node_precisions;  ///< The last match wins.

  /// The profile, by input or glob. Each is optional; without min and max, any valid shape runs.
  Shapes min_shapes;
  Shapes opt_shapes;
  Shapes max_shapes;

  /// Off: each source operator is computed by itself and rounds its result.
  bool fusion = true;
  /// Rules, rewrite ids, tactics, or source nodes that no rewrite may touch. Globs are allowed.
  std::vector<std::string> disable;

  int threads = 0;           ///< On the CPU; 0 means all cores.
  std::string timing_cache;  ///< A file of tactic choices to read and extend.

  OverflowPolicy overflow = OverflowPolicy::Recover;

  /// What a context keeps from call to call.
  std::vector<StatePair> state;

  /// An architecture such as "sm_86": use only what that GPU has, on the GPU at hand.
  std::string as_gpu;
};

}  // namespace plumb
