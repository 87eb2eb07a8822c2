#pragma once

#include "attention/lazy_softmax.cuh"
#include "hopper/ptx.cuh"

// Attention on Hopper with the softmax hidden behind the products.
//
// A block stays, and takes tile after tile of 64 queries for each of its Groups warpgroups. The
// groups take turns at the tensor cores. In its turn a group starts two products, one chunk's
// weights times its values and the queries times the next chunk's keys; then it computes the next
// weights while the others have their turns. After a tile's last chunk comes the next tile's first,
// so the pipeline never drains.
//
// One more warp loads a ring of stages, each with what one turn needs. Operands lie in panels of
// Panel columns. If Biased, the bias is the same for all queries.
//
// The source defines multiply_keys() and multiply_values() first (products.h).

template <class T, int Depth, int ValueDepth, bool Biased, int Groups, int Keys, int Panel,
          int Stages, int QuerySlots, int Registers>
struct PipelinedAttention {
  static constexpr int kRows = 64 * Groups, kRowBytes = 2 * Panel;
  static constexpr int kPanels = (Depth + Panel - 1) / Panel;
  static constexpr int kValuePanels = (ValueDepth + Panel - 1) / Panel;
  static constexpr int kLoaderRegisters = Groups == 2 ? 40 : 32;
  // Of a warp, at a barrier. Each lane that writes or reads the bias arrives for itself.
  static constexpr int kArrivals = Biased ? 32 : 1;

  struct Shared {
    T q[QuerySlots][kPanels][kRows][Panel];
    T k[Stages][kPanels][Keys][Panel];
    T v[Stages][kValuePanels][Keys][Panel];
    float bias[Stages][Keys];
    u64 filled[8], emptied[8];
  };

  const Attention<T>& p;
  Shared& shared;
  const u32 tiles, section;
  u32 stage = 0, parity = 0;  // Of the laps round the ring.
  u32 queries = 0;

  DEVICE void next_stage() {
    if (++stage == Stages) stage = 0, parity ^= 1;
  }
  DEVICE void next_queries() { queries = queries + 1 == QuerySlots ? 0 : queries + 1; }

  DEVICE static hopper::Barrier barrier(const u64& word) { return {hopper::shared_address(&word)}; }

  // The block's place in the order of tiles. Causal tiles grow shorter along it, so every other
  // round is dealt backwards.
  DEVICE u32 position(u32 round) const {
    return round * gridDim.x + (p.causal && round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }

  // Causal tiles go longest first through each `section` of heads.
  DEVICE Place place(u32 position) const {
    if (!p.causal) return Place(p, kRows, position);
    const u32 row_blocks = (p.queries + kRows - 1) / kRows;
    const u32 first = position / (section * row_blocks) * section;
    const u32 within = position - first * row_blocks;
    const u32 heads = least(section, tiles / row_blocks - first);
    return Place(p, kRows, (first + within % heads) * row_blocks + within / heads);
  }

  DEVICE int chunks_of(const Place& at) const {
    return greatest(p.keys_seen(at.first_row + kRows) - 1, 0) / Keys + 1;
  }

  // The loader.

  template <int Panels, int Rows>
  DEVICE void fetch(T (&to)[Panels][Rows][Panel], const hopper::TensorMap& map, int row, int head,
                    int batch) const {
    const hopper::Barrier filled = barrier(shared.filled[stage]);
    if (!hopper::elected()) return;
    filled.expect_more(sizeof(to));
    LANES(Panels) {
      hopper::copy_box<false>(hopper::shared_address(to[l]), filled, map, Panel * l, row, head,
                              batch);
    }
  }

  // Lane x has the keys x + 32 l of a chunk.
  struct BiasShare {
    float values[(Keys + 31) / 32];
  };

  DEVICE BiasShare read_bias(const Place& at, int first_key) const {
    BiasShare share;
    LANES((Keys + 31) / 32) {
      const int key = least<int>(first_key + 32 * l + threadIdx.x % 32, p.keys - 1);
      share.values[l] = Biased ? p.bias_of(at.batch, at.head)[key * p.bias_key_stride] : 0;
    }
    return share;
  }

  DEVICE void stage_bias(const BiasShare& share) const {
    LANES((Keys + 31) / 32) {
      const int key = 32 * l + threadIdx.x % 32;
      if (key < Keys) shared.bias[stage][key] = share.values[l];
    }
  }

  DEVICE void fetch_first_operands(const Place& at, const hopper::TensorMap& q,
                                   const hopper::TensorMap& k) {
    fetch(shared.q[queries], q, at.first_row, at.head, at.batch);
    fetch(shared.k[stage], k, 0, at.key_head, at.batch);
    next_queries();
  }

  // Waits until the groups are done with the stage `lag` before this one, which is at most a lap.
  DEVICE void await_emptied(u32 lag) const {
    const bool wraps = lag > stage;
    barrier(shared.emptied[stage - lag + (wraps ? Stages : 0)]).wait(parity ^ wraps);
  }

  DEVICE void close_stage() {
    if (Biased || hopper::elected()) barrier(shared.filled[stage]).arrive();
    next_stage();
  }

  DEVICE void load(const hopper::TensorMap& q, const hopper::TensorMap& k,
                   const hopper::TensorMap& v) {
    Place at = place(position(0));
    grid_wait();
    fetch_first_operands(at, q, k);
    close_stage();
    _Pragma("unroll 1") for (u32 round = 0; position(round) < tiles; ++round) {
      const int chunks = chunks_of(at);
      _Pragma("unroll 1") for (int chunk = 0; chunk < chunks; ++chunk) {
        const BiasShare bias = read_bias(at, chunk * Keys);
        await_emptied(Stages);
        fetch(shared.v[stage], v, chunk * Keys, at.key_head, at.batch);
        if (chunk + 1 < chunks) {
          fetch(shared.k[stage], k, (chunk + 1) * Keys, at.key_head, at.batch);
        } else if (position(round + 1) < tiles) {
          // A tile's queries are last read in the turn before its last. Since the tile whose slot
          // this is, there have been this tile and at least one chunk for each further slot.
          await_emptied(least(QuerySlots == 1 ? 1 : chunks + QuerySlots - 1, Stages));
          at = place(position(round + 1));
          fetch_first_operands(at, q, k);
        }
        if (Biased) stage_bias(bias);
        close_stage();
      }
    }
  }

  // The groups.

  template <int Panels, int Rows>
  DEVICE static u64 descriptor(const T (&operand)[Panels][Rows][Panel], int row, int column) {
    const u32 offset = (column / Panel * Rows + row) * kRowBytes + column % Panel * 2;
    const u32 low = hopper::shared_address(operand) / 16 + offset / 16;
    return hopper::descriptor<kRowBytes, 8 * kRowBytes>(low + (Rows * kRowBytes / 16 << 16));
  }

  DEVICE void start_scores(float (&scores)[Keys / 2], int group) const {
    UNROLL for (int d = 0; d < Depth; d += 16) {
      multiply_keys(scores, descriptor(shared.q[queries], 64 * group, d),
                    descriptor(shared.k[stage], 0, d), d > 0);
    }
  }

  DEVICE void await_stage() const { barrier(shared.filled[stage]).wait(parity); }

  DEVICE static void await_turn(int group) { hopper::sync_named<256>(1 + group); }
  DEVICE static void pass_turn(int group) {
    hopper::arrive_named<256>(group + 1 == Groups ? 1 : 2 + group);
  }

  // Waits for the products, and frees their operands.
  DEVICE void end_turn(float (&scores)[Keys / 2]) {
    hopper::await_products<0>();
    LANES(Keys / 2) hopper::pin(scores[l]);
    if (Biased || hopper::elected()) barrier(shared.emptied[stage]).arrive();
    next_stage();
  }

  // Most chunks of a padding mask hide nothing.
  DEVICE bool has_bias() const {
    if (!Biased) return false;
    u32 bits = 0;
    LANES((Keys + 31) / 32) {
      bits |= __float_as_uint(shared.bias[stage][least<u32>(32 * l + threadIdx.x % 32, Keys - 1)]);
    }
    return __any_sync(~0u, bits << 1 != 0);
  }

  // Gives what the scores are still to be multiplied by. A moderate positive scale keeps their
  // order, so with no bias it can wait for the exponent.
  DEVICE float scale_and_bias(float (&scores)[Keys / 2]) const {
    if (p.scale > 0x1p-60f && p.scale < 0x1p60f && !has_bias()) return p.scale;
    UNROLL for (int j = 0; j < Keys / 8; ++j) {
      const auto bias =
          Biased ? ::load<2>(&shared.bias[stage][8 * j + threadIdx.x % 4 * 2]) : Pack<float, 2>{};
      LANES(4) scores[4 * j + l] = p.biased(scores[4 * j + l], bias[l % 2]);
    }
    return 1;
  }

  // `scores` are those of the tile's first chunk, and become those of the next tile's.
  DEVICE void run_tile(float (&scores)[Keys / 2], u32 round, int warp) {
    const Place at = place(position(round));
    const int row = at.first_row + 16 * warp, chunks = chunks_of(at), group = warp / 4;
    const bool has_rows = p.queries % kRows == 0 || row < p.queries;
    LazySoftmax<Keys> softmax;
    float sums[ValueDepth / 2];
    u32 weights[Keys / 16][4] = {};
    _Pragma("unroll 1") for (int chunk = 0; chunk < chunks; ++chunk) {
      if (Biased) await_stage();
      if (p.causal && (!has_rows || chunk * Keys >= p.keys_seen(row + 16))) {
        LANES(Keys / 4) weights[l / 4][l % 4] = 0;
      } else if (has_rows) {
        const float unit = scale_and_bias(scores);
        hide_unseen_keys<Keys>(p, scores, row, chunk * Keys);
        softmax.template weigh<T>(scores, unit, weights, sums, chunk > 0);
      }
      if (chunk + 1 == chunks) next_queries();
      if (!Biased) await_stage();
      await_turn(group);
      hopper::begin_products();
      LANES(Keys / 16) {
        multiply_values(sums, weights[l], descriptor(shared.v[stage], 16 * l, 0),
                        l > 0 || chunk > 0);
      }
      // After the block's last chunk this multiplies stale operands, which is cheaper than a
      // branch.
      start_scores(scores, group);
      hopper::commit_products();
      pass_turn(group);
      end_turn(scores);
      LANES(ValueDepth / 2) hopper::pin(sums[l]);
    }
    softmax.finish();
    write_rows<ValueDepth>(p, at, row, sums, softmax.total);
  }

  DEVICE void compute(int warp) {
    const int group = warp / 4;
    float scores[Keys / 2];
    if (group == Groups - 1) pass_turn(group);
    grid_wait();
    await_stage();
    await_turn(group);
    hopper::begin_products();
    start_scores(scores, group);
    hopper::commit_products();
    pass_turn(group);
    end_turn(scores);
    _Pragma("unroll 1") for (u32 round = 0; position(round) < tiles; ++round) {
      run_tile(scores, round, warp);
    }
    if (group == 0) await_turn(group);  // So that no barrier is left half full.
  }

  DEVICE static void run(const Attention<T>& p, const hopper::TensorMap& q,
                         const hopper::TensorMap& k, const hopper::TensorMap& v, u32 tiles,
                         u32 section) {
    extern __shared__ __align__(1024) unsigned char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    // Through a shuffle, the compiler knows that it is the same in every lane.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    grid_release();
    if (threadIdx.x == 0) {
      LANES(Stages) barrier(shared.filled[l]).init(kArrivals);
      LANES(Stages) barrier(shared.emptied[l]).init(4 * Groups * kArrivals);
      hopper::publish_barriers();
    }
    if (threadIdx.x == 32)
      hopper::prefetch_map(q), hopper::prefetch_map(k), hopper::prefetch_map(v);
    __syncthreads();

    PipelinedAttention block{p, shared, tiles, section};
    if (warp >= 4 * Groups) {
      hopper::shrink_registers<kLoaderRegisters>();
      if (warp == 4 * Groups) block.load(q, k, v);
    } else {
      hopper::grow_registers<Registers>();
      block.compute(warp);
    }
  }
};
