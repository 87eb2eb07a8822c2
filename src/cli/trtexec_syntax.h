#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/console.h"
#include "plumb/model.h"
#include "plumb/options.h"

// The values that trtexec's flags take. Everything here throws UsageError.
namespace plumb::cli::trtexec {

/// Notes a flag that only tunes TensorRT, and refuses any other with advice.
void judge_other_flag(const std::string& argument, Console& console);

/// "a:1x3,b*:1x8". A name with a `*` stands for each matching input that can have that shape and is
/// not named in full.
Shapes input_shapes(const std::string& text, const std::vector<TensorInfo>& inputs);

/// "a:fp32,*:fp16". The entry for "*" is the default wherever it stands.
std::vector<NodePrecision> layer_precisions(const std::string& text);

/// "fp16:chw,int32:chw": one entry for all of `tensors`, or one for each in order.
std::map<std::string, DType> io_types(const std::string& flag, const std::string& text,
                                      const std::vector<TensorInfo>& tensors);

/// "90,95,99".
std::vector<double> percentages(const std::string& text);

}  // namespace plumb::cli::trtexec
