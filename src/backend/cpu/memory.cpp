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

Memory Slabs::take(size_t bytes) {
  constexpr size_t kSlab = 8 * kHugePage;
  constexpr size_t kLeastBlock = size_t{16} << 10;
  // The processor remembers the translations of about this much in small pages.
  constexpr size_t kWithinReach = size_t{4} << 20;
  if (bytes < kLeastBlock || bytes >= kHugePage) return nullptr;
  wanted_ += bytes;
  if (wanted_ <= kWithinReach) return nullptr;
  Memory slab = slab_.lock();
  if (!slab || used_ + bytes > kSlab) {
    slab_ = slab = allocate_memory(kSlab);
    used_ = 0;
  }
  void* block = static_cast<char*>(slab.get()) + used_;
  used_ += (bytes / kAlignment + 1) * kAlignment;
  return {slab, block};
}

}  // namespace plumb::backend::cpu
