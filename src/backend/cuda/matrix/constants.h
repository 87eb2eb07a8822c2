#pragma once

#include <fmt/core.h>

#include <bit>
#include <string>
#include <vector>

#include "backend/cuda/tactic.h"
#include "core/text.h"

/// How numbers reach a matrix kernel: in its text, or as arguments.
namespace plumb::backend::cuda::matrix {

template <class Item>
std::string listed(int64_t count, Item item) {
  std::vector<std::string> items;
  items.reserve(count);
  for (int64_t i = 0; i < count; ++i) items.push_back(item(i));
  return join(items, ", ");
}

class Constants {
 public:
  void add(std::string_view name, int64_t value) {
    text_ += fmt::format("[[maybe_unused]] constexpr int k{} = {};\n", name, value);
  }
  void flag(std::string_view name, bool value) {
    text_ += fmt::format("[[maybe_unused]] constexpr bool k{} = {};\n", name, value);
  }
  void list(std::string_view name, const Shape& values, const char* qualifier = "constexpr") {
    text_ +=
        fmt::format("[[maybe_unused]] {} int k{}[] = {{{}}};\n", qualifier, name,
                    listed(std::ssize(values), [&](auto i) { return std::to_string(values[i]); }));
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

/// Appends the three words of divisor.cuh's Divisor.
inline void add_divisor(uint64_t value, std::vector<Argument>& to) {
  const uint64_t shift = std::bit_width(value - 1);
  const uint64_t magic = ((uint64_t{1} << (31 + shift)) + value - 1) / value;
  for (const uint64_t word : {value, magic, shift}) to.emplace_back(static_cast<int32_t>(word));
}

}  // namespace plumb::backend::cuda::matrix
