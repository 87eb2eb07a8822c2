#pragma once

#include "plumb/engine.h"

/// Inventing a whole set of inputs that a model accepts. `original` is the model that the results
/// will be compared with, which also shows what the inputs mean. It may be the engine's own.
namespace plumb::runtime {

/// In how many ways the model's switches (its flags and sample rates) can be set: 1 if it has none.
size_t count_switch_settings(const Engine& engine, const Model& original);

/// Tries candidates, the most varied first, until the model runs on one. `setting` says which way
/// of setting the switches comes first, modulo their count. Throws InputError if none is accepted.
Tensors seeded_inputs(const Engine& engine, const Model& original, const Shapes& shapes,
                      uint64_t seed, size_t setting);

/// The first candidate at these shapes, for callers that must not run the engine.
Tensors untried_inputs(const Engine& engine, const Shapes& shapes);

}  // namespace plumb::runtime
