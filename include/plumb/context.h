#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plumb/tensor.h"

namespace plumb {

namespace runtime {
class ContextState;
}

/// Dense row-major elements on the engine's device, which the view does not own.
struct DeviceTensor {
  void* data = nullptr;
  DType dtype = DType::F32;
  Shape shape;
};

struct TapStatistics {
  int64_t count = 0;
  int64_t nan_count = 0;
  int64_t inf_count = 0;
  /// Of the finite elements.
  double min = 0;
  double max = 0;
  double mean = 0;
  double rms = 0;
};

/// How a tapped tensor is obtained. None of the ways changes a bit of the outputs.
enum class TapOrigin : uint8_t {
  Stored,      ///< The engine writes it to memory anyway.
  Fused,       ///< It lives inside a kernel, a copy of which writes it out.
  Recomputed,  ///< A rewrite removed it; it is computed on the side from the nearest stored
               ///< tensors.
};

/// How often a context has met a value too large for fp16; see OverflowPolicy.
struct OverflowCounts {
  /// Calls that overflowed. Queued calls that were in flight together may count as one.
  int64_t detected = 0;
  int64_t recovered = 0;  ///< Those of them that were run again, in part in fp32.
};

/// The memory and the queue of one stream of calls. Use it from one thread at a time.
///
/// Either call run(), or bind buffers and call enqueue() or execute(). A warm enqueue() allocates
/// nothing, and waits for the device only if a shape depends on data.
class PLUMB_API Context {
 public:
  explicit Context(std::unique_ptr<runtime::ContextState> state);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  ~Context();

  /// Copies the inputs in, runs, and returns the outputs on the host. An output that is state is
  /// among them only if its input was given.
  Tensors run(const Tensors& inputs);

  // State; see BuildOptions::state. A call that leaves a state input out goes on from the last
  // call, and one that sets it uses that value once. A call that fails leaves the state as it was.

  /// The next call starts a sequence: a cache is empty, and any other state is zeros.
  void reset_state();
  /// What the next call would get as this input.
  Tensor read_state(const std::string& input);
  void set_state(const std::string& input, const Tensor& tensor);
  /// For beam search: row k of each state tensor becomes the old row rows[k], along the batch's
  /// axis. Rows may repeat, and their number may change if the model allows.
  void reorder_state(std::span<const int64_t> rows, int axis = 0);

  /// The CUDA stream for later calls; null is CUDA's default stream. Until this is called, the
  /// context uses a stream of its own. Ignored on the CPU.
  void set_stream(void* stream);

  /// Starts the draws of random operators again. Each call draws afresh, and what it draws follows
  /// from the seed and the number of calls since. A new context has the seed 0.
  void set_seed(uint64_t seed);

  /// Copies a host tensor to the device. It stays the input until another is set.
  void set_input(const std::string& name, const Tensor& tensor);
  /// Uses the caller's memory in place. A null pointer sets the shape alone, for output_shape().
  void bind_input(const std::string& name, const DeviceTensor& tensor);
  /// Returns the model's optional inputs to their default values, and its state inputs to what the
  /// context keeps, as run() does with those that it is not given.
  void use_default_inputs();
  /// Has an output written to the caller's memory; null returns to memory of the context's.
  void bind_output(const std::string& name, void* data, size_t capacity_bytes);

  /// For the inputs now set; -1 where a size depends on data.
  Shape output_shape(const std::string& name);

  /// Starts a run. An overflow of fp16 is not recovered from, but reported by a later call.
  void enqueue();
  /// Waits for the device. Throws InputError if a run met an index out of range.
  void synchronize();
  /// Runs and waits. Like run(), it recovers from an overflow if BuildOptions::overflow says to.
  void execute();
  OverflowCounts overflow_counts() const;

  /// An output or a tap of the last run, valid until the next.
  DeviceTensor output(const std::string& name) const;
  /// The same, copied to the host.
  Tensor fetch(const std::string& name);

  /// Keeps a source tensor, or only its statistics, on the device in each later run.
  TapOrigin tap(const std::string& name, bool statistics_only = false);
  void clear_taps();
  TapStatistics tap_statistics(const std::string& name);

  // For Plumb's own layers.
  runtime::ContextState& state() { return *state_; }

 private:
  std::unique_ptr<runtime::ContextState> state_;
};

}  // namespace plumb
