#pragma once

#include <unordered_map>

#include "backend/cuda/device/modules.h"
#include "backend/cuda/tuning/placement.h"
#include "backend/cuda/tuning/winners.h"
#include "core/fork.h"

namespace plumb::backend::cuda {

/// Chooses tactics: from memory, from the timing cache, or by timing them.
class Tuner {
 public:
  /// `cache` may be null.
  Tuner(const Context& context, const Hardware& hardware, Weights& weights,
        std::shared_ptr<Cache> cache);

  /// All but recall() need this lock, which is held through compiling and timing.
  void lock() { working_.lock(); }
  void unlock() { working_.unlock(); }

  /// The same one for tasks with the same signature and overflow limit. It lives as long as the
  /// tuner.
  TunedTask& enter(Task task);

  /// Each task's winner at these sizes, ready to run.
  std::vector<Candidate> settle(std::span<TunedTask* const> tuned_tasks, const Bindings& sizes,
                                const Monitor& monitor);
  /// What settle() would give, if it would have nothing to compile, time or read from a cache.
  std::optional<Candidate> recall(TunedTask& tuned, const Bindings& sizes);
  /// Settles the tasks at each point, and makes the winners their anchors.
  void tune_ahead(std::span<TunedTask* const> tuned_tasks, std::span<const Bindings> points,
                  const Monitor& monitor);

 private:
  /// A task that has no winner yet for these sizes.
  struct TuningJob {
    TunedTask* tuned;
    std::string key;
    std::vector<Candidate> candidates;
  };

  /// A tactic's text, unless it was chosen without a library that now loads.
  std::optional<std::string> cached_choice(const std::string& key);
  /// The winner if one is known or cached; else the key under which to keep one.
  std::variant<Candidate, std::string> look_up(TunedTask& tuned, const Bindings& sizes,
                                               const Monitor& monitor);
  std::vector<Candidate> settle(std::span<TunedTask* const> tuned_tasks, const Bindings& sizes,
                                int most_candidates, const Monitor& monitor);
  void gather(std::span<TuningJob> jobs, const Bindings& sizes, int most_candidates,
              const Monitor& monitor);
  void compile(std::span<TuningJob> jobs, std::span<const std::function<void()>> meanwhile,
               const Monitor& monitor);
  void time(std::span<TuningJob> jobs, const Bindings& sizes, const Monitor& monitor);

  Context context_;
  const Hardware& hardware_;
  Weights& weights_;
  std::shared_ptr<Cache> cache_;
  WorkLock working_;
  Modules modules_;
  Libraries libraries_;
  std::unordered_map<std::string, std::unique_ptr<TunedTask>> tasks_;
};

}  // namespace plumb::backend::cuda
