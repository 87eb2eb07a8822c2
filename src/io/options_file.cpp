#include "plumb/options_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "core/file.h"
#include "core/text.h"
#include "io/polygraphy.h"
#include "plumb/io.h"

namespace plumb {
namespace {

/// In a mapping of node precisions the last match wins, so the file's order matters.
using OrderedJson = nlohmann::ordered_json;

std::string text_of(const OrderedJson& value, std::string_view role) {
  if (!value.is_string())
    fail<FileError>("{} is a JSON {}, but must be a string", role, value.type_name());
  return value.get<std::string>();
}

void add_node_precisions(const OrderedJson& pins, BuildOptions& options) {
  if (!pins.is_object())
    fail<FileError>(R"("node_precisions" must map globs to types, as in {{"block*": "fp32"}})");
  for (const auto& [glob, precision] : pins.get_ref<const OrderedJson::object_t&>()) {
    std::erase_if(options.node_precisions,
                  [&nodes = glob](const NodePrecision& pin) { return pin.nodes == nodes; });
    options.node_precisions.push_back(
        {glob, parse_precision(text_of(precision, fmt::format("the precision of '{}'", glob)))});
  }
}

void add_switches(const OrderedJson& switches, BuildOptions& options) {
  if (!switches.is_array()) fail<FileError>(R"("disable" must be a list of names)");
  for (const OrderedJson& item : switches) {
    const std::string name = text_of(item, R"(an item of "disable")");
    if (std::ranges::count(options.disable, name) == 0) options.disable.push_back(name);
  }
}

void apply_option(const std::string& key, const OrderedJson& value, BuildOptions& options) {
  if (key == "precision") {
    options.precision = parse_precision(text_of(value, R"("precision")"));
  } else if (key == "node_precisions") {
    add_node_precisions(value, options);
  } else if (key == "disable") {
    add_switches(value, options);
  } else if (key == "overflow") {
    options.overflow = parse_overflow_policy(text_of(value, R"("overflow")"));
  } else if (key == "fusion") {
    if (!value.is_boolean()) fail<FileError>(R"("fusion" must be true or false)");
    options.fusion = value.get<bool>();
  } else {
    const std::vector<std::string> keys{"precision", "node_precisions", "disable", "fusion",
                                        "overflow"};
    fail<FileError>("it has the key '{}', but only these are options: {}{}", key, join(keys, ", "),
                    suggestion(key, keys));
  }
}

}  // namespace

BuildOptions read_options(const std::string& path, BuildOptions base) {
  const Bytes bytes = map_file(path);
  try {
    const OrderedJson document = OrderedJson::parse(io::json_in_utf8(bytes.text()));
    if (!document.is_object()) fail<FileError>("it must hold one JSON object");
    for (const auto& [key, value] : document.get_ref<const OrderedJson::object_t&>())
      apply_option(key, value, base);
  } catch (const OrderedJson::exception& error) {
    fail<FileError>(
        "cannot read options from '{}': it is not JSON, such as 'explain --save-cure' "
        "writes: {}",
        path, error.what());
  } catch (const Error& error) {
    fail<FileError>("cannot read options from '{}': {}", path, error.what());
  }
  return base;
}

void write_options(const std::string& path, const BuildOptions& options) {
  OrderedJson pins = OrderedJson::object();
  for (const NodePrecision& pin : options.node_precisions) {
    pins.erase(pin.nodes);
    pins[pin.nodes] = to_string(pin.precision);
  }
  OrderedJson document{{"precision", to_string(options.precision)}};
  if (!pins.empty()) document["node_precisions"] = pins;
  if (!options.disable.empty()) document["disable"] = options.disable;
  if (!options.fusion) document["fusion"] = false;
  if (options.overflow != OverflowPolicy::Recover)
    document["overflow"] = to_string(options.overflow);
  try {
    write_text(path, document.dump(2) + '\n');
  } catch (const OrderedJson::exception&) {
    fail<FileError>("cannot write '{}': a node's name is not UTF-8, which JSON needs", path);
  }
}

}  // namespace plumb
