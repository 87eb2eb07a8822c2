#pragma once

#include <string>
#include <vector>

namespace plumb::report {

/// Text in aligned columns. Cells may hold names from a model: they are made printable.
class Table {
 public:
  /// A title that starts with '>' makes its column right-aligned. Where every title is empty
  /// otherwise, there is no header line.
  explicit Table(std::vector<std::string> titles);

  void add(const std::vector<std::string>& cells);
  bool empty() const { return rows_.empty(); }

  /// Each line is indented by two spaces and ends in a newline.
  std::string text() const;

 private:
  std::vector<std::string> titles_;
  std::vector<bool> right_aligned_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace plumb::report
