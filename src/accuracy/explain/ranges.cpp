#include "accuracy/explain/ranges.h"

#include <algorithm>
#include <cmath>

namespace plumb::accuracy {

std::vector<TensorRange> ranges_of(const Trace& trace) {
  std::vector<TensorRange> ranges;
  for (size_t k = 0; k < trace.kernels().size(); ++k) {
    for (const auto& [name, stored] : trace.stored(k)) {
      const auto facts = trace.judge().survey().find(name);
      if (!is_float(stored.dtype()) || facts == trace.judge().survey().end()) continue;
      const double largest = facts->second.largest;
      if (largest == 0) continue;
      std::vector<double> sizes{largest};
      for (const double value : facts->second.sample.values<double>()) {
        if (value != 0 && std::isfinite(value)) sizes.push_back(std::abs(value));
      }
      std::sort(sizes.begin(), sizes.end());
      ranges.push_back({name, static_cast<int64_t>(k), stored.dtype(), sizes[sizes.size() / 100],
                        sizes[(sizes.size() - 1) / 2], largest});
    }
  }
  return ranges;
}

}  // namespace plumb::accuracy
