#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plumb/inspection.h"
#include "report/json.h"

namespace plumb::report {

/// with_prefix(2.5e9, "B/s") is "2.5 GB/s".
std::string with_prefix(double value, std::string_view unit);

/// "a, b, c and 12 more".
std::string brief_list(const std::vector<std::string>& names);

/// "a:1x3x224x224,b:1x128", as the shape flags take it.
std::string shapes_text(const Shapes& shapes);

/// As `--precision` and `--weights` name it.
std::string precision_text(const KernelInfo& kernel);
Json::Object fields_of(const KernelInfo& kernel);

}  // namespace plumb::report
