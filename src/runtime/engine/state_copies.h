#pragma once

#include <list>

#include "core/fork.h"
#include "runtime/engine/variant.h"

namespace plumb::runtime {

/// A kernel that copies a tensor of any shape from one format to another. Symbol k is the extent of
/// axis k of the copy. One that gathers takes the rows of that axis that an I64 buffer lists, and
/// the symbol after the last axis is the number of rows that it has to choose from.
struct StateCopy {
  enum Operand : uint8_t { kFrom, kTo, kRows };
  struct Kind {
    plan::StateFormat from;
    plan::StateFormat to;
    std::optional<int> gathered_axis;
    bool operator==(const Kind&) const = default;
  };

  Kind kind;
  std::vector<plan::Buffer> buffers;
  plan::Segment segment;
  CompiledSegment compiled;
};

/// An engine's kernels for setting, reading and reordering state. Safe across threads.
class StateCopies {
 public:
  /// Compiles it if it is new. It lives as long as this object.
  const StateCopy& get(const StateCopy::Kind& kind, backend::Device& device, int overflow_limit,
                       const Monitor& monitor);

 private:
  ForkSafeMutex mutex_;
  std::list<StateCopy> copies_;
};

/// How the model's inputs and outputs lie: row-major, in their declared type.
plan::StateFormat declared_format(DType dtype, size_t rank);

}  // namespace plumb::runtime
