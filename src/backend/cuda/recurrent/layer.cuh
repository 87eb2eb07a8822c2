#pragma once

#include "codegen/math.cuh"
#include "codegen/watch.cuh"

// What every recurrent kernel is given, and the cell. The source first defines the types T, of the
// weights, and Out; and kCell, kHidden, kDirections, kReverse and kOverflowLimit.

constexpr int kTanh = 0, kRelu = 1, kGru = 2, kLstm = 3;  // As ir::Cell.
constexpr int kGates = kCell == kLstm ? 4 : kCell == kGru ? 3 : 1;

// The states of one unit for one sample.
struct State {
  float hidden = 0, memory = 0;
};

struct Layer {
  const float* x;                                // [steps, batch, kDirections, kGates, kHidden]
  const T* weights;                              // [kDirections, kGates, kHidden, kHidden]
  Out* output;                                   // [steps, batch, kDirections, kHidden]
  const float *initial_hidden, *initial_memory;  // [kDirections, batch, kHidden], as are the last.
  float *last_hidden, *last_memory;
  const float* bias;   // [kDirections, kHidden], for a GRU.
  const int* lengths;  // Null if all samples take every step.
  u8* overflow;
  int steps, batch;

  DEVICE int time(int step, int direction) const {
    return kReverse || direction == 1 ? steps - 1 - step : step;
  }
  DEVICE i64 row(int time, int sample, int direction) const {
    return (i64(time) * batch + sample) * kDirections + direction;
  }
  DEVICE i64 state_index(int direction, int sample, int unit) const {
    return (i64(direction) * batch + sample) * kHidden + unit;
  }
  DEVICE int length(int sample) const { return lengths ? lengths[sample] : steps; }
  DEVICE float reset_bias(int direction, int unit) const {
    return kCell == kGru ? bias[direction * kHidden + unit] : 0;
  }
  DEVICE State initial(i64 index) const {
    return {initial_hidden[index], kCell == kLstm ? initial_memory[index] : 0};
  }
  DEVICE void keep(i64 index, State state) const {
    last_hidden[index] = state.hidden;
    if (kCell == kLstm) last_memory[index] = state.memory;
  }
};

DEVICE float gate(float x) { return kHalf<T> ? rough_sigmoid(x) : op_sigmoid(x); }

// `sums` are the hidden state's products with each gate's weights, and `x` the input's.
DEVICE State next_state(State state, const float* sums, const float* x, float reset_bias) {
  if constexpr (kCell == kLstm) {
    const float memory =
        gate(sums[2] + x[2]) * state.memory + gate(sums[0] + x[0]) * op_tanh(sums[3] + x[3]);
    return {gate(sums[1] + x[1]) * op_tanh(memory), memory};
  } else if constexpr (kCell == kGru) {
    const float keep = gate(sums[0] + x[0]);
    const float candidate = op_tanh(x[2] + gate(sums[1] + x[1]) * (sums[2] + reset_bias));
    return {(1 - keep) * candidate + keep * state.hidden};
  } else {
    return {kCell == kTanh ? op_tanh(sums[0] + x[0]) : op_relu(sums[0] + x[0])};
  }
}

// Rows of weights are read 16 bytes at a time, in the widest pieces that their length keeps
// aligned.
constexpr int kVector = 16 / sizeof(T);
constexpr int kWeightAlignment = (kHidden & -kHidden) < kVector ? kHidden & -kHidden : kVector;

// Zeros past the end of the row.
DEVICE Pack<T, kVector> load_weights(const Layer& layer, int direction, int gate, int unit,
                                     int column) {
  const T* row = layer.weights + (i64(direction * kGates + gate) * kHidden + unit) * kHidden;
  if (column >= kHidden) return {};
  return load<kVector, kWeightAlignment>(row + column,
                                         kHidden % kVector == 0 ? kVector : kHidden - column);
}
