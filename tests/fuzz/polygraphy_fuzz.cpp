#include "io/polygraphy.h"

#include "fuzz/fuzz.h"

void plumb::fuzz(const Bytes& input) { io::parse_polygraphy(input.text()); }
