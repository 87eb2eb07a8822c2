#include "backend/cuda/tuning/joins.h"

#include <algorithm>

#include "backend/cuda/decoding/decoding.h"
#include "plan/half_range.h"

namespace plumb::backend::cuda {
namespace {

/// The steps that the plan lets run together with this one, itself included.
std::span<const plan::Step> run_around(std::span<const plan::Step> steps, size_t position) {
  size_t head = 0;
  while (head + steps[head].joined < position) head += 1 + steps[head].joined;
  return steps.subspan(head, 1 + steps[head].joined);
}

}  // namespace

Task task_at(const Unit& unit, size_t position, const Gpu& gpu,
             std::vector<plan::BufferId>& originals) {
  const plan::Step& step = unit.segment->steps[position];
  const std::span<const plan::Step> run = run_around(unit.segment->steps, position);
  Join join{.when = run.size() > 1 ? decoding::when_joined(run, gpu) : std::nullopt};
  if (join.when && &step == run.data()) join.followers.assign(run.begin() + 1, run.end());

  const auto may_overflow = [&](const plan::Step& one) {
    return !plan::buffers_that_may_overflow(one, *unit.buffers).empty();
  };
  const bool watches = may_overflow(step) || std::ranges::any_of(join.followers, may_overflow);
  Task task = make_task(step, *unit.buffers, originals, std::move(join));
  if (watches) task.overflow_limit = unit.overflow_limit;
  return task;
}

}  // namespace plumb::backend::cuda
