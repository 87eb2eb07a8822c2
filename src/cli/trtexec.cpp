// Takes the command lines of TensorRT's trtexec.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/target.h"
#include "plumb/error.h"
#include "plumb/io.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

/// Flags for what Plumb decides by itself, or does anyway. None of them bears on a result.
constexpr std::array<std::string_view, 17> kWithoutEffect{"--memPoolSize",
                                                          "--workspace",
                                                          "--useCudaGraph",
                                                          "--noCudaGraph",
                                                          "--noTF32",
                                                          "--stronglyTyped",
                                                          "--explicitBatch",
                                                          "--precisionConstraints",
                                                          "--useSpinWait",
                                                          "--avgRuns",
                                                          "--avgTiming",
                                                          "--builderOptimizationLevel",
                                                          "--noDataTransfers",
                                                          "--separateProfileRun",
                                                          "--profilingVerbosity",
                                                          "--versionCompatible",
                                                          "--threads"};

constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kAdvice{{
    {"--int8",
     "Plumb does not calibrate; 'plumb build --precision fp16 --tolerance T' finds a "
     "fast mix of precisions within an error"},
    {"--calib", "Plumb does not calibrate"},
    {"--plugins", "write a custom operator, and give its library to 'plumb build --operators'"},
    {"--staticPlugins",
     "write a custom operator, and give its library to 'plumb build --operators'"},
    {"--batch", "give the batch size in --shapes"},
    {"--maxBatch", "give the batch size in --maxShapes"},
    {"--inputIOFormats", "inputs keep their declared type, in row-major order"},
    {"--outputIOFormats", "outputs keep their declared type, in row-major order"},
    {"--useDLACore", "Plumb runs on NVIDIA GPUs and on CPUs only"},
}};

void judge_other_flag(const std::string& argument, Console& console) {
  const std::string flag = argument.substr(0, argument.find('='));
  if (std::ranges::find(kWithoutEffect, flag) != kWithoutEffect.end()) {
    return console.log(LogLevel::Note, fmt::format("{} has no effect in Plumb", flag));
  }
  std::string_view advice = "see 'plumb trtexec --help' for those that it does";
  for (const auto& [known, text] : kAdvice) {
    if (known == flag) advice = text;
  }
  throw UsageError(fmt::format("plumb trtexec does not take {}: {}", flag, advice));
}

Shapes shapes_of(const std::string& text) { return text.empty() ? Shapes{} : parse_shapes(text); }

/// "*:fp32" is the default wherever it stands, while for Plumb the last match wins.
std::vector<NodePrecision> layer_precisions(const std::string& text) {
  std::vector<NodePrecision> result;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    NodePrecision item = parse_node_precision(text.substr(start, end - start));
    if (item.nodes.size() > 2 && item.nodes.starts_with('\'') && item.nodes.ends_with('\'')) {
      item.nodes = item.nodes.substr(1, item.nodes.size() - 2);
    }
    result.insert(item.nodes == "*" ? result.begin() : result.end(), item);
    start = end + 1;
  }
  return result;
}

class Trtexec final : public Command {
 public:
  Description describe() override {
    return {
        .name = "trtexec",
        .summary = "Build and time a model, with the flags of TensorRT's trtexec",
        .options =
            {{"--onnx", &onnx_, "FILE", "The model to build"},
             {"--loadEngine", &load_path_, "FILE", "A Plumb engine to load instead"},
             {"--saveEngine", &save_path_, "FILE", "Save the engine"},
             {"--minShapes", &min_shapes_, "SHAPES", "The smallest shapes to accept"},
             {"--optShapes", &opt_shapes_, "SHAPES", "The shapes to tune for"},
             {"--maxShapes", &max_shapes_, "SHAPES", "The largest shapes to accept"},
             {"--shapes", &shapes_, "SHAPES", "The shapes to run at"},
             {"--fp16,--best", &fp16_, "", "Store tensors in fp16"},
             {"--bf16", &bf16_, "", "Store tensors in bf16"},
             {"--layerPrecisions", &layer_precisions_, "NODE:TYPE,...", "Precisions by node"},
             {"--timingCacheFile", &timing_cache_, "FILE", "Read and extend tactic choices"},
             {"--device", &device_, "N", "A GPU's number, or one of Plumb's devices"},
             {"--skipInference,--buildOnly", &skip_inference_, "", "Stop after building"},
             {"--loadInputs", &load_inputs_, "a:a.bin,...", "Inputs as raw bytes"},
             {"--warmUp", &bench_.warm_up_ms, "MS", "Run for this long before measuring"},
             {"--duration", &bench_.duration_s, "SECONDS", "Measure for at least this long"},
             {"--iterations", &bench_.iterations, "N", "Measure at least this many calls"},
             {"--infStreams,--streams", &bench_.streams, "N", "Contexts running side by side"},
             {"--includeDataTransfers", &bench_.transfers, "", "Time host copies too"},
             {"--dumpOutput", &dump_output_, "", "Print the outputs"},
             {"--exportOutput", &output_path_, "FILE", "Write the outputs as JSON"},
             {"--dumpProfile", &bench_.profile, "", "Print each kernel's time"},
             {"--exportProfile", &profile_path_, "FILE", "Write what 'bench --json' prints"},
             {"--dumpLayerInfo", &dump_layers_, "", "Print the kernels and rewrites"},
             {"--exportLayerInfo", &layers_path_, "FILE", "Write what 'inspect --json' prints"}},
        .examples = {"plumb trtexec --onnx=model.onnx --fp16 --saveEngine=model.plumb",
                     "plumb trtexec --loadEngine=model.plumb --shapes=x:8x3x224x224 --dumpProfile"},
        .unknown = &other_flags_};
  }

  Status run(Console& console) override {
    for (const std::string& flag : other_flags_) judge_other_flag(flag, console);
    if (onnx_.empty() == load_path_.empty()) {
      throw UsageError("give either --onnx=MODEL or --loadEngine=ENGINE");
    }
    for (const std::string* path : {&save_path_, &output_path_, &profile_path_, &layers_path_}) {
      if (!path->empty()) check_output_path(*path, {{onnx_, load_path_}, {load_inputs_}});
    }
    const Engine engine = onnx_.empty()
                              ? load(load_path_, {.device = device()}, console.monitor())
                              : build(Model::load(onnx_), build_options(), console.monitor());
    if (!save_path_.empty()) engine.save(save_path_);
    show_layers(engine, console);
    if (!skip_inference_) infer(engine, console);
    // Scripts look for this line.
    if (!console.json) console.print("&&&& PASSED plumb trtexec");
    return Status::Success;
  }

 private:
  std::string device() const {
    const bool is_number =
        !device_.empty() && device_.find_first_not_of("0123456789") == std::string::npos;
    return is_number ? "cuda:" + device_ : device_;
  }

  BuildOptions build_options() const {
    BuildOptions options{.node_precisions = layer_precisions(layer_precisions_),
                         .min_shapes = shapes_of(min_shapes_),
                         .opt_shapes = shapes_of(opt_shapes_.empty() ? shapes_ : opt_shapes_),
                         .max_shapes = shapes_of(max_shapes_),
                         .timing_cache = timing_cache_};
    if (!device_.empty()) options.device = device();
    if (bf16_) options.precision = Precision::BF16;
    if (fp16_) options.precision = Precision::FP16;
    return options;
  }

  void show_layers(const Engine& engine, Console& console) const {
    if (!dump_layers_ && layers_path_.empty()) return;
    const Inspection inspection = engine.inspect(shapes_of(shapes_));
    if (dump_layers_) console.report(inspection, engine.options());
    if (!layers_path_.empty()) write_text(layers_path_, to_json(inspection, engine.options()));
  }

  /// As in trtexec, inputs without a file get generated data.
  Tensors inputs_for(const Engine& engine) const {
    Shapes shapes = shapes_of(shapes_);
    Tensors inputs;
    if (!load_inputs_.empty())
      inputs = read_inputs({load_inputs_}, engine.inputs(), shapes).front();
    for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
    if (inputs.size() < engine.inputs().size()) inputs.merge(engine.sample_inputs(shapes));
    return inputs;
  }

  void infer(const Engine& engine, Console& console) {
    const Tensors inputs = inputs_for(engine);
    bench_.profile |= !profile_path_.empty();
    const BenchResult result = bench(engine, inputs, bench_, console.monitor());
    console.report(result);
    if (!profile_path_.empty()) write_text(profile_path_, to_json(result));
    if (!dump_output_ && output_path_.empty()) return;
    const Tensors outputs = engine.run(inputs);
    if (dump_output_) console.report(outputs);
    if (!output_path_.empty()) write_text(output_path_, to_json(outputs));
  }

  std::string onnx_;
  std::string load_path_;
  std::string save_path_;
  std::string min_shapes_;
  std::string opt_shapes_;
  std::string max_shapes_;
  std::string shapes_;
  std::string layer_precisions_;
  std::string timing_cache_;
  std::string device_;
  std::string load_inputs_;
  std::string output_path_;
  std::string profile_path_;
  std::string layers_path_;
  std::vector<std::string> other_flags_;
  BenchOptions bench_{.duration_s = 3};
  bool fp16_ = false;
  bool bf16_ = false;
  bool skip_inference_ = false;
  bool dump_output_ = false;
  bool dump_layers_ = false;
};

}  // namespace

std::unique_ptr<Command> trtexec_command() { return std::make_unique<Trtexec>(); }

}  // namespace plumb::cli
