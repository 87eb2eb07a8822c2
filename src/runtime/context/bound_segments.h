#pragma once

#include <list>
#include <optional>

#include "plan/memory/arena.h"
#include "runtime/context/resources.h"
#include "runtime/engine/variant.h"

namespace plumb::runtime {

/// A segment made ready for one set of sizes.
struct BoundSegment {
  struct Kept {
    plan::BufferId buffer;
    size_t bytes;
  };

  std::vector<int64_t> key;  ///< The values of the segment's symbols.
  std::unique_ptr<backend::Launch> launch;
  plan::Arena arena;
  std::vector<size_t> capacities;  ///< By buffer: the bytes of its slot in the arena.
  std::vector<Kept> kept;          ///< What it writes outside the arena.
};

/// One context's launches of a segment. Sizes that are new, as a decoder's are at each token, all
/// go to one launch, which is resized. Sizes that come back get a launch of their own.
class BoundSegments {
 public:
  /// Allocates nothing for sizes that it holds. Valid until the next call.
  BoundSegment& at(const CompiledSegment& segment, const Bindings& sizes,
                   ContextResources& resources);

  /// If the last three calls' sizes have gone up in equal steps, the next in that line.
  std::optional<Bindings> forecast(const CompiledSegment& segment, const Bindings& sizes) const;
  /// Resizes ahead of a call, unless that would take tuning or move a buffer. Gives whether it did.
  bool anticipate(const CompiledSegment& segment, const Bindings& sizes);

 private:
  using Key = std::vector<int64_t>;

  bool deserves_own_launch(const CompiledSegment& segment, const Bindings& sizes) const;
  void resize(const CompiledSegment& segment, const Bindings& sizes, const Monitor& monitor,
              bool is_known_to_fit = false);

  std::list<BoundSegment> repeated_;  ///< The latest first.
  std::optional<BoundSegment> changing_;
  std::list<Key> history_;     ///< The sizes that `changing_` has been called at, the latest first.
  bool is_advancing_ = false;  ///< Whether the latest call added to those.
};

}  // namespace plumb::runtime
