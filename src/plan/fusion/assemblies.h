#pragma once

#include <map>
#include <vector>

#include "ir/graph.h"

namespace plumb::plan {

/// Images that lie side by side in one channels-last buffer, so that any run of them is their
/// Concat. All the Concats of a DenseNet's block are runs of one assembly.
struct Assembly {
  struct Run {
    const ir::Value* value = nullptr;
    int64_t start = 0;  ///< Its first channel, counted as `begin` is.
  };
  std::vector<Run> parts;
  std::vector<Run> concats;
  int64_t begin = 0;
  int64_t end = 0;
};

/// Puts Concats along the channels into assemblies, sharing parts where their order allows.
class Assembler {
 public:
  /// Whether a Concat of these parts has a place: a kernel stores each part in only a few.
  bool has_room(const std::vector<const ir::Value*>& parts) const;
  void add(const ir::Value& concat, const std::vector<const ir::Value*>& parts);

  std::vector<Assembly> take() { return std::move(assemblies_); }

 private:
  struct Place {
    size_t assembly = 0;
    int64_t start = 0;
  };

  bool lies_at(const ir::Value* part, const Place& place) const;
  /// Where the parts, in a row, could start so that those within the assembly are there already.
  std::optional<Place> find_overlap(const std::vector<const ir::Value*>& parts) const;
  bool fits(const std::vector<const ir::Value*>& parts, Place place) const;

  std::vector<Assembly> assemblies_;
  std::multimap<int, Place> places_;  ///< By the id of a part.
};

}  // namespace plumb::plan
