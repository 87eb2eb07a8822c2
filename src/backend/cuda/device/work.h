#pragma once

#include <functional>
#include <span>
#include <variant>
#include <vector>

#include "backend/cuda/device/driver.h"

/// What one step does at known sizes, whether through our kernels or a library's.
namespace plumb::backend::cuda {

struct KernelCall {
  KernelLaunch launch;
  Owned<CUfunction> function;  ///< Null until Modules::load.
  /// Gives up L1 cache for shared memory that it does not need. A multiprocessor can change that
  /// split only when idle, so this lets a matrix kernel start beside it.
  bool makes_room = false;
};

struct LibraryCall {
  std::vector<Pointer> operands;
  /// Takes the operands' addresses. Safe across threads, and on a stream that is capturing.
  std::function<void(CUstream stream, std::span<void* const> addresses)> enqueue;
};

using Call = std::variant<KernelCall, LibraryCall>;

struct Work {
  std::vector<Call> calls;
  size_t workspace_bytes = 0;
  size_t counter_bytes = 0;
};

Work to_work(Launches launches);

/// Every pointer that the calls use, tensor maps' included.
std::vector<Pointer*> pointers_in(Work& work);
std::vector<Pointer> pointers_in(const Work& work);

/// The addresses that a step's pointers stand for.
struct Frame {
  std::vector<void*> buffers;
  std::vector<void*> packed;
  void* workspace = nullptr;
  void* counters = nullptr;
  void* fault = nullptr;
  void* overflow = nullptr;
  std::array<void*, 2> next_weights{};

  void* resolve(const Pointer& pointer) const;
  bool operator==(const Frame&) const = default;
};

/// A kernel's arguments, laid out as the driver takes them.
class Parameters {
 public:
  Parameters(const KernelCall& call, const Frame& frame);
  Parameters(const Parameters&) = delete;
  Parameters& operator=(const Parameters&) = delete;

  /// Points into this object.
  const CUDA_KERNEL_NODE_PARAMS& node() const { return node_; }

 private:
  std::vector<CUtensorMap> slots_;  ///< Large and aligned enough for any argument.
  std::vector<void*> addresses_;
  CUDA_KERNEL_NODE_PARAMS node_{};
};

/// What a launch and a graph's node both need beside their parameters.
std::vector<CUlaunchAttribute> attributes_of(const KernelCall& call);

/// Whether a kernel of ours may begin before the one ahead of it has ended.
inline bool overlaps_launches(const Gpu& gpu) { return gpu.architecture >= 90; }

void enqueue(const LibraryCall& call, const Frame& frame, CUstream stream);
void enqueue(const Work& work, const Frame& frame, const Gpu& gpu, CUstream stream);

}  // namespace plumb::backend::cuda
