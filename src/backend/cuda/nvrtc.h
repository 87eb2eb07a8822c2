#pragma once

#include <string>

#include "backend/cuda/tactic.h"

/// Compiles our kernels. It needs NVRTC, but no GPU and no driver.
namespace plumb::backend::cuda {

/// The cubin of a program for `architecture` (80; 90, which means sm_90a). The program may include
/// any embedded file by its path, and no other header. It is C++20 in which every function is a
/// device function unless marked. Division and square root are IEEE, denormals are kept, and a
/// product and a sum may be fused. Safe across threads.
///
/// Throws DeviceError if NVRTC is missing or too old for the architecture, and InternalError, with
/// the compiler's messages, if the program is wrong. `report`, if given, gets those messages and
/// each kernel's registers, shared memory and spills.
///
/// With `runs_on`, the program is still held to the instructions of `architecture`, but is
/// assembled for that later one.
std::string compile(const Source& source, int architecture, std::string* report = nullptr,
                    int runs_on = 0);

/// "13.0 (/usr/local/cuda/lib64/libnvrtc.so.13)". Throws DeviceError if NVRTC cannot be loaded.
std::string describe_nvrtc();

bool has_nvrtc();

}  // namespace plumb::backend::cuda
