#pragma once

#include "accuracy/check/subject.h"

namespace plumb::accuracy {

using RunVisitor = std::function<void(const Run& run)>;

/// Runs each of the options' cases and, if the engine keeps state, calls in a row on one context.
/// The inputs of such a step hold the state that the engine had before it, so it is judged by
/// itself, and the state that it leaves is among its outputs. Gives what for_each_case() does.
std::vector<Shapes> for_each_run(const Engine& engine, const CheckOptions& options,
                                 const Monitor& monitor, const RunVisitor& visit);

}  // namespace plumb::accuracy
