#include "plumb/options.h"

#include <array>
#include <charconv>

#include "core/fail.h"

namespace plumb {
namespace {

constexpr std::array<std::string_view, 9> kPrecisionNames{
    "declared", "fp32", "tf32", "fp16", "bf16", "fp16x3", "bf16x3", "int8", "fp8"};

constexpr std::array<std::string_view, 4> kOverflowPolicyNames{"recover", "warn", "error", "off"};

bool is_separator(char c) { return c == ',' || c == ' ' || c == '\t' || c == '\n' || c == '\r'; }

/// A name may hold colons, so an entry ends at the first colon that a whole shape follows.
class ShapeParser {
 public:
  explicit ShapeParser(std::string_view text) : text_(text), rest_(text) {}

  Shapes parse() {
    Shapes shapes;
    while (skip_separators()) {
      const auto [name, shape] = entry();
      if (!shapes.emplace(name, shape).second) refuse(fmt::format("'{}' is given twice", name));
    }
    return shapes;
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    fail<UsageError>(
        "cannot read the shapes '{}': {}; write them as a:1x3x224x224,b:1x128 or as "
        "a:[1,3,224,224] b:[1,128]",
        text_.substr(0, 200), why);
  }

  bool skip_separators() {
    while (!rest_.empty() && is_separator(rest_.front())) rest_.remove_prefix(1);
    return !rest_.empty();
  }

  std::pair<std::string, Shape> entry() {
    const char quote = rest_.front();
    const bool quoted = quote == '\'' || quote == '"';
    const size_t name_end = quoted ? rest_.find(quote, 1) : 0;
    if (name_end == std::string_view::npos) refuse("a quote is not closed");
    for (size_t colon = rest_.find(':', name_end); colon != std::string_view::npos;
         colon = rest_.find(':', colon + 1)) {
      if (quoted && colon != name_end + 1) break;
      std::string_view after = rest_.substr(colon + 1);
      const auto shape = take_shape(after);
      if (!shape || colon == 0 || (!after.empty() && !is_separator(after.front()))) continue;
      std::string name(quoted ? rest_.substr(1, name_end - 1) : rest_.substr(0, colon));
      rest_ = after;
      return {std::move(name), *shape};
    }
    refuse(fmt::format("'{}' is not a name, a colon and whole numbers", rest_.substr(0, 80)));
  }

  static bool take(std::string_view& text, std::string_view token) {
    const bool found = text.starts_with(token);
    if (found) text.remove_prefix(token.size());
    return found;
  }

  static std::optional<Shape> take_shape(std::string_view& text) {
    if (take(text, "scalar") || take(text, "[]")) return Shape{};
    const bool bracketed = take(text, "[");
    const auto skip_spaces = [&] {
      while (bracketed && take(text, " ")) continue;
    };
    Shape shape;
    do {
      skip_spaces();
      int64_t extent = 0;
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), extent);
      if (error != std::errc() || extent < 0) return std::nullopt;
      shape.push_back(extent);
      text.remove_prefix(end - text.data());
      skip_spaces();
    } while (take(text, bracketed ? "," : "x"));
    return !bracketed || take(text, "]") ? std::optional(shape) : std::nullopt;
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

std::string_view to_string(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}

Precision parse_precision(std::string_view name) {
  for (size_t k = 0; k < kPrecisionNames.size(); ++k) {
    if (name == kPrecisionNames[k]) return static_cast<Precision>(k);
  }
  if (name == "auto") {
    fail<UsageError>(
        "the precision 'auto' is a search for a whole engine's precisions, which cannot be asked "
        "for here; build an engine with it first");
  }
  if (name == "int4")
    fail<UsageError>("int4 is a format of weights, not a precision; give --weights int4");
  fail<UsageError>(
      "unknown precision '{}'; choose declared, fp32, tf32, fp16, bf16, fp16x3, bf16x3, int8 or "
      "fp8",
      name);
}

NodePrecision parse_node_precision(std::string_view text) {
  const size_t split = text.find_last_of("=:");
  if (split == std::string_view::npos || split == 0)
    fail<UsageError>("'{}' is not a node's precision; write it as NODE=fp32", text);
  return {std::string(text.substr(0, split)), parse_precision(text.substr(split + 1))};
}

std::string_view to_string(OverflowPolicy policy) {
  return kOverflowPolicyNames.at(static_cast<size_t>(policy));
}

OverflowPolicy parse_overflow_policy(std::string_view name) {
  for (size_t k = 0; k < kOverflowPolicyNames.size(); ++k) {
    if (name == kOverflowPolicyNames[k]) return static_cast<OverflowPolicy>(k);
  }
  fail<UsageError>("unknown overflow policy '{}'; choose recover, warn, error or off", name);
}

Shapes parse_shapes(std::string_view text) { return ShapeParser(text).parse(); }

}  // namespace plumb
