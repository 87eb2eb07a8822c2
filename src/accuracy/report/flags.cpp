#include "accuracy/report/flags.h"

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

}  // namespace

std::vector<std::string> flags_of(const BuildOptions& options) {
  std::vector<std::string> flags;
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) flags.insert(flags.end(), {flag, value});
  };
  if (options.precision != Precision::Declared)
    add("--precision", std::string(to_string(options.precision)));
  for (const NodePrecision& pin : options.node_precisions)
    add("--node-precision", pin.nodes + "=" + std::string(to_string(pin.precision)));
  add("--min-shapes", report::shapes_text(options.min_shapes));
  add("--opt-shapes", report::shapes_text(options.opt_shapes));
  add("--max-shapes", report::shapes_text(options.max_shapes));
  if (!options.fusion) flags.emplace_back("--no-fusion");
  for (const std::string& pattern : options.disable) add("--disable", pattern);
  return flags;
}

std::string shell_text(const std::vector<std::string>& arguments) {
  std::vector<std::string> words;
  std::ranges::transform(arguments, std::back_inserter(words), quoted);
  return join(words, " ");
}

}  // namespace plumb::accuracy
