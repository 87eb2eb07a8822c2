#include "import/operators.h"

#include <map>

#include "core/text.h"
#include "model/operator_name.h"

namespace plumb::import {
namespace {

/// A later opset may give an operator another meaning.
constexpr int kNewestOpset = 28;

const std::map<std::string_view, Operator>& table() {
  static const auto operators = [] {
    std::map<std::string_view, Operator> all;
    for (const auto family :
         {attention_operators, control_operators, convolution_operators, elementwise_operators,
          indexing_operators, linear_algebra_operators, loss_operators, movement_operators,
          normalization_operators, pooling_operators, quantization_operators, recurrent_operators,
          reduction_operators, resize_operators, sampling_operators, selection_operators,
          sequence_operators, shape_operators, signal_operators}) {
      for (const Operator& row : family()) all.emplace(row.name, row);
    }
    return all;
  }();
  return operators;
}

/// What a model uses that Plumb lacks, and where.
class Lacks {
 public:
  void search(const model::Graph& graph) {
    for (const model::Node& node : graph.nodes) {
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
    throw UnsupportedError(printable(text));
  }

 private:
  void add(const std::string& what, const model::Node& node) {
    places_[what].push_back("node '" + node.label + "'");
  }

  void check_operator(const model::Node& node) {
    const std::string name = model::operator_name(node);
    const auto found = table().find(name);
    if (found == table().end()) {
      add("the operator " + name, node);
    } else if (node.opset < found->second.first_opset) {
      add(fmt::format("{} at opset {} (it is supported from opset {})", name, node.opset,
                      found->second.first_opset),
          node);
    } else if (node.opset > kNewestOpset) {
      add(fmt::format("opset {} (the newest supported is {})", node.opset, kNewestOpset), node);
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
};

}  // namespace

Importer importer_for(const model::Node& node) {
  return node.custom ? import_custom : table().at(model::operator_name(node)).import;
}

void check_supported(const model::Model& model) {
  Lacks lacks;
  lacks.check_ends(model.graph.inputs, "input");
  lacks.check_ends(model.graph.outputs, "output");
  lacks.search(model.graph);
  lacks.report(model);
}

std::vector<OperatorSupport> supported_operators() {
  std::vector<OperatorSupport> rows;
  for (const auto& [name, row] : table())
    rows.push_back({std::string(name), row.first_opset, std::string(row.limits)});
  return rows;
}

}  // namespace plumb::import
