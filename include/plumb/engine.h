#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plumb/context.h"
#include "plumb/custom_operator.h"
#include "plumb/inspection.h"
#include "plumb/model.h"
#include "plumb/monitor.h"
#include "plumb/options.h"

namespace plumb {

namespace runtime {
class EngineState;
}

/// A compiled model. Immutable, cheap to copy, and safe to share between threads.
class PLUMB_API Engine {
 public:
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const Model& model() const;
  /// As given to build(), with the device resolved ("cpu", "cuda:0" or "reference"), and the globs
  /// of the profile and the state.
  const BuildOptions& options() const;
  /// The outputs that a context keeps, each with its input. inputs() and outputs() list them too.
  const std::vector<StatePair>& state_pairs() const { return options().state; }

  /// Runs on host tensors, in a context from a pool, so state inputs have to be given. May be
  /// called from several threads.
  Tensors run(const Tensors& inputs) const;
  Context create_context() const;

  /// A shape for every input: those given, and for the rest the profile's opt shapes or a valid
  /// small choice.
  Shapes complete_shapes(const Shapes& given = {}) const;
  /// Seeded data that is valid for the model (indices in range), at complete_shapes(shapes).
  Tensors sample_inputs(const Shapes& shapes = {}, uint64_t seed = 0) const;

  /// The kernels, tactics, rewrites and memory at complete_shapes(shapes).
  Inspection inspect(const Shapes& shapes = {}) const;

  /// Refits: gives a new engine with these weights, as plumb/edit.h's with_weights() takes them,
  /// and the same options. It reuses this engine's GPU code and tactic choices.
  Engine with_weights(const Tensors& weights, const Monitor& monitor = {}) const;

  /// Writes the engine file atomically. It needs no other file to run. The variants that calls have
  /// needed so far are in it, and are ready when it has loaded.
  void save(const std::string& path) const;
  std::string serialize() const;

  // For Plumb's own layers.
  explicit Engine(std::shared_ptr<runtime::EngineState> state) : state_(std::move(state)) {}
  const std::shared_ptr<runtime::EngineState>& state() const { return state_; }

 private:
  std::shared_ptr<runtime::EngineState> state_;
};

/// The engine keeps `monitor.log`, for notes from later runs, as does one that is loaded.
PLUMB_API Engine build(const Model& model, const BuildOptions& options = {},
                       const Monitor& monitor = {});

struct LoadOptions {
  std::string device;  ///< If not empty, run there and not where the engine was built for.
  int threads = 0;     ///< If not 0, replaces the saved count.
  /// Refuse an engine from another release or GPU, which otherwise recompiles with a note.
  bool strict = false;
  /// Use none of the file's GPU code and tactic choices: compile from its source graph.
  bool ignore_compiled = false;
  CustomOperators operators;  ///< Those that the model was built with.
};

PLUMB_API Engine load(const std::string& path, const LoadOptions& options = {},
                      const Monitor& monitor = {});
PLUMB_API Engine deserialize(std::string bytes, const LoadOptions& options = {},
                             const Monitor& monitor = {});

/// Whether the file starts as an engine file does.
PLUMB_API bool is_engine_file(const std::string& path);
/// Whether the file exists and is something other than a timing cache of Plumb's, which build()
/// would refuse as BuildOptions::timing_cache.
PLUMB_API bool is_foreign_timing_cache(const std::string& path);

}  // namespace plumb
