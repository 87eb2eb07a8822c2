// Eigen chooses its instructions as it is compiled, so this is a second copy of it. CMakeLists.txt
// gives this file the flags, and another name for Eigen's namespace so that the copies stay apart.

#include "reference/gemm_tile.h"

namespace plumb::reference {

void multiply_tile_with_avx2(const Gemm& gemm, const GemmTile& tile) { multiply_tile(gemm, tile); }

}  // namespace plumb::reference
