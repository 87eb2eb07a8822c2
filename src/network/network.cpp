#include "plumb/network.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "import/import.h"
#include "model/edit.h"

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

}  // namespace

struct Network::State {
  model::Model model;
  std::set<std::string> tensors;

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

void Network::output(const Value& value, const std::string& name) {
  state_->expect(value);
  const Value named =
      name.empty() || name == value.name ? value : add("Identity", {value}, {}, name);
  std::vector<model::ValueInfo>& outputs = state_->model.graph.outputs;
  if (std::ranges::find(outputs, named.name, &model::ValueInfo::name) == outputs.end()) {
    outputs.push_back({.name = named.name});
  }
}

void Network::clear_outputs() { state_->model.graph.outputs.clear(); }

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
  if (state_->model.graph.outputs.empty()) {
    fail<UsageError>("the network has no outputs; mark at least one");
  }
  auto result = std::make_shared<model::Model>(state_->model);
  model::finalize(*result);
  declare_outputs(*result);
  return Model(std::move(result));
}

}  // namespace plumb
