#include "core/bus_error.h"

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>

#include "core/fork.h"

namespace plumb {

/// A signal handler can take no lock, so these form a list that only grows, and are reused.
struct GuardedRange {
  std::atomic<void*> start = nullptr;  ///< Null while it is free.
  std::atomic<size_t> bytes = 0;
  std::atomic<bool> has_faulted = false;
  GuardedRange* next = nullptr;
};

namespace {

std::atomic<GuardedRange*> guarded_ranges = nullptr;
ForkSafeMutex claiming_range;
struct sigaction earlier_action;

bool replace_with_zeros(const void* address) {
  for (GuardedRange* range = guarded_ranges; range; range = range->next) {
    void* start = range->start;
    const auto offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(start);
    if (!start || offset >= range->bytes) continue;
    range->has_faulted = true;
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return ::mmap(start, range->bytes, PROT_READ, kFlags, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  if (info->si_code == BUS_ADRERR && replace_with_zeros(info->si_addr)) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    ::sigaction(signal, &earlier_action, nullptr);
    ::raise(signal);
  } else if (earlier_action.sa_flags & SA_SIGINFO) {
    earlier_action.sa_sigaction(signal, info, context);
  } else {
    earlier_action.sa_handler(signal);
  }
}

void install_handler() {
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  ::sigaction(SIGBUS, &action, &earlier_action);
}

}  // namespace

BusErrorGuard::BusErrorGuard(std::span<const std::byte> mapping) {
  const std::scoped_lock lock(claiming_range);
  if (!guarded_ranges) install_handler();
  range_ = guarded_ranges;
  while (range_ && range_->start) range_ = range_->next;
  if (!range_) guarded_ranges = range_ = new GuardedRange{.next = guarded_ranges};
  range_->has_faulted = false;
  range_->bytes = mapping.size();
  range_->start = const_cast<std::byte*>(mapping.data());
}

BusErrorGuard::~BusErrorGuard() { range_->start = nullptr; }

bool BusErrorGuard::has_faulted() const { return range_->has_faulted; }

}  // namespace plumb
