#include "metric.h"

#include "arrays.h"
#include "plumb/precision_search.h"
#include "watch.h"

namespace plumb::python {
namespace {

/// The function gets copies, which it is free to change.
nb::dict copied_to_numpy(Tensors tensors) {
  for (auto& [name, tensor] : tensors) tensor = tensor.clone();
  return to_numpy(tensors);
}

LossFunction loss_function_of(nb::handle metric) {
  return [metric](const Tensors& got, const Tensors& expected, const Tensor& labels) {
    return with_gil([&] {
      return nb::cast<std::vector<double>>(
          metric.attr("losses")(copied_to_numpy(got), copied_to_numpy(expected),
                                labels.defined() ? to_numpy(labels.clone()) : nb::none()));
    });
  };
}

nb::tuple search_model(const Model& model, nb::handle settings, const nb::list& iterations,
                       nb::handle metric, std::optional<double> tolerance, int64_t block_size,
                       nb::handle monitor) {
  const BuildOptions build = build_options_of(settings);
  const PrecisionSearchOptions options{iterations_of(iterations), metric_of(metric), tolerance,
                                       block_size};
  const PrecisionSearch result = Watch(monitor).run(
      [&](const Monitor& watching) { return search_precisions(model, build, options, watching); });
  return nb::make_tuple(render(result), to_svg(result), result.engine);
}

}  // namespace

std::optional<Metric> metric_of(nb::handle metric) {
  if (metric.is_none()) return std::nullopt;
  Metric result = metric.attr("function").is_none()
                      ? parse_metric(field<std::string>(metric, "name"))
                      : Metric{.kind = MetricKind::Function, .function = loss_function_of(metric)};
  result.labels = field<std::vector<int64_t>>(metric, "labels");
  result.max_loss = field<std::optional<double>>(metric, "max_loss");
  result.confidence = field<std::optional<double>>(metric, "confidence");
  return result;
}

void bind_metrics(nb::module_& module) {
  using namespace nb::literals;
  module.def("read_labels", &read_labels);
  module.def("write_text", &write_text);
  module.def("search_precisions", &search_model, "model"_a, "build"_a, "inputs"_a,
             "metric"_a.none(), "tolerance"_a.none(), "block_size"_a, "monitor"_a);
}

}  // namespace plumb::python
