#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/fail.h"
#include "core/file.h"
#include "io/npy.h"
#include "plumb/io.h"
#include "plumb/metric.h"

namespace plumb {
namespace {

std::vector<double> numbers_in_text(std::string_view text, const std::string& path) {
  constexpr std::string_view kBetween = " \t\r\n,[]", kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<double> numbers;
  for (size_t at = text.find_first_not_of(kBetween); at != text.npos;) {
    const std::string_view word = text.substr(at, text.find_first_of(kBetween, at) - at);
    const auto [end, error] =
        std::from_chars(word.data(), word.data() + word.size(), numbers.emplace_back());
    if (error != std::errc() || end != word.data() + word.size()) {
      fail<FileError>("label {} of '{}' is '{}', but must be the number of a class", numbers.size(),
                      path, word.substr(0, 40));
    }
    at = text.find_first_not_of(kBetween, at + word.size());
  }
  return numbers;
}

std::vector<double> numbers_in_array(const std::string& path) {
  const std::vector<Tensors> sets = read_tensors(path);
  if (sets.size() != 1 || sets.front().size() != 1)
    fail<FileError>("'{}' must hold just one array, of labels", path);
  const Tensor numbers = sets.front().begin()->second.to(DType::F64);
  return {numbers.values<double>().begin(), numbers.values<double>().end()};
}

}  // namespace

std::vector<int64_t> read_labels(const std::string& path) {
  const Bytes file = map_file(path);
  const bool is_array = io::is_npy(file.text()) || path.ends_with(".npz");
  std::vector<int64_t> labels;
  for (const double x : is_array ? numbers_in_array(path) : numbers_in_text(file.text(), path)) {
    if (x != std::trunc(x) || std::abs(x) > 0x1p53) {
      fail<FileError>("label {} of '{}' is {}, but must be the number of a class",
                      labels.size() + 1, path, x);
    }
    labels.push_back(static_cast<int64_t>(x));
  }
  if (labels.empty()) fail<FileError>("'{}' holds no labels", path);
  return labels;
}

}  // namespace plumb
