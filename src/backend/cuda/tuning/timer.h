#pragma once

#include <map>

#include "backend/cuda/tuning/placement.h"
#include "backend/cuda/tuning/verdict.h"

namespace plumb::backend::cuda {

/// Times candidates as they will run: in a graph, one launch overlapping the next, on random data,
/// with their activations in the cache and their weights not.
class CandidateTimer {
 public:
  CandidateTimer(const Context& context, const Hardware& hardware);

  /// One trial for each candidate. `placements` has their constants.
  std::vector<Trial> time(const Task& task, const Bindings& sizes,
                          std::span<const Candidate> candidates,
                          std::span<const Placement> placements);

 private:
  struct Runner;

  void lay_out(const Task& task, const Bindings& sizes, std::span<Runner> runners);
  void fill(void* device, DType type, size_t bytes);
  void try_once(const Task& task, const Bindings& sizes, Runner& runner);
  Tensor sample(const void* device, DType type, int64_t count);
  void time_in_graphs(std::vector<Runner*> runners, double quickest);

  Context context_;
  Gpu gpu_;
  Owned<CUstream> stream_;
  size_t flush_bytes_;
  Memory flush_;
  Memory scratch_;
  size_t scratch_bytes_ = 0;
  std::map<DType, Memory> noise_;
};

}  // namespace plumb::backend::cuda
