#include "backend/cuda/executable.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "backend/cuda/tuning/joins.h"

namespace plumb::backend::cuda {
namespace {

bool reads(const Task& task, plan::BufferId buffer) {
  const auto loads = [&](const plan::Step& step) {
    return std::ranges::count(step.reads, buffer) > 0;
  };
  return loads(task.step) || std::ranges::any_of(task.join.followers, loads);
}

}  // namespace

CudaExecutable::CudaExecutable(const Context& context, const Gpu& gpu, Tuner& tuner,
                               Weights& weights, const Unit& unit)
    : context_(context), gpu_(gpu), tuner_(tuner), weights_(weights), unit_(unit) {
  std::unordered_map<const TunedTask*, size_t> group_of;
  for (size_t step = 0; step < unit.segment->steps.size(); ++step) {
    Task task = task_at(unit, step, gpu, buffers_.emplace_back());
    TunedTask* tuned = &tuner.enter(std::move(task));
    const auto [group, is_new] = group_of.emplace(tuned, groups_.size());
    if (is_new) groups_.push_back({tuned});
    groups_[group->second].steps.push_back(buffers_.size() - 1);
  }
}

CudaExecutable::Form CudaExecutable::form_of(const Task& task, const Candidate& candidate) {
  Form form{candidate.tactic->name, {}};
  for (const Pointer& pointer : pointers_in(std::as_const(*candidate.work))) {
    if (pointer.space == Pointer::Space::Packed) form.second.push_back(-1 - pointer.index);
    if (pointer.space == Pointer::Space::Buffer &&
        task.buffers[pointer.index].role == plan::Buffer::Role::Constant)
      form.second.push_back(pointer.index);
  }
  return form;
}

const std::vector<Placement>* CudaExecutable::find_placements(const Group& group,
                                                              const Candidate& candidate) const {
  const Form form = form_of(group.task(), candidate);
  const std::scoped_lock lock(mutex_);
  const auto found = group.placements.find(form);
  return found == group.placements.end() ? nullptr : &found->second;
}

std::optional<CudaExecutable::Choice> CudaExecutable::recall(const Group& group,
                                                             const Bindings& sizes) const {
  std::optional<Candidate> candidate = tuner_.recall(*group.tuned, sizes);
  const auto* placements = candidate ? find_placements(group, *candidate) : nullptr;
  if (!candidate || !placements) return std::nullopt;
  return Choice{std::move(*candidate), placements};
}

std::vector<CudaExecutable::Choice> CudaExecutable::prepare(const Groups& groups,
                                                            const Bindings& sizes,
                                                            const Monitor& monitor) {
  if (groups.empty()) return {};
  const CudaExecutable& any = *groups.front().first;
  std::vector<TunedTask*> tasks;
  tasks.reserve(groups.size());
  for (const auto& [executable, group] : groups) tasks.push_back(group->tuned);
  const std::vector<Candidate> candidates = any.tuner_.settle(tasks, sizes, monitor);

  std::vector<Choice> choices;
  std::vector<Use> uses;
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto& [executable, group] = groups[i];
    choices.push_back({candidates[i], executable->find_placements(*group, candidates[i])});
    if (choices.back().placements) continue;
    for (const size_t step : group->steps) {
      Use& use = uses.emplace_back(Use{&candidates[i]});
      for (const plan::BufferId buffer : executable->buffers_[step])
        use.buffers.push_back(&(*executable->unit_.buffers)[buffer]);
    }
  }
  const std::vector<Placement> placed = place_constants(uses, any.weights_, monitor);
  auto next = placed.begin();
  for (size_t i = 0; i < groups.size(); ++i) {
    const auto& [executable, group] = groups[i];
    if (choices[i].placements) continue;
    const std::scoped_lock lock(executable->mutex_);
    std::vector<Placement>& kept = group->placements[form_of(group->task(), candidates[i])];
    kept.assign(next, next + std::ssize(group->steps));
    next += std::ssize(kept);
    choices[i].placements = &kept;
  }
  return choices;
}

void CudaExecutable::prepare(std::span<const CudaExecutable* const> executables,
                             const Bindings& sizes, const Monitor& monitor) {
  Groups groups;
  for (const CudaExecutable* executable : executables)
    for (const Group& group : executable->groups_) groups.emplace_back(executable, &group);
  prepare(groups, sizes, monitor);
}

void CudaExecutable::tune_ahead(std::span<const Bindings> points, std::span<const int> bounded,
                                const Monitor& monitor) const {
  const auto is_bounded = [&](int id) { return std::ranges::count(bounded, id) > 0; };
  Groups groups;
  std::vector<TunedTask*> tasks;
  for (const Group& group : groups_) {
    const std::vector<int>& symbols = group.task().symbols;
    if (symbols.empty() || !std::ranges::all_of(symbols, is_bounded)) continue;
    groups.emplace_back(this, &group);
    tasks.push_back(group.tuned);
  }
  const ContextScope scope = context_.enter();
  const std::scoped_lock lock(tuner_);
  tuner_.tune_ahead(tasks, points, monitor);
  for (const Bindings& sizes : points) prepare(groups, sizes, monitor);
}

bool CudaExecutable::is_ready_for(const Bindings& sizes) const {
  const ContextScope scope = context_.enter();
  return std::ranges::all_of(groups_,
                             [&](const Group& group) { return recall(group, sizes).has_value(); });
}

size_t CudaExecutable::bind_steps(std::span<BoundStep> steps, const Bindings* old,
                                  const Bindings& sizes, const Monitor& monitor) const {
  size_t changed = 0;
  const auto apply = [&](const Group& group, const Choice& choice) {
    for (size_t k = 0; k < group.steps.size(); ++k) {
      BoundStep& step = steps[group.steps[k]];
      step.is_stale = true;
      step.tactic = choice.candidate.tactic->name;
      step.work = choice.candidate.work;
      step.frame.buffers = (*choice.placements)[k].frame.buffers;
      step.frame.packed = (*choice.placements)[k].frame.packed;
      if (epilogue_of(*step.step) != nullptr) step.weights = (*choice.placements)[k].largest();
      for (size_t n = 0; n < step.operands.size(); ++n) {
        BoundStep::Operand& operand = step.operands[n];
        operand.bytes = k > 0 ? steps[group.steps[0]].operands[n].bytes
                              : group.task().buffers[operand.slot].bytes_at(sizes);
      }
    }
    changed += group.steps.size();
  };

  const auto differs = [&](int id) { return (*old)[id] != sizes[id]; };
  Groups unready;
  for (const Group& group : groups_) {
    if (old && std::ranges::none_of(group.task().symbols, differs)) continue;
    if (const std::optional<Choice> choice = recall(group, sizes)) {
      apply(group, *choice);
    } else {
      unready.emplace_back(this, &group);
    }
  }
  if (unready.empty()) return changed;
  const std::scoped_lock lock(tuner_);
  const std::vector<Choice> choices = prepare(unready, sizes, monitor);
  for (size_t i = 0; i < unready.size(); ++i) apply(*unready[i].second, choices[i]);
  return changed;
}

std::unique_ptr<Launch> CudaExecutable::bind(Queue& queue, const Bindings& sizes,
                                             const Monitor& monitor) const {
  std::vector<BoundStep> steps(buffers_.size());
  for (const Group& group : groups_) {
    const Task& task = group.task();
    for (const size_t i : group.steps) {
      steps[i].step = &unit_.segment->steps[i];
      for (int slot = 0; slot < std::ssize(task.buffers); ++slot)
        if (task.buffers[slot].role != plan::Buffer::Role::Constant)
          steps[i].operands.push_back(
              {slot, buffers_[i][slot], 0, task.writes(slot), reads(task, slot)});
    }
  }
  auto launch = std::make_unique<GraphLaunch>(context_, gpu_, dynamic_cast<StreamQueue&>(queue),
                                              std::move(steps),
                                              std::bind_front(&CudaExecutable::bind_steps, this));
  launch->resize(sizes, monitor);
  return launch;
}

}  // namespace plumb::backend::cuda
