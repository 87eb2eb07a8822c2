#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "plumb/report.h"
#include "report/format.h"
#include "report/table.h"

namespace plumb {
namespace {

using report::Json;
using report::Table;

std::string section(std::string_view title, const Table& table) {
  return table.empty() ? "" : fmt::format("\n{}\n{}", title, table.text());
}

Table overview(const Inspection& inspection, const BuildOptions& options) {
  Table table({"", ""});
  const auto add = [&](const char* title, const std::string& value) {
    if (!value.empty()) table.add({title, value});
  };
  add("device", inspection.device);
  add("as GPU", options.as_gpu);
  add("precision", std::string(to_string(options.precision)));
  for (const NodePrecision& node : options.node_precisions) {
    add("", fmt::format("{} for {}", to_string(node.precision), node.nodes));
  }
  if (options.overflow != OverflowPolicy::Recover)
    add("overflow", std::string(to_string(options.overflow)));
  add("fusion", options.fusion ? "on" : "off");
  add("disabled", join(options.disable, ", "));
  add("min shapes", report::shapes_text(options.min_shapes));
  add("opt shapes", report::shapes_text(options.opt_shapes));
  add("max shapes", report::shapes_text(options.max_shapes));
  for (const std::string& assumption : inspection.assumptions) add("assumes", assumption);
  add("shown at", report::shapes_text(inspection.shapes));
  add("memory", fmt::format("{} of weights, {} of arena, {} of workspace",
                            report::with_prefix(double(inspection.weight_bytes), "B"),
                            report::with_prefix(double(inspection.arena_bytes), "B"),
                            report::with_prefix(double(inspection.workspace_bytes), "B")));
  return table;
}

/// The start of a text from a model, on one line.
std::string excerpt(std::string text) {
  constexpr size_t kLongest = 80;
  std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\t'; }, ' ');
  if (text.size() <= kLongest) return printable(text);
  size_t end = kLongest;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;  // Not inside a UTF-8 character.
  return fmt::format("{}... ({} bytes)", printable(text.substr(0, end)), text.size());
}

Table table_of(const ModelProperties& properties) {
  Table table({"", ""});
  const auto add = [&](const char* title, const std::string& value) {
    if (!value.empty()) table.add({title, excerpt(value)});
  };
  const std::string& release = properties.producer_version;
  add("producer", properties.producer_name + (release.empty() ? "" : " " + release));
  add("domain", properties.domain);
  add("version", properties.version == 0 ? "" : std::to_string(properties.version));
  add("description", properties.description);
  return table;
}

Table table_of(const Metadata& metadata) {
  Table table({"", ""});
  for (const auto& [key, value] : metadata) table.add({excerpt(key), excerpt(value)});
  return table;
}

Table table_of(const std::vector<TensorInfo>& tensors) {
  Table table({"", "", ""});
  for (const TensorInfo& info : tensors) {
    table.add({info.name, std::string(to_string(info.dtype)), shape_text(info)});
  }
  return table;
}

Table table_of(const std::vector<KernelInfo>& kernels) {
  Table table({"name", "kind", "precision", "tactic", "sources"});
  for (const KernelInfo& kernel : kernels) {
    table.add({kernel.name, kernel.kind, report::precision_text(kernel), kernel.tactic,
               report::brief_list(kernel.sources)});
  }
  return table;
}

Table table_of(const std::vector<RewriteInfo>& rewrites) {
  Table table({"rounding", "id"});
  for (const RewriteInfo& rewrite : rewrites) {
    const std::string detail = rewrite.detail.empty() ? "" : "  (" + rewrite.detail + ")";
    table.add({rewrite.exact ? "same" : "may change", rewrite.id + detail});
  }
  return table;
}

Json tensor_json(const TensorInfo& info) {
  return Json::Object{{"name", info.name},
                      {"dtype", to_string(info.dtype)},
                      {"shape", info.shape},
                      {"dim_names", info.dim_names}};
}

Json properties_json(const ModelProperties& properties) {
  return Json::Object{{"producer_name", properties.producer_name},
                      {"producer_version", properties.producer_version},
                      {"domain", properties.domain},
                      {"description", properties.description},
                      {"graph_name", properties.graph_name},
                      {"graph_description", properties.graph_description},
                      {"version", properties.version}};
}

Json rewrite_json(const RewriteInfo& rewrite) {
  return Json::Object{{"id", rewrite.id},
                      {"rule", rewrite.rule},
                      {"sources", rewrite.sources},
                      {"exact", rewrite.exact},
                      {"detail", rewrite.detail}};
}

Json node_precision_json(const NodePrecision& node) {
  return Json::Object{{"nodes", node.nodes}, {"precision", to_string(node.precision)}};
}

}  // namespace

std::string to_text(const Inspection& inspection, const BuildOptions& options) {
  return "Engine\n" + overview(inspection, options).text() +
         section("Model", table_of(inspection.properties)) +
         section("Metadata", table_of(inspection.metadata)) +
         section("Inputs", table_of(inspection.inputs)) +
         section("Optional inputs", table_of(inspection.optional_inputs)) +
         section("Outputs", table_of(inspection.outputs)) +
         section(fmt::format("Kernels ({})", inspection.kernels.size()),
                 table_of(inspection.kernels)) +
         section(fmt::format("Rewrites ({})", inspection.rewrites.size()),
                 table_of(inspection.rewrites));
}

std::string to_json(const Inspection& inspection, const BuildOptions& options) {
  const Json::Object profile{
      {"min", options.min_shapes}, {"opt", options.opt_shapes}, {"max", options.max_shapes}};
  const Json::Object memory{{"weight_bytes", inspection.weight_bytes},
                            {"arena_bytes", inspection.arena_bytes},
                            {"workspace_bytes", inspection.workspace_bytes}};
  const Json::Object fields{
      {"device", inspection.device},
      {"precision", to_string(options.precision)},
      {"node_precisions", Json::each(options.node_precisions, node_precision_json)},
      {"as_gpu", options.as_gpu},
      {"overflow", to_string(options.overflow)},
      {"fusion", options.fusion},
      {"disabled", options.disable},
      {"inputs", Json::each(inspection.inputs, tensor_json)},
      {"outputs", Json::each(inspection.outputs, tensor_json)},
      {"optional_inputs", Json::each(inspection.optional_inputs, tensor_json)},
      {"metadata", inspection.metadata},
      {"properties", properties_json(inspection.properties)},
      {"profile", profile},
      {"shapes", inspection.shapes},
      {"assumptions", inspection.assumptions},
      {"memory", memory},
      {"kernels", Json::each(inspection.kernels, report::fields_of)},
      {"rewrites", Json::each(inspection.rewrites, rewrite_json)}};
  return Json(fields).dump();
}

}  // namespace plumb
