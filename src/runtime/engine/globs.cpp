#include "runtime/engine/globs.h"

#include <algorithm>

#include "core/text.h"

namespace plumb::runtime {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// The label, then the label with a star for its last number, for its last two, and so on; then
/// with a star for just one of its numbers.
Globs with_starred_numbers(const std::string& label) {
  Globs from_the_end{label};
  Globs singly;
  for (size_t last = label.find_last_of(kDigits); last != std::string::npos;) {
    const size_t first = label.find_last_not_of(kDigits, last) + 1;
    from_the_end.push_back(std::string(from_the_end.back()).replace(first, last + 1 - first, "*"));
    singly.push_back(std::string(label).replace(first, last + 1 - first, "*"));
    last = first == 0 ? std::string::npos : label.find_last_of(kDigits, first - 1);
  }
  from_the_end.insert(from_the_end.end(), singly.begin(), singly.end());
  return from_the_end;
}

/// Globs that match the label, the narrowest first.
Globs generalisations(const std::string& label) {
  Globs globs;
  for (const std::string& glob : with_starred_numbers(label)) {
    globs.push_back(glob);
    for (size_t end = glob.size(); end-- > 0;) {
      if (glob[end] == '/' || glob[end] == '.' || glob[end] == '_')
        globs.push_back(glob.substr(0, end + 1) + '*');
    }
  }
  globs.emplace_back("*");
  return globs;
}

}  // namespace

Globs covering_globs(const std::vector<std::string>& labels, const std::vector<bool>& chosen,
                     const std::vector<bool>& allowed) {
  std::vector<std::string_view> uncovered;
  std::vector<std::string_view> others;
  for (size_t k = 0; k < labels.size(); ++k) {
    if (chosen[k]) {
      uncovered.push_back(labels[k]);
    } else if (allowed.empty() || !allowed[k]) {
      others.push_back(labels[k]);
    }
  }

  Globs cover;
  while (!uncovered.empty()) {
    std::string best(uncovered.front());
    int64_t most = 1;
    for (const std::string& glob : generalisations(best)) {
      const auto matches = [&](std::string_view label) { return glob_match(glob, label); };
      const int64_t count = std::ranges::count_if(uncovered, matches);
      if (count <= most || std::ranges::any_of(others, matches)) continue;
      best = glob;
      most = count;
    }
    uncovered.erase(uncovered.begin());
    std::erase_if(uncovered, [&](std::string_view label) { return glob_match(best, label); });
    cover.push_back(std::move(best));
  }
  return cover;
}

}  // namespace plumb::runtime
