#pragma once

#include "recurrent/layer.cuh"
// The exchange needs the layer's types.
#include "recurrent/exchange.cuh"

// All steps of a recurrent layer in one launch, with the weights in registers.
//
// A job is one direction for Samples samples, and is done by a team of blocks, each of which has
// Units units. A step has two halves. First the warps multiply the block's weights, whose rows are
// [gate, unit], by the whole hidden state: they form a grid of RowWarps by DepthWarps, each with
// Tiles tiles of 16 rows, and leave partial sums in shared memory. Then each thread adds up those
// of its cells, in a fixed order, and updates their states, which stay in its registers.
//
// In a Warpwise tiling, a warp has all the gates of 8 units over the whole depth. The tensor core
// then leaves each cell's sums in one thread, and a step needs no shared sums.

template <int Units, int Samples, int RowWarps, int Tiles, int DepthWarps, bool Warpwise>
struct Tiling {
  static constexpr bool kWarpwise = Warpwise;
  static constexpr int kThreads = Warpwise ? 32 * RowWarps : 256;
  static constexpr int kUnits = Units, kSamples = Samples, kVector = ::kVector;
  static constexpr int kRowWarps = RowWarps, kTiles = Tiles, kDepthWarps = DepthWarps;
  static constexpr int kBlocks = (kHidden + Units - 1) / Units;
  static constexpr int kRows = 16 * Tiles * RowWarps;
  // Four lanes read a chunk of a row, 16 bytes each.
  static constexpr int kChunk = 4 * kVector;
  static constexpr int kChunks = (kHidden + kChunk * DepthWarps - 1) / (kChunk * DepthWarps);
  static constexpr int kDepth = kChunk * kChunks * DepthWarps;
  // An odd number of chunks puts two samples' chunks in different banks.
  static constexpr int kPitch =
      (((kDepth > kBlocks * Units ? kDepth : kBlocks * Units) + kChunk - 1) / kChunk | 1) * kChunk;
  static constexpr int kCells = (Units * Samples + kThreads - 1) / kThreads;  // Of a thread.
  // How many steps ahead the input is fetched.
  static constexpr int kStages = (Warpwise ? 8 : 4) / kCells;
};

// One warp's share of the weights. Lane 4 g + t has piece t of each chunk, in rows g and g + 8 of
// each tile. That is the order of a tensor core's left operand, but for a permutation of the
// columns that the state's pieces have too.
template <class S>
struct WarpWeights {
  using Sums = float[S::kDepthWarps][S::kSamples][(S::kWarpwise ? 0 : S::kRows) + 4];

  int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  int first_row = threadIdx.x / 32 % S::kRowWarps * 16 * S::kTiles + g;
  int depth_warp = threadIdx.x / 32 / S::kRowWarps;
  int first_column = depth_warp * S::kChunks * S::kChunk + t * kVector;
  Pack<T, kVector> pieces[2 * S::kTiles][S::kChunks];

  DEVICE void load_from(const Layer& layer, int direction, int first_unit) {
    UNROLL for (int r = 0; r < 2 * S::kTiles; ++r) {
      const int row = S::kWarpwise ? r * S::kUnits + threadIdx.x / 4 : first_row + 8 * r;
      const int gate = row / S::kUnits, unit = first_unit + row % S::kUnits;
      const bool exists = gate < kGates && unit < kHidden;
      LANES(S::kChunks) {
        pieces[r][l] = load_weights(layer, direction, gate, unit,
                                    exists ? first_column + l * S::kChunk : kHidden);
      }
    }
  }

  DEVICE Pack<T, kVector> piece_of(const T* state, int sample, int chunk) const {
    return load<kVector>(state + sample * S::kPitch + first_column + chunk * S::kChunk);
  }

  // For eight samples, of which this lane gives `sample`. `take` gets each of the lane's sums, with
  // its tile and its place in the tensor core's result.
  template <class Take>
  DEVICE void multiply_tiles(const T* state, int sample, Take take) const {
    // With few tiles, a second set of sums keeps the tensor core from waiting for itself.
    constexpr int kSets = S::kTiles <= 2 ? 2 : 1;
    float c[kSets][S::kTiles][4] = {};
    UNROLL for (int chunk = 0; chunk < S::kChunks; ++chunk) {
      const Pack<T, kVector> b = piece_of(state, sample % S::kSamples, chunk);
      UNROLL for (int half = 0; half < 2; ++half) LANES(S::kTiles) {
        const u32 *upper = pieces[2 * l][chunk].words + 2 * half,
                  *lower = pieces[2 * l + 1][chunk].words + 2 * half;
        const u32 a[4] = {upper[0], lower[0], upper[1], lower[1]};
        multiply_add<T>(c[half % kSets][l], a, b.words[2 * half], b.words[2 * half + 1]);
      }
    }
    UNROLL for (int tile = 0; tile < S::kTiles; ++tile) LANES(4) {
      take(tile, l, kSets == 2 ? c[0][tile][l] + c[kSets - 1][tile][l] : c[0][tile][l]);
    }
  }

  DEVICE void multiply_eight(const T* state, int first, Sums& sums) const {
    multiply_tiles(state, first + g, [&](int tile, int place, float sum) {
      const int sample = first + 2 * t + place % 2, row = first_row + 16 * tile + place / 2 * 8;
      if (sample < S::kSamples) sums[depth_warp][sample][row] = sum;
    });
  }

  // Cell i of a lane is of the sample 4 i + t.
  DEVICE void multiply_own(const T* state, float (&sums)[S::kCells][kGates]) const {
    UNROLL for (int first = 0; first < S::kCells; first += 2) {
      multiply_tiles(state, 4 * (first + g % 2) + g / 2, [&](int tile, int place, float sum) {
        const int cell = first + place % 2, gate = 2 * tile + place / 2;
        if (cell < S::kCells && gate < kGates) sums[cell][gate] = sum;
      });
    }
  }

  DEVICE void multiply_one(const T* state, int sample, Sums& sums) const {
    float c[2 * S::kTiles][2] = {};
    UNROLL for (int chunk = 0; chunk < S::kChunks; ++chunk) {
      const Pack<T, kVector> b = piece_of(state, sample, chunk);
      UNROLL for (int v = 0; v < kVector; ++v) LANES(2 * S::kTiles) {
        c[l][v % 2] = fmaf(pieces[l][chunk][v], b[v], c[l][v % 2]);
      }
    }
    // Even lanes add up row g, and odd ones row g + 8.
    LANES(S::kTiles) {
      const float upper = c[2 * l][0] + c[2 * l][1], lower = c[2 * l + 1][0] + c[2 * l + 1][1];
      float sum = (t % 2 ? lower : upper) + __shfl_xor_sync(~0u, t % 2 ? upper : lower, 1);
      sum += __shfl_xor_sync(~0u, sum, 2);
      if (t < 2) sums[depth_warp][sample][first_row + 16 * l + 8 * t] = sum;
    }
  }

  DEVICE void multiply(const T* state, Sums& sums) const {
    if (S::kRowWarps * S::kDepthWarps < S::kThreads / 32 && depth_warp >= S::kDepthWarps) return;
    _Pragma("unroll 2") for (int sample = 0; sample < S::kSamples; sample += kHalf<T> ? 8 : 1) {
      if constexpr (kHalf<T>) {
        multiply_eight(state, sample, sums);
      } else {
        multiply_one(state, sample, sums);
      }
    }
  }
};

template <class S, template <class> class Exchange>
struct Persistent {
  struct Shared {
    typename Exchange<S>::Shared exchanged;
    typename WarpWeights<S>::Sums sums;
    float x[S::kStages][S::kCells][kGates][S::kThreads];  // A thread reads what it has fetched.
  };

  // One unit for one sample. One that pads the block has a length of 0, and stays at zero.
  struct Cell {
    State state;
    float reset_bias = 0;
    int length = 0;
    bool exists = false;
    const float* x = nullptr;  // Of the next step to be fetched.
    Out* output = nullptr;     // Of the next to be stored.
  };

  const Layer& layer;
  Shared& shared;
  Exchange<S> exchange;
  Watch<kOverflowLimit> watch{layer.overflow};
  int rank = blockIdx.x % S::kBlocks, direction = -1, first_sample = 0;
  i64 output_stride = 0;  // From step to step.
  WarpWeights<S> weights;
  Cell cells[S::kCells];

  DEVICE static int sample_of(int cell) {
    return S::kWarpwise ? 4 * cell + threadIdx.x % 4
                        : (cell * S::kThreads + threadIdx.x) / S::kUnits;
  }
  DEVICE static int unit_of(int cell) {
    return S::kWarpwise ? threadIdx.x / 4 : (cell * S::kThreads + threadIdx.x) % S::kUnits;
  }
  DEVICE int layer_unit(int cell) const { return rank * S::kUnits + unit_of(cell); }
  DEVICE i64 state_index(int cell) const {
    return layer.state_index(direction, first_sample + sample_of(cell), layer_unit(cell));
  }

  // Every step closes one group of copies, even past the end, so that waiting can count them.
  DEVICE void fetch_input(int step) {
    UNROLL for (int i = 0; i < S::kCells; ++i) {
      const u32 to = shared_address(&shared.x[u32(step) % S::kStages][i][0][threadIdx.x]);
      LANES(kGates) {
        asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %2, 0; @p cp.async.ca.shared.global [%0], [%1], 4; }" ::
                "r"(to + l * u32(sizeof shared.x[0][0][0])),
            "l"(cells[i].x + l * kHidden), "r"(int(cells[i].exists && step < layer.steps))
            : "memory");
      }
      cells[i].x += kGates * output_stride;
    }
    close_copy_group();
  }

  DEVICE void start(int job) {
    const int chunks = (layer.batch + S::kSamples - 1) / S::kSamples;
    if (direction != job / chunks) weights.load_from(layer, job / chunks, rank * S::kUnits);
    direction = job / chunks;
    first_sample = job % chunks * S::kSamples;
    const i64 stride =
        layer.row(layer.time(1, direction) - layer.time(0, direction), 0, 0) * kHidden;
    // The shuffle keeps the compiler from working it out again in each step.
    output_stride = __shfl_sync(~0u, stride, 0);
    UNROLL for (int i = 0; i < S::kCells; ++i) {
      const int sample = first_sample + sample_of(i);
      cells[i] = {};
      if (sample_of(i) >= S::kSamples || sample >= layer.batch || layer_unit(i) >= kHidden)
        continue;
      const i64 row = layer.row(layer.time(0, direction), sample, direction);
      cells[i] = {layer.initial(state_index(i)),
                  layer.reset_bias(direction, layer_unit(i)),
                  layer.length(sample),
                  true,
                  layer.x + row * (kGates * kHidden) + layer_unit(i),
                  layer.output + row * kHidden + layer_unit(i)};
      watch.note(cells[i].state.hidden);
    }
    LANES(S::kStages) fetch_input(l);

    constexpr int kFirstCopy = S::kSamples * S::kPitch;
    T* state = shared.exchanged.state[0][0];
    _Pragma("unroll 4") for (u32 i = threadIdx.x; i < sizeof shared.exchanged.state / sizeof(T);
                             i += S::kThreads) {
      const int sample = first_sample + i / S::kPitch, unit = i % S::kPitch;
      const bool exists = i < kFirstCopy && sample < layer.batch && unit < kHidden;
      state[i] = convert<T>(
          exists ? layer.initial_hidden[layer.state_index(direction, sample, unit)] : 0.0f);
    }
    __syncthreads();
    exchange.start(job, layer.steps);
  }

  DEVICE void multiply(int step, float (&sums)[S::kCells][kGates]) {
    if constexpr (S::kWarpwise) {
      weights.multiply_own(exchange.state(step), sums);
    } else {
      weights.multiply(exchange.state(step), shared.sums);
      __syncthreads();
    }
  }

  DEVICE void add_shared_sums(int cell, float (&sums)[kGates]) const {
    UNROLL for (int g = 0; g < kGates; ++g) {
      const int row = g * S::kUnits + unit_of(cell);
      sums[g] = shared.sums[0][sample_of(cell)][row];
      LANES(S::kDepthWarps - 1) sums[g] += shared.sums[l + 1][sample_of(cell)][row];
    }
  }

  DEVICE void update_cells(int step, float (&sums)[S::kCells][kGates]) {
    const int time = layer.time(step, direction);
    await_copy_groups<S::kStages - 1>();
    UNROLL for (int i = 0; i < S::kCells; ++i) {
      const bool is_padding = sample_of(i) >= S::kSamples;
      if (!S::kWarpwise && is_padding) break;
      float x[kGates];
      LANES(kGates)
      x[l] = cells[i].exists ? shared.x[u32(step) % S::kStages][i][l][threadIdx.x] : 0;
      if constexpr (!S::kWarpwise) add_shared_sums(i, sums[i]);
      const State next = next_state(cells[i].state, sums[i], x, cells[i].reset_bias);
      if (time < cells[i].length) cells[i].state = next;
      if (is_padding) break;
      exchange.outbox(step)[sample_of(i) * exchange.kOutboxPitch + unit_of(i)] =
          convert<T>(cells[i].state.hidden);
    }
  }

  DEVICE void store_output(int step) {
    const int time = layer.time(step, direction);
    UNROLL for (int i = 0; i < S::kCells; ++i) {
      // The other cells give nothing larger than they start with.
      if (kCell == kRelu) watch.note(cells[i].state.hidden);
      const Out value = convert<Out>(time < cells[i].length ? cells[i].state.hidden : 0.0f);
      if (cells[i].exists) *cells[i].output = value;
      cells[i].output += output_stride;
    }
  }

  DEVICE void run_job(int job) {
    start(job);
    _Pragma("unroll 1") for (int step = 0; step < layer.steps; ++step) {
      if (step > 0) exchange.receive(step);
      float sums[S::kCells][kGates];
      multiply(step, sums);
      update_cells(step, sums);
      __syncthreads();
      if (step + 1 < layer.steps) exchange.send(step + 1, rank);
      // Or a quick warp could write the next step's outbox while a slow one still sends this one's.
      if constexpr (S::kWarpwise && S::kBlocks > 1) __syncthreads();
      store_output(step);
      fetch_input(step + S::kStages);
    }
    LANES(S::kCells) if (cells[l].exists) layer.keep(state_index(l), cells[l].state);
    exchange.finish();
  }

  // A grid may have fewer teams than there are jobs. A block or a cluster does just one.
  DEVICE static void run(const Layer& layer, void* workspace) {
    Shared& shared = *held_dynamic_shared<Shared>();
    Persistent block{layer, shared, {shared.exchanged, workspace}};
    const int jobs = kDirections * ((layer.batch + S::kSamples - 1) / S::kSamples);
    grid_wait();
    _Pragma("unroll 1") for (int job = blockIdx.x / S::kBlocks; job < jobs;
                             job += gridDim.x / S::kBlocks) block.run_job(job);
  }
};
