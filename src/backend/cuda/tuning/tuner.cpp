#include "backend/cuda/tuning/tuner.h"

#include <algorithm>
#include <cstdlib>
#include <unordered_set>

#include "backend/cuda/tuning/timer.h"
#include "core/fail.h"
#include "core/log.h"

namespace plumb::backend::cuda {
namespace {

/// Compiling is most of a cold build, so the products of a model share this many candidates.
constexpr int kCandidateBudget = 160;
constexpr int kFewestCandidates = 2;
constexpr int kMostCandidates = 8;
/// Those past the fifth gain about 0.1% on a model of many products, and take seconds to compile.
constexpr int kManyProducts = 20;
constexpr int kMostCandidatesOfMany = 5;
/// At each of a profile's points but the typical one, of which there are dozens.
constexpr int kCandidatesAcrossProfile = 3;
/// With fewer operations than this, every tactic takes as long as its launch, and the plainest
/// launches and compiles quickest.
constexpr int64_t kFewestOperationsToTime = int64_t{1} << 14;
/// With fewer than this, a product's time depends on little but the family.
constexpr int64_t kFewestProductOperationsToVary = int64_t{1} << 19;
/// With fewer than this, the estimates' best few are as good as any.
constexpr int64_t kFewestOperationsToSearch = int64_t{1} << 23;
constexpr int kCandidatesIfSmall = 3;
/// A library costs time and memory to load, so it has to win clearly.
constexpr double kLibraryHandicap = 1.03;
/// A matvec loads its weights while the short kernels ahead of it run, which timing it alone cannot
/// show. It gains up to this many microseconds, or this share.
constexpr double kMatvecHeadStart = 1.5;
constexpr double kMostMatvecGain = 0.4;
/// A profile's far corner may not even fit in memory, and a tactic for less than this suits it.
constexpr int64_t kMostBytesTimedAhead = int64_t{1} << 30;
constexpr int64_t kMostOperationsTimedAhead = int64_t{1} << 37;

/// A choice that a library could not take part in is kept apart from those that it could.
std::string cache_key(const std::string& key, std::optional<Family> missing) {
  return missing ? fmt::format("{} without {}", key, name_of(*missing)) : key;
}

Candidate last_resort(const Candidates& candidates, const Bindings& sizes, const Monitor& monitor) {
  const plan::Step& step = candidates.task().step;
  std::optional<Candidate> candidate = candidates.last_resort(sizes);
  if (!candidate)
    fail<UnsupportedError>("no GPU kernel can run {} at the sizes {}; --device cpu can", step.name,
                           to_string(evaluate(candidates.task().extents, sizes)));
  if (!step.disabled_tactics.empty())
    log(monitor, LogLevel::Note, "every tactic for {} is switched off, so it uses {}", step.name,
        candidate->tactic->name);
  return *candidate;
}

/// `tiled` runs any product, at a few percent of what the GPU can do.
void warn_of_last_resort(const Task& task, const Tactic& winner, const Bindings& sizes,
                         const Monitor& monitor) {
  constexpr int64_t kFewestOperationsToWarn = int64_t{1} << 28;
  if (winner.name != "tiled" || task.operations.evaluate(sizes) < kFewestOperationsToWarn) return;
  log(monitor, LogLevel::Warning, "{} ({}) runs on 'tiled', the slow kernel of last resort; {}",
      task.step.name, to_string(evaluate(task.extents, sizes)),
      task.step.disabled_tactics.empty()
          ? "no faster one takes its shape, and 'plumb doctor' shows whether a library is missing"
          : "other tactics are switched off");
}

/// Those of our tactics that are worth compiling.
std::vector<Candidate> shortlist(const Candidates& candidates, const Bindings& sizes, int most) {
  const int64_t operations = candidates.task().operations.evaluate(sizes);
  if (operations < kFewestOperationsToTime) {
    std::vector<Candidate> best = candidates.shortlist(sizes, 1);
    if (best.size() > 1)
      std::erase_if(best, [](const Candidate& one) { return one.tactic->family != Family::Plain; });
    return best;
  }
  if (epilogue_of(candidates.task().step) != nullptr && operations < kFewestProductOperationsToVary)
    return candidates.shortlist(sizes, 1);
  return candidates.shortlist(sizes,
                              operations < kFewestOperationsToSearch ? kCandidatesIfSmall : most);
}

/// For bench/fit_hopper_costs.py.
void log_cost_inputs(const Tactic& tactic, const Trial& trial, const Bindings& sizes,
                     const Monitor& monitor) {
  if (!std::getenv("PLUMB_LOG_COST_INPUTS") || !tactic.kernels || !trial.failure.empty()) return;
  std::string inputs;
  for (const double input : tactic.kernels->cost_inputs(sizes)) inputs += fmt::format(" {}", input);
  if (inputs.empty()) return;
  log(monitor, LogLevel::Verbose, "cost inputs: {} {}{}", tactic.name, trial.microseconds, inputs);
}

/// The position of the winner.
size_t decide(const Task& task, const Bindings& sizes, std::span<const Candidate> candidates,
              std::vector<Trial> trials, const Monitor& monitor) {
  const std::string& step = task.step.name;
  const std::string extents = to_string(evaluate(task.extents, sizes));
  for (size_t i = 0; i < trials.size(); ++i) {
    const Tactic& tactic = *candidates[i].tactic;
    if (trials[i].failure.empty())
      log(monitor, LogLevel::Verbose, "{} ({}): {} takes {:.2f} us", step, extents, tactic.name,
          trials[i].microseconds);
    else
      log(monitor, is_library(tactic.family) ? LogLevel::Verbose : LogLevel::Warning,
          "{} ({}): {} is left out: {}", step, extents, tactic.name, trials[i].failure);
    log_cost_inputs(tactic, trials[i], sizes, monitor);
    if (is_library(tactic.family)) trials[i].microseconds *= kLibraryHandicap;
    if (tactic.family == Family::Matvec)
      trials[i].microseconds -=
          std::min(kMatvecHeadStart, kMostMatvecGain * trials[i].microseconds);
  }

  const DType operands = task.step.precision;
  const Verdict verdict =
      judge(trials, !is_half(operands) && !is_narrow(operands) && !allows_tf32(task.step));
  if (!verdict.winner && verdict.rejected.empty())
    fail<DeviceError>("no tactic for {} runs: {}", step, trials[0].failure);
  // If no two agree, the plainest is the likeliest to be right.
  const auto plainness = [&](size_t i) {
    return std::pair(candidates[i].tactic->family == Family::Plain, trials[i].microseconds);
  };
  const size_t winner =
      verdict.winner ? *verdict.winner : std::ranges::max(verdict.rejected, {}, plainness);
  for (const size_t i : verdict.rejected)
    if (i != winner)
      log(monitor, LogLevel::Warning, "{} ({}): {} is left out: no other tactic gives its result",
          step, extents, candidates[i].tactic->name);
  log(monitor, LogLevel::Verbose, "{} ({}): chose {}", step, extents,
      candidates[winner].tactic->name);
  return winner;
}

}  // namespace

Tuner::Tuner(const Context& context, const Hardware& hardware, Weights& weights,
             std::shared_ptr<Cache> cache)
    : context_(context),
      hardware_(hardware),
      weights_(weights),
      cache_(std::move(cache)),
      modules_(context, hardware.gpu, cache_),
      libraries_(context, cache_) {}

TunedTask& Tuner::enter(Task task) {
  std::unique_ptr<TunedTask>& tuned =
      tasks_[fmt::format("{} {}", task.signature, task.overflow_limit)];
  if (!tuned) tuned = std::make_unique<TunedTask>(std::move(task), hardware_.gpu, libraries_);
  return *tuned;
}

std::optional<Candidate> Tuner::recall(TunedTask& tuned, const Bindings& sizes) {
  if (std::optional<Candidate> latest = tuned.latest(sizes)) return latest;
  std::variant<Candidate, std::string> found = tuned.winner(sizes);
  auto* winner = std::get_if<Candidate>(&found);
  if (!winner || !modules_.find(*winner->work)) return std::nullopt;
  tuned.remember(*winner, sizes);
  return std::move(*winner);
}

std::optional<std::string> Tuner::cached_choice(const std::string& key) {
  if (!cache_) return std::nullopt;
  if (auto text = cache_->find(Cache::Kind::Tactic, key)) return text;
  // Trying the library again also repeats the warning, if it still does not load.
  for (const Family library : kLibraries) {
    auto text = cache_->find(Cache::Kind::Tactic, cache_key(key, library));
    if (text && libraries_.get(library) == nullptr) return text;
  }
  return std::nullopt;
}

std::variant<Candidate, std::string> Tuner::look_up(TunedTask& tuned, const Bindings& sizes,
                                                    const Monitor& monitor) {
  if (std::optional<Candidate> latest = tuned.latest(sizes)) return std::move(*latest);
  for (;;) {
    std::variant<Candidate, std::string> found = tuned.winner(sizes);
    const auto* key = std::get_if<std::string>(&found);
    if (!key) return found;
    if (!tuned.candidates.is_contested()) {
      const std::vector<Candidate> only = tuned.candidates.shortlist(sizes, 1);
      tuned.add_winner(
          *key, (only.empty() ? last_resort(tuned.candidates, sizes, monitor) : only[0]).tactic);
    } else if (const auto text = cached_choice(*key)) {
      tuned.add_winner(*key, tuned.candidates.find(*text));
    } else {
      return found;
    }
  }
}

std::vector<Candidate> Tuner::settle(std::span<TunedTask* const> tuned_tasks, const Bindings& sizes,
                                     const Monitor& monitor) {
  return settle(tuned_tasks, sizes, kMostCandidates, monitor);
}

std::vector<Candidate> Tuner::settle(std::span<TunedTask* const> tuned_tasks, const Bindings& sizes,
                                     int most_candidates, const Monitor& monitor) {
  std::unordered_map<TunedTask*, Candidate> winners;
  std::vector<TuningJob> jobs;
  for (TunedTask* tuned : tuned_tasks) {
    if (!winners.try_emplace(tuned).second) continue;
    std::variant<Candidate, std::string> found = look_up(*tuned, sizes, monitor);
    if (auto* key = std::get_if<std::string>(&found)) {
      jobs.push_back({tuned, std::move(*key)});
    } else {
      winners[tuned] = std::get<Candidate>(std::move(found));
    }
  }

  if (!jobs.empty()) {
    gather(jobs, sizes, most_candidates, monitor);
    time(jobs, sizes, monitor);
  }
  for (const TuningJob& job : jobs) {
    warn_of_last_resort(job.tuned->candidates.task(), *job.candidates.front().tactic, sizes,
                        monitor);
    const Candidate& winner = winners[job.tuned] = job.candidates.front();
    job.tuned->add_winner(job.key, winner.tactic);
    if (cache_)
      cache_->store(Cache::Kind::Tactic,
                    cache_key(job.key, job.tuned->candidates.missing_library()),
                    winner.tactic->text());
  }
  for (const std::string& failure : libraries_.take_failures())
    log(monitor, LogLevel::Warning, "{}; going on without it, which may be slower", failure);

  std::vector<Candidate> settled;
  std::vector<Work*> works;
  for (TunedTask* tuned : tuned_tasks)
    works.push_back(settled.emplace_back(winners[tuned]).work.get());
  modules_.load(works, monitor);
  for (TunedTask* tuned : tuned_tasks) {
    if (const auto won = winners.extract(tuned)) tuned->remember(won.mapped(), sizes);
  }
  return settled;
}

void Tuner::tune_ahead(std::span<TunedTask* const> tuned_tasks, std::span<const Bindings> points,
                       const Monitor& monitor) {
  std::unordered_map<TunedTask*, std::vector<TunedTask::Anchor>> anchors;
  for (const Bindings& sizes : points) {
    report_progress(monitor, "tuning across the profile", &sizes - points.data(),
                    std::ssize(points));
    std::vector<TunedTask*> due;
    for (TunedTask* tuned : tuned_tasks) {
      const Task& task = tuned->candidates.task();
      if (tuned->has_anchors() || task.is_empty(sizes)) continue;
      if (!anchors.contains(tuned) ||
          (task.bytes(sizes) <= kMostBytesTimedAhead &&
           task.operations.evaluate(sizes) <= kMostOperationsTimedAhead))
        due.push_back(tuned);
    }
    const std::vector<Candidate> winners = settle(due, sizes, kCandidatesAcrossProfile, monitor);
    for (size_t i = 0; i < due.size(); ++i) anchors[due[i]].push_back({sizes, winners[i].tactic});
  }
  for (TunedTask* tuned : tuned_tasks) {
    if (const auto won = anchors.extract(tuned)) tuned->set_anchors(won.mapped());
  }
}

void Tuner::gather(std::span<TuningJob> jobs, const Bindings& sizes, int most_candidates,
                   const Monitor& monitor) {
  std::unordered_set<std::string_view> products;
  for (const TuningJob& job : jobs) {
    const Task& task = job.tuned->candidates.task();
    if (epilogue_of(task.step) != nullptr) products.insert(task.structure);
  }
  const int count = std::max(static_cast<int>(products.size()), 1);
  const int share = (kCandidateBudget + count / 2) / count;
  const int limit = count < kManyProducts ? kMostCandidates : kMostCandidatesOfMany;
  const int most = std::min(most_candidates, std::clamp(share, kFewestCandidates, limit));
  for (TuningJob& job : jobs) job.candidates = shortlist(job.tuned->candidates, sizes, most);

  // Each library searches on one thread while the other threads compile.
  std::array<std::vector<std::vector<Candidate>>, kLibraries.size()> offers;
  std::vector<std::function<void()>> searches;
  for (size_t i = 0; i < kLibraries.size(); ++i)
    searches.emplace_back([&, i] {
      for (const TuningJob& job : jobs)
        offers[i].push_back(
            job.tuned->candidates.from_library(kLibraries[i], sizes, job.candidates));
    });
  compile(jobs, searches, monitor);

  for (size_t i = 0; i < jobs.size(); ++i) {
    std::vector<Candidate>& candidates = jobs[i].candidates;
    for (const auto& offered : offers)
      std::ranges::copy(offered[i], std::back_inserter(candidates));
    if (candidates.empty())
      candidates.push_back(last_resort(jobs[i].tuned->candidates, sizes, monitor));
  }
  compile(jobs, {}, monitor);
}

// Drops the candidates that do not compile, as long as one is left.
void Tuner::compile(std::span<TuningJob> jobs, std::span<const std::function<void()>> meanwhile,
                    const Monitor& monitor) {
  std::vector<Work*> works;
  for (const TuningJob& job : jobs)
    for (const Candidate& candidate : job.candidates) works.push_back(candidate.work.get());
  const std::vector<std::string> failures = modules_.try_load(works, meanwhile, monitor);
  auto failure = failures.begin();
  for (TuningJob& job : jobs) {
    std::vector<Candidate> compiled;
    for (Candidate& candidate : job.candidates) {
      if (failure->empty())
        compiled.push_back(std::move(candidate));
      else if (compiled.empty() && &candidate == &job.candidates.back())
        throw InternalError(*failure);
      else
        log(monitor, LogLevel::Warning, "{}: {} is left out: {}",
            job.tuned->candidates.task().step.name, candidate.tactic->name, *failure);
      ++failure;
    }
    job.candidates = std::move(compiled);
  }
}

// Leaves each job with its winner alone. The constants are placed only while timing, so that the
// forms which losers wanted do not stay.
void Tuner::time(std::span<TuningJob> jobs, const Bindings& sizes, const Monitor& monitor) {
  std::vector<TuningJob*> open;
  std::vector<Use> uses;
  for (TuningJob& job : jobs) {
    if (job.candidates.size() == 1) continue;
    open.push_back(&job);
    std::vector<const plan::Buffer*> buffers;
    for (const plan::Buffer& buffer : job.tuned->candidates.task().buffers)
      buffers.push_back(&buffer);
    for (const Candidate& candidate : job.candidates) uses.push_back({&candidate, buffers});
  }
  if (open.empty()) return;

  const std::vector<Placement> placements = place_constants(uses, weights_, monitor);
  std::span<const Placement> rest = placements;
  CandidateTimer timer(context_, hardware_);
  for (size_t i = 0; i < open.size(); ++i) {
    const Task& task = open[i]->tuned->candidates.task();
    std::vector<Candidate>& candidates = open[i]->candidates;
    std::vector<Trial> trials = timer.time(task, sizes, candidates, rest.first(candidates.size()));
    rest = rest.subspan(candidates.size());
    candidates = {candidates[decide(task, sizes, candidates, std::move(trials), monitor)]};
    report_progress(monitor, "timing tactics", static_cast<int64_t>(i + 1), std::ssize(open));
  }
}

}  // namespace plumb::backend::cuda
