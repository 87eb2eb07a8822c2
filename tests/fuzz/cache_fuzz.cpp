#include "runtime/files/cache.h"

#include "fuzz/fuzz.h"

void plumb::fuzz(const Bytes& input) {
  runtime::EngineCache cache;
  cache.read_own(input, "fuzz.cache");
  cache.write_own([](std::string_view) {});
}
