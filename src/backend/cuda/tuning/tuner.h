#pragma once

#include <map>
#include <unordered_map>

#include "backend/cuda/device/modules.h"
#include "backend/cuda/tuning/placement.h"

namespace plumb::backend::cuda {

/// One task's candidates, and what has been settled about them.
struct TunedTask {
  TunedTask(Task task, const Gpu& gpu, Libraries& libraries)
      : candidates(std::move(task), gpu, libraries) {}

  Candidates candidates;
  /// By their keys in the timing cache. Null for a cached one that no longer exists.
  std::map<std::string, std::shared_ptr<const Tactic>> winners;
  /// The winner at the sizes last asked for, ready to run, and the values of the task's symbols
  /// then.
  Candidate current;
  std::optional<Shape> current_sizes;
};

/// Chooses tactics: from memory, from the timing cache, or by timing them.
class Tuner {
 public:
  /// `cache` may be null.
  Tuner(const Context& context, const Hardware& hardware, Weights& weights,
        std::shared_ptr<Cache> cache);

  /// The same one for tasks with the same signature and overflow limit. It lives as long as the
  /// tuner.
  TunedTask& enter(Task task);

  /// Sets each task's `current` for these sizes.
  void settle(std::span<TunedTask* const> tuned_tasks, const Bindings& sizes,
              const Monitor& monitor);

 private:
  /// A task that has no winner yet for these sizes.
  struct TuningJob {
    TunedTask* tuned;
    std::string key;
    std::vector<Candidate> candidates;
  };

  /// Sets `current` if a winner is known, and else gives the key under which to keep one.
  std::optional<std::string> recall(TunedTask& tuned, const Bindings& sizes,
                                    const Monitor& monitor);
  void gather(std::span<TuningJob> jobs, const Bindings& sizes, const Monitor& monitor);
  void compile(std::span<TuningJob> jobs, std::span<const std::function<void()>> meanwhile,
               const Monitor& monitor);
  void time(std::span<TuningJob> jobs, const Bindings& sizes, const Monitor& monitor);

  Context context_;
  const Hardware& hardware_;
  Weights& weights_;
  std::shared_ptr<Cache> cache_;
  Modules modules_;
  Libraries libraries_;
  std::unordered_map<std::string, std::unique_ptr<TunedTask>> tasks_;
};

}  // namespace plumb::backend::cuda
