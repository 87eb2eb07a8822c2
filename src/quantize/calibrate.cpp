#include "quantize/calibrate.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/log.h"
#include "core/parallel.h"
#include "model/edit.h"
#include "quantize/batches.h"
#include "quantize/placement.h"
#include "quantize/runner.h"
#include "reference/array.h"

namespace plumb::quantization {
namespace {

constexpr size_t kMostExamples = 4;

Tensors copies_of(const Tensors& tensors, const std::function<bool(const std::string&)>& wanted) {
  Tensors copies;
  for (const auto& [name, tensor] : tensors) {
    if (wanted(name)) copies[name] = tensor.clone();
  }
  return copies;
}

class Calibrator {
 public:
  Calibrator(const model::Model& model, const std::vector<Layer>& layers, const BuildOptions& build)
      : model_(model), threads_(build.threads) {
    for (const CodedOperand& operand : find_coded_operands(model, build, layers))
      result_.statistics.try_emplace({operand.encoded_as, 1}, 1);
    for (const Layer& layer : layers) {
      if (layer.input_codes)
        result_.statistics.try_emplace({layer.input, layer.channel_axis}, layer.channel_axis);
    }
  }

  /// The model, with the watched tensors as further outputs.
  Model watched_model() const {
    auto watched = std::make_shared<model::Model>(model_);
    for (const auto& [key, statistics] : result_.statistics)
      watched->graph.outputs.push_back({key.first});
    model::finalize(*watched);
    return Model(std::move(watched));
  }

  void add(const Tensors& inputs, const Tensors& outputs) {
    std::vector<std::pair<const ChannelsOf, Statistics>*> entries;
    for (auto& entry : result_.statistics) entries.push_back(&entry);
    const auto add_one = [&](int64_t k) {
      const std::string& name = entries[k]->first.first;
      if (!entries[k]->second.add(outputs.at(name)))
        fail<InputError>("tensor '{}' is not finite; leave this input out, or mend it", name);
    };
    parallel_jobs(std::ssize(entries), add_one, threads_);
    ++result_.sample_count;
    if (result_.examples.size() == kMostExamples) return;
    const auto is_output = [&](const std::string& name) {
      return std::ranges::count(model_.graph.outputs, name, &model::ValueInfo::name) > 0;
    };
    result_.examples.emplace_back(copies_of(inputs, [](const std::string&) { return true; }),
                                  copies_of(outputs, is_output));
  }

  Calibration finish() {
    std::erase_if(result_.statistics, [](const auto& entry) { return entry.second.count() == 0; });
    return std::move(result_);
  }

 private:
  const model::Model& model_;
  int threads_;
  Calibration result_;
};

}  // namespace

Calibration calibrate(const model::Model& model, const std::vector<Layer>& layers,
                      const BuildOptions& build, const InputStream& inputs,
                      const Monitor& monitor) {
  std::optional<Tensors> set = inputs.next ? inputs.next() : std::nullopt;
  if (!set) return {};
  Calibrator calibrator(model, layers, build);
  const Model watched = calibrator.watched_model();
  Runner runner(watched, build, monitor);
  for (int64_t done = 0; set; set = inputs.next(), ++done) {
    report_progress(monitor, "calibrating", done, std::max(inputs.expected_count, done + 1));
    const int64_t batches = batches_in(*set, watched.inputs());
    try {
      for (int64_t k = 0; k < batches; ++k) {
        poll(monitor);
        const Tensors batch = batch_of(*set, k, batches);
        calibrator.add(batch, runner.run(batch));
      }
    } catch (const InputError& error) {
      fail<InputError>("calibration input {} (counting from 1): {}", done + 1, error.what());
    }
  }
  return calibrator.finish();
}

std::map<std::string, double> measure_loss(const Model& quantized, const Calibration& calibration,
                                           const BuildOptions& build, const Monitor& monitor) {
  if (calibration.examples.empty()) return {};
  Runner runner(quantized, build, monitor);
  struct Sums {
    double errors = 0;
    double values = 0;
  };
  std::map<std::string, Sums> sums;
  for (const auto& [inputs, original] : calibration.examples) {
    poll(monitor);
    for (const auto& [name, tensor] : runner.run(inputs)) {
      // An output whose size depends on data may differ in shape, and then has no distance.
      if (!is_float(tensor.dtype()) || tensor.shape() != original.at(name).shape()) continue;
      const Tensor got = tensor.to(DType::F64), wanted = original.at(name).to(DType::F64);
      Sums& sum = sums[name];
      for (int64_t i = 0; i < got.count(); ++i) {
        const double value = reference::reals(wanted)[i];
        if (!std::isfinite(value)) continue;
        sum.errors += std::pow(reference::reals(got)[i] - value, 2);
        sum.values += value * value;
      }
    }
  }
  std::map<std::string, double> errors;
  for (const auto& [name, sum] : sums)
    errors[name] = sum.errors == 0 ? 0 : std::sqrt(sum.errors / sum.values);
  return errors;
}

}  // namespace plumb::quantization
