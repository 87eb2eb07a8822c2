#include "plumb/accuracy.h"

#include "arrays.h"
#include "metric.h"
#include "plumb/options_file.h"
#include "watch.h"

namespace plumb::python {
namespace {

Limits limits_of(nb::handle limits) {
  using Limit = std::optional<double>;
  return {field<Limit>(limits, "tolerance"), field<Limit>(limits, "atol"),
          field<Limit>(limits, "rtol")};
}

/// From plumb.accuracy._Request.
ExplainOptions options_of(nb::handle request) {
  ExplainOptions options;
  options.inputs = iterations_of(field<nb::list>(request, "inputs"));
  options.shapes = field<Shapes>(request, "shapes");
  options.seed = field<uint64_t>(request, "seed");
  options.sweep = field<bool>(request, "sweep");
  options.seconds = field<std::optional<double>>(request, "seconds").value_or(options.seconds);
  options.steps = field<std::optional<int64_t>>(request, "steps").value_or(options.steps);
  options.limits = limits_of(request.attr("limits"));
  for (const auto& [name, limits] : field<nb::dict>(request, "output_limits")) {
    options.output_limits[nb::cast<std::string>(name)] = limits_of(limits);
  }
  options.reference_model = field<std::optional<Model>>(request, "reference_model");
  options.metric = metric_of(request.attr("metric"));
  options.find_cure = field<bool>(request, "find_cure");
  options.bisect = field<bool>(request, "bisect");
  return options;
}

std::vector<SavedRun> runs_of(const nb::dict& runs) {
  std::vector<SavedRun> result;
  for (const auto& [name, iterations] : runs) {
    result.push_back({nb::cast<std::string>(name), iterations_of(nb::cast<nb::list>(iterations))});
  }
  return result;
}

/// The subject is an engine, or a model with its build options and saved runs.
template <class... Subject>
Rendered check_subject(nb::handle request, nb::handle monitor, const Subject&... subject) {
  const ExplainOptions options = options_of(request);
  return Watch(monitor).run(
      [&](const Monitor& watching) { return render(check(subject..., options, watching)); });
}

template <class... Subject>
nb::tuple explain_subject(nb::handle request, nb::handle monitor, const Subject&... subject) {
  const ExplainOptions options = options_of(request);
  const Explanation result = Watch(monitor).run(
      [&](const Monitor& watching) { return explain(subject..., options, watching); });
  const bool cured = !result.trials.empty() && result.trials.back().cured;
  const nb::object cure = cured ? nb::object(describe(result.trials.back().options)) : nb::none();
  return nb::make_tuple(render(result), to_html(result), cure);
}

nb::tuple reduce_model(const Model& model, nb::handle settings, const nb::dict& saved,
                       nb::handle request, nb::handle monitor) {
  const BuildOptions build = build_options_of(settings);
  const std::vector<SavedRun> runs = runs_of(saved);
  const ExplainOptions options = options_of(request);
  const Reduction result = Watch(monitor).run([&](const Monitor& watching) {
    return runs.empty() ? reduce(model, build, options, watching)
                        : reduce(model, build, runs.front(), options, watching);
  });
  return nb::make_tuple(render(result), result.model, to_numpy(result.inputs),
                        describe(result.options));
}

nb::tuple build_within(const Model& model, nb::handle settings, double tolerance,
                       const nb::list& iterations, nb::handle monitor) {
  const BuildOptions options = build_options_of(settings);
  const std::vector<Tensors> inputs = iterations_of(iterations);
  const ToleranceResult result = Watch(monitor).run([&](const Monitor& watching) {
    return build_to_tolerance(model, options, tolerance, inputs, watching);
  });
  return nb::make_tuple(render(result), result.engine, result.met);
}

}  // namespace

CheckOptions check_options_of(nb::handle request) { return options_of(request); }

void bind_accuracy(nb::module_& module) {
  using nb::handle;
  module.def("check", &check_subject<Engine>);
  module.def("check", [](handle request, handle monitor, const Model& model, handle options,
                         const nb::dict& runs) {
    return check_subject(request, monitor, model, build_options_of(options), runs_of(runs));
  });
  module.def("explain", &explain_subject<Engine>);
  module.def("explain", [](handle request, handle monitor, const Model& model, handle options,
                           const nb::dict& runs) {
    return explain_subject(request, monitor, model, build_options_of(options), runs_of(runs));
  });
  module.def("read_options", [](const std::string& path, handle base) {
    return describe(read_options(path, build_options_of(base)));
  });
  module.def("write_options", [](const std::string& path, handle options) {
    write_options(path, build_options_of(options));
  });
  module.def("reduce", &reduce_model);
  module.def("build_to_tolerance", &build_within);
}

}  // namespace plumb::python
