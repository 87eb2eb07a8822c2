#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/codegen/shim/machine.h"
#include "backend/cuda/tactic.h"

namespace plumb::backend::cuda::testing {

/// The contents of a step's buffers, by BufferId, and what it reported.
struct Outcome {
  std::vector<Tensor> buffers;
  std::optional<int> fault;
  bool overflowed = false;
};

/// Runs generated CUDA source on the host, one thread at a time.
///
/// The process dies on a misaligned access, on one past the end of a buffer, of the workspace or of
/// dynamic shared memory, and on one to anything but a constant before grid_wait().
class Emulator {
 public:
  /// Compiles them all at once.
  explicit Emulator(const std::vector<std::shared_ptr<const Source>>& sources);

  /// `backwards` reverses the order of blocks and of threads, which changes the result of a race.
  Outcome run(const Launches& launches, const std::vector<plan::Buffer>& buffers,
              const std::vector<Tensor>& contents, const std::vector<Tensor>& packed,
              bool backwards) const;

 private:
  std::shared_ptr<void> library_;
  std::map<std::string, HostKernel> kernels_;  ///< By their text.
};

}  // namespace plumb::backend::cuda::testing
