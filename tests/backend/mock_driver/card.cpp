#include "card.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

namespace mock {
namespace {

// A T4, an A100, an A10, a Jetson Orin, an L4, an H100, a B200 and an RTX 5090.
constexpr Card kCards[] = {{75, 0, 40, 64, 4},      {80, 0, 108, 163, 40}, {86, 0, 72, 99, 6},
                           {87, 0, 16, 163, 4},     {89, 0, 58, 99, 48},   {90, 0, 132, 227, 50},
                           {100, 0, 148, 227, 126}, {120, 0, 170, 99, 96}};

Card chosen_card() {
  const char* setting = std::getenv("PLUMB_MOCK_GPU");
  Card chosen;
  std::istringstream(setting != nullptr ? setting : "") >> chosen.architecture >>
      chosen.cuda_version;
  for (Card known : kCards) {
    known.cuda_version = chosen.cuda_version;
    if (known.architecture == chosen.architecture) return known;
  }
  return chosen;
}

std::map<std::string, int, std::less<>> calls;
std::mutex calls_mutex;

}  // namespace

void count(const char* kind) {
  const std::scoped_lock lock(calls_mutex);
  ++calls[kind];
}

const Card& card() {
  static const Card instance = chosen_card();
  return instance;
}

}  // namespace mock

using mock::card;

extern "C" int mock_calls(const char* kind) {
  const std::scoped_lock lock(mock::calls_mutex);
  return mock::calls[kind];
}

CUresult cuInit(unsigned /*flags*/) {
  return card().architecture != 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = card().cuda_version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  *text = "refused by the mock driver";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = 1;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "Mock sm_%d", card().architecture);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  *bytes = size_t{16} << 30;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const std::map<CUdevice_attribute, int> known = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card().architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card().architecture % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, card().multiprocessors},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card().shared_kib << 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
       (card().shared_kib + (card().architecture >= 80 ? 1 : 0)) << 10},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, card().cache_mib << 20},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1'500'000},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 6'000'000},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 384}};
  if (!known.contains(attribute)) return CUDA_ERROR_INVALID_VALUE;
  *value = known.at(attribute);
  return CUDA_SUCCESS;
}
