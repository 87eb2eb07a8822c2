#include "plumb/custom_operator.h"

#include <dlfcn.h>

#include <algorithm>

#include "core/fail.h"
#include "model/custom.h"
#include "model/graph.h"

namespace plumb {
namespace {

CustomOperator::Attributes attributes_of(const model::Node& node) {
  CustomOperator::Attributes attributes;
  for (const auto& entry : node.attributes) {
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, model::Unsupported> ||
                        std::is_same_v<T, std::shared_ptr<const model::Graph>>) {
            fail<UnsupportedError>("{}: a custom operator cannot take the attribute '{}'",
                                   node.describe(), entry.first);
          } else {
            attributes[entry.first] = value;
          }
        },
        entry.second);
  }
  return attributes;
}

void attach(model::Graph& graph, const CustomOperators& operators) {
  for (model::Node& node : graph.nodes) {
    const auto op = std::ranges::find_if(operators, [&](const CustomOperator& candidate) {
      return candidate.domain == node.domain && candidate.name == node.op_type;
    });
    if (op != operators.end()) {
      node.custom = std::make_shared<const model::CustomBinding>(
          model::CustomBinding{*op, attributes_of(node)});
    }
    for (auto& [name, attribute] : node.attributes) {
      if (auto* subgraph = std::get_if<std::shared_ptr<const model::Graph>>(&attribute)) {
        auto copy = std::make_shared<model::Graph>(**subgraph);
        attach(*copy, operators);
        *subgraph = std::move(copy);
      }
    }
  }
}

}  // namespace

Model with_operators(const Model& model, const CustomOperators& operators) {
  for (const CustomOperator& op : operators) {
    if (op.domain.empty() || op.domain == "ai.onnx") {
      fail<UsageError>("the custom operator '{}' needs a domain of its own", op.name);
    }
    if (!op.shape_rule || !op.reference) {
      fail<UsageError>("the custom operator '{}' needs a shape rule and a reference", op.name);
    }
  }
  auto copy = std::make_shared<model::Model>(*model.source());
  attach(copy->graph, operators);
  return Model(std::move(copy));
}

CustomOperators load_operators(const std::string& library_path) {
  // Without a slash, dlopen would search the system's folders and not the current one.
  const std::string path =
      library_path.find('/') == std::string::npos ? "./" + library_path : library_path;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail<FileError>("cannot load the operators of '{}': {}", library_path, dlerror());
  auto* entry = reinterpret_cast<decltype(&plumb_register_operators)>(
      dlsym(library, "plumb_register_operators"));
  if (!entry) {
    dlclose(library);
    fail<FileError>("'{}' does not define plumb_register_operators", library_path);
  }
  CustomOperators operators;
  entry(&operators);
  return operators;
}

}  // namespace plumb
