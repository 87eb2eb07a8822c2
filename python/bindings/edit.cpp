#include "plumb/edit.h"

#include "arrays.h"
#include "watch.h"

namespace plumb::python {
namespace {

Model retyped(const Model& model, const std::map<std::string, std::string>& names) {
  std::map<std::string, DType> types;
  for (const auto& [name, type] : names) types[name] = dtype_named(type);
  return with_types(model, types);
}

Engine refitted(const Engine& engine, const nb::dict& arrays, nb::handle monitor) {
  const Tensors weights = tensors_of(arrays);
  return Watch(monitor).run(
      [&](const Monitor& watching) { return engine.with_weights(weights, watching); });
}

}  // namespace

void bind_edits(nb::module_& module) {
  module.def("list_weights", [](const Model& model) { return describe(list_weights(model)); });
  module.def("read_weight", [](const Model& model, const std::string& name) {
    return to_numpy(read_weight(model, name));
  });
  module.def("with_weights", [](const Model& model, const nb::dict& arrays) {
    return with_weights(model, tensors_of(arrays));
  });
  module.def("with_types", &retyped);
  module.def("refit", &refitted);
}

}  // namespace plumb::python
