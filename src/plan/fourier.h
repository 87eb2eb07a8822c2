#pragma once

#include <cstdint>
#include <vector>

namespace plumb::plan {

/// How every backend takes a Fourier transform apart. A length whose prime factors are at most 7
/// takes one Stockham pass for each radix. Any other is Bluestein's convolution with a chirp, which
/// two transforms of a longer length compute.
struct FourierPasses {
  explicit FourierPasses(int64_t wanted);

  int64_t length;  ///< Of the transforms that are run.
  bool by_chirp = false;
  std::vector<int> radices;  ///< Each is 2, 3, 4, 5 or 7, and their product is `length`.
};

}  // namespace plumb::plan
