#pragma once

#include <vector>

#include "backend/cuda/device/work.h"

namespace plumb::backend::cuda {

/// A CUDA graph, built node by node. Nothing is ever captured on a caller's stream.
class Graph {
 public:
  using Nodes = std::vector<CUgraphNode>;

  /// Where a piece of work lies in the graph.
  struct Part {
    /// Each call's kernels, last first; empty for a library call that is more than a chain of them.
    std::vector<Nodes> calls;
    /// What anything that follows it has to wait for.
    Nodes ends;
  };

  Graph(const Context& context, const Gpu& gpu);

  Part add(const Work& work, const Frame& frame, const Nodes& after);
  Nodes add_event(const Owned<CUevent>& event, const Nodes& after);

  /// Nothing can be added after the first launch.
  void launch(CUstream stream);
  /// Sends a launched graph's updates to the device, which the next launch would otherwise do.
  void upload(CUstream stream);

  /// Gives a part of a launched graph, which does `old`, other work or other addresses. Launches
  /// already queued are not affected. After false, the graph is of no more use.
  bool update(const Part& part, const Work& old, const Work& work, const Frame& frame);

 private:
  Owned<CUgraph> create_graph() const;
  CUgraphNode add_kernel(const KernelCall& call, const Frame& frame, const Nodes& after);
  /// Gives the call's last nodes.
  Nodes capture(CUgraph graph, const LibraryCall& call, const Frame& frame, const Nodes& after);
  bool move(const Nodes& kernels, const LibraryCall& call, const Frame& frame);

  Context context_;
  Gpu gpu_;
  Owned<CUgraph> graph_;
  Owned<CUgraphExec> executable_;
  Owned<CUstream> capture_stream_;
};

}  // namespace plumb::backend::cuda
