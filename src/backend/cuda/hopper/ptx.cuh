#pragma once

#include "codegen/prelude.cuh"

// Hopper's instructions, one to a function. Shared memory is named by its 32-bit address.
namespace hopper {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// The same place in another block of the cluster.
DEVICE u32 in_block(u32 address, u32 rank) {
  u32 result;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(result) : "r"(address), "r"(rank));
  return result;
}

// In a cluster, an address has the block's rank in its top byte, where a descriptor wants none.
DEVICE u32 in_own_block(u32 address) { return address & 0xffffff; }

// True in one lane of a converged warp. The compiler knows that it is one, and so keeps what that
// lane hands to the copy engine in uniform registers.
DEVICE bool elected() {
  u32 result;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
               : "=r"(result));
  return result != 0;
}

DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::
                   : "memory");
}

template <int Threads>
DEVICE void sync_named(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(Threads) : "memory");
}

template <int Threads>
DEVICE void arrive_named(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(Threads) : "memory");
}

template <int Registers>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

struct Barrier {
  u32 address;

  DEVICE void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }
  DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  DEVICE void arrive_in(u32 rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank))
                 : "memory");
  }
  // Arrives, and holds the phase open until this many bytes have too.
  DEVICE void expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // The same without arriving.
  DEVICE void expect_more(u32 bytes) const {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  DEVICE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        " @!p bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// Between the barriers' init() and the sync that lets others use them.
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Between a thread's stores to shared memory and the barrier that lets a wgmma read them.
DEVICE void publish_to_tensor_cores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void prefetch_to_l2(const void* from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

DEVICE void prefetch_to_l2(const TensorMap& map, int x, int y) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(x),
               "r"(y)
               : "memory");
}

// Four words to another block, counted by a barrier there.
DEVICE void send(u32 to, u32 barrier, uint4 values) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
      " [%0], {%2, %3, %4, %5}, [%1];" ::"r"(to),
      "r"(barrier), "r"(values.x), "r"(values.y), "r"(values.z), "r"(values.w)
      : "memory");
}

// Each copy goes to this block or, if `Pair`, to the same place in both blocks of the cluster.
#define HOPPER_COPY(shape, mode, operands, ...)                                             \
  if constexpr (Pair) {                                                                     \
    asm volatile("cp.async.bulk" shape ".shared::cluster.global" mode                       \
                 ".mbarrier::complete_tx::bytes.multicast::cluster [%0], " operands ", %2;" \
                 :                                                                          \
                 : "r"(to), "r"(done.address), "h"(u16(3)), __VA_ARGS__                     \
                 : "memory");                                                               \
  } else {                                                                                  \
    asm volatile("cp.async.bulk" shape ".shared::cluster.global" mode                       \
                 ".mbarrier::complete_tx::bytes [%0], " operands ";"                        \
                 :                                                                          \
                 : "r"(to), "r"(done.address), "n"(0), __VA_ARGS__                          \
                 : "memory");                                                               \
  }

template <bool Pair>
DEVICE void copy_bytes(u32 to, Barrier done, const void* from, u32 bytes) {
  HOPPER_COPY("", "", "[%3], %4, [%1]", "l"(from), "r"(bytes))
}

template <bool Pair>
DEVICE void copy_box(u32 to, Barrier done, const TensorMap& map, int x, int y) {
  HOPPER_COPY(".tensor.2d", "", "[%3, {%4, %5}], [%1]", "l"(&map), "r"(x), "r"(y))
}

template <bool Pair>
DEVICE void copy_box(u32 to, Barrier done, const TensorMap& map, int x, int y, int z, int w) {
  HOPPER_COPY(".tensor.4d", "", "[%3, {%4, %5, %6, %7}], [%1]", "l"(&map), "r"(x), "r"(y), "r"(z),
              "r"(w))
}

template <bool Pair>
DEVICE void copy_box(u32 to, Barrier done, const TensorMap& map, int x, int y, int z, int w,
                     int v) {
  HOPPER_COPY(".tensor.5d", "", "[%3, {%4, %5, %6, %7, %8}], [%1]", "l"(&map), "r"(x), "r"(y),
              "r"(z), "r"(w), "r"(v))
}

// `corner` is that of the first pixel's window, and `tap` an offset into every window.
template <bool Pair>
DEVICE void copy_pixels(u32 to, Barrier done, const TensorMap& map, int channel,
                        const int (&corner)[2], int image, const u16 (&tap)[2]) {
  HOPPER_COPY(".tensor.4d", ".im2col", "[%3, {%4, %5, %6, %7}], [%1], {%8, %9}", "l"(&map),
              "r"(channel), "r"(corner[0]), "r"(corner[1]), "r"(image), "h"(tap[0]), "h"(tap[1]))
}

template <bool Pair>
DEVICE void copy_pixels(u32 to, Barrier done, const TensorMap& map, int channel,
                        const int (&corner)[3], int image, const u16 (&tap)[3]) {
  HOPPER_COPY(".tensor.5d", ".im2col", "[%3, {%4, %5, %6, %7, %8}], [%1], {%9, %10, %11}",
              "l"(&map), "r"(channel), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(image),
              "h"(tap[0]), "h"(tap[1]), "h"(tap[2]))
}

#undef HOPPER_COPY

// A wgmma operand in shared memory. `low` holds its address and, from bit 16, the leading offset,
// both in units of 16 bytes; groups of eight rows are `Stride` bytes apart. The swizzle is a
// function of the address alone, so an operand may start at any row of what the copy engine wrote.
template <int RowBytes, int Stride>
DEVICE u64 descriptor(u32 low) {
  constexpr u32 kSwizzle = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : RowBytes == 32 ? 3 : 0;
  return u64(kSwizzle << 30 | Stride / 16) << 32 | low;
}

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving a use of an accumulator across the instructions around it.
DEVICE void pin(float& accumulator) { asm volatile("" : "+f"(accumulator)::"memory"); }
DEVICE void pin(i32& accumulator) { asm volatile("" : "+r"(accumulator)::"memory"); }

}  // namespace hopper
