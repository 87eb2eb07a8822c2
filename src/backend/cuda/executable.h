#pragma once

#include <map>
#include <mutex>

#include "backend/cuda/device/launch.h"
#include "backend/cuda/tuning/tuner.h"

namespace plumb::backend::cuda {

/// The steps of a segment, grouped by their tasks. Binding sizes whose tactics, code and weights
/// are all there takes no lock for long, so it goes on while another thread tunes.
class CudaExecutable final : public Executable {
 public:
  /// Needs the tuner's lock. All that it is given outlives it.
  CudaExecutable(const Context& context, const Gpu& gpu, Tuner& tuner, Weights& weights,
                 const Unit& unit);

  std::unique_ptr<Launch> bind(Queue& queue, const Bindings& sizes,
                               const Monitor& monitor) const override;
  void tune_ahead(std::span<const Bindings> points, std::span<const int> bounded,
                  const Monitor& monitor) const override;
  bool is_ready_for(const Bindings& sizes) const override;

  /// Tunes, compiles and places the constants of all of them together. Needs the tuner's lock.
  static void prepare(std::span<const CudaExecutable* const> executables, const Bindings& sizes,
                      const Monitor& monitor);

 private:
  /// A tactic's name, and the constants that it points to.
  using Form = std::pair<std::string, std::vector<int>>;

  /// The steps that share a task, as the layers of a model do.
  struct Group {
    TunedTask* tuned = nullptr;
    std::vector<size_t> steps;
    /// By step of the group. Entries are only added, under `mutex_`.
    mutable std::map<Form, std::vector<Placement>> placements;

    const Task& task() const { return tuned->candidates.task(); }
  };
  using Groups = std::vector<std::pair<const CudaExecutable*, const Group*>>;

  struct Choice {
    Candidate candidate;
    const std::vector<Placement>* placements = nullptr;
  };

  static Form form_of(const Task& task, const Candidate& candidate);
  static std::vector<Choice> prepare(const Groups& groups, const Bindings& sizes,
                                     const Monitor& monitor);
  const std::vector<Placement>* find_placements(const Group& group,
                                                const Candidate& candidate) const;
  /// Nothing if it would take tuning, compiling or placing.
  std::optional<Choice> recall(const Group& group, const Bindings& sizes) const;
  size_t bind_steps(std::span<BoundStep> steps, const Bindings* old, const Bindings& sizes,
                    const Monitor& monitor) const;

  Context context_;
  const Gpu& gpu_;
  Tuner& tuner_;
  Weights& weights_;
  Unit unit_;
  std::vector<Group> groups_;
  /// By step: the block's ids of its task's buffers.
  std::vector<std::vector<plan::BufferId>> buffers_;
  mutable std::mutex mutex_;
};

}  // namespace plumb::backend::cuda
