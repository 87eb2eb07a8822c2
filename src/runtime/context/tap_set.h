#pragma once

#include <map>
#include <optional>

#include "runtime/context/execution.h"

namespace plumb::runtime {

/// Source tensors to keep, by name, and for each whether its statistics are enough.
using TapRequests = std::map<std::string, bool>;

/// Throws UsageError unless the main graph has a tensor of this name.
void check_tensor_name(const model::Graph& graph, const std::string& name);

TapStatistics statistics_of(const Tensor& tensor);

/// The taps of one execution: steps on the side, which only read what the engine's own steps store.
class TapSet {
 public:
  TapSet(const model::Model& source, Execution& execution, ContextResources& resources);
  ~TapSet();

  TapOrigin add(const std::string& name, bool statistics_only);

  /// What Execution::run has to take along, and what comes after it.
  std::span<const Interruption> interruptions() const { return interruptions_; }
  void finish_run(uint64_t random_key);

  DeviceTensor output(const std::string& name);
  TapStatistics statistics(const std::string& name);

 private:
  struct Side;
  /// A tensor that no value of the program equals, and the part of the source graph that gives it.
  struct Recipe {
    std::vector<std::string> ingredients;
    Allocation result;
  };
  using Key = std::pair<std::string, bool>;

  Side* side_for(const Key& key);
  backend::SideLaunch prepare(Side& side);
  Tensor download(const Side& side);
  DeviceTensor upload(const Tensor& host, Allocation& place);
  Tensor recompute(const std::string& name, const Recipe& recipe);

  const model::Model& source_;
  Execution& execution_;
  ContextResources& resources_;
  uint64_t random_key_ = 0;  ///< Of the latest run.
  std::map<Key, std::unique_ptr<Side>> sides_;
  std::map<std::string, Recipe> recipes_;
  std::vector<Interruption> interruptions_;
};

}  // namespace plumb::runtime
