#include "backend/cuda/device/profile.h"

#include <algorithm>

// An event between two kernels costs more than a small kernel does, and ends the overlap of their
// launches. So a step's time is the difference between two spans that start some steps before it,
// one ending just ahead of it and one just behind. Spans that are a period apart share a graph.
namespace plumb::backend::cuda {
namespace {

constexpr int kLead = 4;
constexpr int kPeriod = 2 * kLead;
constexpr int kWarmRuns = 2;
constexpr int kTimedRuns = 9;

struct Timeline {
  const Context& context;
  const Gpu& gpu;
  std::span<const BoundStep> steps;
  CUstream stream;

  /// The median time of steps [start, start + length), for start = phase, phase + kPeriod, ...
  std::vector<double> spans(int phase, int length) const {
    Graph graph(context, gpu);
    Graph::Nodes ends;
    std::vector<Owned<CUevent>> events;
    const auto add_event = [&] {
      events.push_back(context.create_event());
      ends = graph.add_event(events.back(), ends);
    };
    int start = phase;
    for (int i = 0; i <= std::ssize(steps); ++i) {
      if (length > 0 && i == start + length) add_event(), start += kPeriod;
      if (i == start) add_event();
      if (length == 0 && i == start) add_event(), start += kPeriod;
      if (i < std::ssize(steps)) ends = graph.add(*steps[i].work, steps[i].frame, ends).ends;
    }

    std::vector<std::vector<double>> samples(events.size() / 2);
    for (int run = 0; run < kWarmRuns + kTimedRuns && !samples.empty(); ++run) {
      graph.launch(stream);
      if (run < kWarmRuns) continue;
      synchronize(stream);
      for (size_t span = 0; span < samples.size(); ++span)
        samples[span].push_back(milliseconds_between(events[2 * span], events[2 * span + 1]));
    }
    std::vector<double> medians;
    for (std::vector<double>& times : samples) {
      std::ranges::sort(times);
      medians.push_back(times[times.size() / 2]);
    }
    return medians;
  }
};

}  // namespace

std::vector<double> time_steps(const Context& context, const Gpu& gpu,
                               std::span<const BoundStep> steps, CUstream stream) {
  const Timeline timeline{context, gpu, steps, stream};
  std::vector<double> times(steps.size());
  for (const int phase : {0, kLead}) {
    const int shortest = phase == 0 ? 0 : kLead;
    std::vector<double> shorter = timeline.spans(phase, shortest);
    for (int length = shortest + 1; length <= kPeriod; ++length) {
      const std::vector<double> longer = timeline.spans(phase, length);
      // Only the first steps have no lead.
      const size_t usable = length > kLead ? longer.size() : std::min<size_t>(longer.size(), 1);
      for (size_t span = 0; span < usable; ++span)
        times[phase + span * kPeriod + length - 1] = std::max(0.0, longer[span] - shorter[span]);
      shorter = longer;
    }
  }
  return times;
}

}  // namespace plumb::backend::cuda
