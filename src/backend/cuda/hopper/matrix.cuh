#pragma once

#include "hopper/load.cuh"
#include "hopper/multiply.cuh"

// The kernel: consumer warpgroups first, then any that transform A, then a warp for each producer.
namespace hopper {

// Of the `count` units that this block takes just before `unit`.
DEVICE u32 steps_before(const Sizes& sizes, u32 unit, u32 count) {
  if (!kSkipsPadding) return count * sizes.steps;
  u32 steps = 0;
  _Pragma("unroll 1") for (u32 back = 1; back <= count; ++back) {
    steps += Steps(sizes, Tile(sizes, unit - back * unit_stride())).count();
  }
  return steps;
}

// Teams take the block's tiles in turn, and the tensor cores too: while one runs its main loop,
// the others run their epilogues. The order also keeps a team from waiting on a slot a lap early.
template <class Finisher>
DEVICE void consume(const Sizes& sizes, const Epilogue& epilogue, const Memory& memory, u32 warp) {
  constexpr int kTwoTeams = 64 * kTeamWarps;
  const u32 team = kTeams == 1 ? 0 : warp / kTeamWarps;
  const u32 member = warp - team * kTeamWarps;
  const u32 units = unit_count(sizes);
  RingA a = memory.a(sizes);
  RingB b = memory.b(sizes);
  u32 passed = team;
  for (u32 unit = first_unit() + team * unit_stride(); unit < units;
       unit += kTeams * unit_stride()) {
    if (kTeams > 1) {
      const u32 skipped = steps_before(sizes, unit, passed);
      a.skip(skipped);
      b.skip(skipped * kSlotsPerStep);
      passed = kTeams - 1;
    }
    const Tile tile(sizes, unit);
    const Steps steps(sizes, tile);
    Finisher finisher(sizes, epilogue, tile, member);
    if (kTeams > 1 && unit != first_unit()) sync_named<kTwoTeams>(1 + team);
    Accumulators sums;
    const u32 group = kGroups == 1 ? 0 : member / 4;
    const auto pass_turn = [&] {
      if (kTeams > 1 && unit + unit_stride() < units)
        arrive_named<kTwoTeams>(1 + (team + 1) % kTeams);
    };
    if constexpr (kSumsInParts) {
      multiply_in_parts(sizes, steps, group, a, b, sums, pass_turn);
    } else {
      multiply(sizes, steps, group, a, b, sums, pass_turn);
    }
    finisher.finish(sums, memory, team);
    epilogue.watch.report();
    if (kSplit > 1) break;
  }
}

// Only a kernel with a prologue includes transform.cuh, and calls the overload there.
template <class Reader>
DEVICE void transform(const Sizes&, const Memory&, u32) {}

template <class Reader, class Finisher, class Weights, class... Prologue>
DEVICE void run(const TensorMap& a, const TensorMap* residual, const Weights& b, const Sizes& sizes,
                const Epilogue& epilogue, const Prologue&... prologue) {
  constexpr u32 kFirstProducer = kConsumerWarps + 4 * kTransformGroups;
  extern __shared__ __align__(1024) unsigned char shared[];
  const Memory memory{shared};
  // Through a shuffle, the compiler knows that it is the same in every lane.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

  grid_release();
  if (elected()) {
    if (warp < kConsumerWarps) {
      memory.a(sizes).init(warp);
      memory.b(sizes).init(warp);
    } else if (warp == kConsumerWarps) {
      prefetch_map(a);
    } else if constexpr (kSplit > 1) {
      if (warp == kConsumerWarps + 1) Finisher::init(memory.partial_sums());
    }
    publish_barriers();
  }
  __syncthreads();
  if (kCluster > 1) sync_cluster();

  if (warp >= kFirstProducer) {
    if constexpr (kProducerRegisters > 0) shrink_registers<kProducerRegisters>();
    if (warp == kFirstProducer) {
      if (elected()) produce_a<Reader>(sizes, a, residual, memory.a(sizes));
    } else if (warp == kFirstProducer + 1) {
      if (elected()) produce_b(sizes, b, memory.b(sizes));
    }
  } else if (kTransforms && warp >= kConsumerWarps) {
    if constexpr (kTransformRegisters > 0) shrink_registers<kTransformRegisters>();
    transform<Reader>(sizes, memory, (warp - kConsumerWarps) / 4, prologue...);
  } else {
    if constexpr (kProducerRegisters > 0) grow_registers<kConsumerRegisters>();
    consume<Finisher>(sizes, epilogue, memory, warp);
  }
}

}  // namespace hopper
