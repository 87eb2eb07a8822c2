#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plumb {

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// Matches `*` and `?`; every other character stands for itself.
bool glob_match(std::string_view pattern, std::string_view text);

/// The text with control characters (but newline and tab) and invalid UTF-8 written as \xNN.
std::string printable(std::string_view text);

/// "; did you mean 'x'?" for the candidate nearest to `word`, or nothing if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace plumb
