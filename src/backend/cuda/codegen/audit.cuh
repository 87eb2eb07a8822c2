// Looks through the halves that a library has stored for one of magnitude kLimit or more. The
// values before rounding are gone, so an infinity counts unless the bias or the residual had it.
// Element n of `residual` was added to element n of `output`; `bias` has one for each column.

DEVICE bool is_infinite(float x) { return fabsf(x) == highest<float>(); }

extern "C" __global__ void __launch_bounds__(256)
    audit(const f16* output, const f16* residual, const Bias* bias, i64 count, i64 columns,
          i64 column_stride, i64 bias_stride, u8* flag) {
  grid_release();
  const i64 first = (i64(blockIdx.x) * blockDim.x + threadIdx.x) * 8;
  grid_wait();
  if (first >= count || flag == nullptr) return;
  const Pack<f16, 8> stored = load<8>(output + first, count - first);
  float largest = 0;
  LANES(8) largest = fmaxf(largest, fabsf(stored[l]));
  if (largest < kLimit) return;

  _Pragma("unroll 1") for (i64 n = first; n < least(first + 8, count); ++n) {
    if (!(fabsf(widen(output[n])) >= kLimit)) continue;
    if (kHasResidual && is_infinite(widen(residual[n]))) continue;
    if (kHasBias && is_infinite(widen(bias[n / column_stride % columns * bias_stride]))) continue;
    *flag = 1;
  }
}
