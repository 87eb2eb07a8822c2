#pragma once

#include <vector>

#include "plumb/engine.h"

namespace plumb {

struct BenchOptions {
  double warm_up_ms = 200;
  double duration_s = 1;    ///< Measure for at least this long...
  int64_t iterations = 10;  ///< ...and at least this many calls.
  int streams = 1;          ///< Contexts running side by side.
  bool transfers = false;   ///< Include copies from and to pinned host memory.
  bool profile = false;     ///< Also time each kernel.

  // Either of these times a whole job by the wall clock, each call waited for, with no warm-up.
  /// Make this many calls of one token each after the first, going on from the state.
  int64_t generate = 0;
  /// Make this many calls at seeded random shapes inside the profile.
  int64_t random_shapes = 0;
};

struct KernelTime {
  KernelInfo kernel;
  double milliseconds = 0;
};

struct BenchResult {
  struct Latency {
    double min = 0;
    double median = 0;
    double mean = 0;
    double p99 = 0;
    double max = 0;
  };
  Latency latency_ms;
  double calls_per_second = 0;
  int64_t iterations = 0;
  std::vector<KernelTime> kernels;  ///< With BenchOptions::profile.
  /// The device's ceilings for this engine's precision; 0 if unknown.
  double peak_flops = 0;
  double peak_bytes_per_second = 0;
  std::vector<double> times_ms;  ///< Of each measured call in turn, one stream after another.
  std::string device;            ///< What ran the calls: "cuda:0 (NVIDIA L4)".
};

/// Warm latency and throughput. On a GPU the clock is the device's.
PLUMB_API BenchResult bench(const Engine& engine, const Tensors& inputs,
                            const BenchOptions& options = {}, const Monitor& monitor = {});

}  // namespace plumb
