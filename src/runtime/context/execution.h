#pragma once

#include <functional>
#include <span>
#include <unordered_map>

#include "runtime/context/bound_segments.h"
#include "runtime/context/overflow_flags.h"

namespace plumb::runtime {

/// Memory of the caller's for a result. Without data, the result goes to memory of the context's.
struct Destination {
  void* data = nullptr;
  size_t capacity = 0;

  /// Throws InputError if the output does not fit.
  void check(const std::string& output, size_t bytes) const;
};

/// The data is not as the importer guessed, and needs a variant with that guess overturned.
struct WrongGuess : InputError {
  WrongGuess(const std::string& message, std::string guess)
      : InputError(message), name(std::move(guess)) {}
  std::string name;
};

/// Something to do in the middle of a run, with the buffers as they then are. Those of one run are
/// all actions or all side launches.
struct Interruption {
  plan::Position after;
  std::function<void()> action;
  /// Device work, which need not stop the run. It is asked for once the buffers are placed.
  std::function<backend::SideLaunch()> side_launch;
};

/// One context's running of one variant: it binds segments, places buffers and does the host steps.
class Execution {
 public:
  Execution(std::shared_ptr<const Variant> variant, const model::Graph& source,
            ContextResources& resources);

  const Variant& variant() const { return *variant_; }
  const std::shared_ptr<const Variant>& shared_variant() const { return variant_; }
  /// Set those of the inputs before a run; it adds those that depend on data.
  Bindings& sizes() { return sizes_; }

  /// Inputs and destinations are aligned and do not overlap. `interruptions` are sorted.
  void run(std::span<void* const> inputs, std::span<const Destination> destinations,
           std::span<const Interruption> interruptions = {});

  /// Of the main block, as the run has placed them.
  std::span<void* const> addresses() const { return main_.addresses; }
  DeviceTensor result(size_t index) const { return tensor(main_, main_.block->results[index]); }
  /// Takes the memory that a result is in, and gives other memory for the next run's.
  void exchange_result(size_t index, Allocation& other) {
    std::swap(main_.owned[main_.block->results[index].buffer], other);
  }
  /// Whether a run may overwrite or free this memory.
  bool owns(const void* data, size_t bytes) const;

  OverflowFlags& overflows() { return overflows_; }
  /// Whether a run throws InputError when the host is about to act on a value that follows a
  /// curable overflow. A loop that waits for a NaN to fall below a bound would never end.
  void stop_at_overflow(bool stops) { stops_at_overflow_ = stops; }

  /// From now on, each segment is also timed step by step, and the milliseconds are added here.
  void profile_into(std::unordered_map<const plan::Step*, double>* times) { profile_ = times; }

 private:
  /// What the body of a loop keeps for run_counted_loop().
  struct CountedLoop {
    Allocation numbers;  ///< Of the first `numbered` trips.
    int64_t numbered = 0;
    std::vector<int64_t> key;      ///< Of the last run, if that was a counted one.
    std::function<bool()> replay;  ///< Made when a key comes a second time.
  };

  struct Frame {
    explicit Frame(const plan::Block& block);

    const plan::Block* block;
    std::vector<void*> addresses;
    std::vector<Allocation> owned;          ///< By buffer; for those outside the arena.
    std::vector<Destination> destinations;  ///< By buffer.
    std::vector<BoundSegments> bound;       ///< By stage.
    Allocation iteration;                   ///< Of a loop's body.
    CountedLoop counted;
  };

  void run_block(Frame& frame, std::span<const Interruption> interruptions);
  void run_segment(Frame& frame, int stage, std::span<const Interruption> interruptions);
  void* place(Frame& frame, plan::BufferId buffer, size_t bytes, size_t keep = 0);
  DeviceTensor tensor(const Frame& frame, const plan::Port& port) const;

  // In host_steps.cpp.
  void run_host_step(Frame& frame, const plan::HostStep& step);
  Tensor read_on_host(const DeviceTensor& tensor);
  void read_sizes(Frame& frame, const plan::HostStep& step, const ir::ReadSizes& op);
  void run_if(Frame& frame, const plan::HostStep& step);
  void run_loop(Frame& frame, const plan::HostStep& step, const ir::Loop& op);
  void run_custom(Frame& frame, const plan::HostStep& step, const ir::Custom& op);
  std::vector<DeviceTensor> tensors(const Frame& frame, std::span<const plan::Port> ports) const;
  Frame& call(const plan::Block& region, std::span<const DeviceTensor> arguments);
  Frame& frame_of(const plan::Block& region);
  void receive(const plan::Port& port, const Shape& shape);

  // In counted_loop.cpp. `each` are the body's results, for their shapes.
  /// False if the loop needs the host between its trips, and has not been run.
  bool run_counted_loop(Frame& frame, const plan::HostStep& step, const ir::Loop& op);
  void place_counted_loop(Frame& frame, const plan::HostStep& step,
                          std::span<const DeviceTensor> each, size_t carried, int64_t trips);
  std::vector<int64_t> counted_loop_key(const Frame& frame, const plan::HostStep& step,
                                        int64_t trips);
  void queue_counted_trips(const Frame& frame, const plan::HostStep& step,
                           std::span<const DeviceTensor> each, size_t carried, int64_t trips);

  std::shared_ptr<const Variant> variant_;
  const model::Graph& source_;
  ContextResources& resources_;
  OverflowFlags overflows_;
  bool stops_at_overflow_ = false;
  Bindings sizes_;
  std::vector<backend::SideLaunch> side_launches_;  ///< Kept so that a warm run allocates nothing.
  Frame main_;
  std::unordered_map<const plan::Block*, Frame> regions_;
  std::unordered_map<const plan::Step*, double>* profile_ = nullptr;
};

}  // namespace plumb::runtime
