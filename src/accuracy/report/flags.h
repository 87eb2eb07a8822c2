#pragma once

#include <string>
#include <vector>

#include "plumb/options.h"
#include "report/json.h"

namespace plumb::accuracy {

/// The command-line arguments that ask for these options, the device aside.
std::vector<std::string> flags_of(const BuildOptions& options);

/// The keywords of Python's plumb.build that do what a trial's flags do.
report::Json keywords_of(const std::vector<std::string>& flags);
/// The same as Python source: node_precisions={"block*": "fp32"}.
std::string python_text(const std::vector<std::string>& flags);

/// The arguments as they would be typed in a shell.
std::string shell_text(const std::vector<std::string>& arguments);

}  // namespace plumb::accuracy
