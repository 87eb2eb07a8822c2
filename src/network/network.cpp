#include "plumb/network.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "import/import.h"
#include "model/edit.h"
#include "network/rename.h"

namespace plumb {
namespace {

constexpr int64_t kIrVersion = 10;

TensorInfo info_of(const std::string& name, const ir::Type& type) {
  TensorInfo info{.name = name, .dtype = type.dtype};
  for (const Size& size : type.dims) {
    info.shape.push_back(size.is_constant() ? size.constant() : -1);
    info.dim_names.push_back(size.is_constant() ? "" : size.str());
  }
  return info;
}

model::ValueInfo declaration_of(const TensorInfo& info) {
  std::vector<model::Dim> dims;
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    const bool named = info.shape[axis] < 0 && axis < info.dim_names.size();
    dims.push_back({info.shape[axis], named ? info.dim_names[axis] : ""});
  }
  return {.name = info.name, .dtype = info.dtype, .shape = std::move(dims)};
}

std::vector<TensorInfo> infer_outputs(const model::Model& model) {
  const import::Module module = import::import_model(model, {});
  std::vector<TensorInfo> outputs;
  for (const ir::Value* result : module.graph->results()) {
    outputs.push_back(info_of(model.graph.outputs[outputs.size()].name, result->type));
  }
  return outputs;
}

/// ONNX wants every output's type declared. Where it cannot be known yet, build() infers it.
void declare_outputs(model::Model& model) {
  std::vector<model::ValueInfo>& outputs = model.graph.outputs;
  if (std::ranges::all_of(outputs, [](const auto& output) { return output.dtype.has_value(); })) {
    return;
  }
  try {
    std::ranges::transform(infer_outputs(model), outputs.begin(), declaration_of);
  } catch (const UnsupportedError&) {
    return;  // Custom operators are bound later.
  } catch (const import::NeedsExample&) {
    return;
  }
}

std::vector<Network::Value> values_of(const std::vector<std::string>& names) {
  std::vector<Network::Value> values;
  values.reserve(names.size());
  for (const std::string& name : names) values.push_back({name});
  return values;
}

/// Removes and returns the items from `start` on.
template <class T>
std::vector<T> take_tail(std::vector<T>& items, size_t start) {
  std::vector<T> tail(items.begin() + static_cast<ptrdiff_t>(start), items.end());
  items.resize(start);
  return tail;
}

}  // namespace

struct Network::State {
  /// An open subgraph's parts wait at the end of the main graph's, where describe() can see them.
  struct SubgraphStart {
    size_t nodes;
    size_t inputs;
    size_t outputs;
  };

  model::Model model;
  std::set<std::string> tensors;
  std::vector<SubgraphStart> open_subgraphs;

  /// Reserves `name`, or if that is empty one made from `stem`.
  std::string claim(const std::string& name, const std::string& stem) {
    std::string chosen = name;
    for (size_t n = tensors.size(); name.empty() && (chosen.empty() || tensors.contains(chosen));) {
      chosen = fmt::format("{}_{}", stem, n++);
    }
    if (!tensors.insert(chosen).second) {
      fail<UsageError>("the network already has a tensor named '{}'", chosen);
    }
    return chosen;
  }

  void expect(const Value& value) const {
    if (!tensors.contains(value.name)) {
      fail<UsageError>("the network has no tensor named '{}'", value.name);
    }
  }
};

Network::Network() : state_(std::make_unique<State>()) {
  state_->model.graph.name = "network";
  state_->model.opsets[""] = kOpset;
  state_->model.ir_version = kIrVersion;
  state_->model.producer = "plumb";
  state_->model.origin = "network";
}

Network::Network(const Model& model) : state_(std::make_unique<State>(State{*model.source()})) {
  const model::Graph& graph = state_->model.graph;
  for (const model::ValueInfo& input : graph.inputs) state_->tensors.insert(input.name);
  for (const auto& [name, tensor] : graph.initializers) state_->tensors.insert(name);
  for (const model::Node& node : graph.nodes) {
    state_->tensors.insert(node.outputs.begin(), node.outputs.end());
  }
  state_->tensors.erase("");
}

Network::Network(const Network& other) : state_(std::make_unique<State>(*other.state_)) {}

Network& Network::operator=(const Network& other) {
  if (this != &other) *state_ = *other.state_;
  return *this;
}

Network::~Network() = default;

Network::Value Network::input(const std::string& name, DType dtype, const Shape& shape,
                              const std::vector<std::string>& dim_names) {
  std::vector<model::ValueInfo>& inputs = state_->model.graph.inputs;
  auto input = std::ranges::find(inputs, name, &model::ValueInfo::name);
  if (input == inputs.end()) input = inputs.insert(input, {.name = state_->claim(name, "input")});
  *input = declaration_of({input->name, dtype, shape, dim_names});
  return {input->name};
}

Network::Value Network::constant(const Tensor& tensor, const std::string& name) {
  if (!tensor.defined()) fail<UsageError>("a constant needs a tensor with elements");
  Value value{state_->claim(name, "constant")};
  state_->model.graph.initializers[value.name] = tensor;
  return value;
}

Network::Value Network::add(const std::string& op_type, const std::vector<Value>& inputs,
                            const Attributes& attributes, const std::string& name) {
  return add_many(op_type, inputs, 1, attributes, name).front();
}

std::vector<Network::Value> Network::add_many(const std::string& op_type,
                                              const std::vector<Value>& inputs, int output_count,
                                              const Attributes& attributes,
                                              const std::string& name) {
  if (output_count < 1) fail<UsageError>("a node has at least one output, not {}", output_count);
  model::Node node{.op_type = op_type, .opset = kOpset};
  for (const Value& input : inputs) {
    if (!input.name.empty()) state_->expect(input);
    node.inputs.push_back(input.name);
  }
  if (const size_t split = op_type.rfind("::"); split != std::string::npos) {
    node.domain = op_type.substr(0, split);
    node.op_type = op_type.substr(split + 2);
    node.opset = state_->model.opsets.try_emplace(node.domain, 1).first->second;
  }
  for (const auto& [key, attribute] : attributes) {
    node.attributes[key] = std::visit([](auto held) { return model::Attribute(held); }, attribute);
  }
  node.name = state_->claim(name, node.op_type);
  for (int i = 0; i < output_count; ++i) {
    node.outputs.push_back(
        output_count == 1 ? node.name : state_->claim(fmt::format("{}:{}", node.name, i), ""));
  }
  return values_of(state_->model.graph.nodes.emplace_back(std::move(node)).outputs);
}

void Network::begin_subgraph() {
  const model::Graph& graph = state_->model.graph;
  state_->open_subgraphs.push_back({graph.nodes.size(), graph.inputs.size(), graph.outputs.size()});
}

Network::Subgraph Network::end_subgraph() {
  if (state_->open_subgraphs.empty()) fail<UsageError>("no subgraph has been begun");
  const State::SubgraphStart start = state_->open_subgraphs.back();
  model::Graph& outer = state_->model.graph;
  state_->open_subgraphs.pop_back();
  auto graph = std::make_shared<model::Graph>();
  graph->name = "subgraph";
  graph->nodes = take_tail(outer.nodes, start.nodes);
  graph->inputs = take_tail(outer.inputs, start.inputs);
  graph->outputs = take_tail(outer.outputs, start.outputs);
  return {std::move(graph)};
}

void Network::attach_subgraph(const std::string& attribute, const Subgraph& subgraph) {
  std::vector<model::Node>& nodes = state_->model.graph.nodes;
  if (nodes.empty() || !subgraph.graph) {
    fail<UsageError>("'{}' needs a subgraph from end_subgraph(), and a node to take it", attribute);
  }
  nodes.back().attributes[attribute] = subgraph.graph;
}

Network::Value Network::rename_input(const Value& input, const std::string& name) {
  model::Graph& graph = state_->model.graph;
  const std::string old = input.name;
  if (std::ranges::count(graph.inputs, old, &model::ValueInfo::name) == 0) {
    fail<UsageError>("the network has no input named '{}'", old);
  }
  Value renamed{state_->claim(name, "input")};
  state_->tensors.erase(old);
  network::rename_in_nodes(graph, old, renamed.name);
  for (auto* side : {&graph.inputs, &graph.outputs}) {
    for (model::ValueInfo& value : *side) {
      if (value.name == old) value.name = renamed.name;
    }
  }
  return renamed;
}

void Network::output(const Value& value, const std::string& name) {
  state_->expect(value);
  // A subgraph's outputs go by position, so each needs a name of its own, made inside it.
  const bool keeps_name = state_->open_subgraphs.empty() && (name.empty() || name == value.name);
  const Value named = keeps_name ? value : add("Identity", {value}, {}, name);
  std::vector<model::ValueInfo>& outputs = state_->model.graph.outputs;
  if (std::ranges::find(outputs, named.name, &model::ValueInfo::name) == outputs.end()) {
    outputs.push_back({.name = named.name});
  }
}

void Network::clear_outputs() {
  const auto& open = state_->open_subgraphs;
  state_->model.graph.outputs.resize(open.empty() ? 0 : open.back().outputs);
}

TensorInfo Network::describe(const Value& value) const {
  state_->expect(value);
  model::Model whole = state_->model;
  whole.graph.outputs = {{.name = value.name}};
  model::finalize(whole);
  return infer_outputs(model::extract(whole, {}, {value.name})).front();
}

std::vector<Network::Node> Network::nodes() const {
  std::vector<Node> nodes;
  for (const model::Node& node : state_->model.graph.nodes) {
    nodes.push_back({node.label.empty() ? node.name : node.label, node.op_type,
                     values_of(node.inputs), values_of(node.outputs)});
  }
  return nodes;
}

void Network::validate() const {
  try {
    import::import_model(*model().source(), {});
  } catch (const import::NeedsExample&) {
    return;  // The rest is checked once the inputs are known.
  }
}

Model Network::model() const {
  if (!state_->open_subgraphs.empty()) fail<UsageError>("a subgraph has been begun but not ended");
  if (state_->model.graph.outputs.empty()) {
    fail<UsageError>("the network has no outputs; mark at least one");
  }
  auto result = std::make_shared<model::Model>(state_->model);
  model::finalize(*result);
  declare_outputs(*result);
  return Model(std::move(result));
}

}  // namespace plumb
