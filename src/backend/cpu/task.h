#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <span>
#include <string>

#include "backend/cpu/overflow.h"
#include "core/integers.h"
#include "plan/kernel/kernel.h"

namespace plumb {
class HeldTeam;
}

/// How a step runs: compiled once into a Routine, which each set of sizes binds into a Task.
namespace plumb::backend::cpu {

inline constexpr int64_t kCacheLine = 64;
/// Less of a tensor than this is likely to be in the second-level cache, and is not fetched ahead.
inline constexpr int64_t kColdBytes = 256 * 1024;

/// The shortest multiple of `unit` that covers `total` in as few pieces as `most` does.
constexpr int64_t even_piece(int64_t total, int64_t most, int64_t unit = 1) {
  if (total <= most) return std::max<int64_t>(total, 1);
  return round_up(divide_up(total, divide_up(total, most)), unit);
}

inline void* advance(void* p, int64_t bytes) { return static_cast<std::byte*>(p) + bytes; }
inline const void* advance(const void* p, int64_t bytes) {
  return static_cast<const std::byte*>(p) + bytes;
}

/// Hands out pieces of a block. Without a block, it measures how large one has to be.
class Scratch {
 public:
  explicit Scratch(std::byte* block = nullptr) : block_(block) {}

  template <class T>
  T* take(int64_t count) {
    std::byte* piece = block_ != nullptr ? block_ + used_ : nullptr;
    used_ += round_up(count * static_cast<int64_t>(sizeof(T)), kCacheLine);
    return reinterpret_cast<T*>(piece);
  }
  int64_t used() const { return used_; }

 private:
  std::byte* block_;
  int64_t used_ = 0;
};

/// Where a buffer is to be found.
struct Slot {
  static constexpr plan::BufferId kConstant = -1;
  static constexpr plan::BufferId kStaging = -2;

  plan::BufferId id = kConstant;
  DType dtype = DType::F32;
  const void* constant = nullptr;
};

/// The memory and the threads of one run of a task.
struct Frame {
  std::span<void* const> buffers;
  void* staging = nullptr;  ///< Passes values between the two halves of a step.
  std::byte* shared = nullptr;
  /// For each thread, a cache line for spread() and then its scratch.
  std::byte* threads_memory = nullptr;
  int64_t thread_stride = 0;
  int threads = 1;
  std::atomic<bool>* index_fault = nullptr;
  OverflowWatch overflow;
  HeldTeam* team = nullptr;           ///< Without one, each spread() gathers the threads anew.
  int64_t* shared_spreads = nullptr;  ///< Counts the calls of spread() that use several threads.

  void* address(const Slot& slot, int64_t element = 0) const {
    void* start = slot.id >= 0                ? buffers[slot.id]
                  : slot.id == Slot::kStaging ? staging
                                              : const_cast<void*>(slot.constant);
    return element == 0 ? start : advance(start, element * std::ptrdiff_t(byte_size(slot.dtype)));
  }

  /// Calls job(i, scratch) for each i in [0, count); it must not throw. A thread takes neighbouring
  /// jobs in order, and then helps the others. `cost` is roughly the cycles of all jobs together.
  template <class Job>
  void spread(int64_t count, double cost, const Job& job) const {
    spread(count, cost, &job, [](const void* state, int64_t i, Scratch scratch) {
      (*static_cast<const Job*>(state))(i, scratch);
    });
  }

 private:
  void spread(int64_t count, double cost, const void* state,
              void (*job)(const void*, int64_t, Scratch)) const;
};

class Task {
 public:
  virtual ~Task() = default;
  virtual void run(const Frame& frame) const = 0;
  virtual std::string tactic() const = 0;
  virtual int64_t thread_bytes() const { return 0; }
  virtual int64_t shared_bytes() const { return 0; }
};

/// It outlives its tasks. The number of threads may change how work is dealt, never its result.
class Routine {
 public:
  virtual ~Routine() = default;
  virtual std::unique_ptr<Task> bind(const Bindings& sizes, int threads) const = 0;
};

/// The routine whose task is T(compiled, sizes, threads).
template <class T, class Compiled>
std::unique_ptr<Routine> routine_of(Compiled compiled) {
  struct Binder final : Routine {
    explicit Binder(Compiled given) : compiled(std::move(given)) {}
    std::unique_ptr<Task> bind(const Bindings& sizes, int threads) const override {
      return std::make_unique<T>(compiled, sizes, threads);
    }
    Compiled compiled;
  };
  return std::make_unique<Binder>(std::move(compiled));
}

}  // namespace plumb::backend::cpu
