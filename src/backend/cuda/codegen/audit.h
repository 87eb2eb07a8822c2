#pragma once

#include "backend/cuda/tactic.h"

/// The overflow watch for a library's kernel, which rounds to fp16 out of our sight: a second
/// kernel that reads what the first has stored.
namespace plumb::backend::cuda::codegen {

/// Whether the audit can tell this epilogue's overflows from the infinities that it adds.
bool can_audit(const plan::PlainEpilogue& epilogue, const std::vector<plan::Buffer>& buffers);

/// `epilogue.output` covers an fp16 buffer. Nothing is launched if that is empty.
Launches audit(const Problem& problem, const plan::PlainEpilogue& epilogue, const Bindings& sizes);

}  // namespace plumb::backend::cuda::codegen
