#pragma once

#include "hopper/load.cuh"

// Warpgroups between A's producer and its consumers, which apply the prologue to each slot where it
// lies. They leave alone the zeros that the copy engine wrote for padding and past the ends.
namespace hopper {

constexpr int kTransformThreads = 128;
constexpr int kTransformBarrier = 15;  // Of all groups. Each one's own comes before it.
constexpr int kBoxBytes = kASlotBytes / kBoxes;
// In a turn, each thread takes one vector of 16 bytes.
constexpr int kTurnBytes = 16 * kTransformThreads;
constexpr int kTurns = (kBoxBytes + kTurnBytes - 1) / kTurnBytes;
constexpr int kTurnsTogether = kTurns < 4 ? kTurns : kTurns % 4 != 0 && kTurns % 3 == 0 ? 3 : 4;

DEVICE u32 transform_thread() { return threadIdx.x % kTransformThreads; }

// The swizzle repeats within a turn, so a thread has the same eight channels in all of them.
DEVICE u32 own_channel() {
  return (transform_thread() ^ transform_thread() / 8) % (kChunkBytes / 16) * 8;
}

// Bit t says that this thread's vector of turn t is of a pixel that exists.
template <class Reader>
DEVICE u32 find_real_turns(const Sizes& sizes, const Reader& reader) {
  u32 real = 0;
  _Pragma("unroll 4") for (int turn = 0; turn < kTurns; ++turn) {
    real |= u32(reader.is_real(sizes, turn * kTurnBytes + 16 * transform_thread())) << turn;
  }
  return real;
}

// Factors are read for every step, sooner than they could come from global memory.
DEVICE void fetch_factors(const Sizes& sizes, const Prologue& prologue, u32 image, u32 group,
                          Prologue::Factors* table) {
  constexpr int kAll = kTransformThreads * kTransformGroups;
  sync_named<kAll>(kTransformBarrier);
  _Pragma("unroll 1") for (u32 at = group * kTransformThreads + transform_thread();
                           8 * at < sizes.channels; at += kAll) {
    table[at] = prologue.factors(image, 8 * at);
  }
  sync_named<kAll>(kTransformBarrier);
}

DEVICE void transform_box(const Prologue& prologue, const Prologue::Factors factors,
                          unsigned char* box, u32 real) {
  struct alignas(16) Aligned {
    Prologue::Vector vector;
  };
  Aligned* own = reinterpret_cast<Aligned*>(box) + transform_thread();
  _Pragma("unroll 1") for (; real != 0;
                           real >>= kTurnsTogether, own += kTurnsTogether * kTransformThreads) {
    Aligned given[kTurnsTogether] = {};
    LANES(kTurnsTogether) if (real >> l & 1) given[l] = own[l * kTransformThreads];
    UNROLL for (int turn = 0; turn < kTurnsTogether; ++turn) {
      // Unguarded, the turns are one stretch of code, which the compiler can interleave.
      u32 rank;
      const Aligned result{prologue.apply(factors, given[turn].vector, rank)};
      prologue.watch.note(real >> turn & 1 ? rank : 0);
      if (real >> turn & 1) own[turn * kTransformThreads] = result;
    }
  }
}

// The position in an image whose pixel the one at `position` repeats.
DEVICE int repeated(int position, int extent) {
  const int nearest = greatest(0, least(position, extent - 1));
  return kReflects ? 2 * nearest - position : nearest;
}

// Once a patch's real pixels are transformed, copies them to those of the margin. One whose pixel
// lies outside the patch is in no window that counts.
DEVICE void fill_margin(const Sizes& sizes, const PatchReader& reader, unsigned char* box,
                        u32 real) {
  constexpr u32 kPlaneBytes = PatchReader::kPlaneBytes;
  constexpr u32 kPlanes = kStrides[0];
  constexpr u32 kSwizzled = (kChunkBytes / 16 - 1) * 16;
  for (u32 left = ~real & (~0u >> (32 - kTurns)); left != 0; left &= left - 1) {
    const u32 byte = (__ffs(left) - 1) * kTurnBytes + 16 * transform_thread();
    const u32 pixel = byte % kPlaneBytes / kChunkBytes;
    const int across = byte / kPlaneBytes + pixel % kPlaneWidth * kPlanes;
    const u32 x = repeated(reader.x + across, sizes.input[0]) - reader.x;
    const u32 y = repeated(reader.y + int(pixel / kPlaneWidth), sizes.input[1]) - reader.y;
    if (byte >= kBoxBytes || pixel >= kPlaneWidth * kPlaneHeight || x >= kPlaneWidth * kPlanes ||
        y >= kPlaneHeight || reader.x + x >= sizes.input[0] || reader.y + y >= sizes.input[1])
      continue;
    const u32 from = x % kPlanes * kPlaneBytes + (y * kPlaneWidth + x / kPlanes) * kChunkBytes +
                     2 * own_channel();
    *reinterpret_cast<uint4*>(box + byte) =
        *reinterpret_cast<const uint4*>(box + (from ^ (from / 8 & kSwizzled)));
  }
}

template <class Reader>
DEVICE void transform_slot(const Sizes& sizes, const Prologue& prologue, const Reader& reader,
                           const Prologue::Factors* table, const RingA& ring, unsigned char* slot,
                           u32 step, u32 real) {
  _Pragma("unroll 1") for (u32 part = 0; part < kBoxes; ++part) {
    const u32 box = step * kBoxes + part;
    const u32 channel = reader.channel_of(box) + own_channel();
    const bool exists = channel < sizes.channels && reader.has_layer(sizes, box);
    const Prologue::Factors factors = table[exists ? channel / 8 : 0];
    if (part == 0) ring.landed(ring.index).wait(ring.parity);
    transform_box(prologue, factors, slot + part * kBoxBytes, exists ? real : 0);
  }
  if constexpr (kHasMargin && kSame<Reader, PatchReader>) {
    sync_named<kTransformThreads>(kTransformBarrier - 1 - ring.index % kTransformGroups);
    fill_margin(sizes, reader, slot, real);
  }
  publish_to_tensor_cores();
  __syncwarp();
  if (threadIdx.x % 32 == 0) ring.full().arrive();
}

// Each slot belongs to one group, which so sees every phase of its barrier.
template <class Reader>
DEVICE void transform(const Sizes& sizes, const Memory& memory, u32 group,
                      const Prologue& prologue) {
  RingA ring = memory.a(sizes);
  auto* table = reinterpret_cast<Prologue::Factors*>(memory.at(memory.after_rings(sizes)));
  if (!Prologue::kConstant) grid_wait();
  u32 fetched = ~0u;
  for (u32 unit = first_unit(); unit < unit_count(sizes); unit += unit_stride()) {
    const Tile tile(sizes, unit);
    const Steps steps(sizes, tile);
    const Reader reader(sizes, tile, 0);
    const u32 image = Prologue::kByImage ? least(tile.batch, sizes.batches - 1) : 0;
    if (image != fetched) fetch_factors(sizes, prologue, fetched = image, group, table);
    const u32 real = tile.batch < sizes.batches ? find_real_turns(sizes, reader) : 0;
    _Pragma("unroll 1") for (u32 step = steps.first; step < steps.last; ++step, ring.advance()) {
      if (ring.index % kTransformGroups == group)
        transform_slot(sizes, prologue, reader, table, ring, memory.at(ring.slot()), step, real);
    }
  }
  prologue.watch.report();
}

}  // namespace hopper
