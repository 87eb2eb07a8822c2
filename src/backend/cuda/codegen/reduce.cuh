#pragma once

#include "codegen/math.cuh"

// The running state of each kind of reduction. A state starts empty, takes elements with add(),
// and takes in another with merge().

template <class T>
struct Sum {
  T sum = 0;
  DEVICE void add(T x) { sum = op_add(sum, x); }
  DEVICE void merge(const Sum& other) { add(other.sum); }
};

template <class T>
struct Prod {
  T value = 1;
  DEVICE void add(T x) { value = op_mul(value, x); }
  DEVICE void merge(const Prod& other) { add(other.value); }
};

template <class T>
struct Max {
  T value = lowest<T>();
  DEVICE void add(T x) { value = op_max(value, x); }
  DEVICE void merge(const Max& other) { add(other.value); }
};

template <class T>
struct Min {
  T value = highest<T>();
  DEVICE void add(T x) { value = op_min(value, x); }
  DEVICE void merge(const Min& other) { add(other.value); }
};

template <class T, class Index, bool Largest>
struct Arg {
  T value = Largest ? lowest<T>() : highest<T>();
  Index at = highest<Index>();

  DEVICE static bool beats(T a, T b) { return (Largest ? a > b : a < b) || (a != a && b == b); }
  DEVICE void add(T x, Index position) {
    if (beats(x, value) || (!beats(value, x) && position < at)) value = x, at = position;
  }
  DEVICE void merge(const Arg& other) { add(other.value, other.at); }
  DEVICE i64 position() const { return at == highest<Index>() ? 0 : at; }
};

// m2 is the sum of squared distances from the mean. Merging is Chan's.
template <class T>
struct Moments {
  T count = 0;
  T sum = 0;
  T m2 = 0;

  DEVICE static float share(float count) { return quick_reciprocal(fmaxf(count, 1.0f)); }
  DEVICE static double share(double count) { return 1 / fmax(count, 1.0); }

  DEVICE void merge(const Moments& other) {
    const T gap = other.sum * share(other.count) - sum * share(count);
    m2 += other.m2 + gap * (count * other.count * share(count + other.count)) * gap;
    count += other.count;
    sum += other.sum;
  }
  DEVICE void add(T x) {
    const T gap = x - sum * share(count);
    m2 += gap * (count * share(count + 1)) * gap;
    count += 1;
    sum += x;
  }
  template <int V>
  DEVICE void add(const T (&x)[V]) {
    Moments group{T(V)};
    LANES(V) group.sum += x[l];
    const T mean = group.sum * (T(1) / V);
    LANES(V) group.m2 += (x[l] - mean) * (x[l] - mean);
    merge(group);
  }
};

// Makes the Moments of V columns with no division for each element, by measuring from a point near
// the mean: at first the first element. recentre() every few elements keeps an outlier there from
// doing harm.
template <class T, int V>
struct Shifted {
  T count = 0;
  T sum[V] = {}, shift[V] = {}, gaps[V] = {}, squares[V] = {};

  DEVICE void add(const T (&x)[V]) {
    LANES(V) {
      if (count == 0) shift[l] = x[l];
      sum[l] += x[l];
      gaps[l] += x[l] - shift[l];
      squares[l] += (x[l] - shift[l]) * (x[l] - shift[l]);
    }
    count += 1;
  }
  DEVICE void recentre() {
    LANES(V) {
      const T centre = shift[l] + gaps[l] * Moments<T>::share(count);
      const T step = centre - shift[l];
      squares[l] += step * (count * step - 2 * gaps[l]);
      gaps[l] -= count * step;
      shift[l] = centre;
    }
  }
  DEVICE Moments<T> moments(int l) const {
    return {count, sum[l], op_max(squares[l] - gaps[l] * Moments<T>::share(count) * gaps[l], T(0))};
  }
};

// The value that another lane of the warp has. All 32 must call.
template <class State>
DEVICE State from_lane(const State& mine, int lane) {
  u32 words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &mine, sizeof(State));
  LANES(int(sizeof(words) / 4)) words[l] = __shfl_sync(0xffffffffu, words[l], lane);
  State theirs;
  memcpy(&theirs, words, sizeof(State));
  return theirs;
}

// Merges each run of `span` lanes, a power of two, into its first.
template <class State>
DEVICE void merge_lanes(State& state, int span) {
  UNROLL for (int distance = 16; distance > 0; distance /= 2) {
    if (distance < span) state.merge(from_lane(state, threadIdx.x % 32 ^ distance));
  }
}

// Gives each thread the total of its team: `team` consecutive threads, a power of two or a multiple
// of 32. All of the block must call. It needs a State of dynamic shared memory for each warp.
template <class State>
DEVICE void merge_row(State& state, int team) {
  const int lane = threadIdx.x % 32;
  merge_lanes(state, team);
  if (team <= 32) {
    if (team > 1) state = from_lane(state, lane & -team);
    return;
  }
  State* totals = dynamic_shared<State>();
  __syncthreads();
  if (lane == 0) totals[threadIdx.x / 32] = state;
  __syncthreads();
  const int warps = team / 32;
  totals += threadIdx.x / team * warps;
  if (warps <= 4) {
    state = totals[0];
    for (int warp = 1; warp < warps; ++warp) state.merge(totals[warp]);
  } else {
    state = lane < warps ? totals[lane] : State{};
    merge_lanes(state, 32);
    state = from_lane(state, 0);
  }
}

// The same for teams whose members are `slots` apart, in a block of `slots` whole teams. `team` is
// a power of two. It needs V States for each thread. Going through shared memory at once leaves
// each thread a few merges in all, where shuffles would leave it several for each lane.
template <class State, int V>
DEVICE void merge_columns(State (&states)[V], int slots, int team) {
  if (team == 1) return;
  constexpr int kFan = 4;
  const u32 threads = slots * team;
  State* totals = dynamic_shared<State>();
  __syncthreads();
  LANES(V) totals[l * threads + threadIdx.x] = states[l];
#pragma unroll 1
  for (int members = team; members > 1; members /= kFan) {
    const u32 left = greatest(members / kFan, 1) * slots;
    __syncthreads();
#pragma unroll 1
    for (u32 n = threadIdx.x; n < V * left; n += threads) {
      State* own = totals + (V == 1 ? n : n / left * threads + n % left);
      State total = own[0];
      total.merge(own[left]);
      if (members >= kFan) {
        State rest = own[2 * left];
        rest.merge(own[3 * left]);
        total.merge(rest);
      }
      own[0] = total;
    }
  }
  __syncthreads();
  LANES(V) states[l] = totals[l * threads + threadIdx.x % slots];
}
