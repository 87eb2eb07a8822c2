#include "backend/cpu/memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "core/fail.h"

namespace plumb::backend::cpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20;

/// Weights and activations are swept whole on every run, which small pages' translations slow
/// down. Only whole huge pages are asked for, so none of this memory goes to waste.
Memory map_huge(size_t bytes) {
  const size_t mapped = bytes + kHugePage;
  void* start = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  void* aligned = start;
  size_t space = mapped;
  std::align(kHugePage, bytes, aligned, space);
#ifdef MADV_HUGEPAGE
  ::madvise(aligned, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {aligned, [=](void*) { ::munmap(start, mapped); }};
}

}  // namespace

Memory allocate_memory(size_t bytes) {
  Memory memory =
      bytes >= kHugePage
          ? map_huge(bytes)
          : Memory(std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment),
                   [](void* block) { std::free(block); });
  if (!memory) fail<DeviceError>("out of host memory: cannot allocate {} bytes", bytes);
  return memory;
}

}  // namespace plumb::backend::cpu
