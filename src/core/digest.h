#pragma once

#include <string>
#include <string_view>

namespace plumb {

/// 128 bits in hexadecimal, to stand for a long text in a cache key.
std::string digest(std::string_view text);

}  // namespace plumb
