#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plumb/bench.h"
#include "plumb/context.h"
#include "plumb/doctor.h"
#include "plumb/inspection.h"

// Results as the command line prints them: to_text for people, ending in a newline, and to_json as
// one object. JSON has no infinity or NaN: they become the largest double, and null.
namespace plumb {

/// The text with control characters and invalid UTF-8 escaped. Messages quote names from models, so
/// pass them through this before they reach a terminal.
PLUMB_API std::string for_terminal(std::string_view text);

/// "Nx3x224x224".
PLUMB_API std::string shape_text(const TensorInfo& info);

PLUMB_API std::string to_text(const Inspection& inspection, const BuildOptions& options);
PLUMB_API std::string to_json(const Inspection& inspection, const BuildOptions& options);

PLUMB_API std::string to_text(const BenchResult& result);
PLUMB_API std::string to_json(const BenchResult& result);

PLUMB_API std::string to_text(const std::vector<Finding>& findings);
PLUMB_API std::string to_json(const std::vector<Finding>& findings);

/// One output or tapped tensor of a run, in brief.
struct TensorSummary {
  std::string name;
  std::optional<TensorInfo> info;   ///< Absent where only statistics were kept.
  std::optional<TapOrigin> origin;  ///< Absent for an output.
  TapStatistics statistics;
};
PLUMB_API TensorSummary summarize(const std::string& name, const Tensor& tensor);

/// Takes a list for each iteration.
PLUMB_API std::string to_text(const std::vector<std::vector<TensorSummary>>& runs);
PLUMB_API std::string to_json(const std::vector<std::vector<TensorSummary>>& runs);

/// Every element. The JSON is trtexec's: an array of {name, dimensions, values}.
PLUMB_API std::string to_text(const Tensors& tensors);
PLUMB_API std::string to_json(const Tensors& tensors);

/// "stored", "fused" or "recomputed".
PLUMB_API std::string_view to_string(TapOrigin origin);

}  // namespace plumb
