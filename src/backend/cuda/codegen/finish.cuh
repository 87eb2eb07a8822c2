// Follows an Epilogue's text. A block merges the partial results of kSlots columns of one image.

constexpr int kSlots = 8;

extern "C" __global__ void __launch_bounds__(1024)
    finish_reductions(idx columns EPILOGUE_PARAMETERS) {
  grid_release();
  const Epilogue epilogue{EPILOGUE_ARGUMENTS};
  const int team = blockDim.x / kSlots;
  idx image = blockIdx.x;
  const idx column =
      take_digit(image, (columns + kSlots - 1) / kSlots) * kSlots + threadIdx.x % kSlots;
  grid_wait();

  Moments<float> totals[Epilogue::kReductions];
  UNROLL for (int r = 0; r < Epilogue::kReductions; ++r) {
    Moments<float> spread[1];
    Sum<float> plain[1];
    if (column < columns) {
#pragma unroll 4
      for (idx part = threadIdx.x / kSlots; part < epilogue.parts; part += team) {
        const float* partial = epilogue.partial(r, image, part, column);
        if (Epilogue::needs_spread(r)) {
          spread[0].merge({partial[columns], partial[0], partial[2 * columns]});
        } else {
          plain[0].add(partial[0]);
        }
      }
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
