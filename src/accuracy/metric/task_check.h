#pragma once

#include "plumb/accuracy.h"

/// What check() and explain() do when CheckOptions::metric is given.
namespace plumb::accuracy {

CheckResult check_task(const Engine& engine, const CheckOptions& options, const Monitor& monitor);
Explanation explain_task(const Engine& engine, const ExplainOptions& options,
                         const Monitor& monitor);

}  // namespace plumb::accuracy
