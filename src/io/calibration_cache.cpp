#include "plumb/calibration_cache.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <sstream>

#include "core/fail.h"
#include "core/file.h"

namespace plumb {
namespace {

constexpr double kLargestInt8Code = 127;

std::optional<float> cached_scale(std::string_view hex) {
  uint32_t bits = 0;
  const auto [end, error] = std::from_chars(hex.data(), hex.data() + hex.size(), bits, 16);
  const auto scale = std::bit_cast<float>(bits);
  const bool valid = error == std::errc() && end == hex.data() + hex.size();
  // The bits of any usable scale but 0 take 8 digits, so fewer are a line that was cut short.
  const bool whole = bits == 0 || hex.size() == 8;
  return valid && whole && std::isfinite(scale) && scale >= 0 ? std::optional(scale) : std::nullopt;
}

}  // namespace

QuantizationRanges parse_calibration_cache(const std::string& text, std::string_view origin) {
  std::istringstream lines(text);
  std::string line;
  if (!std::getline(lines, line) || line.find("TRT-") == std::string::npos) {
    fail<FileError>("{} does not begin as a calibration cache does, with 'TRT-'", origin);
  }
  QuantizationRanges ranges;
  for (int number = 2; std::getline(lines, line); ++number) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) continue;
    const size_t split = line.rfind(": ");
    const auto scale =
        split == std::string::npos ? std::nullopt : cached_scale(line.substr(split + 2));
    if (!scale) {
      fail<FileError>("line {} of {} is '{}', not a name and a scale like 'x: 3c010a14'", number,
                      origin, line.substr(0, 200));
    }
    ranges[line.substr(0, split)] = {-*scale * kLargestInt8Code, *scale * kLargestInt8Code};
  }
  return ranges;
}

QuantizationRanges read_calibration_cache(const std::string& path) {
  return parse_calibration_cache(std::string(map_file(path).text()), "'" + path + "'");
}

std::string format_calibration_cache(const QuantizationRanges& ranges, std::string_view algorithm) {
  std::string text = fmt::format("TRT-100000-{}\n", algorithm);
  for (const auto& [name, range] : ranges) {
    const double magnitude = std::max(std::abs(range.low), std::abs(range.high));
    const auto scale = static_cast<float>(magnitude / kLargestInt8Code);
    text += fmt::format("{}: {:08x}\n", name, std::bit_cast<uint32_t>(scale));
  }
  return text;
}

}  // namespace plumb
