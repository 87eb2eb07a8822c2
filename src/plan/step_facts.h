#pragma once

#include <functional>
#include <string_view>

#include "plan/step.h"

namespace plumb::plan {

/// The step's kernel or epilogue, if it has one.
const Kernel* kernel_of(const Step& step);
/// That, after the prologue's if there is one.
std::vector<const Kernel*> kernels_of(const Step& step);
/// Null unless it is a Conv that has one.
const Prologue* prologue_of(const Step& step);
/// Whether the buffer is the x that the step's prologue makes, and so holds no result.
bool is_scratch(const Step& step, BufferId buffer);

/// Fills in Step::reads and Step::writes from its work.
void list_buffers(Step& step);

/// The ids of the symbols that running the segment depends on, sorted.
std::vector<int> symbols_of(const Segment& segment, const std::vector<Buffer>& buffers);
std::vector<int> symbols_of(const Step& step, const std::vector<Buffer>& buffers);

/// "conv", "reduction".
std::string_view kind_of(const Step& step);

/// Of a product, the type of its right operand; of another step, its precision.
DType narrowest_operand(const Step& step, const std::vector<Buffer>& buffers);

/// Of matrix work only.
double count_flops(const Step& step, const Bindings& sizes);
/// Read and written, each element once.
double count_bytes(const Step& step, const std::vector<Buffer>& buffers, const Bindings& sizes);

/// Whether the step's F32 operands may be rounded to TF32.
bool allows_tf32(const Step& step);

}  // namespace plumb::plan
