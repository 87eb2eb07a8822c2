#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace plumb::model {

/// If the file is one of those that people mistake for ONNX, what it is and what to do about it, as
/// the rest of a sentence: "is a PyTorch checkpoint; export it with torch.onnx.export".
std::optional<std::string> identify(std::string_view file);

}  // namespace plumb::model
