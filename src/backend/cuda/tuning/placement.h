#pragma once

#include "backend/cuda/device/weights.h"
#include "backend/cuda/tuning/candidates.h"

namespace plumb::backend::cuda {

/// A candidate, and the buffers that it is to run on, by their ids in its task.
struct Use {
  const Candidate* candidate = nullptr;
  std::vector<const plan::Buffer*> buffers;
};

/// The constants that one use points to.
struct Placement {
  /// Has their addresses, and nulls for the rest.
  Frame frame;
  std::vector<std::shared_ptr<const Weight>> weights;

  /// The start and the end of the largest of them.
  std::array<void*, 2> largest() const;
};

std::vector<Placement> place_constants(std::span<const Use> uses, Weights& weights,
                                       const Monitor& monitor);

}  // namespace plumb::backend::cuda
