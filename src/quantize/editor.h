#pragma once

#include <string>
#include <unordered_set>
#include <vector>

#include "model/graph.h"

namespace plumb::quantization {

/// Adds nodes and constants to a model's graphs, under names that it does not use yet. Nodes are
/// held back until flush(), so references to a graph's nodes stay valid.
class Editor {
 public:
  explicit Editor(const model::Model& model);

  std::string fresh_name(const std::string& wanted);
  std::string add_constant(const std::string& name, const Tensor& value);
  /// Adds a standard operator, and gives the name of its output, which is the node's too.
  std::string add_node(const std::string& name, std::string op_type,
                       std::vector<std::string> inputs,
                       decltype(model::Node::attributes) attributes = {});
  void add_node(model::Node node) { nodes_.push_back(std::move(node)); }

  /// Moves what has been added into the graph. model::finalize then puts the nodes in order.
  void flush(model::Graph& graph);

 private:
  void note_names(const model::Graph& graph);

  std::unordered_set<std::string> names_;
  std::vector<model::Node> nodes_;
  Tensors constants_;
};

/// Removes the nodes and initializers that no output depends on. The nodes must be in order.
void remove_unused(model::Graph& graph);

}  // namespace plumb::quantization
