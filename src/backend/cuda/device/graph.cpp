#include "backend/cuda/device/graph.h"

#include <algorithm>

#include "core/fail.h"

namespace plumb::backend::cuda {
namespace {

constexpr std::string_view kBuild = "build a CUDA graph";

bool is_kernel(CUgraphNode node) {
  CUgraphNodeType type{};
  check(driver().cuGraphNodeGetType(node, &type), kBuild);
  return type == CU_GRAPH_NODE_TYPE_KERNEL;
}

Graph::Nodes predecessors(CUgraphNode node) {
  size_t count = 0;
  check(driver().cuGraphNodeGetDependencies(node, nullptr, nullptr, &count), kBuild);
  Graph::Nodes nodes(count);
  std::vector<CUgraphEdgeData> edges(count);
  if (count > 0)
    check(driver().cuGraphNodeGetDependencies(node, nodes.data(), edges.data(), &count), kBuild);
  return nodes;
}

/// The nodes from `ends` back to `after`, if they are a chain of kernels; else none.
Graph::Nodes kernel_chain(Graph::Nodes ends, const Graph::Nodes& after) {
  Graph::Nodes chain;
  while (!std::is_permutation(ends.begin(), ends.end(), after.begin(), after.end())) {
    if (ends.size() != 1 || !is_kernel(ends[0])) return {};
    chain.push_back(ends[0]);
    ends = predecessors(ends[0]);
  }
  return chain;
}

CUDA_KERNEL_NODE_PARAMS parameters_of(CUgraphNode kernel) {
  CUDA_KERNEL_NODE_PARAMS parameters{};
  check(driver().cuGraphKernelNodeGetParams(kernel, &parameters), kBuild);
  return parameters;
}

/// A node's function, grid and arguments can be changed, but not its attributes.
bool can_become(const Call& old, const Call& call) {
  const auto* from = std::get_if<KernelCall>(&old);
  const auto* to = std::get_if<KernelCall>(&call);
  if (!from || !to) return !from && !to;
  return from->launch.cluster == to->launch.cluster && from->makes_room == to->makes_room &&
         from->launch.cooperative == to->launch.cooperative;
}

}  // namespace

Graph::Graph(const Context& context, const Gpu& gpu)
    : context_(context), gpu_(gpu), graph_(create_graph()) {}

Owned<CUgraph> Graph::create_graph() const {
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), kBuild);
  return context_.own(graph, driver().cuGraphDestroy);
}

Graph::Part Graph::add(const Work& work, const Frame& frame, const Nodes& after) {
  Part part{{}, after};
  for (const Call& call : work.calls) {
    if (const auto* kernel = std::get_if<KernelCall>(&call)) {
      part.ends = {add_kernel(*kernel, frame, part.ends)};
      part.calls.push_back(part.ends);
    } else {
      Nodes ends = capture(graph_.get(), std::get<LibraryCall>(call), frame, part.ends);
      part.calls.push_back(kernel_chain(ends, part.ends));
      part.ends = std::move(ends);
    }
  }
  return part;
}

CUgraphNode Graph::add_kernel(const KernelCall& call, const Frame& frame, const Nodes& after) {
  const Parameters parameters(call, frame);
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddKernelNode(&node, graph_.get(), nullptr, 0, &parameters.node()), kBuild);
  for (const CUlaunchAttribute& attribute : attributes_of(call))
    check(driver().cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value), kBuild);
  for (CUgraphNode earlier : after) {
    CUgraphEdgeData edge{};
    if (overlaps_launches(gpu_) && !call.launch.cooperative && is_kernel(earlier)) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    check(driver().cuGraphAddDependencies(graph_.get(), &earlier, &node, &edge, 1), kBuild);
  }
  return node;
}

Graph::Nodes Graph::capture(CUgraph graph, const LibraryCall& call, const Frame& frame,
                            const Nodes& after) {
  if (!capture_stream_) capture_stream_ = context_.create_stream();
  CUstream stream = capture_stream_.get();
  check(driver().cuStreamBeginCaptureToGraph(stream, graph, after.data(), nullptr, after.size(),
                                             CU_STREAM_CAPTURE_MODE_RELAXED),
        kBuild);
  Nodes ends;
  try {
    enqueue(call, frame, stream);
    CUstreamCaptureStatus status{};
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    check(
        driver().cuStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        kBuild);
    ends.assign(nodes, nodes + count);
  } catch (...) {
    driver().cuStreamEndCapture(stream, &graph);
    throw;
  }
  check(driver().cuStreamEndCapture(stream, &graph), kBuild);
  return ends;
}

Graph::Nodes Graph::add_event(const Owned<CUevent>& event, const Nodes& after) {
  CUgraphNode node = nullptr;
  check(driver().cuGraphAddEventRecordNode(&node, graph_.get(), after.data(), after.size(),
                                           event.get()),
        kBuild);
  return {node};
}

void Graph::launch(CUstream stream) {
  if (!executable_) {
    CUgraphExec executable = nullptr;
    check(driver().cuGraphInstantiate(&executable, graph_.get(), 0), "instantiate a CUDA graph");
    executable_ = context_.own(executable, driver().cuGraphExecDestroy);
  }
  check(driver().cuGraphLaunch(executable_.get(), stream), "launch a CUDA graph");
}

void Graph::upload(CUstream stream) {
  check(driver().cuGraphUpload(executable_.get(), stream), "upload a CUDA graph");
}

bool Graph::update(const Part& part, const Work& old, const Work& work, const Frame& frame) {
  if (!std::ranges::equal(old.calls, work.calls, can_become)) return false;
  for (size_t i = 0; i < work.calls.size(); ++i) {
    if (const auto* kernel = std::get_if<KernelCall>(&work.calls[i])) {
      const Parameters parameters(*kernel, frame);
      if (driver().cuGraphExecKernelNodeSetParams(executable_.get(), part.calls[i][0],
                                                  &parameters.node()) != CUDA_SUCCESS)
        return false;
    } else if (!move(part.calls[i], std::get<LibraryCall>(work.calls[i]), frame)) {
      return false;
    }
  }
  return true;
}

// Only the library knows how its kernels take their addresses, so the call is captured again on the
// side, and its arguments are copied over.
bool Graph::move(const Nodes& kernels, const LibraryCall& call, const Frame& frame) {
  if (kernels.empty()) return false;
  const Owned<CUgraph> scratch = create_graph();
  const Nodes moved = kernel_chain(capture(scratch.get(), call, frame, {}), {});
  if (moved.size() != kernels.size()) return false;
  for (size_t i = 0; i < kernels.size(); ++i) {
    const CUDA_KERNEL_NODE_PARAMS parameters = parameters_of(moved[i]);
    if (parameters.func != parameters_of(kernels[i]).func ||
        driver().cuGraphExecKernelNodeSetParams(executable_.get(), kernels[i], &parameters) !=
            CUDA_SUCCESS)
      return false;
  }
  return true;
}

}  // namespace plumb::backend::cuda
