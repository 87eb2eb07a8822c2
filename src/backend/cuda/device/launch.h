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
  };

  const plan::Step* step = nullptr;
  std::string tactic;
  std::shared_ptr<const Work> work;
  std::vector<Operand> operands;
  Frame frame;  ///< Comes with the constants' addresses.
};

/// Runs a range of steps kernel by kernel the first time, and as a CUDA graph from then on. When
/// addresses change, only the nodes that use them are changed.
class GraphLaunch final : public Launch {
 public:
  GraphLaunch(const Context& context, const Gpu& gpu, StreamQueue& queue,
              std::vector<BoundStep> steps);

  size_t workspace_bytes() const override { return workspace_bytes_; }
  std::string tactic(int step) const override { return steps_[step].tactic; }
  void run(const Addresses& addresses, int first, int last) override;
  std::vector<double> profile(const Addresses& addresses) override;

 private:
  /// A range that has run, and its graph once it has run twice.
  struct Replay {
    int first = 0;
    int last = 0;
    std::optional<Graph> graph;
    std::vector<Graph::Part> parts;
    std::vector<Frame> frames;  ///< The addresses that the graph has.
  };

  void place_workspaces();
  void place_counters();
  void set_addresses(const Addresses& addresses, int first, int last);
  Footprint footprint(int step) const;
  bool is_worth_a_graph(int first, int last) const;
  /// Null the first time that a range is seen.
  Replay* find_replay(int first, int last);
  void record(Replay& replay) const;
  bool follow_addresses(Replay& replay) const;
  bool shares_memory(const BoundStep::Operand& operand, void* address, const Replay& replay) const;

  Context context_;
  Gpu gpu_;
  StreamQueue& queue_;
  std::vector<BoundStep> steps_;
  std::vector<size_t> workspace_offsets_;
  size_t workspace_bytes_ = 0;
  Memory counters_;
  std::list<Replay> replays_;  ///< The latest first.
};

}  // namespace plumb::backend::cuda
