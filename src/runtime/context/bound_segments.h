#pragma once

#include <list>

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
  std::vector<Kept> kept;  ///< What it writes outside the arena.
};

/// The sizes that one context has run a segment at lately.
class BoundSegments {
 public:
  /// Allocates nothing for sizes that it holds. Valid until the next call.
  BoundSegment& at(const CompiledSegment& segment, const Bindings& sizes,
                   ContextResources& resources);

 private:
  std::list<BoundSegment> recent_;  ///< The latest first.
};

}  // namespace plumb::runtime
