#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "backend/cuda/hopper/hopper.h"

namespace plumb::backend::cuda::hopper {

/// After the bias, which every case has. The last two are for products of codes: they scale each
/// column's sums first, and give codes of A's type.
enum class Ending : uint8_t {
  Nothing,
  ResidualAndRelu,
  Statistics,
  TransposedStore,
  Requantize,
  ResidualAndRequantize
};

enum Buffers : uint8_t {
  kA,
  kB,
  kBias,
  kResidual,
  kOutput,
  kMean,
  kVariance,
  kScale,
  kZeroPoint,
  kScratch,
  kGain,
  kShift
};

/// What a convolution does to its input first. That is then part of a larger tensor.
/// A norm is relu(x * gain + shift), whose gain differs by channel, or by image as well.
enum class Beginning : uint8_t { Nothing, Copy, ChannelNorm, ImageNorm };

/// A step with all that it takes to run and to check it.
struct Case {
  std::string name;
  plan::Step step;
  std::vector<plan::Buffer> buffers;
  Bindings sizes;
  Ending ending = Ending::Nothing;
  Gpu gpu;
  KernelTactics (*family)(const Problem&) = hopper::tactics;

  KernelTactics tactics() const { return family({step, buffers, gpu}); }
  /// Those that can run at `sizes`.
  KernelTactics usable_tactics() const;

  /// Bytes, or small multiples of 1/4, for each buffer that is read, so that every sum is exact.
  std::vector<double> values(plan::BufferId buffer) const;
  /// What a buffer that is written should hold, in float64.
  std::vector<double> expected(plan::BufferId buffer) const;

  friend void PrintTo(const Case& c, std::ostream* to) { *to << c.name; }
};

struct ConvOptions {
  Dims input;  ///< [N, spatial..., C].
  int64_t filters = 0;
  ir::Window window;
  Ending ending = Ending::Nothing;
  DType dtype = DType::F16;
  Bindings sizes;
  int64_t groups = 1;
};
Case conv_case(std::string name, const ConvOptions& options);
/// With a margin, the outermost pixels of the case's input mirror the rest.
Case with_prologue(Beginning beginning, Case c, int64_t margin = 0);

struct MatMulOptions {
  plan::View a;  ///< The buffers are filled in.
  plan::View b;
  bool constant_b = true;
  Ending ending = Ending::Nothing;
  DType dtype = DType::F16;
  Bindings sizes;
};
Case matmul_case(std::string name, MatMulOptions options);

/// Floats [rows, terms] times weights of I4 or I8 codes, with a scale for each block of terms.
struct PackedOptions {
  Size rows;
  int64_t terms = 0;
  int64_t columns = 0;
  int64_t block = 0;
  DType codes = DType::I4;
  bool zero_points = false;
  Ending ending = Ending::Nothing;
  DType dtype = DType::F16;
  Bindings sizes;
};
Case packed_case(std::string name, const PackedOptions& options);

/// The same case of F32, whose operands may now be rounded.
Case with_tf32(Case c);

plan::View dense(const Dims& dims);
ir::Window square_window(int64_t kernel, int64_t stride, int64_t pad, int64_t dilation = 1);

/// Ragged in every extent, and between them reaching every path of the kernel.
std::vector<Case> ragged_cases();
/// Those of them that multiply int8 or fp8.
std::vector<Case> ragged_cases_of_codes();
/// Further ones, with a prologue, which only plans for Hopper have.
std::vector<Case> ragged_cases_with_prologues();

}  // namespace plumb::backend::cuda::hopper
