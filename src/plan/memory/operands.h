#pragma once

#include "plan/memory/storage.h"
#include "plan/program.h"

namespace plumb::plan {

/// Arranges the operands and results of the steps that are not generated, as step.h promises them.
class Operands {
 public:
  /// The copies that have to run before the step are added to `copies`.
  Operands(Storages& storages, const Layouts& layouts, const Precisions& precisions,
           const rewrite::Target& target, rewrite::Journal& journal, std::vector<Write>& copies)
      : storages_(storages),
        layouts_(layouts),
        precisions_(precisions),
        target_(target),
        journal_(journal),
        copies_(copies) {}

  /// For a Conv or MatMul, all but the epilogue; for a sealed node, the whole work.
  Step step(const ir::Node& node);
  /// All but the regions.
  HostStep host_step(const ir::Node& node);

 private:
  Conv conv(const ir::Node& node);
  MatMul matmul(const ir::Node& node);
  Attention attention(const ir::Node& node);
  Recurrent recurrent(const ir::Node& node);

  /// Dense, or if `takes_strides` perhaps a part of what is.
  View channels_last(const ir::Value& value, DType dtype, bool takes_strides = false);
  /// A convolution's input, channels-last. It need not be dense, and may lack channels that are
  /// zero.
  View pixels(const ir::Node& conv, DType dtype);
  View filters(const ir::Node& conv, DType dtype);
  View matrix(const ir::Value& value, DType dtype, bool rows_merge);
  View codes(const ir::Value& value, int summed_axis, bool rows_merge);
  WeightScales weight_scales(const ir::Node& node);
  BufferId whole(const ir::Value& value, DType dtype, bool takes_constants = true);
  BufferId result(const ir::Value& value, DType dtype);
  bool is_aligned(const View& view, size_t contiguous, DType dtype) const;

  Storages& storages_;
  const Layouts& layouts_;
  const Precisions& precisions_;
  const rewrite::Target& target_;
  rewrite::Journal& journal_;
  std::vector<Write>& copies_;
};

/// Merges the axes of a product's epilogue as Operands has merged those of its operands.
void fit_epilogue(MatMul& product, Kernel epilogue);

}  // namespace plumb::plan
