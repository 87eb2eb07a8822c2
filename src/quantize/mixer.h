#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "quantize/encoder.h"

namespace plumb::quantization {

/// The ways to quantise a layer.
enum class Format : uint8_t { Int8, Fp8, Int8Weights, Int4Weights };

/// "int8", "fp8", "int8 weights" or "int4 weights".
std::string_view name_of(Format format);

inline bool has_input_codes(Format format) {
  return format == Format::Int8 || format == Format::Fp8;
}

/// By group of layers: its format, or nothing for floats.
using Mix = std::vector<std::optional<Format>>;

/// Calibrates a model once, and then quantises it in any mix of formats. Layers that read the same
/// tensor, such as attention's three projections, form a group and share a format.
class Mixer {
 public:
  /// `inputs` is read only if one of the `formats` has input codes.
  Mixer(Model model, const BuildOptions& build, const std::vector<Format>& formats,
        int64_t block_size, const InputStream& inputs, const Monitor& monitor);
  Mixer(const Mixer&) = delete;
  Mixer& operator=(const Mixer&) = delete;

  /// The labels of each group's layers.
  const std::vector<std::vector<std::string>>& groups() const { return groups_; }
  /// As Quantization::skipped.
  const std::map<std::string, std::string>& skipped() const { return skipped_; }

  Quantization quantize(const Mix& mix, const Monitor& monitor);

 private:
  const model::Model& source() const { return *model_.source(); }
  void find_groups();

  Model model_;
  BuildOptions build_;
  std::map<Format, std::vector<Layer>> layers_;
  std::map<std::string, std::string> skipped_;
  Calibration calibration_;
  Encoder encoder_;
  std::vector<std::vector<std::string>> groups_;
  std::map<std::string, size_t> group_of_input_;
};

}  // namespace plumb::quantization
