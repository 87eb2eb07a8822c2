#include "runtime/context/execution.h"

#include <algorithm>

#include "core/fail.h"
#include "plumb/cancel.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {
namespace {

void perform(const Interruption& interruption) {
  if (interruption.action) return interruption.action();
  const backend::SideLaunch side_launch = interruption.side_launch();
  side_launch.launch->run(side_launch.addresses, 0, side_launch.steps);
}

}  // namespace

void Destination::check(const std::string& output, size_t bytes) const {
  if (bytes <= capacity) return;
  fail<InputError>("output '{}' needs {} bytes, but the memory bound to it has {}", output, bytes,
                   capacity);
}

Execution::Frame::Frame(const plan::Block& block)
    : block(&block),
      addresses(block.buffers.size()),
      owned(block.buffers.size()),
      destinations(block.buffers.size()),
      bound(block.stages.size()) {}

Execution::Execution(std::shared_ptr<const Variant> variant, const model::Graph& source,
                     ContextResources& resources)
    : variant_(std::move(variant)),
      source_(source),
      resources_(resources),
      overflows_(variant_->watched, resources.device()),
      main_(variant_->program->main()) {}

void Execution::run(std::span<void* const> inputs, std::span<const Destination> destinations,
                    std::span<const Interruption> interruptions) {
  const plan::Block& block = *main_.block;
  for (size_t k = 0; k < inputs.size(); ++k)
    main_.addresses[block.parameters[k].buffer] = inputs[k];
  for (size_t k = 0; k < destinations.size(); ++k) {
    main_.destinations[block.results[k].buffer] = destinations[k];
  }
  run_block(main_, interruptions);
}

bool Execution::owns(const void* data, size_t bytes) const {
  return std::ranges::any_of(main_.block->results, [&](const plan::Port& port) {
    return main_.owned[port.buffer].overlaps(data, bytes);
  });
}

void Execution::run_block(Frame& frame, std::span<const Interruption> interruptions) {
  CancelWhen::poll();  // A loop comes here in every iteration.
  for (int stage = 0; stage < std::ssize(frame.block->stages); ++stage) {
    const auto later = std::ranges::find_if(
        interruptions, [&](const Interruption& i) { return i.after.stage != stage; });
    const auto here = interruptions.first(later - interruptions.begin());
    interruptions = interruptions.subspan(here.size());
    if (const auto* host = std::get_if<plan::HostStep>(&frame.block->stages[stage])) {
      run_host_step(frame, *host);
      for (const Interruption& interruption : here) perform(interruption);
    } else {
      run_segment(frame, stage, here);
    }
  }
}

void Execution::run_segment(Frame& frame, int stage, std::span<const Interruption> interruptions) {
  const auto& segment = std::get<plan::Segment>(frame.block->stages[stage]);
  const CompiledSegment& compiled = variant_->segments.at(&segment);
  BoundSegment& bound = frame.bound[stage].at(compiled, sizes_, resources_);
  for (const auto& [buffer, bytes] : bound.kept) place(frame, buffer, bytes);
  auto* arena = static_cast<std::byte*>(
      resources_.reserve_arena(bound.arena.bytes + bound.launch->workspace_bytes()));
  for (const plan::Arena::Slot& slot : bound.arena.slots)
    frame.addresses[slot.buffer] = arena + slot.offset;

  const backend::Addresses addresses{frame.addresses, arena + bound.arena.bytes, overflows_.data(),
                                     bound.capacities};
  const int steps = static_cast<int>(segment.steps.size());
  if (!interruptions.empty() && interruptions.front().side_launch) {
    side_launches_.clear();
    for (const Interruption& interruption : interruptions)
      side_launches_.push_back(interruption.side_launch());
    bound.launch->run_with(addresses, steps, side_launches_);
  } else {
    int done = 0;
    const auto run_until = [&](int end) {
      if (end > done) bound.launch->run(addresses, done, end);
      done = end;
    };
    for (const Interruption& interruption : interruptions) {
      run_until(interruption.after.step + 1);
      interruption.action();
    }
    run_until(steps);
  }

  if (profile_) {
    const std::vector<double> times = bound.launch->profile(addresses);
    for (size_t k = 0; k < times.size(); ++k) (*profile_)[&segment.steps[k]] += times[k];
  }
  const bool is_last = &frame == &main_ && stage + 1 == std::ssize(frame.block->stages);
  if (!is_last || !interruptions.empty() || resources_.device().is_host()) return;
  // While the device works, the host gets ready for a decoder's next token.
  const std::optional<Bindings> next = frame.bound[stage].forecast(compiled, sizes_);
  if (next && accepts_sizes(variant_->signature, *next) &&
      frame.bound[stage].anticipate(compiled, *next)) {
    bound.launch->expect(addresses);
  }
}

void* Execution::place(Frame& frame, plan::BufferId buffer, size_t bytes, size_t keep) {
  const Destination& destination = frame.destinations[buffer];
  if (!destination.data) {
    return frame.addresses[buffer] = resources_.reserve(frame.owned[buffer], bytes, keep);
  }
  if (bytes > destination.capacity) {
    const auto& results = frame.block->results;
    const auto index = std::ranges::find(results, buffer, &plan::Port::buffer) - results.begin();
    destination.check(source_.outputs[index].name, bytes);
  }
  return frame.addresses[buffer] = destination.data;
}

DeviceTensor Execution::tensor(const Frame& frame, const plan::Port& port) const {
  return {frame.addresses[port.buffer], frame.block->buffers[port.buffer].dtype,
          evaluate(port.dims, sizes_)};
}

}  // namespace plumb::runtime
