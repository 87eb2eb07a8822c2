#include "plumb/calibration_cache.h"

#include "bindings.h"

namespace plumb::python {
namespace {

using RangePairs = std::map<std::string, std::pair<double, double>>;

RangePairs parse_cache(const std::string& text) {
  RangePairs pairs;
  for (const auto& [name, range] : parse_calibration_cache(text, "the calibrator's cache")) {
    pairs[name] = {range.low, range.high};
  }
  return pairs;
}

std::string format_cache(const RangePairs& pairs, std::string_view algorithm) {
  QuantizationRanges ranges;
  for (const auto& [name, ends] : pairs) ranges[name] = {ends.first, ends.second};
  return format_calibration_cache(ranges, algorithm);
}

}  // namespace

void bind_calibration_caches(nb::module_& module) {
  module.def("parse_calibration_cache", &parse_cache);
  module.def("format_calibration_cache", &format_cache);
}

}  // namespace plumb::python
