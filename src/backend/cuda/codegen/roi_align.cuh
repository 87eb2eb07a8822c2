// Each thread pools one bin of one region, for kVector channels of type T. It computes in Real.

// The samples of a bin along one axis.
struct BinSamples {
  Real start, offset, size, count;
  Real first = 0;
  i64 visited;
  i64 extent;

  DEVICE BinSamples(const Real* grid, i64 bin, i64 pixels)
      : start(grid[0]),
        offset(lone_mul(Real(bin), grid[1])),
        size(grid[1]),
        count(grid[2]),
        extent(pixels) {
    // However large a region is, only so many of its samples can touch the image.
    const Real most = Real(2 * extent + 8);
    const bool overhangs = count > most && 2 * size >= count;
    if (overhangs)
      first = fmin(fmax(floor((-1 - start - offset) / size * count) - 1, Real(0)), count - most);
    visited = overhangs ? i64(most) : count >= 1 ? i64(count) : 0;
  }

  struct Sample {
    i64 places[2];
    Real weights[2];
    bool inside;
  };

  // The small terms are added first, which rounds less. Dividing last keeps a sample that lies
  // exactly on the image's edge there.
  DEVICE Sample operator[](i64 n) const {
    const Real at = start + (offset + lone_mul(first + Real(n) + Real(0.5), size) / count);
    const Real clamped = fmin(fmax(at, Real(0)), Real(extent - 1));
    const i64 low = least(i64(clamped), extent - 1);
    const Real phase = clamped - Real(low);
    return {{low, least(low + 1, extent - 1)}, {1 - phase, phase}, at >= -1 && at <= Real(extent)};
  }
};

extern "C" __global__ void __launch_bounds__(256)
    roi_align(const T* x, const Real* grids, const i64* images, T* y, i64 threads, i64 height,
              i64 width, i64 channels, int is_empty) {
  grid_release();
  const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x;
  i64 region = thread;
  const i64 channel = take_digit(region, channels / kVector) * kVector;
  const i64 bin_across = take_digit(region, kBinsAcross), bin_down = take_digit(region, kBinsDown);
  grid_wait();
  if (thread >= threads) return;

  const BinSamples down(grids + 6 * region, bin_down, height);
  const BinSamples across(grids + 6 * region + 3, bin_across, width);
  const bool has_samples = !is_empty && down.visited > 0 && across.visited > 0;
  x += images[region] * height * width * channels + channel;
  Real result[kVector];
  LANES(kVector) result[l] = kMean || !has_samples ? 0 : lowest<Real>();
  for (i64 i = 0; has_samples && i < down.visited; ++i) {
    const auto row = down[i];
    for (i64 j = 0; j < across.visited; ++j) {
      const auto column = across[j];
      if (!row.inside || !column.inside) {
        if (!kMean) LANES(kVector) result[l] = op_max(result[l], Real(0));
        continue;
      }
      UNROLL for (int corner = 0; corner < 4; ++corner) {
        const i64 pixel = row.places[corner / 2] * width + column.places[corner % 2];
        const Real weight = row.weights[corner / 2] * column.weights[corner % 2];
        const auto values = load<kVector>(x + pixel * channels);
        LANES(kVector)
        result[l] = kMean ? result[l] + weight * values[l] : op_max(result[l], weight * values[l]);
      }
    }
  }
  if (kMean && has_samples) LANES(kVector) result[l] /= down.count * across.count;
  store<kVector>(y + thread * kVector, pack<T>(result));
}
