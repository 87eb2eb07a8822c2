#include "backend/cuda/tuning/winners.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "backend/cuda/decoding/decoding.h"

namespace plumb::backend::cuda {
namespace {

std::optional<Candidate> bind_winner(const std::shared_ptr<const Tactic>& tactic,
                                     const Bindings& sizes) {
  std::optional<Work> work = tactic ? tactic->bind(sizes) : std::nullopt;
  if (!work) return std::nullopt;
  return Candidate{tactic, std::make_shared<Work>(std::move(*work))};
}

/// A tactic for larger sizes leaves part of a tile idle, but one for smaller sizes may be of a kind
/// that does not scale, so those count as further away.
int distance_to_anchor(std::span<const int> wanted, std::span<const int> anchor) {
  int distance = 0;
  for (size_t k = 0; k < wanted.size(); ++k)
    distance += std::max(2 * (anchor[k] - wanted[k]), 3 * (wanted[k] - anchor[k]));
  return distance;
}

}  // namespace

// A bucket's winner may be unable to run some of its sizes, such as unaligned ones. Those go on to
// a second winner, and so on. The list only grows, so the same sizes always end at the same tactic.
std::variant<Candidate, std::string> TunedTask::winner(const Bindings& sizes) {
  const Task& task = candidates.task();
  if (task.is_empty(sizes)) {
    const Tactic nothing{task.is_joined(sizes) ? decoding::kFollower : "empty"};
    return Candidate{std::make_shared<Tactic>(nothing), std::make_shared<Work>()};
  }
  if (std::optional<Candidate> borrowed = borrow(sizes)) return std::move(*borrowed);
  const std::string bucket = candidates.is_contested() ? task.bucket(sizes) : "";
  for (int place = 1;; ++place) {
    std::string key = fmt::format("{} {}#{}", task.signature, bucket, place);
    std::unique_lock lock(mutex_);
    const auto found = winners_.find(key);
    if (found == winners_.end()) return key;
    lock.unlock();
    if (std::optional<Candidate> candidate = bind_winner(found->second, sizes))
      return std::move(*candidate);
  }
}

void TunedTask::add_winner(const std::string& key, std::shared_ptr<const Tactic> tactic) {
  const std::scoped_lock lock(mutex_);
  winners_.emplace(key, std::move(tactic));
}

TunedTask::Levels TunedTask::levels_at(const Bindings& sizes) const {
  Levels levels;
  for (const Size& extent : candidates.task().extents) {
    if (extent.is_constant()) continue;
    const auto value = static_cast<uint64_t>(std::max<int64_t>(extent.evaluate(sizes), 1));
    levels.push_back(static_cast<int>(std::bit_width(value - 1)));
  }
  return levels;
}

std::optional<Candidate> TunedTask::borrow(const Bindings& sizes) {
  if (!has_anchors()) return std::nullopt;
  const Levels levels = levels_at(sizes);
  std::vector<std::pair<int, size_t>> nearest;
  nearest.reserve(anchors_.size());
  for (size_t k = 0; k < anchors_.size(); ++k)
    nearest.emplace_back(distance_to_anchor(levels, anchors_[k].first), k);
  std::ranges::sort(nearest);
  for (const auto& [distance, k] : nearest) {
    if (std::optional<Candidate> candidate = bind_winner(anchors_[k].second, sizes))
      return candidate;
  }
  return std::nullopt;
}

bool TunedTask::has_anchors() {
  const std::scoped_lock lock(mutex_);
  return !anchors_.empty();
}

void TunedTask::set_anchors(std::span<const Anchor> anchors) {
  const std::scoped_lock lock(mutex_);
  for (const Anchor& anchor : anchors) {
    std::pair entry(levels_at(anchor.sizes), anchor.tactic);
    if (std::ranges::count(anchors_, entry) == 0) anchors_.push_back(std::move(entry));
  }
  latest_ = {};
}

std::optional<Candidate> TunedTask::latest(const Bindings& sizes) {
  const std::scoped_lock lock(mutex_);
  const bool same = latest_.work && std::ranges::equal(latest_sizes_, candidates.task().symbols, {},
                                                       {}, [&](int id) { return sizes.at(id); });
  return same ? std::optional(latest_) : std::nullopt;
}

void TunedTask::remember(const Candidate& ready, const Bindings& sizes) {
  const std::scoped_lock lock(mutex_);
  latest_ = ready;
  latest_sizes_.clear();
  for (const int id : candidates.task().symbols) latest_sizes_.push_back(sizes.at(id));
}

}  // namespace plumb::backend::cuda
