#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#include "core/file.h"
#include "plumb/error.h"

namespace plumb {

/// Each target defines this. It may refuse its input as it would refuse a user's; any other
/// exception, and any crash, is a finding.
void fuzz(const Bytes& input);

inline void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace plumb

// NOLINTNEXTLINE(misc-definitions-in-headers): each target is a program of one source.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    plumb::fuzz(plumb::Bytes::adopt({data, size}));
  } catch (const plumb::InternalError&) {
    throw;
  } catch (const plumb::Error&) {
    return 0;
  }
  return 0;
}
