#pragma once

#include <functional>
#include <string>
#include <vector>

#include "plumb/engine.h"

namespace plumb::runtime {

/// What one kernel of the main graph left in memory. A whole If, Loop or custom operator counts as
/// one kernel.
struct Observation {
  KernelInfo kernel;
  /// The source tensors that it stored, in their source shapes and in the types that they are
  /// stored in. May be empty. No tensor is given twice in a run, and no input or constant is.
  Tensors stored;
};

/// Whether a tool sees a call as Engine::run ends it, or sees what an overflow of fp16 does to it.
enum class Overflows : uint8_t { Handled, Ignored };

/// A context for one or the other.
Context create_context(const Engine& engine, Overflows overflows);

/// Runs the engine's own kernels with their own tactics, one at a time, and reports after each.
/// The outputs have the bits that such a context's run() gives.
Tensors observe(const Engine& engine, const Tensors& inputs,
                const std::function<void(const Observation&)>& after_kernel,
                Overflows overflows = Overflows::Handled);

/// Whether the engine's own program overflows fp16 on these inputs.
bool overflows_on(const Engine& engine, const Tensors& inputs);

/// Whether the engine takes inputs of these shapes with no further compilation.
bool fits_compiled_plan(const Engine& engine, const Shapes& shapes);

/// The dynamic sizes that can vary by themselves; every other size follows from them.
struct FreeSize {
  std::string name;
  int64_t min = 0;  ///< The profile's, or what the model allows.
  int64_t typical = 0;
  int64_t max = 0;               ///< kMaxExtent if nothing limits it.
  bool is_cache_length = false;  ///< The model appends to it, so it starts at 0.
};
/// The typical values are those of the shapes, if any are given.
std::vector<FreeSize> free_sizes(const Engine& engine, const Shapes& typical = {});

/// The inputs' shapes for one value of each free size. fits_compiled_plan says if they are valid.
Shapes shapes_at(const Engine& engine, const std::vector<int64_t>& sizes);

}  // namespace plumb::runtime
