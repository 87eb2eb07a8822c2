#pragma once

#include <string>
#include <vector>

#include "plan/step_facts.h"

namespace plumb::backend::cuda {

/// A step's part in a run of steps that share a kernel (plan::Step::joined).
struct Join {
  /// The sizes at which they do. The first step then does the work of all, and the others nothing.
  std::optional<Condition> when;
  std::vector<plan::Step> followers;  ///< Of the first.
};

/// A step with buffers of its own, numbered from 0. The layers of a model mostly repeat, and steps
/// with one signature are generated, compiled, tuned and bound once.
struct Task {
  plan::Step step;
  std::vector<plan::Buffer> buffers;
  /// Stands for all that a tactic may depend on. It is the same in every run.
  std::string signature;
  /// The same without its float literals. Quantised layers that differ only in those, their scales,
  /// are tuned apart but compiled once.
  std::string structure;
  /// The ids of the symbols that it uses.
  std::vector<int> symbols;
  /// The sizes that decide which tactic is quickest.
  Dims extents;
  /// Multiplications and additions for a product; elements for the rest.
  Size operations;
  /// As Unit's, but 0 for a step that cannot overflow. It is no part of the signature, so an engine
  /// keeps its tactics, and its bits, when the watch is turned on or off.
  int overflow_limit = 0;
  /// The followers' buffers are among the task's.
  Join join;

  bool is_joined(const Bindings& sizes) const { return join.when && join.when->holds(sizes); }
  /// Sizes whose extents are within the same powers of two share a tactic.
  std::string bucket(const Bindings& sizes) const;
  /// Of all its buffers.
  int64_t bytes(const Bindings& sizes) const;
  /// Whether there is nothing to write.
  bool is_empty(const Bindings& sizes) const;
  bool writes(plan::BufferId buffer) const;
};

/// `originals` gets the id in `buffers` of each of the task's buffers.
Task make_task(const plan::Step& step, const std::vector<plan::Buffer>& buffers,
               std::vector<plan::BufferId>& originals, Join join = {});

/// The epilogue of a MatMul or Conv; else null.
const plan::Kernel* epilogue_of(const plan::Step& step);

}  // namespace plumb::backend::cuda
