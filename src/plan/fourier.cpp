#include "plan/fourier.h"

#include <algorithm>

namespace plumb::plan {

FourierPasses::FourierPasses(int64_t wanted) : length(std::max<int64_t>(wanted, 1)) {
  const auto factor = [&] {
    radices.clear();
    int64_t rest = length;
    for (const int radix : {4, 2, 3, 5, 7}) {
      for (; rest % radix == 0; rest /= radix) radices.push_back(radix);
    }
    return rest == 1;
  };
  if (factor()) return;
  by_chirp = true;
  // The convolution must not wrap round. A multiple of 16 starts with the quickest passes.
  constexpr int64_t kStep = 16;
  for (length = (2 * wanted + kStep - 2) / kStep * kStep; !factor();) length += kStep;
}

}  // namespace plumb::plan
