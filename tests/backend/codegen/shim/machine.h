#pragma once

/// What a kernel that is compiled for the host sees of the emulator that runs it.
struct Machine {
  struct Dimension {
    unsigned x;
  };
  Dimension thread, block, block_size;
  void* shared;
  void (*barrier)();
  unsigned (*shuffle)(unsigned value, int lane);
  void (*wait)();
};

/// Runs one thread. False if the arguments are not as many, or as large, as the parameters.
using HostKernel = bool (*)(Machine*, const unsigned long long* arguments, const int* bytes,
                            int count);
