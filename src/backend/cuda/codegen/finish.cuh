// Follows an Epilogue's text. A block merges the partial results of kSlots columns of one image.

constexpr int kSlots = 8;
constexpr int kInFlight = 4;

extern "C" __global__ void __launch_bounds__(512)
    finish_reductions(idx columns EPILOGUE_PARAMETERS) {
  grid_release();
  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  const int team = blockDim.x / kSlots;
  idx image = blockIdx.x;
  const idx column =
      take_digit(image, (columns + kSlots - 1) / kSlots) * kSlots + threadIdx.x % kSlots;
  const idx parts = column < columns ? epilogue.parts : 0;
  grid_wait();

  Moments<float> totals[Epilogue::kReductions];
  UNROLL for (int r = 0; r < Epilogue::kReductions; ++r) {
    Moments<float> spread[1];
    Sum<float> plain[1];
    for (idx first = threadIdx.x / kSlots; first < parts; first += kInFlight * team) {
      Moments<float> loaded[kInFlight];
      LANES(kInFlight) {
        if (first + l * team >= parts) continue;
        const float* partial = epilogue.partial(r, image, first + l * team, column);
        loaded[l].sum = partial[0];
        if (Epilogue::needs_spread(r)) {
          loaded[l].count = partial[columns], loaded[l].m2 = partial[2 * columns];
        }
      }
      LANES(kInFlight) spread[0].merge(loaded[l]), plain[0].add(loaded[l].sum);
    }
    if (Epilogue::needs_spread(r)) {
      merge_columns(spread, kSlots, team);
      totals[r] = spread[0];
    } else {
      merge_columns(plain, kSlots, team);
      totals[r].sum = plain[0].sum;
    }
  }
  if (threadIdx.x < kSlots && column < columns) epilogue.write_totals(image, column, totals);
}
