#pragma once

#include "matrix/warp_matrix.cuh"

// How the blocks of a team give each other their shares of the hidden state, once a step.
//
// The state is [S::kSamples][S::kPitch] in each block's shared memory. Block `rank` makes the
// columns from rank * S::kUnits on. Each step it writes them to outbox(), calls __syncthreads() and
// send(), and before the next product calls receive().

// No wait is this long unless a block of the team has stopped, and then an error beats a hang.
constexpr u32 kMostPolls = 1u << 26;

// A team of one block. Without a barrier between the product and the cells, it needs two copies.
template <class S>
struct WithinBlock {
  static constexpr int kOutboxPitch = S::kPitch, kCopies = S::kWarpwise ? 2 : 1;
  struct Shared {
    alignas(16) T state[kCopies][S::kSamples][S::kPitch];
  };
  Shared& shared;

  DEVICE WithinBlock(Shared& shared, void*) : shared(shared) {}
  DEVICE void start(int, int) {}
  DEVICE const T* state(u32 step) const { return shared.state[step % kCopies][0]; }
  DEVICE T* outbox(u32 step) const { return shared.state[(step + 1) % kCopies][0]; }
  DEVICE void send(int, int) {}
  DEVICE void receive(int) {}
  DEVICE void finish() {}
};

// A cluster, whose blocks the hardware runs together. They store into each other's shared memory,
// and the bytes are counted by the receiver's mbarrier. Two copies of the state are enough: a block
// sends only after its own product, so whoever has all of one step's shares knows that no block
// still reads those of the step before.
template <class S>
struct WithinCluster {
  static constexpr int kOutboxPitch = S::kUnits;
  static constexpr int kRowPieces = S::kUnits / S::kVector, kPieces = S::kSamples * kRowPieces;
  struct Shared {
    alignas(16) T state[2][S::kSamples][S::kPitch];
    alignas(16) T outbox[S::kSamples][S::kUnits];
    u64 arrived[2];
  };
  Shared& shared;

  DEVICE WithinCluster(Shared& shared, void*) : shared(shared) {}

  DEVICE static void synchronize() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }
  DEVICE static u32 address_in(int rank, const void* own) {
    u32 address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(own)), "r"(rank));
    return address;
  }

  DEVICE void start(int, int) {
    if (threadIdx.x == 0) {
      asm volatile(
          "mbarrier.init.shared::cta.b64 [%0], 1; mbarrier.init.shared::cta.b64 [%0 + 8], 1;"
          " fence.mbarrier_init.release.cluster;" ::"r"(shared_address(shared.arrived))
          : "memory");
    }
    synchronize();
  }
  DEVICE const T* state(int step) const { return shared.state[step & 1][0]; }
  DEVICE T* outbox(int) const { return shared.outbox[0]; }

  // `step` is the one that will read it.
  DEVICE void send(int step, int rank) {
    const u64* arrived = &shared.arrived[step & 1];
    if (threadIdx.x == S::kThreads - 1) {
      asm volatile(
          "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(arrived)),
          "n"(16 * kPieces * S::kBlocks)
          : "memory");
    }
    UNROLL for (int first = 0; first < kPieces * S::kBlocks; first += S::kThreads) {
      const u32 i = first + threadIdx.x, to = i / kPieces, piece = i % kPieces;
      if (i >= kPieces * S::kBlocks) break;
      const uint4 words = reinterpret_cast<const uint4*>(shared.outbox)[piece];
      const T* place = &shared.state[step & 1][piece / kRowPieces]
                                    [rank * S::kUnits + piece % kRowPieces * S::kVector];
      asm volatile(
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, "
          "%5}, [%1];" ::"r"(address_in(to, place)),
          "r"(address_in(to, arrived)), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
          : "memory");
    }
  }

  DEVICE void receive(int step) {
    for (u32 polls = 0, done = 0; !done; ++polls) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2;"
          " selp.b32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(shared_address(&shared.arrived[step & 1])), "r"((step - 1) >> 1 & 1)
          : "memory");
      if (polls == kMostPolls) __trap();
    }
  }

  // No block may end while its stores to another are under way.
  DEVICE void finish() { synchronize(); }
};

// Blocks of a cooperative launch, which the driver runs together. Each step has its own place in
// global memory, which a kernel before this one has filled with kUnwritten. So every word tells by
// itself whether it has come, and a step costs one store and one load, with no fence or counter.
constexpr u32 kUnwritten = ~0u;

template <class S>
struct WithinGrid {
  static constexpr int kOutboxPitch = S::kUnits;
  static constexpr int kRowPieces = S::kUnits / S::kVector, kPieces = S::kSamples * kRowPieces;
  static constexpr int kAllPieces = kPieces * S::kBlocks;
  static constexpr int kPasses = (kAllPieces + S::kThreads - 1) / S::kThreads;
  static constexpr int kInFlight = kPasses < 8 ? kPasses : 8;
  struct Shared {
    alignas(16) T state[1][S::kSamples][S::kPitch];
    alignas(16) T outbox[S::kSamples][S::kUnits];
  };
  Shared& shared;
  uint4* all_jobs;  // [job, step, block, piece]
  uint4* history = nullptr;
  int steps = 0;

  DEVICE WithinGrid(Shared& shared, void* workspace)
      : shared(shared), all_jobs(static_cast<uint4*>(workspace)) {}
  DEVICE void start(int job, int step_count) {
    steps = step_count;
    history = all_jobs + i64(job) * steps * kAllPieces;
  }
  DEVICE const T* state(int) const { return shared.state[0][0]; }
  DEVICE T* outbox(int) const { return shared.outbox[0]; }

  DEVICE void send(int step, int rank) {
    // kUnwritten is a NaN, or two, and so is its neighbour.
    const auto written = [](u32 word) { return least(word, kUnwritten - 1); };
    for (int piece = threadIdx.x; piece < kPieces; piece += S::kThreads) {
      const uint4 words = reinterpret_cast<const uint4*>(shared.outbox)[piece];
      uint4* place = history + i64(step) * kAllPieces + rank * kPieces + piece;
      asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(place),
                   "r"(written(words.x)), "r"(written(words.y)), "r"(written(words.z)),
                   "r"(written(words.w))
                   : "memory");
      // Or a poll that comes early would wait for main memory.
      if (step + 2 < steps) asm volatile("prefetch.global.L2 [%0];" ::"l"(place + 2 * kAllPieces));
    }
  }

  DEVICE void receive(int step) {
    const uint4* from = history + i64(step) * kAllPieces;
    _Pragma("unroll 1") for (int pass = 0; pass < kPasses; pass += kInFlight) {
      const u32 first = pass * S::kThreads + threadIdx.x;
      uint4 words[kInFlight];
      u32 missing = 0;
      LANES(kInFlight) missing |= u32(first + l * S::kThreads < kAllPieces) << l;
      for (u32 polls = 0; missing != 0; ++polls) {
        LANES(kInFlight) if (missing >> l & 1) {
          asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                       : "=r"(words[l].x), "=r"(words[l].y), "=r"(words[l].z), "=r"(words[l].w)
                       : "l"(from + first + l * S::kThreads)
                       : "memory");
        }
        LANES(kInFlight) {
          const u32 highest = max(max(words[l].x, words[l].y), max(words[l].z, words[l].w));
          if ((missing >> l & 1) == 0 || highest == kUnwritten) continue;
          missing ^= 1u << l;
          const u32 i = first + l * S::kThreads, rank = i / kPieces, piece = i % kPieces;
          *reinterpret_cast<uint4*>(
              &shared.state[0][piece / kRowPieces]
                           [rank * S::kUnits + piece % kRowPieces * S::kVector]) = words[l];
        }
        if (polls == kMostPolls) __trap();
      }
    }
    __syncthreads();
  }

  DEVICE void finish() {}
};
