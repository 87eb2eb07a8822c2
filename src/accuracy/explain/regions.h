#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "accuracy/verdict/judge.h"

namespace plumb::accuracy {

/// The part of the source graph between tensors whose values are known and some others.
struct Region {
  model::Model model;
  Tensors inputs;
};

/// Cuts regions out of a judge's model. Each costs about its own size, and not the model's, since
/// there is one for every kernel.
class Regions {
 public:
  explicit Regions(const Judge& judge);

  Region between(const Tensors& known, const std::vector<std::string>& outputs) const;

 private:
  using Names = std::set<std::string>;

  /// The nodes that lead from `known` to the outputs, with their constants. `read` gets the names
  /// that these and the outputs need.
  model::Model surroundings(const Tensors& known, const std::vector<std::string>& outputs,
                            Names& read) const;
  model::Node without_unread_parts(const model::Node& split, const Names& read) const;

  const Judge& judge_;
  std::unordered_map<std::string, size_t> producers_;  ///< Positions among the graph's nodes.
};

}  // namespace plumb::accuracy
