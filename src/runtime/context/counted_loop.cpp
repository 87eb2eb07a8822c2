// The part of Execution that runs a loop whose trip count and shapes are known on entry. Nothing in
// it waits for the device or comes from the host, so a GPU can replay all its trips as one graph.

#include <algorithm>

#include "runtime/context/execution.h"

namespace plumb::runtime {
namespace {

constexpr int64_t kFewestCountedTrips = 4;
/// Over all trips. A graph takes about 10 us and a few kB for each.
constexpr int64_t kMostRecordedSteps = int64_t{1} << 15;
/// The trips' numbers lie this many elements apart, so that each is a buffer.
constexpr int64_t kTripStride = backend::kBufferAlignment / sizeof(int64_t);

void* element_at(void* start, int64_t index, size_t bytes) {
  return static_cast<std::byte*>(start) + index * bytes;
}

const plan::Segment* only_segment(const plan::Block& block) {
  return block.stages.size() == 1 ? std::get_if<plan::Segment>(block.stages.data()) : nullptr;
}

}  // namespace

bool Execution::run_counted_loop(Frame& frame, const plan::HostStep& step, const ir::Loop& op) {
  const plan::Block& region = step.regions[0];
  const plan::Segment* segment = only_segment(region);
  if (!segment || !op.trips || op.conditional) return false;
  Frame& body = frame_of(region);
  CountedLoop& loop = body.counted;
  const std::vector<int64_t> last_key = std::exchange(loop.key, {});
  std::function<bool()> replay = std::exchange(loop.replay, nullptr);
  std::ranges::fill(body.destinations, Destination{});

  const int64_t trips = op.trips->evaluate(sizes_);
  const std::vector<DeviceTensor> operands = tensors(frame, step.operands);
  for (size_t k = 0; k < operands.size(); ++k) receive(region.parameters[k + 1], operands[k].shape);
  const std::vector<DeviceTensor> each = tensors(body, region.results);
  const auto carried = std::span(operands).first(op.carried);
  if (trips < kFewestCountedTrips || trips > kMostRecordedSteps / std::ssize(segment->steps) ||
      !std::ranges::equal(carried, std::span(each).first(op.carried), {}, &DeviceTensor::shape,
                          &DeviceTensor::shape))
    return false;

  place_counted_loop(frame, step, each, op.carried, trips);
  const auto queue_trips = [&] { queue_counted_trips(frame, step, each, op.carried, trips); };
  std::vector<int64_t> key = counted_loop_key(frame, step, trips);
  if (key != last_key || profile_) {
    replay = nullptr;
  } else if (!replay) {
    replay = resources_.queue().record(queue_trips);
  }
  if (!replay || !replay()) queue_trips();
  loop.key = std::move(key);
  loop.replay = std::move(replay);
  return true;
}

void Execution::place_counted_loop(Frame& frame, const plan::HostStep& step,
                                   std::span<const DeviceTensor> each, size_t carried,
                                   int64_t trips) {
  Frame& body = frame_of(step.regions[0]);
  for (size_t k = 0; k < each.size(); ++k) {
    Shape shape = each[k].shape;
    if (step.results[k].dims.size() > shape.size()) shape.insert(shape.begin(), 1);
    if (k >= carried) shape[0] *= trips;
    receive(step.results[k], shape);
    place(frame, step.results[k].buffer, byte_count({nullptr, each[k].dtype, shape}));
    place(body, body.block->results[k].buffer, byte_count(each[k]));
  }
  CountedLoop& loop = body.counted;
  if (trips <= loop.numbered) return;
  std::vector<int64_t> numbers(trips * kTripStride);
  for (int64_t trip = 0; trip < trips; ++trip) numbers[trip * kTripStride] = trip;
  const size_t bytes = numbers.size() * sizeof(int64_t);
  loop.numbered = 0;
  resources_.queue().upload(resources_.reserve(loop.numbers, bytes), numbers.data(), bytes);
  loop.numbered = trips;
}

/// The sizes and the addresses that the trips' work holds.
std::vector<int64_t> Execution::counted_loop_key(const Frame& frame, const plan::HostStep& step,
                                                 int64_t trips) {
  const Frame& body = frame_of(step.regions[0]);
  std::vector<int64_t> key{trips};
  const auto add = [&](const void* address) { key.push_back(reinterpret_cast<intptr_t>(address)); };
  for (const int id : variant_->segments.at(only_segment(*body.block)).symbols)
    key.push_back(sizes_[id]);
  for (const auto* ports : {&step.operands, &step.results})
    for (const plan::Port& port : *ports) add(frame.addresses[port.buffer]);
  for (const Allocation& allocation : body.owned) add(allocation.data());
  add(body.counted.numbers.data());
  add(resources_.reserve_arena(0));
  return key;
}

// A carried value goes to and fro between the body's memory and the loop's result, and ends in the
// latter. An item is written straight into its stack, if that keeps it aligned.
void Execution::queue_counted_trips(const Frame& frame, const plan::HostStep& step,
                                    std::span<const DeviceTensor> each, size_t carried,
                                    int64_t trips) {
  const plan::Block& region = step.regions[0];
  Frame& body = frame_of(region);
  const auto parameter = [&](size_t k) -> void*& {
    return body.addresses[region.parameters[k].buffer];
  };
  const auto place_of = [&](size_t k, int64_t trip) {
    void* result = frame.addresses[step.results[k].buffer];
    if (k >= carried) return element_at(result, trip, byte_count(each[k]));
    return (trips - trip) % 2 == 1 ? result : body.owned[region.results[k].buffer].data();
  };
  const auto is_direct = [&](size_t k) {
    return k < carried || byte_count(each[k]) % backend::kBufferAlignment == 0;
  };
  for (size_t k = 0; k < step.operands.size(); ++k)
    parameter(k + 1) = frame.addresses[step.operands[k].buffer];
  for (int64_t trip = 0; trip < trips; ++trip) {
    parameter(0) = element_at(body.counted.numbers.data(), trip, backend::kBufferAlignment);
    for (size_t k = 0; k < each.size(); ++k) {
      if (is_direct(k))
        body.destinations[region.results[k].buffer] = {place_of(k, trip), byte_count(each[k])};
    }
    run_block(body, {});
    for (size_t k = 0; k < each.size(); ++k) {
      if (k < carried) parameter(k + 1) = place_of(k, trip);
      if (is_direct(k)) continue;
      resources_.queue().copy(place_of(k, trip), body.addresses[region.results[k].buffer],
                              byte_count(each[k]));
    }
  }
}

}  // namespace plumb::runtime
