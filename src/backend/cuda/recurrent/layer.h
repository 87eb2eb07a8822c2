#pragma once

#include "backend/cuda/tactic.h"

/// The host's side of layer.cuh.
namespace plumb::backend::cuda::recurrent {

/// Steps, samples and blocks are counted in ints.
inline constexpr int64_t kMostCounted = int64_t{1} << 30;

/// A kernel that includes `header`, and runs `body` with a Layer called `layer`. Its parameters are
/// those of layer_arguments(), and then `extra_parameter`.
std::shared_ptr<const Source> layer_source(const Problem& problem, std::string_view header,
                                           int threads, std::string_view extra_parameter,
                                           std::string_view body);

/// Where a launch finds the states, and where it leaves them.
struct StatePointers {
  explicit StatePointers(const plan::Recurrent& work);
  Pointer initial_hidden, initial_memory, last_hidden, last_memory;
};

std::vector<Argument> layer_arguments(const plan::Recurrent& work, const StatePointers& states,
                                      const Bindings& sizes);

}  // namespace plumb::backend::cuda::recurrent
