#include "cli/trtexec_syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "cli/target.h"
#include "plumb/error.h"

namespace plumb::cli::trtexec {
namespace {

/// Flags for what Plumb decides by itself, or does anyway. None of them bears on a result.
constexpr const char* kWithoutEffect =
    "allocationStrategy allowGPUFallback allowWeightStreaming asyncFileReader avgRuns avgTiming "
    "builderOptimizationLevel calibProfile decomposableAttentions directIO explicitBatch "
    "explicitPrecision excludeLeanRuntime exposeDMA hardwareCompatibilityLevel heuristic idleTime "
    "ignoreParsedPluginLibs l2LimitForTiling maxAuxStreams maxTactics memPoolSize minTiming "
    "monitorMemory nativeInstanceNorm ni noBuilderCache noCompilationCache noCudaGraph "
    "noDataTransfers noSpinWait noTF32 nvtxMode persistentCacheRatio pi pluginInstanceNorm "
    "precisionConstraints preview profile profilingVerbosity refit separateProfileRun sleepTime "
    "sparsity stripAllWeights stripWeights stronglyTyped tacticSources tempdir tempfileControls "
    "threads tilingOptimizationLevel useCudaGraph useManagedMemory useProfile useRuntime "
    "useSpinWait vc versionCompatible weightless weightStreamingBudget workspace";

constexpr std::pair<const char*, const char*> kAdvice[] = {
    {"plugins staticPlugins dynamicPlugins",
     "write a custom operator, and give its library to 'plumb build --operators'"},
    {"minShapesCalib optShapesCalib maxShapesCalib", "give the shapes of --loadInputs in --shapes"},
    {"int4", "a model with int4 weights needs no flag; 'plumb build --weights int4' makes them"},
    {"batch", "give the batch size in --shapes"},
    {"maxBatch", "give the batch size in --maxShapes"},
    {"useDLACore layerDeviceTypes", "Plumb runs on NVIDIA GPUs and on CPUs only"},
    {"uff deploy model", "export the model to ONNX, and give it as --onnx"},
    {"markDebug saveDebugTensors", "use 'plumb run --tap'"},
    {"loadRefOutputs", "use 'plumb check --against'"},
};

std::vector<std::string> fields_of(const std::string& text, char separator) {
  std::vector<std::string> fields;
  std::istringstream stream(text);
  for (std::string field; std::getline(stream, field, separator);) fields.push_back(field);
  return fields;
}

bool lists_flag(const char* names, const std::string& flag) {
  return std::ranges::any_of(fields_of(names, ' '),
                             [&](const std::string& name) { return "--" + name == flag; });
}

bool matches_wildcard(const std::string& pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  return name.size() + 1 >= pattern.size() && name.starts_with(pattern.substr(0, star)) &&
         name.ends_with(pattern.substr(star + 1));
}

bool can_have(const TensorInfo& input, const Shape& shape) {
  return std::ranges::equal(input.shape, shape, [](int64_t declared, int64_t size) {
    return declared < 0 || declared == size;
  });
}

DType io_type(const std::string& flag, const std::string& entry) {
  const std::vector<std::string> parts = fields_of(entry, ':');
  const std::optional<DType> dtype = parts.empty() ? std::nullopt : parse_dtype(parts[0]);
  if (!dtype || parts.size() != 2) {
    throw UsageError(
        fmt::format("{} has '{}', not a type and a format like fp16:chw", flag, entry));
  }
  if (std::ranges::count(fields_of(parts[1], '+'), "chw") == 0) {
    throw UsageError(
        fmt::format("{} has '{}', but Plumb's inputs and outputs are row-major; write "
                    "{}:chw",
                    flag, entry, parts[0]));
  }
  return *dtype;
}

}  // namespace

void judge_other_flag(const std::string& argument, Console& console) {
  const std::string flag = argument.substr(0, argument.find('='));
  if (argument == "--sparsity=force") {
    throw UsageError("plumb trtexec does not take --sparsity=force, which overwrites weights");
  }
  if (lists_flag(kWithoutEffect, flag)) {
    return console.log(LogLevel::Note, fmt::format("{} has no effect in Plumb", flag));
  }
  std::string_view advice = "see 'plumb trtexec --help' for those that it does";
  for (const auto& [names, text] : kAdvice) {
    if (lists_flag(names, flag)) advice = text;
  }
  throw UsageError(fmt::format("plumb trtexec does not take {}: {}", flag, advice));
}

Shapes input_shapes(const std::string& text, const std::vector<TensorInfo>& inputs) {
  const Shapes given = parse_shapes(text);
  Shapes shapes;
  for (const auto& [name, shape] : given) {
    const bool is_input = std::ranges::count(inputs, name, &TensorInfo::name) > 0;
    if (is_input || name.find('*') == std::string::npos) {
      shapes[name] = shape;
      continue;
    }
    bool used = false;
    for (const TensorInfo& input : inputs) {
      if (!matches_wildcard(name, input.name) || !can_have(input, shape)) continue;
      used = true;
      // A full name wins over a pattern, and any other pattern over "*".
      const bool yields = name == "*" && shapes.contains(input.name);
      if (!given.contains(input.name) && !yields) shapes[input.name] = shape;
    }
    if (!used) {
      throw UsageError(
          fmt::format("no input that matches '{}' can have the shape {}", name, to_string(shape)));
    }
  }
  return shapes;
}

std::vector<NodePrecision> layer_precisions(const std::string& text) {
  std::vector<NodePrecision> result;
  for (const std::string& entry : fields_of(text, ',')) {
    NodePrecision item = parse_node_precision(entry);
    if (item.nodes.size() > 2 && item.nodes.starts_with('\'') && item.nodes.ends_with('\'')) {
      item.nodes = item.nodes.substr(1, item.nodes.size() - 2);
    }
    // For Plumb the last match wins.
    result.insert(item.nodes == "*" ? result.begin() : result.end(), item);
  }
  return result;
}

std::map<std::string, DType> io_types(const std::string& flag, const std::string& text,
                                      const std::vector<TensorInfo>& tensors) {
  const std::vector<std::string> entries = fields_of(text, ',');
  if (entries.size() > 1 && entries.size() != tensors.size()) {
    throw UsageError(fmt::format("{} has {} entries for {} tensors; give one, or one for each",
                                 flag, entries.size(), tensors.size()));
  }
  std::map<std::string, DType> types;
  for (size_t k = 0; k < tensors.size() && !entries.empty(); ++k) {
    const TensorInfo& tensor = tensors[k];
    const DType dtype = io_type(flag, entries[k % entries.size()]);
    if (is_float(tensor.dtype) && dtype == DType::I8) {
      throw UsageError(
          fmt::format("{} makes '{}' int8, which needs a scale; keep it a float, or "
                      "put the QuantizeLinear or DequantizeLinear in the model",
                      flag, tensor.name));
    }
    if (!is_float(tensor.dtype) && is_half(dtype)) {
      throw UsageError(
          fmt::format("{} makes '{}' {}, which would round its {} values; give an "
                      "entry for each tensor",
                      flag, tensor.name, to_string(dtype), to_string(tensor.dtype)));
    }
    types[tensor.name] = dtype;
  }
  return types;
}

std::vector<double> percentages(const std::string& text) {
  std::vector<double> result;
  for (const std::string& entry : fields_of(text, ',')) {
    char* end = nullptr;
    const double value = std::strtod(entry.c_str(), &end);
    if (entry.empty() || *end != '\0' || !(value >= 0 && value <= 100)) {
      throw UsageError(fmt::format("--percentile has '{}', not a number from 0 to 100", entry));
    }
    result.push_back(value);
  }
  return result;
}

}  // namespace plumb::cli::trtexec
