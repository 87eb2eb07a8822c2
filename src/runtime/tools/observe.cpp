#include "runtime/tools/observe.h"

#include <cstring>
#include <utility>

#include "core/fail.h"
#include "core/parallel.h"
#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"
#include "runtime/context/context_state.h"
#include "runtime/tools/inspect.h"

namespace plumb::runtime {
namespace {

/// The exposed tensor, row-major, out of a host copy of its buffer.
Tensor unpack(const Tensor& buffer, const plan::Exposure& exposure, const Bindings& sizes) {
  const Shape shape = evaluate(exposure.dims, sizes);
  if (element_count(shape) == 0) return {buffer.dtype(), shape};
  const Size address = exposure.address.with_symbols(sizes);
  if (address == plan::row_major_address(to_dims(shape)) &&
      element_count(shape) == buffer.count()) {
    return buffer.reshaped(shape);
  }
  const auto view = plan::as_view(exposure.buffer, address, to_dims(shape));
  const Shape strides = view ? evaluate(view->strides, sizes) : Shape{};

  Tensor tensor = Tensor::uninitialized(buffer.dtype(), shape);
  const size_t width = byte_size(buffer.dtype());
  const auto* from = static_cast<const char*>(buffer.data());
  auto* to = static_cast<char*>(tensor.data());
  parallel_for(tensor.count(), 1 << 14, [&](int64_t begin, int64_t end) {
    Shape index(shape.size());
    for (int64_t k = std::ssize(shape) - 1, rest = begin; k >= 0; rest /= shape[k--]) {
      index[k] = rest % shape[k];
    }
    for (int64_t position = begin; position < end; ++position) {
      int64_t offset = view ? view->offset.constant() : address.evaluate(sizes, index);
      for (size_t k = 0; k < strides.size(); ++k) offset += index[k] * strides[k];
      std::memcpy(to + position * width, from + offset * width, width);
      for (int64_t k = std::ssize(shape) - 1; k >= 0 && ++index[k] == shape[k]; --k) index[k] = 0;
    }
  });
  return tensor;
}

}  // namespace

Context create_context(const Engine& engine, Overflows overflows) {
  Context context = engine.create_context();
  if (overflows == Overflows::Ignored) context.state().ignore_overflows();
  return context;
}

bool overflows_on(const Engine& engine, const Tensors& inputs) {
  if (engine.state()->is_reference()) return false;
  ContextState context(*engine.state(), engine.state());
  context.lend_inputs(inputs);
  return !context.planned().attempt({}).overflowed.empty();
}

Tensors observe(const Engine& engine, const Tensors& inputs,
                const std::function<void(const Observation&)>& after_kernel, Overflows overflows) {
  if (engine.state()->is_reference()) {
    fail<UsageError>("the reference has no kernels to observe; choose another device");
  }
  Context owner = create_context(engine, overflows);
  ContextState& context = owner.state();
  context.lend_inputs(inputs);
  Execution& execution = context.planned().final_execution();
  const Variant& variant = execution.variant();
  const plan::Block& block = variant.program->main();
  const Bindings& sizes = execution.sizes();

  std::multimap<plan::Position, plan::Exposure> exposures;
  for (plan::Exposure& exposure : variant.program->exposures()) {
    exposures.emplace(exposure.after, std::move(exposure));
  }
  // A buffer is copied at once but unpacked after the run: a size that depends on data may be read
  // only after the kernel that wrote the tensor.
  struct Snapshot {
    KernelInfo kernel;
    std::vector<std::pair<const plan::Exposure*, Tensor>> buffers;
  };
  std::vector<Snapshot> snapshots;
  const auto report = [&](plan::Position position, KernelInfo kernel) {
    Snapshot& snapshot = snapshots.emplace_back(Snapshot{std::move(kernel)});
    const auto [first, last] = exposures.equal_range(position);
    for (auto entry = first; entry != last; ++entry) {
      const plan::BufferId id = entry->second.buffer;
      const plan::Buffer& buffer = block.buffers[id];
      snapshot.buffers.emplace_back(
          &entry->second,
          context.resources().download(
              {execution.addresses()[id], buffer.dtype, {buffer.count.evaluate(sizes)}}));
    }
  };

  std::vector<Interruption> interruptions;
  std::vector<KernelInfo> kernels;  // Of the segment that is running.
  for (int stage = 0; stage < std::ssize(block.stages); ++stage) {
    if (const auto* host = std::get_if<plan::HostStep>(&block.stages[stage])) {
      if (host->results.empty()) continue;
      interruptions.push_back({{stage, 0}, [&, stage, host] {
                                 report({stage, 0}, describe_host_step(variant, *host));
                               }});
      continue;
    }
    const auto* segment = &variant.segments.at(&std::get<plan::Segment>(block.stages[stage]));
    for (int step = 0; step < std::ssize(segment->segment->steps); ++step) {
      const auto action = [&, segment, stage, step] {
        if (step == 0) {
          const auto launch = segment->executable->bind(context.resources().queue(), sizes, {});
          kernels = describe_kernels(variant, *segment, sizes, launch.get());
        }
        report({stage, step}, kernels[step]);
      };
      interruptions.push_back({{stage, step}, action});
    }
  }
  context.planned().run_interrupted(interruptions);
  Tensors outputs = context.fetch_outputs();
  for (Snapshot& snapshot : snapshots) {
    Observation observation{.kernel = std::move(snapshot.kernel)};
    for (const auto& [exposure, raw] : std::exchange(snapshot.buffers, {})) {
      const Tensor tensor = unpack(raw, *exposure, sizes);
      for (const std::string& name : exposure->names) {
        if (!inputs.contains(name)) observation.stored[name] = tensor;
      }
    }
    after_kernel(observation);
  }
  return outputs;
}

}  // namespace plumb::runtime
