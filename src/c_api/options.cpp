#include <algorithm>
#include <charconv>

#include "c_api/handles.h"
#include "core/text.h"
#include "plumb/state.h"

namespace plumb::c_api {
namespace {

using Text = const std::string&;

template <class Number>
Number number_from(Text text) {
  Number value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || !(static_cast<double>(value) >= 0)) {
    fail<UsageError>("'{}' is not a {}number of 0 or more", text,
                     std::is_integral_v<Number> ? "whole " : "");
  }
  return value;
}

bool switch_from(Text text) {
  if (text != "true" && text != "false") fail<UsageError>("'{}' is not true or false", text);
  return text == "true";
}

template <class Field>
void assign(PlumbOptions& options, Field BuildOptions::* field, const Field& value) {
  options.build_changes.emplace_back([=](BuildOptions& build) { build.*field = value; });
}

template <class Item>
void append(PlumbOptions& options, std::vector<Item> BuildOptions::* field, const Item& item) {
  options.build_changes.emplace_back([=](BuildOptions& build) { (build.*field).push_back(item); });
}

/// "[OUTPUT:]VALUE".
template <std::optional<double> Limits::* kField>
void set_limit(PlumbOptions& options, Text text) {
  const size_t colon = text.rfind(':');
  const auto value = number_from<double>(text.substr(colon + 1));
  CheckOptions& check = options.check;
  // Named, since GCC 12 applies .* to a copy of a conditional expression.
  Limits& limits =
      colon == std::string::npos ? check.limits : check.output_limits[text.substr(0, colon)];
  limits.*kField = value;
}

template <Shapes BuildOptions::* kField>
void set_profile(PlumbOptions& options, Text text) {
  assign(options, kField, parse_shapes(text));
}

void add_operators(PlumbOptions& options, Text library) {
  for (CustomOperator& op : load_operators(library))
    options.load.operators.push_back(std::move(op));
}

void set_weights(PlumbOptions& options, Text type) {
  if (type != "int8" && type != "int4") fail<UsageError>("'{}' is not int8 or int4", type);
  options.quantize.weights = type == "int8" ? DType::I8 : DType::I4;
}

struct Setting {
  std::string_view name;
  void (*set)(PlumbOptions& o, Text v);
};

using O = PlumbOptions&;
constexpr Setting kSettings[] = {
    {"device", [](O o, Text v) { o.load.device = v; }},
    {"threads", [](O o, Text v) { o.load.threads = number_from<int>(v); }},
    {"operators", add_operators},
    {"strict", [](O o, Text v) { o.load.strict = switch_from(v); }},
    {"ignore_compiled", [](O o, Text v) { o.load.ignore_compiled = switch_from(v); }},
    {"timing_cache", [](O o, Text v) { o.timing_cache = v; }},
    {"deadline", [](O o, Text v) { o.deadline = number_from<double>(v); }},

    {"precision", [](O o, Text v) { assign(o, &BuildOptions::precision, parse_precision(v)); }},
    {"node_precision",
     [](O o, Text v) { append(o, &BuildOptions::node_precisions, parse_node_precision(v)); }},
    {"overflow", [](O o, Text v) { assign(o, &BuildOptions::overflow, parse_overflow_policy(v)); }},
    {"min_shapes", set_profile<&BuildOptions::min_shapes>},
    {"opt_shapes", set_profile<&BuildOptions::opt_shapes>},
    {"max_shapes", set_profile<&BuildOptions::max_shapes>},
    {"no_fusion", [](O o, Text v) { assign(o, &BuildOptions::fusion, !switch_from(v)); }},
    {"disable", [](O o, Text v) { append(o, &BuildOptions::disable, v); }},
    {"state", [](O o, Text v) { append(o, &BuildOptions::state, parse_state_pair(v)); }},
    {"as_gpu", [](O o, Text v) { assign(o, &BuildOptions::as_gpu, v); }},
    {"weights", set_weights},
    {"block_size", [](O o, Text v) { o.quantize.block_size = number_from<int64_t>(v); }},
    {"slim", [](O o, Text v) { o.quantize.slim = switch_from(v); }},
    {"options", [](O o, Text v) { o.options_file = v; }},

    {"tolerance", set_limit<&Limits::tolerance>},
    {"atol", set_limit<&Limits::atol>},
    {"rtol", set_limit<&Limits::rtol>},
    {"reference_model", [](O o, Text v) { o.check.reference_model = Model::load(v); }},
    {"inputs", [](O o, Text v) { o.input_files.push_back(v); }},
    {"shapes", [](O o, Text v) { o.check.shapes = parse_shapes(v); }},
    {"seed", [](O o, Text v) { o.check.seed = number_from<uint64_t>(v); }},
    {"sweep", [](O o, Text v) { o.check.sweep = switch_from(v); }},
    {"seconds", [](O o, Text v) { o.check.seconds = number_from<double>(v); }},

    {"check_rate", [](O o, Text v) { o.sampling.rate = number_from<double>(v); }},
    {"check_budget", [](O o, Text v) { o.sampling.budget = number_from<double>(v); }},
    {"save_failures", [](O o, Text v) { o.sampling.save_failures = v; }},
    {"max_saved", [](O o, Text v) { o.sampling.max_saved = number_from<int>(v); }},
};

void set_option(PlumbOptions& options, std::string name, Text value) {
  std::ranges::replace(name, '-', '_');
  const Setting* setting = std::ranges::find(kSettings, name, &Setting::name);
  if (setting == std::end(kSettings)) {
    std::vector<std::string> names;
    for (const Setting& known : kSettings) names.emplace_back(known.name);
    fail<UsageError>("there is no option '{}'{}", name, suggestion(name, names));
  }
  try {
    setting->set(options, value);
  } catch (const UsageError& error) {
    fail<UsageError>("option '{}': {}", name, error.what());
  }
}

PlumbLogLevel level_code(LogLevel level) {
  if (level == LogLevel::Verbose) return PLUMB_LOG_VERBOSE;
  return level == LogLevel::Note ? PLUMB_LOG_NOTE : PLUMB_LOG_WARNING;
}

}  // namespace
}  // namespace plumb::c_api

using namespace plumb::c_api;

PlumbStatus plumb_options_create(PlumbOptions** options) {
  return create(options, [] { return PlumbOptions(); });
}

void plumb_options_destroy(PlumbOptions* options) { delete options; }

PlumbStatus plumb_options_set(PlumbOptions* options, const char* name, const char* value) {
  return guarded(
      [&] { set_option(*given(options, "options"), given(name, "name"), given(value, "value")); });
}

PlumbStatus plumb_options_set_log(PlumbOptions* options, PlumbLogFunction log, void* user) {
  return guarded([&] {
    given(options, "options")->monitor.log = [=](plumb::LogLevel level, std::string_view message) {
      if (log) log(user, level_code(level), plumb::printable(message).c_str());
    };
  });
}

PlumbStatus plumb_options_set_cancel(PlumbOptions* options, PlumbCancelFunction cancel,
                                     void* user) {
  return guarded(
      [&] { given(options, "options")->monitor.cancelled = condition_from(cancel, user); });
}
