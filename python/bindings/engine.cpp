#include "arrays.h"
#include "plumb/bench.h"
#include "plumb/headroom.h"
#include "plumb/io.h"
#include "plumb/state.h"
#include "watch.h"

namespace plumb::python {
namespace {

using Strings = std::vector<std::string>;

CustomOperators operators_in(const Strings& libraries) {
  CustomOperators all;
  for (const std::string& library : libraries) {
    const CustomOperators more = load_operators(library);
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class Serializable>
nb::bytes serialized(const Serializable& object) {
  std::string bytes;
  {
    const ReleasedGil release;
    bytes = object.serialize();
  }
  return nb::bytes(bytes.data(), bytes.size());
}

/// `source` is the file's bytes or its path.
Engine load_engine(nb::handle source, std::string device, int threads, bool strict,
                   bool ignore_compiled, const Strings& libraries, nb::handle monitor) {
  const LoadOptions options{std::move(device), threads, strict, ignore_compiled,
                            operators_in(libraries)};
  const bool in_memory = nb::isinstance<nb::bytes>(source);
  auto text = in_memory ? text_of(nb::borrow<nb::bytes>(source)) : nb::cast<std::string>(source);
  return Watch(monitor).run([&](const Monitor& watching) {
    return in_memory ? deserialize(std::move(text), options, watching)
                     : load(text, options, watching);
  });
}

Engine build_engine(const Model& model, nb::handle options, nb::handle monitor) {
  const BuildOptions converted = build_options_of(options);
  return Watch(monitor).run(
      [&](const Monitor& watching) { return build(model, converted, watching); });
}

nb::tuple build_for_inputs(const Model& model, nb::handle options, const nb::list& iterations,
                           nb::handle monitor) {
  const BuildOptions converted = build_options_of(options);
  const std::vector<Tensors> inputs = iterations_of(iterations);
  const HeadroomResult result = Watch(monitor).run([&](const Monitor& watching) {
    return build_with_headroom(model, converted, inputs, watching);
  });
  return nb::make_tuple(result.engine, result.uses_fp16 || result.further_plans > 0);
}

nb::dict run_engine(const Engine& engine, const nb::dict& arrays) {
  const Tensors inputs = tensors_of(arrays);
  return to_numpy(run_cancellable([&] { return engine.run(inputs); }));
}

Rendered bench_engine(const Engine& engine, const nb::dict& arrays, double warm_up_ms,
                      double duration_s, int64_t iterations, int streams, bool transfers,
                      bool profile, int64_t generate, int64_t random_shapes, nb::handle monitor) {
  const Tensors inputs = tensors_of(arrays);
  const BenchOptions options{warm_up_ms, duration_s, iterations, streams,
                             transfers,  profile,    generate,   random_shapes};
  return Watch(monitor).run(
      [&](const Monitor& watching) { return render(bench(engine, inputs, options, watching)); });
}

/// A model's texts need not be valid UTF-8, so Python decodes them.
nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::dict metadata_of(const Model& model) {
  nb::dict entries;
  for (const auto& [key, value] : model.metadata()) entries[bytes_of(key)] = bytes_of(value);
  return entries;
}

nb::tuple properties_of(const Model& model) {
  const ModelProperties p = model.properties();
  return nb::make_tuple(nb::make_tuple(bytes_of(p.producer_name), bytes_of(p.producer_version),
                                       bytes_of(p.domain), bytes_of(p.description),
                                       bytes_of(p.graph_name), bytes_of(p.graph_description)),
                        p.version);
}

nb::list describe_state(const std::vector<StatePair>& pairs) {
  nb::list list;
  for (const StatePair& pair : pairs) list.append(nb::make_tuple(pair.output, pair.input));
  return list;
}

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("load", &Model::load, WithoutGil())
      .def_static("parse",
                  [](const nb::bytes& bytes, const std::string& folder) {
                    return Model::parse(text_of(bytes), folder);
                  })
      .def("with_operators",
           [](const Model& model, const Strings& libraries) {
             return with_operators(model, operators_in(libraries));
           })
      .def("save", &Model::save, WithoutGil())
      .def("serialize", &serialized<Model>)
      .def("metadata", &metadata_of)
      .def("properties", &properties_of)
      .def("propose_state", [](const Model& model) { return describe_state(propose_state(model)); })
      .def("optional_inputs", [](const Model& model) { return describe(model.optional_inputs()); })
      .def("inputs", [](const Model& model) { return describe(model.inputs()); })
      .def("outputs", [](const Model& model) { return describe(model.outputs()); });
}

void bind_files(nb::module_& module) {
  module.def("read_tensors", [](const std::string& path) { return to_numpy(read_tensors(path)); });
  module.def("read_inputs", [](const Strings& sources, const Model& model, const Shapes& shapes) {
    return to_numpy(read_inputs(sources, model, shapes));
  });
  module.def("write_tensors", [](const std::string& path, const nb::list& sets, bool outputs) {
    (outputs ? write_outputs : write_inputs)(path, iterations_of(sets));
  });
}

}  // namespace

DType dtype_named(std::string_view name) {
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  throw UsageError("'" + std::string(name) + "' is not an element type, such as fp32 or int64");
}

nb::list describe(const std::vector<TensorInfo>& tensors) {
  nb::list result;
  for (const TensorInfo& info : tensors) {
    result.append(nb::make_tuple(info.name, to_string(info.dtype), info.shape, info.dim_names));
  }
  return result;
}

nb::dict describe(const BuildOptions& options) {
  nb::list node_precisions;
  for (const NodePrecision& node : options.node_precisions) {
    node_precisions.append(nb::make_tuple(node.nodes, to_string(node.precision)));
  }
  nb::dict fields;
  fields["state"] = describe_state(options.state);
  fields["device"] = options.device;
  fields["as_gpu"] = options.as_gpu;
  fields["precision"] = to_string(options.precision);
  fields["node_precisions"] = node_precisions;
  fields["min_shapes"] = options.min_shapes;
  fields["opt_shapes"] = options.opt_shapes;
  fields["max_shapes"] = options.max_shapes;
  fields["overflow"] = to_string(options.overflow);
  fields["fusion"] = options.fusion;
  fields["disable"] = options.disable;
  fields["threads"] = options.threads;
  return fields;
}

BuildOptions build_options_of(nb::handle options) {
  BuildOptions result{.device = field<std::string>(options, "device"),
                      .precision = parse_precision(field<std::string>(options, "precision")),
                      .min_shapes = field<Shapes>(options, "min_shapes"),
                      .opt_shapes = field<Shapes>(options, "opt_shapes"),
                      .max_shapes = field<Shapes>(options, "max_shapes"),
                      .fusion = field<bool>(options, "fusion"),
                      .disable = field<Strings>(options, "disable"),
                      .threads = field<int>(options, "threads"),
                      .timing_cache = field<std::string>(options, "timing_cache")};
  result.overflow = parse_overflow_policy(field<std::string>(options, "overflow"));
  result.as_gpu = field<std::string>(options, "as_gpu");
  using Pairs = std::vector<std::pair<std::string, std::string>>;
  for (const auto& [nodes, precision] : field<Pairs>(options, "node_precisions")) {
    result.node_precisions.push_back({nodes, parse_precision(precision)});
  }
  for (const auto& [output, input] : field<Pairs>(options, "state"))
    result.state.push_back({output, input});
  return result;
}

void bind_engine(nb::module_& module) {
  bind_model(module);
  bind_files(module);
  nb::class_<Engine>(module, "Engine")
      .def("inputs", [](const Engine& engine) { return describe(engine.inputs()); })
      .def("outputs", [](const Engine& engine) { return describe(engine.outputs()); })
      .def("options", [](const Engine& engine) { return describe(engine.options()); })
      .def("model", [](const Engine& engine) { return engine.model(); })
      .def("run", &run_engine)
      .def("bench", &bench_engine)
      .def("complete_shapes", &Engine::complete_shapes)
      .def("sample_inputs",
           [](const Engine& engine, const Shapes& shapes, uint64_t seed) {
             return to_numpy(run_cancellable([&] { return engine.sample_inputs(shapes, seed); }));
           })
      .def("inspect",
           [](const Engine& engine, const Shapes& shapes) {
             return run_cancellable(
                 [&] { return render(engine.inspect(shapes), engine.options()); });
           })
      .def("save", &Engine::save, WithoutGil())
      .def("serialize", &serialized<Engine>);
  module.def("build", &build_engine);
  module.def("build_with_headroom", &build_for_inputs);
  module.def("load", &load_engine);
  module.def("is_engine_file", &is_engine_file);
  module.def("is_foreign_timing_cache", &is_foreign_timing_cache);
  module.def("parse_state_pair",
             [](std::string_view text) { return describe_state({parse_state_pair(text)}); });
  module.def("parse_shapes", &parse_shapes);
}

}  // namespace plumb::python
