#include "plumb/network.h"

#include "arrays.h"

namespace plumb::python {
namespace {

using Name = const std::string&;
using Names = std::vector<std::string>;

Tensor copy_of(nb::handle array, std::string_view name) {
  return tensor_of(import_array(array, name), name).clone();
}

/// `kind` is the name of the attribute's type in ONNX.
CustomOperator::Attribute attribute_of(std::string_view kind, nb::handle value) {
  if (kind == "int") return nb::cast<int64_t>(value);
  if (kind == "float") return nb::cast<float>(value);
  if (kind == "string") return nb::cast<std::string>(value);
  if (kind == "ints") return nb::cast<std::vector<int64_t>>(value);
  if (kind == "floats") return nb::cast<std::vector<float>>(value);
  if (kind == "strings") return nb::cast<Names>(value);
  return copy_of(value, "an attribute");
}

Names names_of(const std::vector<Network::Value>& values) {
  Names names;
  for (const Network::Value& value : values) names.push_back(value.name);
  return names;
}

Names add(Network& network, Name op_type, const Names& inputs, int output_count,
          const nb::dict& attributes, Name name) {
  std::vector<Network::Value> values;
  for (const std::string& input : inputs) values.push_back({input});
  Network::Attributes converted;
  for (const auto& [key, typed] : attributes) {
    converted[nb::cast<std::string>(key)] = attribute_of(nb::cast<std::string>(typed[0]), typed[1]);
  }
  return names_of(network.add_many(op_type, values, output_count, converted, name));
}

nb::list nodes(const Network& network) {
  nb::list result;
  for (const Network::Node& node : network.nodes()) {
    result.append(
        nb::make_tuple(node.name, node.op_type, names_of(node.inputs), names_of(node.outputs)));
  }
  return result;
}

}  // namespace

void bind_network(nb::module_& module) {
  nb::class_<Network::Subgraph>(module, "Subgraph");  // NOLINT(bugprone-unused-raii)
  nb::class_<Network>(module, "Network")
      .def(nb::init<>())
      .def(nb::init<const Model&>())
      .def("input",
           [](Network& self, Name name, std::string_view dtype, const Shape& shape,
              const Names& dims) { return self.input(name, dtype_named(dtype), shape, dims).name; })
      .def("constant", [](Network& self, nb::handle array,
                          Name name) { return self.constant(copy_of(array, name), name).name; })
      .def("add", &add)
      .def("output", [](Network& self, Name value, Name name) { self.output({value}, name); })
      .def("begin_subgraph", &Network::begin_subgraph)
      .def("end_subgraph", &Network::end_subgraph)
      .def("attach_subgraph", &Network::attach_subgraph)
      .def("rename_input",
           [](Network& self, Name old, Name name) { return self.rename_input({old}, name).name; })
      .def("clear_outputs", &Network::clear_outputs)
      .def("describe",
           [](const Network& self, Name value) { return describe({self.describe({value})}); })
      .def("validate", &Network::validate, WithoutGil())
      .def("nodes", &nodes)
      .def("model", &Network::model, WithoutGil());
}

}  // namespace plumb::python
