#pragma once

#include <string>

#include "plumb/options.h"

// Build options in a JSON file, such as the cure that `explain` finds. The keys are "precision",
// "node_precisions", "disable" and "fusion", and each may be left out.
namespace plumb {

/// `base` with the file's options on top: its precision replaces that of `base`, and its lists are
/// added to those of `base`. Throws FileError, with the path and the cause.
PLUMB_API BuildOptions read_options(const std::string& path, BuildOptions base = {});

/// Writes those four of the options, atomically.
PLUMB_API void write_options(const std::string& path, const BuildOptions& options);

}  // namespace plumb
