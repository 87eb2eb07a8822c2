#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <set>
#include <string>

#include "backend/cpu/simd/simd.h"

namespace plumb::backend::cpu {

/// Calls `check` once for each instruction set that is compiled in and that this CPU has.
template <class Check>
void for_each_target(Check check) {
  std::set<std::string> seen;
  for (int64_t targets = hwy::SupportedTargets(); targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets);
    if (!seen.insert(vector_maps().target).second) continue;
    SCOPED_TRACE(vector_maps().target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
  testing::Test::RecordProperty("targets", testing::PrintToString(seen));
}

}  // namespace plumb::backend::cpu
