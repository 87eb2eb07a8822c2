#include "fuzz/fuzz.h"
#include "plumb/options.h"

void plumb::fuzz(const Bytes& input) {
  for (const auto& [name, shape] : parse_shapes(input.text())) require(element_count(shape) >= 0);
}
