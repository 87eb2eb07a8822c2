#pragma once

#include <optional>
#include <string>

#include "backend/cuda/codegen/body.h"
#include "backend/cuda/codegen/epilogue.h"

/// What the kernels for MatMul and Conv share.
namespace plumb::backend::cuda::codegen {

/// Either step, as the sum of a * b over further axes after those of its epilogue.
struct Contraction {
  explicit Contraction(const plan::Step& step);
  /// With `weights` in the place of the step's second operand.
  Contraction(const plan::Step& step, const plan::View& weights);

  const plan::Kernel* epilogue = nullptr;
  Dims axes;
  Instruction::Load a, b;
  std::optional<Instruction::Load> b_zero_point, b_scale;
  DType sum_type = DType::F32;
  Size batches = 1;  ///< Runs of rows, between which b or the epilogue's reductions change.
  Size groups = 1;   ///< Runs of columns, between which a changes.

  /// Append the instructions that give an element of an operand, and give the last's position.
  int read_a(std::vector<Instruction>& body) const;
  int read_b(std::vector<Instruction>& body) const;

  int column_axis() const { return static_cast<int>(epilogue->axes.size()) - 1; }
  Size rows() const { return product(std::span(axes).first(column_axis())); }
  Size columns() const { return axes[column_axis()]; }
  Size depth() const { return product(std::span(axes).subspan(column_axis() + 1)); }
};

/// A constant view, dense and row-major with its axes in `order`, and converted to `dtype`. Nothing
/// if the buffer is not constant.
std::optional<PackedConstant> repacked(const Problem& problem, const plan::View& view,
                                       const std::vector<int>& order, DType dtype);

/// A kernel that is a call to a function of `header`, with `epilogue` in scope.
class FusedProgram {
 public:
  FusedProgram(const std::string& entry, const std::string& header, const Code& body,
               LaunchBounds bounds, Parameters parameters, Epilogue epilogue, bool wide);

  /// Nothing if the indices are too narrow. The kernel writes `parts` partial results for each
  /// image; if that is 0, it finishes any reductions itself.
  std::optional<Launches> launches(const Bindings& sizes, int64_t blocks, int64_t parts,
                                   int shared_bytes) const;

 private:
  Parameters parameters_;
  Epilogue epilogue_;
  int threads_;
  bool wide_;
  std::shared_ptr<const Source> source_;
};

}  // namespace plumb::backend::cuda::codegen
