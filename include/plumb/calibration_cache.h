#pragma once

#include <map>
#include <string>
#include <string_view>

#include "plumb/quantize.h"

// TensorRT's calibration caches: a heading, then a line "name: 3c010a14" for each tensor. The
// number is the bits of a float, the tensor's largest magnitude divided by 127.
namespace plumb {

using QuantizationRanges = std::map<std::string, QuantizationRange>;

/// Each range is symmetric about 0. Throws FileError, which names `origin`.
PLUMB_API QuantizationRanges parse_calibration_cache(const std::string& text,
                                                     std::string_view origin);
PLUMB_API QuantizationRanges read_calibration_cache(const std::string& path);

/// `algorithm` ends the heading, as in "EntropyCalibration2".
PLUMB_API std::string format_calibration_cache(const QuantizationRanges& ranges,
                                               std::string_view algorithm);

}  // namespace plumb
