#include "report/format.h"

#include <fmt/core.h>

#include <array>

#include "core/text.h"
#include "plumb/report.h"

namespace plumb {

std::string for_terminal(std::string_view text) { return printable(text); }

std::string shape_text(const TensorInfo& info) {
  if (info.shape.empty()) return "scalar";
  std::vector<std::string> dims;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    const std::string name = axis < info.dim_names.size() ? info.dim_names[axis] : "";
    if (info.shape[axis] >= 0) {
      dims.push_back(std::to_string(info.shape[axis]));
    } else if (name.size() <= 1) {
      dims.push_back(name.empty() ? "?" : name);
    } else {
      dims.push_back("(" + name + ")");
    }
  }
  return join(dims, "x");
}

namespace report {

std::string with_prefix(double value, std::string_view unit) {
  constexpr std::array kPrefixes{"", "k", "M", "G", "T", "P"};
  size_t step = 0;
  for (; value >= 999.5 && step + 1 < kPrefixes.size(); ++step) value /= 1000;
  return fmt::format("{:.3g} {}{}", value, kPrefixes[step], unit);
}

std::string brief_list(const std::vector<std::string>& names) {
  constexpr size_t kShown = 3;
  if (names.size() <= kShown + 1) return join(names, ", ");
  return fmt::format("{} and {} more", join({names.begin(), names.begin() + kShown}, ", "),
                     names.size() - kShown);
}

std::string shapes_text(const Shapes& shapes) {
  std::vector<std::string> parts;
  for (const auto& [name, shape] : shapes) parts.push_back(name + ":" + to_string(shape));
  return join(parts, ",");
}

std::string precision_text(const KernelInfo& kernel) {
  const DType type = kernel.precision;
  if (is_float(type) && bit_size(type) == 8) return "fp8";
  return std::string(to_string(type == DType::U4 ? DType::I4 : type));
}

Json::Object fields_of(const KernelInfo& kernel) {
  return {{"name", kernel.name},       {"kind", kernel.kind},
          {"sources", kernel.sources}, {"precision", precision_text(kernel)},
          {"tactic", kernel.tactic},   {"flops", kernel.flops},
          {"bytes", kernel.bytes}};
}

}  // namespace report
}  // namespace plumb
