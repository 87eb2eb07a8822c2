// Follows an Epilogue's text. A block merges the partial results of `slots` columns of one image.

constexpr int kInFlight = 4;

extern "C" __global__ void __launch_bounds__(1024)
    finish_reductions(idx columns, int slots EPILOGUE_PARAMETERS) {
  grid_release();
  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  const int team = blockDim.x / slots;
  idx image = blockIdx.x;
  const idx column = take_digit(image, (columns + slots - 1) / slots) * slots + threadIdx.x % slots;
  const idx parts = column < columns ? epilogue.parts : 0;
  grid_wait();

  Moments<float> totals[Epilogue::kReductions];
  UNROLL for (int r = 0; r < Epilogue::kReductions; ++r) {
    Moments<float> spread[1];
    Sum<float> plain[1];
    for (idx first = threadIdx.x / slots; first < parts; first += kInFlight * team) {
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
      merge_columns(spread, slots, team);
      totals[r] = spread[0];
    } else {
      merge_columns(plain, slots, team);
      totals[r].sum = plain[0].sum;
    }
  }
  if (threadIdx.x < slots && column < columns) epilogue.write_totals(image, column, totals);
}
