#pragma once

#include "model/random.h"
#include "runtime/context/context_inputs.h"
#include "runtime/context/kept_state.h"
#include "runtime/context/tap_set.h"

namespace plumb::runtime {

/// What a context's random operators draw from. A call that has to run again keeps its key.
struct Draws {
  uint64_t seed = 0;
  uint64_t calls = 0;
  uint64_t key = 0;  ///< Of the latest call.

  void begin_call() { key = model::random::key_of_call(seed, calls++); }
};

/// What the caller has set on a context, and the queue that its calls go to.
struct CallSetup {
  EngineState& engine;
  ContextResources& resources;
  ContextInputs inputs;
  std::vector<Destination> outputs;  ///< In the model's order.
  TapRequests taps;
  Draws draws;
  OverflowPolicy overflow = engine.options().overflow;
  KeptState state{engine, resources};
};

/// How a context computes its outputs: with the engine's compiled plan, or with the reference.
class Executor {
 public:
  virtual ~Executor() = default;

  /// For the inputs now set; -1 where a size depends on data.
  virtual Shape output_shape(size_t index) = 0;
  virtual void enqueue() = 0;
  /// These are as Context's. As they stand, they suit an executor that is done when enqueue() is.
  virtual void execute() { enqueue(); }
  virtual void synchronize() {}
  virtual OverflowCounts overflow_counts() const { return {}; }

  /// Whether there is a run whose results the next three can give.
  virtual bool has_run() const = 0;
  virtual DeviceTensor output(size_t index) = 0;
  virtual DeviceTensor tapped(const std::string& name) = 0;
  virtual TapStatistics tap_statistics(const std::string& name) = 0;

  /// These follow a change to CallSetup::taps.
  virtual TapOrigin add_tap(const std::string& name) = 0;
  virtual void clear_taps() {}

  /// "node 'gather'": where a step of the latest run may have met an index out of range.
  virtual std::string describe_indexing(int /*step*/) const { return "a node"; }
};

}  // namespace plumb::runtime
