#include "model/mapped_files.h"

#include "core/mapping.h"

namespace plumb::model {

void MappedFiles::add(const Tensor& tensor) {
  if (is_mapped(tensor.owner())) owners_.insert(tensor.owner());
}

void MappedFiles::add(const Graph& graph) {
  for (const auto& [name, tensor] : graph.initializers) add(tensor);
  for (const Node& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute)) add(*tensor);
      if (const auto* inner = std::get_if<std::shared_ptr<const Graph>>(&attribute)) add(**inner);
    }
  }
}

void MappedFiles::require_unchanged() const {
  for (const auto& owner : owners_) plumb::require_unchanged(owner);
}

}  // namespace plumb::model
