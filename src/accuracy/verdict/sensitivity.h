#pragma once

#include <string>
#include <unordered_set>

#include "accuracy/verdict/floor.h"
#include "accuracy/verdict/survey.h"

namespace plumb::accuracy {

/// The values that the contract has computed in their declared types, whatever the precision.
///
/// This is worked out from the source graph, apart from the compiler's own analysis, so that a
/// fault in that analysis shows. In doubt a value is left out, which only allows more rounding.
struct SensitiveValues {
  std::unordered_set<std::string> tensors;
  /// Those of `tensors` that hold integers.
  std::unordered_set<std::string> integers;
  /// Those of `tensors` that hold integers beside other values, as a table of boxes and ids does.
  std::unordered_set<std::string> partly_integers;
  /// The labels of the nodes that must read `tensors` as they are. Others may read a narrow copy.
  std::unordered_set<std::string> readers;
  /// Those of `readers` whose arithmetic no rewrite may regroup either.
  std::unordered_set<std::string> as_written;
};

SensitiveValues find_sensitive_values(const model::Model& model, const Survey& survey,
                                      const RoundingModel& rounding);

}  // namespace plumb::accuracy
