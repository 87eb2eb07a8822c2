#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/step.h"
#include "plumb/monitor.h"
#include "rewrite/target.h"

/// What the runtime asks of a device. Every failure of a device or a library is a DeviceError.
namespace plumb::backend {

/// Every buffer's address is a multiple of this, and what allocate() gives, of 256.
inline constexpr size_t kBufferAlignment = 16;

/// Freed with its last owner.
using Memory = std::shared_ptr<void>;

/// Keeps what is slow to find out, in the engine file and on disk. Safe across threads. A key must
/// hold all that the entry depends on beside Device::fingerprint(), which the cache adds.
class Cache {
 public:
  enum class Kind : uint8_t { Code, Tactic };
  virtual ~Cache() = default;
  virtual std::optional<std::string> find(Kind kind, std::string_view key) = 0;
  virtual void store(Kind kind, std::string_view key, std::string value) = 0;
};

/// An ordered stream of work, used by one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual void set_stream(void* stream) = 0;
  /// The CUDA stream in use, with its context made current, for code that is not ours.
  virtual void* stream() { return nullptr; }
  /// Ends a call that leaves work queued. The caller may then destroy its stream.
  virtual void end_call() {}
  /// Waits for the work up to the last end_call() and returns to the queue's own stream, without
  /// touching the caller's.
  virtual void leave_stream() {}

  /// `host` may be reused on return, unless it is from Device::allocate_host.
  virtual void upload(void* device, const void* host, size_t bytes) = 0;
  /// `host` is valid after synchronize().
  virtual void download(void* host, const void* device, size_t bytes) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  /// Gives a function that queues at once all that `work` would, or none if the queue cannot.
  /// `work` only copies on the device and runs launches, which must outlive the function. Nothing
  /// runs now. The function gives false, and queues nothing, while the caller is capturing the
  /// stream.
  virtual std::function<bool()> record(const std::function<void()>& /*work*/) { return nullptr; }

  /// Waits. Gives, and forgets, the lowest id of a step that has met an index out of range.
  virtual std::optional<int> synchronize() = 0;

  /// Notes the device's clock at this point of the queue.
  virtual void mark() = 0;
  /// Waits, then gives and forgets the marks, in milliseconds after the first.
  virtual std::vector<double> take_marks() = 0;
};

/// Where a segment's data is.
struct Addresses {
  std::span<void* const>
      buffers;                ///< By BufferId; null for constants and those that it does not use.
  void* workspace = nullptr;  ///< Its contents do not last between runs.
  /// From Device::allocate_host, with a byte for each step id, or null. A step that sees an
  /// overflow sets its byte; see Unit::overflow_limit.
  uint8_t* overflows = nullptr;
  /// By BufferId, or empty: the bytes that a buffer may grow to where it is, or 0 if not known.
  std::span<const size_t> capacities;
};

class Launch;

/// All of another launch of the same queue, to run in the middle of one.
struct SideLaunch {
  int after = 0;  ///< A step of its host.
  Launch* launch = nullptr;
  int steps = 0;
  Addresses addresses;
};

/// Whether new sizes touch so many of a segment's steps that a launch saves little by keeping the
/// rest.
constexpr bool changes_most(size_t changed, size_t steps) { return 3 * changed > 2 * steps; }

/// A segment with its sizes known and its tactics chosen. It belongs to one queue.
class Launch {
 public:
  virtual ~Launch() = default;
  virtual size_t workspace_bytes() const = 0;
  virtual std::string tactic(int step) const = 0;

  /// Makes it what Executable::bind() would give for these sizes, by changing only the steps that
  /// depend on those that differ. If this throws, the launch is of no more use.
  virtual void resize(const Bindings& sizes, const Monitor& monitor) = 0;
  /// Does for run() of all steps what can be done ahead, and queues nothing.
  virtual void expect(const Addresses& /*addresses*/) {}

  /// Queues steps [first, last). Buffers whose lives do not overlap may share memory, so steps may
  /// run side by side only where their addresses show no conflict. What repeats may be captured.
  virtual void run(const Addresses& addresses, int first, int last) = 0;

  /// Queues all `steps`, and each side launch in its turn. A device may run them side by side.
  virtual void run_with(const Addresses& addresses, int steps,
                        std::span<const SideLaunch> side_launches) {
    int done = 0;
    for (const SideLaunch& side_launch : side_launches) {
      if (done <= side_launch.after) run(addresses, done, side_launch.after + 1);
      done = side_launch.after + 1;
      side_launch.launch->run(side_launch.addresses, 0, side_launch.steps);
    }
    if (done < steps) run(addresses, done, steps);
  }

  /// The milliseconds of each step, taken as it runs in its place, on the data that is there.
  virtual std::vector<double> profile(const Addresses& addresses) = 0;
};

/// A compiled segment, with its constants on the device. Safe across threads.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Cheap, but for the first sizes of a bucket, whose tactics are timed (on memory of the
  /// backend's own). The same sizes always get the same tactics.
  virtual std::unique_ptr<Launch> bind(Queue& queue, const Bindings& sizes,
                                       const Monitor& monitor) const = 0;
  /// Times tactics at these sizes, for the steps that depend on none but the `bounded` symbols. At
  /// any other sizes, those steps then take the tactic of the nearest, and nothing is timed.
  virtual void tune_ahead(std::span<const Bindings> /*points*/, std::span<const int> /*bounded*/,
                          const Monitor& /*monitor*/) const {}
  /// Whether bind() would neither compile nor time anything, as far as is cheap to tell.
  virtual bool is_ready_for(const Bindings& /*sizes*/) const { return true; }
};

/// A segment to compile. What it points to outlives the Executable.
struct Unit {
  const std::vector<plan::Buffer>* buffers = nullptr;
  const plan::Segment* segment = nullptr;
  /// If not 0, a step reports a finite value of this magnitude or more that it rounds to fp16.
  int overflow_limit = 0;
};

/// One engine's hold on a device. Safe across threads. It outlives all that it makes.
class Device {
 public:
  virtual ~Device() = default;

  /// "NVIDIA H100 80GB HBM3".
  virtual std::string name() const = 0;
  /// The hardware and library versions that cached code and tactics are good for.
  virtual std::string fingerprint() const = 0;
  virtual rewrite::Target target() const = 0;
  /// Whether its addresses are the host's.
  virtual bool is_host() const = 0;

  virtual Memory allocate(size_t bytes) = 0;
  /// Pinned, where that means something, and within reach of the device's kernels.
  virtual Memory allocate_host(size_t bytes) = 0;
  virtual std::unique_ptr<Queue> create_queue() = 0;

  /// Compiles units together, in parallel. `typical` are the sizes to tune for. A constant that
  /// several units or calls share is placed once, and freed with the last Executable that reads it.
  virtual std::vector<std::unique_ptr<Executable>> compile(std::span<const Unit> units,
                                                           const Bindings& typical,
                                                           const Monitor& monitor) = 0;
  virtual uint64_t weight_bytes() const = 0;

  struct Ceilings {
    double flops = 0;
    double bytes_per_second = 0;
  };
  /// For matrix operands of this type; zeros if unknown.
  virtual Ceilings ceilings(DType type) const = 0;
};

/// `threads` of 0 means all cores.
std::unique_ptr<Device> open_cpu(int threads);
/// Throws DeviceError, naming what is missing, if there is no such GPU or a library cannot load.
/// `as_gpu` is as in BuildOptions; if it is empty, $PLUMB_AS_GPU takes its place.
std::unique_ptr<Device> open_cuda(int ordinal, std::shared_ptr<Cache> cache,
                                  std::string_view as_gpu = {});
/// 0 where there is no driver, or the build has no CUDA backend.
int cuda_device_count();
/// Why a driver that is installed cannot be used, unless that is for lack of a GPU.
std::optional<std::string> cuda_obstacle();

/// One line of `plumb doctor`.
struct Finding {
  std::string subject;  ///< "cuDNN".
  std::string detail;   ///< Its version and path, or why it cannot be used.
  bool ok = true;
};
std::vector<Finding> survey_cpu();
std::vector<Finding> survey_cuda();

}  // namespace plumb::backend
