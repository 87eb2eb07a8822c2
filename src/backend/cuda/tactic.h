#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plan/step.h"

/// Our own kernels, described as plain data. Nothing here touches the driver, so all of it can be
/// generated, compiled and tested without a GPU.
namespace plumb::backend::cuda {

struct Gpu {
  int architecture = 90;  ///< 10 * major + minor.
  int multiprocessors = 132;
  int shared_bytes = 227 * 1024;  ///< The most that one block can have.
  /// If not 0, the architecture of the GPU at hand, which runs code written for an older one. Then
  /// `architecture` and `shared_bytes` are the older one's.
  int runs_on = 0;
  double clocks_per_microsecond = 1980;
  double bytes_per_microsecond = 3.35e6;  ///< Of its memory.
  int64_t cache_bytes = 50 << 20;         ///< L2.

  int real_architecture() const { return runs_on != 0 ? runs_on : architecture; }
};

/// In blocks.
inline int largest_cluster(const Gpu& gpu) {
  return gpu.architecture == 90 ? 16 : gpu.architecture > 90 ? 8 : 1;
}

/// A whole NVRTC program with one extern "C" kernel. Equal texts are compiled once, so the text
/// holds nothing that is particular to a step, such as its id or its buffers' ids.
struct Source {
  std::string entry;
  std::string text;
};

/// What Pointer::Space::Fault holds until a step reports. It is above every step's id.
inline constexpr int kNoFault = 0x7f7f7f7f;

struct Pointer {
  enum class Space : uint8_t {
    Buffer,     ///< `index` is a BufferId. A constant is placed only if something points to it.
    Packed,     ///< `index` is into KernelTactic::packed().
    Workspace,  ///< The step's own, uninitialised.
    Counters,   ///< The step's own. Zero before a launch, which must leave it zero.
    Fault,      ///< An int. An index out of range does atomicMin(fault, step id).
    Overflow,   ///< The step's own byte, in host memory, which an overflow sets. It may be null.
    /// The start (`index` 0) or the end (1) of the weights of the next product, which may be none.
    NextWeights,
  };
  Space space = Space::Buffer;
  int index = 0;
  int64_t byte_offset = 0;
};

/// Becomes a CUtensorMap, passed by value. Dimensions go from fastest to slowest.
struct TensorMap {
  Pointer base;
  DType dtype = DType::F16;
  Shape dims;
  Shape byte_strides;  ///< Of all dimensions but the first.
  Shape box;           ///< For im2col: {channels per pixel, pixels per column}.
  Shape element_strides;
  int swizzle_bytes = 0;
  /// If not empty, the map is im2col, with these corners.
  Shape lower_corner;
  Shape upper_corner;
  bool rounds_to_tf32 = false;  ///< Its F32 elements, as they are loaded.
};

using Argument = std::variant<int32_t, int64_t, float, Pointer, TensorMap>;

/// From sm_90 on, a launch may begin before those ahead of it have ended. So every thread block
/// runs griddepcontrol.wait before it touches any memory but constants, and before it exits.
struct KernelLaunch {
  std::shared_ptr<const Source> source;
  std::array<int64_t, 3> grid{1, 1, 1};
  std::array<int, 3> block{1, 1, 1};
  std::array<int, 3> cluster{1, 1, 1};
  int shared_bytes = 0;  ///< Dynamic.
  std::vector<Argument> arguments;
  /// Its blocks wait for each other, so the driver must run all of them at once, or refuse.
  bool cooperative = false;
};

struct Launches {
  std::vector<KernelLaunch> kernels;  ///< In order; none if there is nothing to do.
  size_t workspace_bytes = 0;
  size_t counter_bytes = 0;
};

/// A constant in the form that one kernel wants.
struct PackedConstant {
  plan::BufferId from = -1;
  std::string form;  ///< Equal forms of one constant are made and placed once.
  std::function<Tensor(const Tensor& values)> pack;  ///< From the buffer's elements, in its type.
};

/// One way to run one step with our own kernels, at any size.
class KernelTactic {
 public:
  virtual ~KernelTactic() = default;
  /// "wgmma-128x256-s4": what the timing cache and --disable know it by.
  virtual std::string name() const = 0;
  virtual std::vector<PackedConstant> packed() const { return {}; }
  /// Nothing if it cannot run at these sizes. Cheap: new sizes reuse the sources made before. Safe
  /// across threads.
  virtual std::optional<Launches> bind(const Bindings& sizes) const = 0;
  /// Whether it does the work of a Conv's prologue. If not, that has been run by the time it
  /// starts.
  virtual bool applies_prologue() const { return false; }
  /// A guess in microseconds, good enough to choose the few candidates that get compiled and timed.
  virtual double estimate(const Bindings& /*sizes*/) const { return 0; }
  /// What a fitted estimate is made from, at sizes that bind() takes, so that it can be fitted
  /// again.
  virtual std::vector<double> cost_inputs(const Bindings& /*sizes*/) const { return {}; }
};

/// What a family of kernels is asked to offer tactics for. All of it outlives them. Steps that
/// differ only in their buffers share their tactics, so a tactic may depend on a constant's shape
/// but not on its values, and on the step's id only to report a fault.
struct Problem {
  const plan::Step& step;
  const std::vector<plan::Buffer>& buffers;
  const Gpu& gpu;
  int overflow_limit = 0;  ///< As Unit's, in backend.h.
};

using KernelTactics = std::vector<std::unique_ptr<KernelTactic>>;

}  // namespace plumb::backend::cuda
