// Takes the command lines of TensorRT's trtexec.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "cli/commands.h"
#include "cli/target.h"
#include "cli/trtexec_syntax.h"
#include "plumb/calibration_cache.h"
#include "plumb/edit.h"
#include "plumb/error.h"
#include "plumb/io.h"
#include "plumb/network.h"
#include "plumb/report.h"

namespace plumb::cli {
namespace {

/// The smallest time that `percent` of the calls did not exceed.
double percentile_of(std::vector<double> times, double percent) {
  std::ranges::sort(times);
  const auto rank =
      static_cast<size_t>(std::ceil(percent * static_cast<double>(times.size()) / 100));
  return times[std::max<size_t>(rank, 1) - 1];
}

/// trtexec's format, less the times of the parts of a call, which Plumb does not take.
std::string times_json(const std::vector<double>& times, bool with_transfers) {
  std::string text = "[";
  for (const double ms : times) {
    const std::string compute = with_transfers ? "" : fmt::format("\"computeMs\": {}, ", ms);
    text += fmt::format("{}\n  {{{}\"latencyMs\": {}}}", text.size() > 1 ? "," : "", compute, ms);
  }
  return text + "\n]\n";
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
             {"--int8", &int8_, "", "Quantise to int8, unless the model has Q/DQ nodes"},
             {"--fp8", &fp8_, "", "The same for fp8"},
             {"--calib", &calibration_path_, "FILE", "A calibration cache to take ranges from"},
             {"--layerPrecisions", &layer_precisions_, "NODE:TYPE,...", "Precisions by node"},
             {"--layerOutputTypes", &layer_output_types_, "NODE:TYPE,...",
              "The same, for nodes that --layerPrecisions leaves out"},
             {"--inputIOFormats", &input_formats_, "fp16:chw,...", "The inputs' types"},
             {"--outputIOFormats", &output_formats_, "fp16:chw,...", "The outputs' types"},
             {"--timingCacheFile", &timing_cache_, "FILE", "Read and extend tactic choices"},
             {"--device", &device_, "N", "A GPU's number, or one of Plumb's devices"},
             {"--skipInference,--buildOnly", &skip_inference_, "", "Stop after building"},
             {"--loadInputs", &load_inputs_, "a:a.bin,...", "Inputs as raw bytes"},
             {"--warmUp", &bench_.warm_up_ms, "MS", "Run for this long before measuring"},
             {"--duration", &bench_.duration_s, "SECONDS", "Measure for at least this long"},
             {"--iterations", &bench_.iterations, "N", "Measure at least this many calls"},
             {"--infStreams,--streams", &bench_.streams, "N", "Contexts running side by side"},
             {"--includeDataTransfers", &bench_.transfers, "", "Time host copies too"},
             {"--percentile", &percentiles_, "P,...", "Print these percentiles of the latency"},
             {"--exportTimes", &times_path_, "FILE", "Write each call's time as JSON"},
             {"--dumpRefit", &dump_weights_, "", "Print the weights that a refit can replace"},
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
    for (const std::string& flag : other_flags_) trtexec::judge_other_flag(flag, console);
    if (onnx_.empty() == load_path_.empty()) {
      throw UsageError("give either --onnx=MODEL or --loadEngine=ENGINE");
    }
    for (const std::string* path :
         {&save_path_, &output_path_, &profile_path_, &layers_path_, &times_path_}) {
      if (!path->empty())
        check_output_path(*path, {{onnx_, load_path_}, {load_inputs_, calibration_path_}});
    }
    const std::vector<double> percentages = trtexec::percentages(percentiles_);
    const Engine engine = onnx_.empty() ? load_engine(console) : build_engine(console);
    if (!save_path_.empty()) engine.save(save_path_);
    show_layers(engine, console);
    if (dump_weights_) show_weights(engine, console);
    if (!skip_inference_) infer(engine, percentages, console);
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

  std::map<std::string, DType> io_types(const Model& model) const {
    auto types = trtexec::io_types("--inputIOFormats", input_formats_, model.inputs());
    types.merge(trtexec::io_types("--outputIOFormats", output_formats_, model.outputs()));
    return types;
  }

  Engine load_engine(Console& console) const {
    Engine engine = load(load_path_, {.device = device()}, console.monitor());
    const auto types = io_types(engine.model());
    for (const auto& side : {engine.model().inputs(), engine.model().outputs()}) {
      for (const TensorInfo& info : side) {
        if (!types.contains(info.name) || types.at(info.name) == info.dtype) continue;
        throw UsageError(
            fmt::format("'{}' is {} in the engine '{}'; to change that, build it again", info.name,
                        to_string(info.dtype), load_path_));
      }
    }
    return engine;
  }

  Engine build_engine(Console& console) const {
    Model model = Model::load(onnx_);
    if (const auto types = io_types(model); !types.empty()) model = with_types(model, types);
    BuildOptions options = build_options(model.inputs());
    if (is_foreign_timing_cache(timing_cache_)) {
      console.log(LogLevel::Note,
                  fmt::format("'{}' is not a Plumb timing cache, so it is neither read nor changed",
                              timing_cache_));
      options.timing_cache.clear();
    }
    return build(quantized(model, options, console), options, console.monitor());
  }

  /// The model with the Q/DQ nodes that --int8, --fp8 or --layerPrecisions ask for, if any.
  Model quantized(const Model& model, BuildOptions options, Console& console) const {
    if (int8_ || fp8_) options.precision = int8_ ? Precision::INT8 : Precision::FP8;
    const auto nodes = Network(model).nodes();
    const bool has_qdq = std::ranges::count(nodes, "DequantizeLinear", &Network::Node::op_type) > 0;
    if (!quantizes_activations(options) || has_qdq) return model;
    QuantizeOptions settings;
    InputStream inputs;
    if (calibration_path_.empty()) {
      inputs = calibration_inputs(model, options, console);
    } else {
      settings.ranges = read_calibration_cache(calibration_path_);
    }
    const Quantization result = quantize(model, options, settings, inputs, console.monitor());
    console.say(to_text(result));
    return result.model;
  }

  InputStream calibration_inputs(const Model& model, BuildOptions options, Console& console) const {
    console.log(LogLevel::Warning,
                fmt::format("without --calib, ranges come from {} alone, which serves for timing; "
                            "to deploy, use 'plumb build --precision int8 --inputs SAMPLES'",
                            load_inputs_.empty() ? "generated data" : "--loadInputs"));
    options = {.device = "reference",
               .min_shapes = options.min_shapes,
               .opt_shapes = options.opt_shapes,
               .max_shapes = options.max_shapes};
    std::optional<Tensors> sample = inputs_for(build(model, options));
    return {[sample]() mutable { return std::exchange(sample, std::nullopt); }, 1};
  }

  BuildOptions build_options(const std::vector<TensorInfo>& inputs) const {
    const auto shapes_of = [&](const std::string& text) {
      return trtexec::input_shapes(text, inputs);
    };
    BuildOptions options{.node_precisions = trtexec::layer_precisions(layer_output_types_),
                         .min_shapes = shapes_of(min_shapes_),
                         .opt_shapes = shapes_of(opt_shapes_.empty() ? shapes_ : opt_shapes_),
                         .max_shapes = shapes_of(max_shapes_),
                         .timing_cache = timing_cache_};
    std::ranges::copy(trtexec::layer_precisions(layer_precisions_),
                      std::back_inserter(options.node_precisions));
    if (!device_.empty()) options.device = device();
    if (bf16_) options.precision = Precision::BF16;
    if (fp16_) options.precision = Precision::FP16;
    return options;
  }

  void show_layers(const Engine& engine, Console& console) const {
    if (!dump_layers_ && layers_path_.empty()) return;
    const Inspection inspection = engine.inspect(trtexec::input_shapes(shapes_, engine.inputs()));
    if (dump_layers_) console.report(inspection, engine.options());
    if (!layers_path_.empty()) write_text(layers_path_, to_json(inspection, engine.options()));
  }

  static void show_weights(const Engine& engine, Console& console) {
    for (const TensorInfo& weight : list_weights(engine.model())) {
      show_line(fmt::format("{}: {} {}", weight.name, to_string(weight.dtype), shape_text(weight)),
                console);
    }
  }

  /// With --json, standard output holds JSON alone.
  static void show_line(const std::string& line, Console& console) {
    console.json ? console.say(line) : console.print(line);
  }

  /// As in trtexec, inputs without a file get generated data.
  Tensors inputs_for(const Engine& engine) const {
    Shapes shapes = trtexec::input_shapes(shapes_, engine.inputs());
    Tensors inputs;
    if (!load_inputs_.empty())
      inputs = read_inputs({load_inputs_}, engine.inputs(), shapes).front();
    for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape();
    if (inputs.size() < engine.inputs().size()) inputs.merge(engine.sample_inputs(shapes));
    return inputs;
  }

  void infer(const Engine& engine, const std::vector<double>& percentages, Console& console) {
    const Tensors inputs = inputs_for(engine);
    bench_.profile |= !profile_path_.empty();
    const BenchResult result = bench(engine, inputs, bench_, console.monitor());
    console.report(result);
    for (const double percent : percentages) {
      const double ms = percentile_of(result.times_ms, percent);
      show_line(fmt::format("percentile({:g}%) = {:.4g} ms", percent, ms), console);
    }
    if (!times_path_.empty())
      write_text(times_path_, times_json(result.times_ms, bench_.transfers));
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
  std::string layer_output_types_;
  std::string input_formats_;
  std::string output_formats_;
  std::string calibration_path_;
  std::string timing_cache_;
  std::string device_;
  std::string load_inputs_;
  std::string output_path_;
  std::string profile_path_;
  std::string layers_path_;
  std::string times_path_;
  std::string percentiles_;
  std::vector<std::string> other_flags_;
  BenchOptions bench_{.duration_s = 3};
  bool fp16_ = false;
  bool bf16_ = false;
  bool int8_ = false;
  bool fp8_ = false;
  bool skip_inference_ = false;
  bool dump_output_ = false;
  bool dump_layers_ = false;
  bool dump_weights_ = false;
};

}  // namespace

std::unique_ptr<Command> trtexec_command() { return std::make_unique<Trtexec>(); }

}  // namespace plumb::cli
