// Stands in for mma/ptx.cuh and for the built-ins that only matrix kernels use. It is included once
// for each kernel, in that kernel's namespace, after its constants.

struct alignas(8) float2 {
  float x, y;
};

inline void __syncwarp() { machine->shuffle(0, 0); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }

// What each lane of the warp has given. Two copies take turns, so that a lane which has gone on to
// the next exchange overwrites nothing that another has yet to read.
template <class T>
const T* from_all_lanes(const T& mine) {
  static T lanes[2][32];
  static bool turns[1024];
  T* all = lanes[turns[threadIdx.x] ^= true];
  all[threadIdx.x % 32] = mine;
  __syncwarp();
  return all;
}

template <class T>
T __shfl_sync(unsigned, T x, int lane) {
  return __builtin_bit_cast(T, machine->shuffle(__builtin_bit_cast(unsigned, x), lane));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T x, int distance) {
  return __shfl_sync(mask, x, threadIdx.x % 32 ^ distance);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const bool* votes = from_all_lanes(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

// A copy spoils its destination when it starts, and fills it only when it is waited for.
struct CopyQueue {
  struct Copy {
    void* to;
    uint4 values;
    unsigned group;
  } copies[512];
  unsigned first, last, closed;
};
static CopyQueue copy_queues[256];

inline void copy_piece(void* to, const void* from, unsigned bytes) {
  CopyQueue& queue = copy_queues[threadIdx.x];
  if ((u64(to) | u64(from) | bytes) % 16 != 0 || bytes > 16 || queue.last - queue.first == 512)
    __builtin_trap();
  CopyQueue::Copy& copy = queue.copies[queue.last++ % 512] = {to, {}, queue.closed};
  memcpy(&copy.values, from, bytes);
  memset(to, 0xff, 16);
}

inline void close_copy_group() { ++copy_queues[threadIdx.x].closed; }

template <int Pending>
void await_copy_groups() {
  for (CopyQueue& queue = copy_queues[threadIdx.x]; queue.first != queue.last; ++queue.first) {
    const CopyQueue::Copy& copy = queue.copies[queue.first % 512];
    if (copy.group + Pending >= queue.closed) break;
    memcpy(copy.to, &copy.values, 16);
  }
}

// Also stops at a bank conflict.
template <bool Transposed>
void load_matrices(u32 (&to)[4], const void* row) {
  const uint4* const* rows = from_all_lanes(static_cast<const uint4*>(row));
  const unsigned lane = threadIdx.x % 32;
  const unsigned neighbour = lane / 8 * 8 + (lane + 1 + lane / 8) % 8;
  if (u64(row) % 16 != 0 || (rows[lane] - rows[neighbour]) % 8 == 0) __builtin_trap();
  const auto half = [&](int matrix, int r, int c) {
    return u32(reinterpret_cast<const u16*>(rows[8 * matrix + r])[c]);
  };
  const int g = lane / 4, t = lane % 4;
  for (int m = 0; m < 4; ++m) {
    to[m] = Transposed ? half(m, 2 * t, g) | half(m, 2 * t + 1, g) << 16
                       : half(m, g, 2 * t) | half(m, g, 2 * t + 1) << 16;
  }
}

// mma.sync with 16 rows, 8 columns and 32 bytes of the sum, as the PTX manual lays it out.
template <class A, class B, class Sum>
void multiply_fragments(Sum* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
  constexpr int kEach = 4 / sizeof(A);
  struct Fragments {
    Sum a[4][kEach], b[2][kEach];
  } mine;
  for (int i = 0; i < kEach; ++i) {
    for (int r = 0; r < 4; ++r) mine.a[r][i] = Pack<A, kEach>{a[r]}[i];
    mine.b[0][i] = Pack<B, kEach>{b_low}[i];
    mine.b[1][i] = Pack<B, kEach>{b_high}[i];
  }
  const Fragments* all = from_all_lanes(mine);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) {
    for (int part = 0; part < 8; ++part) {
      const Sum* left = all[4 * g + part % 4].a[part / 4 * 2 + i / 2];
      const Sum* right = all[4 * (2 * t + i % 2) + part % 4].b[part / 4];
      for (int k = 0; k < kEach; ++k) c[i] += left[k] * right[k];
    }
  }
}

namespace mma {

template <class T, class Sum>
void multiply_add(Sum* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
  multiply_fragments<T, RightElement>(c, a, b_low, b_high);
}
template <class Sum>
void multiply_tf32(Sum* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
  multiply_add<Element>(c, a, b_low, b_high);
}
template <class Sum>
void multiply_bytes(Sum* c, const u32 (&a)[4], u32 b_low, u32 b_high) {
  multiply_add<Element>(c, a, b_low, b_high);
}

inline u32 round_to_tf32(u32 bits) { return (bits + 0x1000) & ~0x1fffu; }
inline void prefetch_to_l2(const void* line) { *static_cast<const volatile char*>(line); }

inline bool arrives_last(u32* counter, u32 count) {
  __syncwarp();
  if (threadIdx.x % 32 == 0) *counter = (*counter + 1) % count;
  __syncwarp();
  return *counter == 0;
}

// All of a block's teams meet at the same points.
template <int Threads>
void sync_named(int) {
  __syncthreads();
}

template <class T>
void pin(T&) {}

}  // namespace mma
