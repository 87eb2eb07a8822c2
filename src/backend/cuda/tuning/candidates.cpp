#include "backend/cuda/tuning/candidates.h"

#include <algorithm>
#include <utility>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/codegen/codegen.h"
#include "backend/cuda/decoding/decoding.h"
#include "backend/cuda/hopper/hopper.h"
#include "backend/cuda/mma/mma.h"
#include "backend/cuda/recurrent/recurrent.h"
#include "backend/cuda/weight_only/weight_only.h"
#include "core/text.h"
#include "plan/fusion/prologue.h"
#include "plan/step_facts.h"

namespace plumb::backend::cuda {
namespace {

/// A kernel that touches no more than this gains less from L1 than the next does from an early
/// start.
constexpr int64_t kMostBriefBytes = int64_t{4} << 20;

/// Whether one of them is of the tactic's family, and deals with a prologue as it does.
bool has_like(std::span<const Candidate> candidates, Family family, const KernelTactic& kernels) {
  return std::ranges::any_of(candidates, [&](const Candidate& candidate) {
    return candidate.tactic->family == family &&
           candidate.tactic->kernels->applies_prologue() == kernels.applies_prologue();
  });
}

/// Of a prologue that is a kernel by itself.
double prologue_microseconds(const Task& task, const Gpu& gpu, const Bindings& sizes) {
  constexpr double kLaunch = 1.5;
  if (!plan::prologue_of(task.step)) return 0;
  const plan::Buffer& x = task.buffers[task.step.as<plan::Conv>()->x.buffer];
  return kLaunch + 2.0 * static_cast<double>(x.bytes_at(sizes)) / gpu.bytes_per_microsecond;
}

}  // namespace

std::optional<Candidate> bound(std::shared_ptr<const Tactic> tactic, const Bindings& sizes) {
  std::optional<Work> work = tactic->bind(sizes);
  if (!work) return std::nullopt;
  return Candidate{std::move(tactic), std::make_shared<Work>(std::move(*work))};
}

Candidates::Candidates(Task task, const Gpu& gpu, Libraries& libraries)
    : task_(std::move(task)), gpu_(gpu), libraries_(libraries) {
  const Problem problem{task_.step, task_.buffers, gpu_, task_.overflow_limit};
  const auto add = [&](Family family, KernelTactics tactics) {
    for (auto& tactic : tactics) own_.push_back({std::move(tactic), family});
  };
  if (!task_.join.followers.empty()) {
    std::vector<Problem> run{problem};
    for (const plan::Step& step : task_.join.followers)
      run.push_back({step, task_.buffers, gpu_, task_.overflow_limit});
    own_.push_back({decoding::joined_tactic(run), Family::Joined});
  }
  if (task_.join.when && provably(*task_.join.when)) return;
  if (task_.step.as<plan::Attention>()) {
    add(Family::Attention, attention::tactics(problem));
    if (!own_.empty()) own_.front().family = Family::Plain;
    return;
  }
  if (task_.step.as<plan::Recurrent>()) {
    add(Family::Plain, recurrent::stepwise_tactics(problem));
    add(Family::Recurrent, recurrent::persistent_tactics(problem));
    return;
  }
  add(Family::WeightOnly, weight_only::tactics(problem));
  add(Family::Plain, codegen::tactics(problem));
  add(Family::Matvec, decoding::matvec_tactics(problem));
  add(Family::Hopper, hopper::tactics(problem));
  // Where Hopper's own instructions can do a step, the older ones would only lengthen the build.
  const auto is_hoppers = [&](const Own& own) {
    return own.family == Family::Hopper && is_enabled(own.kernels->name());
  };
  if (std::ranges::none_of(own_, is_hoppers)) add(Family::Mma, mma::tactics(problem));

  if (const plan::Prologue* prologue = plan::prologue_of(task_.step)) {
    prologue_step_ = {.work = plan::detach_prologue(*prologue), .precision = task_.step.precision};
    plan::list_buffers(prologue_step_);
    prologue_ = std::move(
        codegen::tactics({prologue_step_, task_.buffers, gpu_, task_.overflow_limit}).front());
  }

  describe_epilogue_for_libraries();
}

bool Candidates::may_run(Family family, const Bindings& sizes) const {
  return task_.is_joined(sizes) == (family == Family::Joined);
}

bool Candidates::is_enabled(const std::string& name) const {
  return std::ranges::none_of(task_.step.disabled_tactics,
                              [&](const std::string& glob) { return glob_match(glob, name); });
}

std::shared_ptr<const Tactic> Candidates::own_tactic(const Own& own) const {
  const auto bind = [this, &own](const Bindings& sizes) -> std::optional<Work> {
    if (!may_run(own.family, sizes)) return std::nullopt;
    std::optional<Launches> launches = own.kernels->bind(sizes);
    if (!launches) return std::nullopt;
    Work work = to_work(std::move(*launches));
    const bool prefetches = own.family == Family::Matvec || own.family == Family::Joined;
    const bool brief =
        overlaps_launches(gpu_) && (prefetches || task_.bytes(sizes) <= kMostBriefBytes);
    for (Call& call : work.calls) std::get<KernelCall>(call).makes_room = brief;
    return own.kernels->applies_prologue() ? work : after_prologue(std::move(work), sizes);
  };
  return std::make_shared<Tactic>(
      Tactic{own.kernels->name(), own.family, "", own.kernels->packed(), bind, own.kernels.get()});
}

std::vector<Candidate> Candidates::shortlist(const Bindings& sizes, int most) const {
  std::vector<std::pair<double, const Own*>> ranked;
  const double prologue = prologue_microseconds(task_, gpu_, sizes);
  for (const Own& own : own_) {
    if (!is_enabled(own.kernels->name())) continue;
    const double ahead = own.kernels->applies_prologue() ? 0 : prologue;
    ranked.emplace_back(ahead + own.kernels->estimate(sizes), &own);
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });

  std::vector<Candidate> list;
  for (const auto& [estimate, own] : ranked) {
    if (std::ssize(list) >= most && has_like(list, own->family, *own->kernels)) continue;
    if (auto candidate = bound(own_tactic(*own), sizes)) list.push_back(std::move(*candidate));
  }
  return list;
}

std::optional<Candidate> Candidates::last_resort(const Bindings& sizes) const {
  for (const Own& own : own_)
    if (auto candidate = bound(own_tactic(own), sizes)) return candidate;
  return std::nullopt;
}

std::shared_ptr<const Tactic> Candidates::find(const std::string& text) const {
  for (const Own& own : own_)
    if (own.kernels->name() == text) return own_tactic(own);
  const size_t space = text.find(' ');
  for (const Family family : kLibraries)
    if (space != std::string::npos && text.starts_with(name_of(family)))
      return library_tactic(family, text.substr(0, space), text.substr(space + 1));
  return nullptr;
}

std::optional<Work> Candidates::after_prologue(Work work, const Bindings& sizes) const {
  if (!prologue_) return work;
  std::optional<Launches> launches = prologue_->bind(sizes);
  if (!launches) return std::nullopt;
  std::vector<Call> calls = to_work(std::move(*launches)).calls;
  for (Call& call : calls)
    std::get<KernelCall>(call).makes_room =
        overlaps_launches(gpu_) && task_.bytes(sizes) <= kMostBriefBytes;
  work.calls.insert(work.calls.begin(), calls.begin(), calls.end());
  return work;
}

}  // namespace plumb::backend::cuda
