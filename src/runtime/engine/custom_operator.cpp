#include "plumb/custom_operator.h"

#include <dlfcn.h>

#include <algorithm>
#include <tuple>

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

void require_same_interface(void* library, const std::string& path) {
  const auto* theirs =
      static_cast<const OperatorInterface*>(dlsym(library, "plumb_operator_interface"));
  // A library is without it if it is older than the symbol, or hides it. Those are of version 1.
  const uint32_t version = theirs ? theirs->version : 1;
  constexpr OperatorInterface kOurs;
  if (version != kOurs.version) {
    fail<FileError>(
        "'{}' was compiled for version {} of the custom operators' interface, and this Plumb has "
        "version {}; compile it again with this release's headers",
        path, version, kOurs.version);
  }
  if (theirs && *theirs != kOurs) {
    fail<FileError>(
        "'{}' was compiled with another C++ standard library than Plumb, or in another mode, such "
        "as _GLIBCXX_USE_CXX11_ABI=0 or _GLIBCXX_DEBUG; compile it again without",
        path);
  }
}

[[noreturn]] void fail_to_open(const std::string& path, std::string_view cause) {
  // The loader names a version of libplumb, or a symbol of it, that is not there.
  const bool is_for_another_plumb = cause.find("libplumb.so") != std::string_view::npos ||
                                    cause.find("symbol: _ZN5plumb") != std::string_view::npos;
  fail<FileError>("cannot load the operators of '{}': {}{}", path, cause,
                  is_for_another_plumb ? "; compile it again with this release's headers" : "");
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
  std::unique_ptr<void, int (*)(void*)> library(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL),
                                                dlclose);
  if (!library) fail_to_open(library_path, dlerror());
  auto* entry = reinterpret_cast<decltype(&plumb_register_operators)>(
      dlsym(library.get(), "plumb_register_operators"));
  if (!entry) fail<FileError>("'{}' does not define plumb_register_operators", library_path);
  require_same_interface(library.get(), library_path);
  std::ignore = library.release();
  CustomOperators operators;
  entry(&operators);
  return operators;
}

}  // namespace plumb
