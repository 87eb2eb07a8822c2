#pragma once

#include <list>
#include <string>

#include "backend/cuda/device/graph.h"
#include "backend/cuda/device/order.h"
#include "backend/cuda/device/queue.h"

namespace plumb::backend::cuda {

/// A step with its sizes known, its tactic chosen and its constants placed.
struct BoundStep {
  /// One of its buffers that is not a constant.
  struct Operand {
    int slot = 0;  ///< In Frame::buffers.
    plan::BufferId buffer = -1;
    uint64_t bytes = 0;
    bool written = false;
    bool read = false;      ///< Both, if it reads one region of a buffer and writes another.
    uint64_t capacity = 0;  ///< As Addresses::capacities.
  };

  const plan::Step* step = nullptr;
  std::string tactic;
  std::shared_ptr<const Work> work;
  std::vector<Operand> operands;
  Frame frame;                     ///< Comes with the constants' addresses.
  std::array<void*, 2> weights{};  ///< A product's: their start and their end.
  /// What is set aside for the work, which is kept when it needs less.
  size_t workspace_room = 0;
  size_t counter_room = 0;
  bool is_stale = true;  ///< Whether its work or an address has changed since `frame` was filled.
  uint64_t version = 0;  ///< Counts the fillings of `frame`.
};

/// Runs a range of steps kernel by kernel the first time, and as a CUDA graph from then on. When
/// addresses or sizes change, only the nodes that use them are changed. Sizes that change most of
/// the steps are run kernel by kernel, since the device can then start at once. For the same
/// reason, a launch whose buffers keep moving is cut into a few graphs.
class GraphLaunch final : public Launch {
 public:
  /// Gives their work, their operands' bytes and their constants to the steps that differ between
  /// the old sizes, which may be null, and the new, and marks them stale. Returns how many they
  /// are.
  using BindSteps = std::function<size_t(std::span<BoundStep> steps, const Bindings* old,
                                         const Bindings& sizes, const Monitor& monitor)>;

  /// It is ready after resize().
  GraphLaunch(const Context& context, const Gpu& gpu, StreamQueue& queue,
              std::vector<BoundStep> steps, BindSteps bind_steps);

  void resize(const Bindings& sizes, const Monitor& monitor) override;
  void expect(const Addresses& addresses) override;
  size_t workspace_bytes() const override { return workspace_bytes_; }
  std::string tactic(int step) const override { return steps_[step].tactic; }
  void run(const Addresses& addresses, int first, int last) override;
  /// The side launches' steps join the graph, where they run beside what does not overwrite their
  /// operands.
  void run_with(const Addresses& addresses, int steps,
                std::span<const SideLaunch> side_launches) override;
  std::vector<double> profile(const Addresses& addresses) override;

 private:
  /// Names a launch for as long as anyone remembers it, which its address does not.
  using Identity = std::shared_ptr<const char>;

  /// What one call queues: a range of this launch's steps, and side launches among them.
  struct Sequence {
    int first = 0;
    int last = 0;
    std::vector<std::pair<int, Identity>> side_launches;
    bool operator==(const Sequence&) const = default;
  };

  /// A sequence that has run, and its graph once it has run twice.
  struct Replay {
    Sequence sequence;
    std::optional<Graph> graph;
    /// What the graph has for a step.
    struct Node {
      Graph::Part part;
      std::shared_ptr<const Work> work;
      Frame frame;
      uint64_t version = 0;
      size_t first_access = 0;
      std::pair<Extent, Extent> scratch;  ///< Its workspace and counters.
    };
    std::vector<Node> nodes;
    /// The memory that its nodes use. The edges are known to be right for all but the `unchecked`.
    std::vector<Access> accesses;
    std::vector<size_t> unchecked;
  };

  void place_scratch();
  void mark_all_stale();
  /// Marks the steps whose addresses these change, and gives how many buffers have moved.
  size_t follow(const Addresses& addresses);
  /// Gives the steps their addresses, which follow() has seen, and adds them to `due`.
  void line_up(const Addresses& addresses, int first, int last, std::vector<const BoundStep*>& due);
  bool keeps_moving() const;
  void run_range(const Addresses& addresses, int first, int last);
  void begin_sequence(int first, int last);
  void run_sequence();
  bool is_worth_a_graph() const;
  /// Null the first time that the sequence is seen.
  Replay* find_replay();
  void record(Replay& replay) const;
  /// After false, the graph is of no more use.
  bool update_nodes(Replay& replay) const;
  static bool note_accesses(Replay& replay, const Replay::Node& node, const BoundStep& step);
  static bool edges_suffice(Replay& replay);

  Context context_;
  Gpu gpu_;
  StreamQueue& queue_;
  std::vector<BoundStep> steps_;
  BindSteps bind_steps_;
  std::optional<Bindings> sizes_;
  bool is_mostly_new_ = false;  ///< Whether most steps have changed since the last run.
  /// A buffer that is not a constant, as follow() last saw it.
  struct Followed {
    plan::BufferId buffer = -1;
    void* address = nullptr;
    uint64_t capacity = 0;
    std::vector<int> steps;
  };
  std::vector<Followed> followed_;
  std::pair<void*, uint8_t*> workspace_and_overflows_;
  int moving_runs_ = 0;  ///< How many runs in a row, up to 2, have moved many buffers.
  std::vector<size_t> workspace_offsets_;
  size_t workspace_bytes_ = 0;
  Memory counters_;
  std::list<Replay> replays_;  ///< The latest first.
  Identity identity_ = std::make_shared<const char>();
  Sequence sequence_;                  ///< Of the call in hand.
  std::vector<const BoundStep*> due_;  ///< Its steps, in order.
};

}  // namespace plumb::backend::cuda
