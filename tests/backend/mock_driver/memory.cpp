#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "card.h"

namespace {

/// No kernel runs, so only small values such as flags are ever read back. Skipping the rest saves
/// most of a build's time.
constexpr size_t kMostBytesToWrite = 1 << 16;

/// The size of each allocation, by its address. The host faults if it touches that address, as with
/// a real GPU's memory. The contents lie right after it.
std::map<CUdeviceptr, size_t> allocations;
std::mutex allocations_mutex;

size_t whole_pages(size_t bytes) { return (bytes + 0xffff) & ~size_t{0xffff}; }

char* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// The start and the size of the allocation that holds the address, or zeros.
std::pair<CUdeviceptr, size_t> allocation_at(CUdeviceptr address) {
  const std::scoped_lock lock(allocations_mutex);
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return {};
  const auto [start, size] = *--after;
  return address < start + size ? std::pair(start, size) : std::pair<CUdeviceptr, size_t>();
}

/// Null unless the whole range is in one allocation.
char* contents(CUdeviceptr address, size_t bytes) {
  const auto [start, size] = allocation_at(address);
  return address + bytes <= start + size ? as_pointer(address) + whole_pages(size) : nullptr;
}

CUresult transfer(void* to, const void* from, size_t bytes, bool needed) {
  if (to == nullptr || from == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (needed || bytes <= kMostBytesToWrite) std::memmove(to, from, bytes);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  mock::count("allocation");
  const size_t half = whole_pages(bytes);
  void* start = mmap(nullptr, 2 * half, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  mprotect(start, half, PROT_NONE);
  *address = reinterpret_cast<CUdeviceptr>(start);
  const std::scoped_lock lock(allocations_mutex);
  allocations[*address] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  const std::scoped_lock lock(allocations_mutex);
  const auto allocation = allocations.extract(address);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  munmap(as_pointer(address), 2 * whole_pages(allocation.mapped()));
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** host, size_t bytes, unsigned /*flags*/) {
  *host = std::calloc(bytes, 1);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* host) {
  std::free(host);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream /*stream*/) {
  return transfer(contents(to, bytes), from, bytes, false);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  mock::count("download");
  return transfer(to, contents(from, bytes), bytes, true);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream /*stream*/) {
  mock::count("copy");
  return transfer(contents(to, bytes), contents(from, bytes), bytes, false);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream /*stream*/) {
  char* start = contents(to, bytes);
  if (start == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (bytes <= kMostBytesToWrite) std::memset(start, value, bytes);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values,
                                CUdeviceptr address) {
  const auto [start, size] = allocation_at(address);
  for (unsigned i = 0; i < count; ++i) {
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *static_cast<unsigned*>(values[i]) = start != 0 ? CU_MEMORYTYPE_DEVICE : 0;
        break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *static_cast<int*>(values[i]) = 0; break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *static_cast<CUdeviceptr*>(values[i]) = start;
        break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *static_cast<size_t*>(values[i]) = size; break;
      default: return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}
