#pragma once

#include <map>
#include <mutex>
#include <variant>

#include "backend/cuda/tuning/candidates.h"

namespace plumb::backend::cuda {

/// One task's candidates, and which of them have won. Safe across threads.
class TunedTask {
 public:
  TunedTask(Task task, const Gpu& gpu, Libraries& libraries)
      : candidates(std::move(task), gpu, libraries) {}

  /// A tactic that was tuned ahead, and the sizes that it won at.
  struct Anchor {
    Bindings sizes;
    std::shared_ptr<const Tactic> tactic;
  };

  /// The winner at these sizes, whose code may not be loaded. If none is known, the key that the
  /// next one is to have, here and in the timing cache.
  std::variant<Candidate, std::string> winner(const Bindings& sizes);
  /// `tactic` is null for a cached one that no longer exists.
  void add_winner(const std::string& key, std::shared_ptr<const Tactic> tactic);

  bool has_anchors();
  /// Only once. From then on, sizes take the nearest of these that can run them.
  void set_anchors(std::span<const Anchor> anchors);

  /// What remember() was last given, if that was for these sizes.
  std::optional<Candidate> latest(const Bindings& sizes);
  void remember(const Candidate& ready, const Bindings& sizes);

  Candidates candidates;

 private:
  /// For each extent, the base-2 logarithm of its bucket.
  using Levels = std::vector<int>;

  Levels levels_at(const Bindings& sizes) const;
  std::optional<Candidate> borrow(const Bindings& sizes);

  std::mutex mutex_;  ///< Never held while a tactic binds, which for a library can be slow.
  std::map<std::string, std::shared_ptr<const Tactic>> winners_;
  std::vector<std::pair<Levels, std::shared_ptr<const Tactic>>> anchors_;
  Candidate latest_;
  Shape latest_sizes_;  ///< The values of the task's symbols.
};

}  // namespace plumb::backend::cuda
