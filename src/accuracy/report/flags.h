#pragma once

#include <string>
#include <vector>

#include "plumb/options.h"

namespace plumb::accuracy {

/// The command-line arguments that ask for these options, the device aside.
std::vector<std::string> flags_of(const BuildOptions& options);

/// The arguments as they would be typed in a shell.
std::string shell_text(const std::vector<std::string>& arguments);

}  // namespace plumb::accuracy
