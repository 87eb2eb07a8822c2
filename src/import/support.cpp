// Refuses, in one message, all that a model needs and Plumb lacks.

#include <map>
#include <set>

#include "core/text.h"
#include "import/operators.h"
#include "model/operator_name.h"
#include "model/vendor_forms.h"

namespace plumb::import {
namespace {

/// What to do about a node that Plumb cannot import.
std::string advice_for(const model::Node& node) {
  if (node.domain == "com.microsoft.nchwc") {
    return "The com.microsoft.nchwc operators hold weights in an order made for one CPU, which the "
           "file does not name. Use the unoptimised export, or have ONNX Runtime save it at "
           "ORT_ENABLE_EXTENDED and not at ORT_ENABLE_ALL.";
  }
  if (node.op_type == "EPContext") {
    return "An EPContext node holds another runtime's compiled code. Use the ONNX file that it was "
           "compiled from.";
  }
  if (node.domain.starts_with("com.microsoft") || node.domain.starts_with("com.ms.")) {
    return "ONNX Runtime's tools write the com.microsoft operators. Use the unoptimised export, "
           "which Plumb fuses by itself, or write a custom operator (docs/custom-operators.md).";
  }
  if (model::is_tensorrt_plugin(node)) {
    return "Export the model without TensorRT's plugins, or write a custom operator "
           "(docs/custom-operators.md).";
  }
  if (node.domain.empty()) {
    return "Export that part of the model with other operators, or give its node a domain of your "
           "own and write a custom operator (docs/custom-operators.md).";
  }
  return "Export that part of the model with standard operators, or write a custom operator "
         "(docs/custom-operators.md). If you have its library, give it with --operators.";
}

/// What a model uses that Plumb lacks, and where.
class Lacks {
 public:
  void search(const model::Graph& graph) {
    for (const model::Node& node : graph.nodes) {
      if (node.dead) continue;
      if (!node.custom) check_operator(node);
      for (const auto& [name, attribute] : node.attributes) check_attribute(node, name, attribute);
      for (const std::string& name : model::names_read(node)) {
        const auto found = graph.unsupported_initializers.find(name);
        if (found != graph.unsupported_initializers.end())
          add("the type " + found->second.type, node);
      }
    }
    for (const model::ValueInfo& output : graph.outputs) {
      const auto found = graph.unsupported_initializers.find(output.name);
      if (found != graph.unsupported_initializers.end())
        places_["the type " + found->second.type].push_back("output '" + output.name + "'");
    }
  }

  void check_ends(const std::vector<model::ValueInfo>& ends, std::string_view kind) {
    for (const model::ValueInfo& end : ends) {
      const std::string place = fmt::format("{} '{}'", kind, end.name);
      if (!end.unsupported.empty()) {
        places_["the type " + end.unsupported].push_back(place);
      } else if (end.is_sequence) {
        places_["a sequence as an input or output"].push_back(place);
      }
    }
  }

  void report(const model::Model& model) const {
    constexpr size_t kNamed = 5;
    if (places_.empty()) return;
    std::string text = model.origin.empty() ? "the model" : model.origin;
    text += " uses what Plumb does not support:";
    for (auto [what, places] : places_) {
      const size_t count = places.size();
      places.resize(std::min(count, kNamed));
      text += fmt::format("\n  {}: {}", what, join(places, ", "));
      if (count > kNamed) text += fmt::format(" and {} more", count - kNamed);
    }
    for (const std::string& advice : advice_) text += "\n" + advice;
    throw UnsupportedError(printable(text));
  }

 private:
  void add(const std::string& what, const model::Node& node) {
    places_[what].push_back("node '" + node.label + "'");
  }

  void check_operator(const model::Node& node) {
    const std::string name = model::operator_name(node);
    const Operator* row = find_operator(node);
    const std::vector<std::string> unknown = model::unknown_parts(node);
    if (row == nullptr || !unknown.empty()) advice_.insert(advice_for(node));
    for (const std::string& part : unknown) add(fmt::format("{} with {}", name, part), node);
    if (row == nullptr) {
      add("the operator " + name, node);
    } else if (node.opset < row->first_opset) {
      add(fmt::format("{} at opset {} (it is supported from opset {})", name, node.opset,
                      row->first_opset),
          node);
      advice_.insert(
          "Export the model at a later opset, or convert it with onnx.version_converter.");
    } else if (node.opset > kNewestOpset) {
      add(fmt::format("opset {} (the newest supported is {})", node.opset, kNewestOpset), node);
      advice_.insert("Export the model at an earlier opset.");
    }
  }

  void check_attribute(const model::Node& node, const std::string& name,
                       const model::Attribute& attribute) {
    if (const auto* graph = std::get_if<std::shared_ptr<const model::Graph>>(&attribute))
      search(**graph);
    const auto* unsupported = std::get_if<model::Unsupported>(&attribute);
    if (unsupported != nullptr && node.op_type != "Optional")
      add("the type " + unsupported->type, node);
    const auto* code = std::get_if<int64_t>(&attribute);
    const bool is_type = node.domain.empty() && (name == "to" || name == "output_dtype");
    if (is_type && code != nullptr && *code != 0 && !model::dtype_from_onnx(*code))
      add("the type " + model::onnx_type_name(*code), node);
  }

  std::map<std::string, std::vector<std::string>> places_;
  std::set<std::string> advice_;
};

}  // namespace

void check_supported(const model::Model& model) {
  Lacks lacks;
  lacks.check_ends(model.graph.inputs, "input");
  lacks.check_ends(model.graph.outputs, "output");
  lacks.search(model.graph);
  lacks.report(model);
}

}  // namespace plumb::import
