#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "plumb/dtype.h"

namespace plumb::backend::cuda::codegen {

/// Source text, written a line at a time.
class Code {
 public:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    append(fmt::vformat(format, fmt::make_format_args(args...)));
  }

  /// A line that opens a block.
  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    const std::string head = fmt::vformat(format, fmt::make_format_args(args...));
    append(head.empty() ? "{" : head + " {");
    ++depth_;
  }

  void close(std::string_view after = "");
  /// Any number of whole lines.
  void append(std::string_view lines);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  int depth_ = 0;
};

/// The type's name in prelude.cuh.
std::string_view type_name(DType type);

}  // namespace plumb::backend::cuda::codegen
