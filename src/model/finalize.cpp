#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "core/fail.h"
#include "model/edit.h"
#include "model/limits.h"
#include "model/node_form.h"

namespace plumb::model {
namespace {

constexpr int kNoNode = -1;

/// The names of one graph, each with the position of the node that gives it.
struct Scope {
  std::unordered_map<std::string, int> producers;
  const Scope* outer = nullptr;

  bool sees(const std::string& name) const {
    return producers.contains(name) || (outer && outer->sees(name));
  }
};

Scope define_names(const Graph& graph, const Scope* outer) {
  Scope scope{.outer = outer};
  for (const auto& [name, tensor] : graph.initializers) scope.producers[name] = kNoNode;
  for (const auto& [name, type] : graph.unsupported_initializers) scope.producers[name] = kNoNode;
  for (const ValueInfo& input : graph.inputs) {
    if (input.name.empty()) fail<ModelError>("an input has no name");
    if (!scope.producers.emplace(input.name, kNoNode).second) {
      fail<ModelError>("there are two inputs named '{}'", input.name);
    }
  }
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (!name.empty() && !scope.producers.emplace(name, i).second) {
        fail<ModelError>("{} writes '{}', which is already defined", graph.nodes[i].describe(),
                         name);
      }
    }
  }
  return scope;
}

std::vector<int> dependencies(const Node& node, const Scope& scope) {
  std::vector<int> result;
  for (const std::string& name : names_read(node)) {
    if (!scope.sees(name)) {
      fail<ModelError>("{} reads '{}', which no node, input or initializer gives", node.describe(),
                       name);
    }
    const auto found = scope.producers.find(name);
    if (found != scope.producers.end() && found->second != kNoNode) result.push_back(found->second);
  }
  return result;
}

/// Depth first and without recursion. Nodes that are already in order stay as they are.
void sort_nodes(Graph& graph, const Scope& scope) {
  enum class State : uint8_t { New, Open, Placed };
  std::vector<State> states(graph.nodes.size(), State::New);
  std::vector<Node> sorted;
  sorted.reserve(graph.nodes.size());
  std::vector<std::pair<int, std::vector<int>>> stack;
  const auto open = [&](int node) {
    if (states[node] == State::Placed) return;
    if (states[node] == State::Open) {
      fail<ModelError>("{} depends on its own result", graph.nodes[node].describe());
    }
    states[node] = State::Open;
    stack.emplace_back(node, dependencies(graph.nodes[node], scope));
  };
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    open(root);
    while (!stack.empty()) {
      auto& [node, waiting] = stack.back();
      if (waiting.empty()) {
        states[node] = State::Placed;
        sorted.push_back(std::move(graph.nodes[node]));
        stack.pop_back();
      } else {
        const int next = waiting.back();
        waiting.pop_back();
        open(next);
      }
    }
  }
  graph.nodes = std::move(sorted);
}

/// Leaves out what only the dead nodes of its subgraphs read.
void add_live_reads(const Node& node, std::unordered_set<std::string>& read) {
  if (node.dead) return;
  read.insert(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute);
    if (!subgraph) continue;
    for (const ValueInfo& output : (*subgraph)->outputs) read.insert(output.name);
    for (const Node& inner : (*subgraph)->nodes) add_live_reads(inner, read);
  }
}

/// The subgraphs' nodes must have been marked.
void mark_dead_nodes(Graph& graph) {
  std::unordered_set<std::string> read;
  for (const ValueInfo& output : graph.outputs) read.insert(output.name);
  const auto is_read = [&](const std::string& name) {
    return !name.empty() && read.contains(name);
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    node->dead = std::ranges::none_of(node->outputs, is_read);
    add_live_reads(*node, read);
  }
}

/// Keeps those that still have a default, once each, and gives them the default's type.
void settle_optional_inputs(Graph& graph) {
  std::unordered_set<std::string> listed;
  std::erase_if(graph.optional_inputs, [&](const ValueInfo& input) {
    return !graph.initializers.contains(input.name) || !listed.insert(input.name).second;
  });
  for (ValueInfo& input : graph.optional_inputs) {
    input = {input.name, graph.initializers.at(input.name).dtype(), input.shape};
  }
}

class Finalizer {
 public:
  explicit Finalizer(const Model& model) : opsets_(model.opsets) { count_names(model.graph); }

  void finalize(Graph& graph, const Scope* outer) {
    std::erase_if(graph.inputs, [&](const ValueInfo& input) {
      return graph.initializers.contains(input.name) ||
             graph.unsupported_initializers.contains(input.name);
    });
    const Scope scope = define_names(graph, outer);
    sort_nodes(graph, scope);
    for (const ValueInfo& output : graph.outputs) {
      if (!scope.sees(output.name)) fail<ModelError>("nothing gives the output '{}'", output.name);
    }
    for (Node& node : graph.nodes) {
      identify(node);
      node.opset = opset_of_form(node);
      for (auto& [name, attribute] : node.attributes) {
        auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute);
        if (!subgraph) continue;
        Graph copy = **subgraph;
        finalize(copy, &scope);
        *subgraph = std::make_shared<const Graph>(std::move(copy));
      }
    }
    mark_dead_nodes(graph);
  }

 private:
  static const std::string& wanted_label(const Node& node) {
    return node.label.empty() ? node.name : node.label;
  }

  /// Functions can pass one subgraph to many nodes, so the limits are checked here too.
  void count_names(const Graph& graph, int depth = 0) {
    node_count_ += std::ssize(graph.nodes);
    if (node_count_ > limits::kNodes || depth > limits::kNesting) {
      fail<ModelError>("it is past the limit of {} nodes or of {} nested subgraphs", limits::kNodes,
                       limits::kNesting);
    }
    for (const Node& node : graph.nodes) {
      ++uses_[wanted_label(node)];
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
          count_names(**subgraph, depth + 1);
        }
      }
    }
  }

  void identify(Node& node) {
    node.id = next_id_++;
    std::string label = wanted_label(node);
    if (label.empty() || uses_[label] > 1) {
      label = fmt::format("{}#{}", node.op_type, node.id);
      while (!uses_.emplace(label, 1).second) label += '_';
    }
    node.label = std::move(label);
    if (node.op_type.empty()) fail<ModelError>("node '{}' has no operator", node.label);
    if (node.opset > 0) return;
    const auto imported = opsets_.find(node.domain);
    node.opset = imported == opsets_.end() ? 0 : imported->second;
    if (node.opset > 0) return;
    if (node.domain.empty()) {
      fail<ModelError>("it does not say which opset it uses; the file may be cut short");
    }
    node.opset = 1;
  }

  const std::map<std::string, int>& opsets_;
  std::unordered_map<std::string, int> uses_;
  int64_t node_count_ = 0;
  NodeId next_id_ = 0;
};

}  // namespace

void finalize(Model& model) {
  Graph& graph = model.graph;
  Finalizer(model).finalize(graph, nullptr);
  settle_optional_inputs(graph);
  if (graph.outputs.empty()) fail<ModelError>("the graph has no outputs");
  std::unordered_set<std::string> listed;
  std::erase_if(graph.outputs, [&](const ValueInfo& v) { return !listed.insert(v.name).second; });
  for (const ValueInfo& input : graph.inputs) {
    if (!input.dtype && input.unsupported.empty()) {
      fail<ModelError>("input '{}' has no element type", input.name);
    }
  }
}

}  // namespace plumb::model
