#pragma once

#include <optional>

#include "accuracy/explain/trace.h"

namespace plumb::accuracy {

struct Finding {
  Diagnosis diagnosis;
  size_t kernel = 0;
  bool is_fault = false;
};

/// The first kernel that is further from the reference than rounding explains. Without one, the
/// largest contribution, which is a fault if the outputs have one. Contributions must be measured.
Finding find_fault(const Trace& trace);

/// Why a kernel that keeps to its floor matters to the outputs: plain rounding, or a later node
/// that magnifies it.
Diagnosis diagnose_rounding(const Trace& trace, size_t kernel);

enum class Reach : uint8_t {
  Narrowed,  ///< Only tensors that were stored in fp16, or that a product reads.
  All,
};

/// The nodes that give or read a tensor too large for fp16, masks aside.
std::vector<std::string> nodes_too_large_for_fp16(const Trace& trace, Reach reach);

}  // namespace plumb::accuracy
