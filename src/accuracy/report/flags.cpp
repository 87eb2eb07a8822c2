#include "accuracy/report/flags.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "report/format.h"

namespace plumb::accuracy {
namespace {

std::string quoted(const std::string& argument) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("-_./:=@,+").find(c) != std::string_view::npos;
  };
  if (!argument.empty() && std::ranges::all_of(argument, plain)) return argument;
  std::string text = "'";
  for (const char c : argument) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text + "'";
}

/// What a trial's flags change.
struct Changes {
  std::string precision;
  std::vector<std::pair<std::string, std::string>> node_precisions;
  std::vector<std::string> disable;
  bool fusion = true;

  explicit Changes(const std::vector<std::string>& flags) {
    for (size_t i = 0; i < flags.size(); ++i) {
      if (flags[i] == "--no-fusion") {
        fusion = false;
        continue;
      }
      const std::string &flag = flags[i], &value = flags.at(++i);
      const size_t split = value.rfind('=');
      if (flag == "--precision") precision = value;
      if (flag == "--disable") disable.push_back(value);
      if (flag == "--node-precision")
        node_precisions.emplace_back(value.substr(0, split), value.substr(split + 1));
    }
  }
};

std::string python_string(const std::string& text) {
  std::string escaped = "\"";
  for (const unsigned char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c < ' ' ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  }
  return escaped + '"';
}

}  // namespace

std::vector<std::string> flags_of(const BuildOptions& options) {
  std::vector<std::string> flags;
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) flags.insert(flags.end(), {flag, value});
  };
  add("--as-gpu", options.as_gpu);
  if (options.precision != Precision::Declared)
    add("--precision", std::string(to_string(options.precision)));
  for (const NodePrecision& pin : options.node_precisions)
    add("--node-precision", pin.nodes + "=" + std::string(to_string(pin.precision)));
  add("--min-shapes", report::shapes_text(options.min_shapes));
  add("--opt-shapes", report::shapes_text(options.opt_shapes));
  add("--max-shapes", report::shapes_text(options.max_shapes));
  if (options.overflow != OverflowPolicy::Recover)
    add("--overflow", std::string(to_string(options.overflow)));
  if (!options.fusion) flags.emplace_back("--no-fusion");
  for (const std::string& pattern : options.disable) add("--disable", pattern);
  return flags;
}

report::Json keywords_of(const std::vector<std::string>& flags) {
  using report::Json;
  const Changes changes(flags);
  Json::Object keywords;
  if (!changes.precision.empty()) keywords.emplace_back("precision", changes.precision);
  if (const auto& pins = changes.node_precisions; !pins.empty())
    keywords.emplace_back("node_precisions", Json::Object(pins.begin(), pins.end()));
  if (!changes.disable.empty()) keywords.emplace_back("disable", changes.disable);
  if (!changes.fusion) keywords.emplace_back("fusion", false);
  return keywords;
}

std::string python_text(const std::vector<std::string>& flags) {
  const Changes changes(flags);
  std::vector<std::string> keywords, pins, switches;
  for (const auto& [nodes, precision] : changes.node_precisions)
    pins.push_back(python_string(nodes) + ": " + python_string(precision));
  std::ranges::transform(changes.disable, std::back_inserter(switches), python_string);
  if (!changes.precision.empty())
    keywords.push_back("precision=" + python_string(changes.precision));
  if (!pins.empty()) keywords.push_back("node_precisions={" + join(pins, ", ") + "}");
  if (!switches.empty()) keywords.push_back("disable=[" + join(switches, ", ") + "]");
  if (!changes.fusion) keywords.emplace_back("fusion=False");
  return join(keywords, ", ");
}

std::string shell_text(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  std::ranges::transform(arguments, std::back_inserter(words), quoted);
  return join(words, " ");
}

}  // namespace plumb::accuracy
