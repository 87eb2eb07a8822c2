#include "plan/fusion/assemblies.h"

#include <algorithm>

#include "plan/coordinates.h"
#include "plan/fusion/fusion.h"

namespace plumb::plan {
namespace {

constexpr size_t kMostPlacesOfPart = 3;
/// Concats of Concats can have exponentially many parts.
constexpr size_t kMostAssembledParts = 256;
constexpr int64_t kHalvesToVector = 8;

int64_t channels_of(const ir::Value* image) { return image->dims()[1].constant(); }

bool collect_parts(const ir::Node& concat, const Fusion& fusion, const Precisions& precisions,
                   std::vector<const ir::Value*>& parts) {
  return std::ranges::all_of(concat.inputs, [&](const ir::Value* part) {
    const Size& channels = part->dims()[1];
    if (precisions.stored(*part) != precisions.stored(*concat.output()) ||
        !channels.is_constant() || channels == 0 || channels.constant() % kHalvesToVector != 0)
      return false;
    if (fusion.of(*part).assembled_by)
      return collect_parts(*part->producer, fusion, precisions, parts);
    parts.push_back(part);
    return fusion.is_member(*part) && parts.size() <= kMostAssembledParts;
  });
}

}  // namespace

std::vector<const ir::Value*> find_parts(const ir::Node& concat, const Fusion& fusion,
                                         const Layouts& layouts, const Precisions& precisions) {
  const ir::Value& whole = *concat.output();
  std::vector<const ir::Value*> parts;
  if (concat.as<ir::Concat>()->axis != 1 || whole.rank() < 3 || is_empty(whole.dims()) ||
      !is_half(precisions.stored(whole)) ||
      layouts.order(whole) != channels_last_order(whole.rank()) ||
      !collect_parts(concat, fusion, precisions, parts))
    return {};
  return parts;
}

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
