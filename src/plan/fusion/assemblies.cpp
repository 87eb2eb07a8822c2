#include "plan/fusion/assemblies.h"

#include <algorithm>

namespace plumb::plan {
namespace {

constexpr size_t kMostPlacesOfPart = 3;

int64_t channels_of(const ir::Value* image) { return image->dims()[1].constant(); }

}  // namespace

bool Assembler::lies_at(const ir::Value* part, const Place& place) const {
  const auto [first, last] = places_.equal_range(part->id);
  return std::any_of(first, last, [&](const auto& entry) {
    return entry.second.assembly == place.assembly && entry.second.start == place.start;
  });
}

bool Assembler::fits(const std::vector<const ir::Value*>& parts, Place place) const {
  const Assembly& assembly = assemblies_[place.assembly];
  for (const ir::Value* part : parts) {
    const int64_t end = place.start + channels_of(part);
    if (end > assembly.begin && place.start < assembly.end && !lies_at(part, place)) return false;
    place.start = end;
  }
  return true;
}

std::optional<Assembler::Place> Assembler::find_overlap(
    const std::vector<const ir::Value*>& parts) const {
  int64_t before = 0;
  for (const ir::Value* part : parts) {
    const auto [first, last] = places_.equal_range(part->id);
    for (auto known = first; known != last; ++known) {
      const Place place{known->second.assembly, known->second.start - before};
      if (fits(parts, place)) return place;
    }
    before += channels_of(part);
  }
  return std::nullopt;
}

bool Assembler::has_room(const std::vector<const ir::Value*>& parts) const {
  return std::ranges::all_of(parts, [&](const ir::Value* part) {
    return places_.count(part->id) + std::ranges::count(parts, part) <= kMostPlacesOfPart;
  });
}

void Assembler::add(const ir::Value& concat, const std::vector<const ir::Value*>& parts) {
  Place place = find_overlap(parts).value_or(Place{assemblies_.size(), 0});
  if (place.assembly == assemblies_.size()) assemblies_.emplace_back();
  Assembly& assembly = assemblies_[place.assembly];
  assembly.concats.push_back({&concat, place.start});
  assembly.begin = std::min(assembly.begin, place.start);
  for (const ir::Value* part : parts) {
    if (!lies_at(part, place)) {
      assembly.parts.push_back({part, place.start});
      places_.emplace(part->id, place);
    }
    place.start += channels_of(part);
  }
  assembly.end = std::max(assembly.end, place.start);
}

}  // namespace plumb::plan
