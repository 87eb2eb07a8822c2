#include "cli/target.h"

#include <fmt/core.h>

#include "plumb/error.h"
#include "plumb/io.h"
#include "plumb/options_file.h"
#include "plumb/state.h"

namespace plumb::cli {
namespace {

std::vector<Option> grouped(const char* group, std::vector<Option> options) {
  for (Option& option : options) option.group = group;
  return options;
}

}  // namespace

Option InputFlags::shapes_option() {
  return {"--shapes", &shapes_, "SHAPES", "Sizes of dynamic inputs: a:1x3x224x224,b:1x128"};
}

std::vector<Option> InputFlags::options() {
  return grouped("Inputs", {{"--inputs", &files_, "FILE",
                             ".npz, .npy, Polygraphy .json, .pb, or a:a.npy,b:b.bin (default: "
                             "seeded data)"},
                            shapes_option(),
                            {"--seed", &seed_, "N", "The seed of the data without --inputs"}});
}

Shapes InputFlags::shapes() const { return shapes_.empty() ? Shapes{} : parse_shapes(shapes_); }

std::vector<Tensors> InputFlags::read(const Model& model) const {
  return has_files() ? read_inputs(files_, model, shapes()) : std::vector<Tensors>{};
}

std::vector<Tensors> InputFlags::read_or_sample(const Engine& engine) const {
  if (has_files()) return read(engine.model());
  return {engine.sample_inputs(shapes(), seed())};
}

std::vector<Tensors> InputFlags::for_search(const Model& model, BuildOptions options) const {
  if (has_files() || (shapes_.empty() && seed_ == 0)) return read(model);
  options.device = "reference";
  const Engine sampler = build(model, options);
  return {sampler.sample_inputs(shapes(), seed()), sampler.sample_inputs(shapes(), seed() + 1),
          sampler.sample_inputs(shapes(), seed() + 2)};
}

FilesRead Target::files_read(const InputFlags& inputs) const {
  FilesRead read{{path_}, inputs.files()};
  read.others.insert(read.others.end(), operator_libraries_.begin(), operator_libraries_.end());
  read.others.push_back(timing_cache_);
  read.others.push_back(options_file_);
  read.others.push_back(metric_.labels_file());
  return read;
}

std::vector<Option> Target::options(const InputFlags* calibration) {
  calibration_ = calibration;
  std::vector<Option> options = grouped(
      "Build",
      {{"--device", &device_, "DEVICE", "auto (default), cpu, cuda, cuda:N or reference"},
       {"--as-gpu", &as_gpu_, "ARCH", "Use only what an older GPU has, such as sm_86"},
       {"--precision", &precision_, "TYPE",
        "declared (default), fp32, tf32, fp16, bf16, fp16x3, bf16x3, int8, fp8 or auto"},
       {"--node-precision", &node_precisions_, "GLOB=TYPE", "The precision of some source nodes"},
       {"--overflow", &overflow_, "POLICY",
        "If a value is too large for fp16: recover (default), warn, error or off"},
       {"--min-shapes", &min_shapes_, "SHAPES", "The smallest shapes to accept"},
       {"--opt-shapes", &opt_shapes_, "SHAPES", "The shapes to tune for"},
       {"--max-shapes", &max_shapes_, "SHAPES", "The largest shapes to accept"},
       {"--state", &state_, "OUTPUT=INPUT",
        "Keep an output as the next call's input: names, globs, or auto"},
       {"--no-fusion", &no_fusion_, "", "Compute and round each source operator by itself"},
       {"--disable", &disable_, "RULE_OR_ID", "Switch off a rule, one rewrite or a tactic"},
       {"--options", &options_file_, "FILE", "Apply a saved cure, on top of the other flags"},
       {"--threads", &threads_, "N", "CPU threads (default: all cores)"},
       {"--timing-cache", &timing_cache_, "FILE", "Read and extend a file of tactic choices"},
       {"--operators", &operator_libraries_, "LIBRARY", "Load custom operators"},
       {"--strict", &strict_, "", "Refuse an engine from another release or GPU"},
       {"--ignore-compiled", &ignore_compiled_, "", "Use none of an engine file's GPU code"}});
  for (Option& option : quantize_.options()) options.push_back(std::move(option));
  options.push_back({"TARGET", &path_, "FILE", "An .onnx model or a .plumb engine", true});
  return options;
}

std::vector<Option> Target::search_options() {
  std::vector<Option> options =
      grouped("Build",
              {{"--tolerance", &tolerance_, "T", "Keep wide what it takes to bound the error by T"},
               {"--plot", &plot_path_, "FILE", "With auto: draw time against loss, as SVG"}});
  for (Option& option : metric_.options()) options.push_back(std::move(option));
  return options;
}

bool Target::changes_engine() const {
  if (!options_file_.empty() || !as_gpu_.empty() || quantize_.any()) return true;
  return !precision_.empty() || !node_precisions_.empty() || !min_shapes_.empty() ||
         !opt_shapes_.empty() || !max_shapes_.empty() || no_fusion_ || !disable_.empty() ||
         !overflow_.empty() || !state_.empty();
}

BuildOptions Target::applied_to(BuildOptions options) const {
  if (!device_.empty()) options.device = device_;
  if (!as_gpu_.empty()) options.as_gpu = as_gpu_;
  if (!precision_.empty() && !is_auto()) options.precision = parse_precision(precision_);
  for (const std::string& text : node_precisions_) {
    options.node_precisions.push_back(parse_node_precision(text));
  }
  if (!overflow_.empty()) options.overflow = parse_overflow_policy(overflow_);
  if (!min_shapes_.empty()) options.min_shapes = parse_shapes(min_shapes_);
  if (!opt_shapes_.empty()) options.opt_shapes = parse_shapes(opt_shapes_);
  if (!max_shapes_.empty()) options.max_shapes = parse_shapes(max_shapes_);
  for (const std::string& text : state_) options.state.push_back(parse_state_pair(text));
  if (no_fusion_) options.fusion = false;
  options.disable.insert(options.disable.end(), disable_.begin(), disable_.end());
  if (threads_ > 0) options.threads = threads_;
  options.timing_cache = timing_cache_;
  return options_file_.empty() ? options : read_options(options_file_, options);
}

CustomOperators Target::operators() const {
  CustomOperators all;
  for (const std::string& library : operator_libraries_) {
    const CustomOperators more = load_operators(library);
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

Engine Target::load_file(Console& console) const {
  const LoadOptions options{.device = device_,
                            .threads = threads_,
                            .strict = strict_,
                            .ignore_compiled = ignore_compiled_,
                            .operators = operators()};
  return load(path_, options, console.monitor());
}

std::pair<Model, BuildOptions> Target::source(Console& console) const {
  if (is_auto())
    throw UsageError("--precision auto cannot be used here; build an engine with it first");
  const InputFlags none;
  const InputFlags& inputs = calibration_ ? *calibration_ : none;
  if (!quantize_.onnx_path().empty()) check_output_path(quantize_.onnx_path(), files_read(inputs));
  const auto [model, options] = source_as_given(console);
  if (tolerance_ && quantize_.quantizes(options))
    throw UsageError("--tolerance cannot bound a given quantisation; use --precision auto");
  return {quantize_.apply(model, options, inputs.files(), inputs.shapes(), console), options};
}

std::optional<Model> Target::unquantized(Console& console) const {
  if (!is_auto() && !quantize_.quantizes(applied_to({}))) return std::nullopt;
  return source_as_given(console).first;
}

std::pair<Model, BuildOptions> Target::source_as_given(Console& console) const {
  if (!is_engine_file(path_)) {
    BuildOptions options = applied_to({});
    const Model model = Model::load(path_);
    return {operator_libraries_.empty() ? model : with_operators(model, operators()),
            std::move(options)};
  }
  const Engine engine = load_file(console);
  return {engine.model(), applied_to(engine.options())};
}

Engine Target::open(Console& console) const {
  if (is_engine_file(path_)) {
    if (!changes_engine()) return load_file(console);
    console.log(LogLevel::Note,
                fmt::format("building '{}' again from its source graph, with these flags", path_));
  }
  const auto [model, options] = source(console);
  return build(model, options, console.monitor());
}

std::optional<ToleranceResult> Target::search(Console& console, const InputFlags& inputs) const {
  if (metric() || !plot_path_.empty())
    throw UsageError("--metric and --plot serve a search for precisions; add --precision auto");
  if (!tolerance_) return std::nullopt;
  const auto [model, options] = source(console);
  return build_to_tolerance(model, options, *tolerance_, inputs.for_search(model, options),
                            console.monitor());
}

PrecisionSearch Target::search_auto(Console& console, const InputFlags& inputs,
                                    std::optional<double> tolerance) const {
  if (quantize_.quantizes({}))
    throw UsageError(
        "--precision auto chooses the weights' types itself; leave out --weights and --slim");
  for (const std::string& path : {quantize_.onnx_path(), plot_path_}) {
    if (!path.empty()) check_output_path(path, files_read(inputs));
  }
  auto [model, options] = source_as_given(console);
  if (options.opt_shapes.empty()) options.opt_shapes = inputs.shapes();
  PrecisionSearch result = search_precisions(
      model, options,
      {inputs.read(model), metric(), tolerance ? tolerance : tolerance_, quantize_.block_size()},
      console.monitor());
  if (!plot_path_.empty()) write_text(plot_path_, to_svg(result));
  if (result.met) quantize_.save(result.engine.model(), console);
  return result;
}

Engine Target::open(Console& console, const InputFlags& inputs) const {
  if (is_auto()) return engine_of(search_auto(console, inputs), console);
  const std::optional<ToleranceResult> result = search(console, inputs);
  return result ? engine_of(*result, console) : open(console);
}

}  // namespace plumb::cli
