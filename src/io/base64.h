#pragma once

#include <string>
#include <string_view>

namespace plumb::io {

std::string to_base64(std::string_view bytes);

/// Skips white space. Throws FileError.
std::string from_base64(std::string_view text);

}  // namespace plumb::io
