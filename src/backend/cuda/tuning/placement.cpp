#include "backend/cuda/tuning/placement.h"

#include <algorithm>
#include <utility>

namespace plumb::backend::cuda {

std::array<void*, 2> Placement::largest() const {
  if (weights.empty()) return {};
  const Weight& weight = **std::ranges::max_element(weights, {}, &Weight::bytes);
  return {weight.memory.get(), advance(weight.memory.get(), weight.bytes)};
}

std::vector<Placement> place_constants(std::span<const Use> uses, Weights& weights,
                                       const Monitor& monitor) {
  std::vector<Placement> placements(uses.size());
  std::vector<Weights::Request> requests;
  std::vector<std::pair<Placement*, void**>> destinations;
  for (size_t i = 0; i < uses.size(); ++i) {
    const auto& [candidate, buffers] = uses[i];
    Frame& frame = placements[i].frame;
    frame.buffers.resize(buffers.size());
    frame.packed.resize(candidate->tactic->packed.size());
    for (const Pointer& pointer : pointers_in(std::as_const(*candidate->work))) {
      if (pointer.space == Pointer::Space::Packed) {
        const PackedConstant& form = candidate->tactic->packed[pointer.index];
        requests.push_back({buffers[form.from], &form});
        destinations.emplace_back(&placements[i], &frame.packed[pointer.index]);
      } else if (pointer.space == Pointer::Space::Buffer &&
                 buffers[pointer.index]->role == plan::Buffer::Role::Constant) {
        requests.push_back({buffers[pointer.index]});
        destinations.emplace_back(&placements[i], &frame.buffers[pointer.index]);
      }
    }
  }

  const auto placed = weights.place(requests, monitor);
  for (size_t i = 0; i < placed.size(); ++i) {
    destinations[i].first->weights.push_back(placed[i]);
    *destinations[i].second = placed[i]->memory.get();
  }
  return placements;
}

}  // namespace plumb::backend::cuda
