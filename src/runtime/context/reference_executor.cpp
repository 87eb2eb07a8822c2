#include "runtime/context/reference_executor.h"

#include "core/align.h"
#include "core/fail.h"
#include "reference/reference.h"

namespace plumb::runtime {
namespace {

class ReferenceExecutor final : public Executor {
 public:
  explicit ReferenceExecutor(CallSetup& setup) : setup_(setup), graph_(setup.engine.graph()) {}

  Shape output_shape(size_t index) override { return setup_.engine.outputs()[index].shape; }

  void enqueue() override {
    setup_.inputs.require_all();
    has_run_ = false;
    results_ = evaluate();
    outputs_.clear();
    for (size_t k = 0; k < graph_.outputs.size(); ++k) {
      DeviceTensor& result = outputs_.emplace_back(in_place(results_.at(graph_.outputs[k].name)));
      const Destination& bound = setup_.outputs[k];
      if (!bound.data) continue;
      bound.check(graph_.outputs[k].name, byte_count(result));
      setup_.resources.queue().copy(bound.data, result.data, byte_count(result));
      result.data = bound.data;
    }
    setup_.state.collect(results_, setup_.inputs);
    has_run_ = true;
  }

  bool has_run() const override { return has_run_; }
  DeviceTensor output(size_t index) override { return outputs_[index]; }
  DeviceTensor tapped(const std::string& name) override { return in_place(result(name)); }
  TapStatistics tap_statistics(const std::string& name) override {
    return statistics_of(result(name));
  }

  TapOrigin add_tap(const std::string&) override {
    has_run_ = false;
    return TapOrigin::Stored;
  }

 private:
  /// The outputs and the tapped tensors.
  Tensors evaluate() {
    Tensors inputs;
    for (size_t k = 0; k < setup_.inputs.size(); ++k)
      inputs[setup_.inputs.name(k)] = setup_.inputs.values(k);

    Tensors results;
    for (const auto& [name, statistics_only] : setup_.taps) {
      if (graph_.initializers.contains(name)) results[name] = aligned(graph_.initializers.at(name));
      if (inputs.contains(name)) results[name] = inputs[name].clone();
    }
    const auto keep = [&](const model::Node&, const std::string& name, DType, const Tensor& value) {
      if (setup_.taps.contains(name)) results[name] = value;
    };
    const EngineState& engine = setup_.engine;
    reference::Options options{keep, engine.options().threads, engine.monitor()};
    options.random_key = setup_.draws.key;
    options.may_omit_scores = setup_.taps.empty();
    for (auto& [name, tensor] : reference::evaluate(*engine.model().source(), inputs, options))
      results[name] = std::move(tensor);
    return results;
  }

  const Tensor& result(const std::string& name) const {
    const auto found = results_.find(name);
    if (found == results_.end()) fail<UsageError>("'{}' is not a tensor", name);
    return found->second;
  }

  CallSetup& setup_;
  const model::Graph& graph_;
  Tensors results_;
  std::vector<DeviceTensor> outputs_;
  bool has_run_ = false;
};

}  // namespace

std::unique_ptr<Executor> make_reference_executor(CallSetup& setup) {
  return std::make_unique<ReferenceExecutor>(setup);
}

}  // namespace plumb::runtime
