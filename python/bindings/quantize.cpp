#include "plumb/quantize.h"

#include "arrays.h"
#include "watch.h"

namespace plumb::python {
namespace {

/// `next` gives a dict of arrays at each call, and then None. It must outlive the stream.
InputStream stream_of(nb::handle next, int64_t expected_count) {
  const auto read = [next]() -> std::optional<Tensors> {
    const nb::object arrays = next();
    if (arrays.is_none()) return std::nullopt;
    return tensors_of(nb::cast<nb::dict>(arrays));
  };
  return {[read] { return with_gil(read); }, expected_count};
}

/// `inputs` is None, a path, or as stream_of takes it.
std::pair<Rendered, Model> quantize_model(
    const Model& model, nb::handle build, const std::optional<std::string>& weights,
    int64_t block_size, bool slim, const std::map<std::string, std::pair<double, double>>& ranges,
    const nb::object& inputs, int64_t expected_count, nb::handle monitor) {
  const BuildOptions converted = build_options_of(build);
  QuantizeOptions options{.block_size = block_size, .slim = slim};
  if (weights) options.weights = dtype_named(*weights);
  for (const auto& [name, range] : ranges) options.ranges[name] = {range.first, range.second};
  InputStream stream;
  if (nb::isinstance<nb::str>(inputs)) {
    stream = stream_inputs({nb::cast<std::string>(inputs)}, model.inputs());
  } else if (!inputs.is_none()) {
    stream = stream_of(inputs, expected_count);
  }
  return Watch(monitor).run([&](const Monitor& watching) {
    const Quantization result = quantize(model, converted, options, stream, watching);
    return std::pair(render(result), result.model);
  });
}

}  // namespace

void bind_quantize(nb::module_& module) {
  using namespace nb::literals;
  module.def("quantize", &quantize_model, "model"_a, "build"_a, "weights"_a.none(), "block_size"_a,
             "slim"_a, "ranges"_a, "inputs"_a.none(), "expected_count"_a, "monitor"_a);
}

}  // namespace plumb::python
