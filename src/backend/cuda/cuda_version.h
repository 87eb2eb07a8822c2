#pragma once

#include <string>
#include <vector>

#include "backend/cuda/shared_library.h"

/// Which release of CUDA the installed driver serves, and so which libraries can work with it.
/// Versions are CUDA's own numbers: 12030 is 12.3.
namespace plumb::backend::cuda {

/// The first with edge data in graphs, and with capture into an existing graph.
inline constexpr int kOldestCuda = 12030;

/// Throws DeviceError if no driver is installed.
const SharedLibrary& driver_library();

/// 0 if no driver is installed. It does not start the driver.
int installed_cuda();

/// "CUDA 12.3".
std::string describe_cuda(int version);

/// The releases of a library such as "libnvrtc.so" that the driver can run, newest first.
std::vector<std::string> files_for_driver(const std::string& stem);

/// "install `what`, or `pip install ...`", naming the extra that suits the driver.
std::string installation_advice(const std::string& what);

}  // namespace plumb::backend::cuda
