#pragma once

#include "recurrent/layer.cuh"

// One step of a recurrent layer, from the layer's initial states to its last ones. A warp takes one
// unit for Samples samples, with its lanes along the rows of weights. If there are no steps at all,
// it passes the states on.

template <int Samples>
DEVICE void run_step(const Layer& layer, int step) {
  const int lane = threadIdx.x % 32, direction = blockIdx.y;
  const int chunks = (layer.batch + Samples - 1) / Samples;
  const int unit = blockIdx.x / chunks * (blockDim.x / 32) + threadIdx.x / 32;
  const int first = blockIdx.x % chunks * Samples;
  grid_release();
  grid_wait();
  if (unit >= kHidden) return;

  Watch<kOverflowLimit> watch{layer.overflow};
  float sums[Samples][kGates] = {};
  for (int column = lane * kVector; column < kHidden; column += 32 * kVector) {
    Pack<T, kVector> weights[kGates];
    LANES(kGates) weights[l] = load_weights(layer, direction, l, unit, column);
    UNROLL for (int s = 0; s < Samples; ++s) {
      const float* row = layer.initial_hidden +
                         layer.state_index(direction, least(first + s, layer.batch - 1), column);
      const auto hidden =
          load<kVector, kWeightAlignment>(row, kHidden % kVector == 0 ? kVector : kHidden - column);
      UNROLL for (int v = 0; v < kVector; ++v) {
        const float rounded = widen(convert<T>(hidden[v]));
        LANES(kGates) sums[s][l] = fmaf(weights[l][v], rounded, sums[s][l]);
      }
    }
  }
  float own[kGates] = {};  // Lane s gets those of sample s.
  UNROLL for (int s = 0; s < Samples; ++s) {
    UNROLL for (int g = 0; g < kGates; ++g) {
      LANES(5) sums[s][g] += __shfl_xor_sync(~0u, sums[s][g], 1 << l);
      if (lane == s) own[g] = sums[s][g];
    }
  }
  const int sample = first + lane;
  if (lane >= Samples || sample >= layer.batch) return;

  const i64 index = layer.state_index(direction, sample, unit);
  State state = layer.initial(index);
  watch.note(state.hidden);
  if (step < layer.steps) {
    const int time = layer.time(step, direction);
    const i64 row = layer.row(time, sample, direction);
    float x[kGates];
    LANES(kGates) x[l] = layer.x[(row * kGates + l) * kHidden + unit];
    const bool runs = time < layer.length(sample);
    if (runs) state = next_state(state, own, x, layer.reset_bias(direction, unit));
    watch.note(state.hidden);
    layer.output[row * kHidden + unit] = convert<Out>(runs ? state.hidden : 0.0f);
  }
  layer.keep(index, state);
}
