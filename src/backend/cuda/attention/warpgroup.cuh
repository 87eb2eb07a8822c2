#pragma once

#include "attention/softmax.cuh"
#include "hopper/ptx.cuh"

// Attention on Hopper's asynchronous tensor cores and copy engine.
//
// A block takes a run of tiles, each of 64 queries for each of its Groups warpgroups, and meets
// their keys Keys at a time. Operands lie in panels of 64 columns. One buffer for each is enough:
// the next keys arrive during the softmax, and the next values during the next product with the
// keys. A short sequence is a single chunk, which stays for all the tiles of its head. Several
// blocks share a multiprocessor, so that one's exponentials run beside another's products.
//
// The source defines multiply_keys() and multiply_values() first (products.h).

template <class T, int Depth, int ValueDepth, Bias kBias, int BiasWidth, int Groups, int Keys>
struct WarpgroupAttention {
  static constexpr int kRows = 64 * Groups;
  static constexpr int kPanels = (Depth + 63) / 64, kValuePanels = (ValueDepth + 63) / 64;
  // Products with the values start after this many groups of weights, and run beside the next.
  static constexpr int kBatch = 4;
  using Weigher = Softmax<T, kBias, BiasWidth, Keys>;

  struct Shared {
    T q[kPanels][kRows][64];
    T k[kPanels][Keys][64];
    T v[kValuePanels][Keys][64];
    u64 barriers[3];
  };

  // An operand's buffer. Every thread keeps count of its loads; one issues them.
  template <int Panels, int Rows>
  struct Buffer {
    const hopper::TensorMap& map;
    u32 address;
    hopper::Barrier filled;
    u32 loads = 0;

    DEVICE void fetch(int row, int head, int batch) {
      ++loads;
      if (threadIdx.x != 0) return;
      filled.expect(Panels * Rows * 128);
      LANES(Panels) {
        hopper::copy_box<false>(address + l * Rows * 128, filled, map, 64 * l, row, head, batch);
      }
    }

    DEVICE void await() const { filled.wait((loads + 1) % 2); }

    DEVICE u64 descriptor(int panel, int row, int column) const {
      const u32 offset = (panel * Rows + row) * 128 + column * 2;
      return hopper::descriptor<128, 1024>(address / 16 + offset / 16 + (Rows * 128 / 16 << 16));
    }
  };

  const Attention<T>& p;
  Buffer<kPanels, kRows> q;
  Buffer<kPanels, Keys> k;
  Buffer<kValuePanels, Keys> v;
  // Through a shuffle, the compiler knows that it is the same in every lane.
  int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

  DEVICE void score(float (&scores)[Keys / 2]) const {
    q.await();
    k.await();
    hopper::begin_products();
    UNROLL for (int d = 0; d < Depth; d += 16) {
      multiply_keys(scores, q.descriptor(d / 64, Groups == 1 ? 0 : warp / 4 * 64, d % 64),
                    k.descriptor(d / 64, 0, d % 64), d > 0);
    }
    hopper::commit_products();
    hopper::await_products<0>();
    LANES(Keys / 2) hopper::pin(scores[l]);
  }

  DEVICE void accumulate(float (&sums)[ValueDepth / 2], const float (&scores)[Keys / 2],
                         Weigher& softmax, bool first) const {
    u32 weights[Keys / 16][4];
    UNROLL for (int start = 0; start < Keys / 16; start += kBatch) {
      const int end = least(start + kBatch, Keys / 16);
      UNROLL for (int group = start; group < end; ++group) {
        softmax.weigh(p, scores, group, weights[group]);
      }
      if (start == 0) v.await();
      hopper::begin_products();
      UNROLL for (int group = start; group < end; ++group) {
        multiply_values(sums, weights[group], v.descriptor(0, 16 * group, 0), group > 0 || !first);
      }
      hopper::commit_products();
    }
    hopper::await_products<0>();
    LANES(ValueDepth / 2) hopper::pin(sums[l]);
  }

  DEVICE void run_tile(u32 tile, bool last) {
    const Place at(p, kRows, tile), next(p, kRows, tile + 1);
    const int row = at.first_row + 16 * warp;
    const int chunks =
        p.keys <= Keys ? 1 : greatest(p.keys_seen(at.first_row + kRows) - 1, 0) / Keys + 1;
    const bool stays = chunks == 1 && next.batch == at.batch && next.key_head == at.key_head;
    Weigher softmax;
    float sums[ValueDepth / 2];
    _Pragma("unroll 1") for (int chunk = 0; chunk < chunks; ++chunk) {
      const bool within = chunk + 1 < chunks;
      const auto refill = [&](auto& buffer) {
        if (!within && (last || stays)) return;
        buffer.fetch(within ? (chunk + 1) * Keys : 0, within ? at.key_head : next.key_head,
                     within ? at.batch : next.batch);
      };
      float scores[Keys / 2], decay[2];
      softmax.load_bias(p, at, row, chunk * Keys);
      score(scores);
      __syncthreads();
      if (!within && !last) q.fetch(next.first_row, next.head, next.batch);
      refill(k);
      softmax.observe(p, scores, row, chunk * Keys, decay);
      if (chunk > 0) LANES(ValueDepth / 2) sums[l] *= decay[l / 2 % 2];
      accumulate(sums, scores, softmax, chunk == 0);
      if (within || !(last || stays)) __syncthreads();
      refill(v);
    }
    softmax.finish();
    write_rows<ValueDepth>(p, at, row, sums, softmax.total);
  }

  DEVICE static void run(const Attention<T>& p, const hopper::TensorMap& q,
                         const hopper::TensorMap& k, const hopper::TensorMap& v, int tiles,
                         int tiles_per_block) {
    extern __shared__ __align__(1024) unsigned char memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    using hopper::shared_address;
    const u32 barriers = shared_address(shared.barriers);
    WarpgroupAttention block{p,
                             {q, shared_address(shared.q), {barriers}},
                             {k, shared_address(shared.k), {barriers + 8}},
                             {v, shared_address(shared.v), {barriers + 16}}};
    grid_release();
    if (threadIdx.x == 0) {
      LANES(3) hopper::Barrier{barriers + 8 * l}.init(1);
      hopper::publish_barriers();
      hopper::prefetch_map(q), hopper::prefetch_map(k), hopper::prefetch_map(v);
    }
    __syncthreads();

    const int first = blockIdx.x * tiles_per_block, end = least(first + tiles_per_block, tiles);
    const Place at(p, kRows, first);
    grid_wait();
    block.q.fetch(at.first_row, at.head, at.batch);
    block.k.fetch(0, at.key_head, at.batch);
    block.v.fetch(0, at.key_head, at.batch);
    _Pragma("unroll 1") for (int tile = first; tile < end; ++tile) {
      block.run_tile(tile, tile + 1 == end);
    }
  }
};
