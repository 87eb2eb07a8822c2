#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plumb/model.h"

namespace plumb {

struct KernelInfo {
  std::string name;
  std::string kind;  ///< conv, matmul, attention, elementwise, reduction, top_k and so on.
  std::vector<std::string> sources;  ///< The source nodes that it computes.
  DType precision = DType::F32;      ///< Its operands' type.
  std::string tactic;
  double flops = 0;
  double bytes = 0;  ///< Read and written, each element counted once.
};

struct RewriteInfo {
  std::string id;  ///< What BuildOptions::disable takes to switch off this one alone.
  std::string rule;
  std::vector<std::string> sources;
  bool exact = true;  ///< False if it may change rounding.
  std::string detail;
};

struct Inspection {
  std::string device;  ///< "cuda:0 (NVIDIA H100 80GB HBM3)".
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  Shapes shapes;  ///< What the tactics and the figures are for.
  std::vector<KernelInfo> kernels;
  std::vector<RewriteInfo> rewrites;
  /// What the plan assumes of the inputs. Others run too, after one more compilation.
  std::vector<std::string> assumptions;
  uint64_t weight_bytes = 0;
  uint64_t arena_bytes = 0;
  uint64_t workspace_bytes = 0;
  std::vector<TensorInfo> optional_inputs;
  Metadata metadata;
  ModelProperties properties;
};

}  // namespace plumb
