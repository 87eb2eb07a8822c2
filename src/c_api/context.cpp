#include "c_api/handles.h"
#include "runtime/context/context_state.h"

struct PlumbContext {
  explicit PlumbContext(const PlumbEngine* handle)
      : engine(plumb::c_api::given(handle, "engine")->described),
        reserved(engine->inputs.size()),
        output_shapes(engine->outputs.size()),
        context(engine->engine.create_context()) {}

  const std::string& input(size_t index) const { return engine->inputs.at(index).name; }
  const std::string& output(size_t index) const { return engine->outputs.at(index).name; }
  plumb::runtime::ContextResources& resources() { return context.state().resources(); }

  std::shared_ptr<const plumb::c_api::DescribedEngine> engine;
  std::vector<plumb::runtime::Allocation> reserved;
  // What the latest PlumbTensors point into.
  std::vector<plumb::Shape> output_shapes;
  plumb::Tensor state;

  double deadline = 0;
  std::function<bool()> cancelled;
  plumb::Context context;  ///< Last, so that it finishes its work before `reserved` is freed.
};

namespace plumb::c_api {
namespace {

template <class Body>
PlumbStatus with_context(PlumbContext* context, const Body& body) {
  return guarded([&] { body(*given(context, "context")); });
}

PlumbStatus run_cancellable(PlumbContext* context, void (Context::*run)()) {
  return with_context(context, [&](PlumbContext& c) {
    const Cancellation cancellation(c.deadline, c.cancelled);
    (c.context.*run)();
  });
}

void* reserve_input(PlumbContext& c, size_t index, const Shape& shape) {
  const TensorInfo& info = c.engine->inputs.at(index);
  DeviceTensor tensor{nullptr, info.dtype, shape};
  // Without memory first: that refuses a bad shape, and lets go of memory that may be replaced.
  c.context.bind_input(info.name, tensor);
  tensor.data = c.resources().reserve(c.reserved[index], runtime::byte_count(tensor));
  c.context.bind_input(info.name, tensor);
  return tensor.data;
}

void queue_copy(backend::Queue& queue, void* to, const void* from, size_t size,
                PlumbCopyKind kind) {
  if (size == 0) return;
  given(to, "to");
  given(from, "from");
  if (kind == PLUMB_HOST_TO_DEVICE) {
    queue.upload(to, from, size);
  } else if (kind == PLUMB_DEVICE_TO_HOST) {
    queue.download(to, from, size);
  } else if (kind == PLUMB_DEVICE_TO_DEVICE) {
    queue.copy(to, from, size);
  } else {
    fail<UsageError>("{} is not a kind of copy, such as PLUMB_HOST_TO_DEVICE", kind);
  }
  queue.end_call();
}

}  // namespace
}  // namespace plumb::c_api

using namespace plumb::c_api;

PlumbStatus plumb_context_create(const PlumbEngine* engine, PlumbContext** context) {
  return create(context, [&] { return PlumbContext(engine); });
}

void plumb_context_destroy(PlumbContext* context) { delete context; }

// ---- Settings

PlumbStatus plumb_context_set_stream(PlumbContext* context, void* stream) {
  return with_context(context, [&](PlumbContext& c) { c.context.set_stream(stream); });
}

PlumbStatus plumb_context_set_seed(PlumbContext* context, uint64_t seed) {
  return with_context(context, [&](PlumbContext& c) { c.context.set_seed(seed); });
}

PlumbStatus plumb_context_set_deadline(PlumbContext* context, double seconds) {
  return with_context(context, [&](PlumbContext& c) {
    if (!(seconds >= 0))
      plumb::fail<plumb::UsageError>("a deadline is 0 or more seconds away, not {}", seconds);
    c.deadline = seconds;
  });
}

PlumbStatus plumb_context_set_cancel(PlumbContext* context, PlumbCancelFunction cancel,
                                     void* user) {
  return with_context(context,
                      [&](PlumbContext& c) { c.cancelled = condition_from(cancel, user); });
}

// ---- Binding

PlumbStatus plumb_context_set_input(PlumbContext* context, size_t index,
                                    const PlumbTensor* tensor) {
  return with_context(context, [&](PlumbContext& c) {
    c.context.set_input(c.input(index), host_tensor_from(tensor));
  });
}

PlumbStatus plumb_context_bind_input(PlumbContext* context, size_t index,
                                     const PlumbTensor* tensor) {
  return with_context(context, [&](PlumbContext& c) {
    c.context.bind_input(c.input(index), device_tensor_from(tensor));
  });
}

PlumbStatus plumb_context_reserve_input(PlumbContext* context, size_t index, int32_t rank,
                                        const int64_t* shape, void** data) {
  return with_context(context, [&](PlumbContext& c) {
    given(data, "data");
    *data = reserve_input(c, index, shape_from(rank, shape));
  });
}

PlumbStatus plumb_context_use_default_inputs(PlumbContext* context) {
  return with_context(context, [&](PlumbContext& c) { c.context.use_default_inputs(); });
}

PlumbStatus plumb_context_bind_output(PlumbContext* context, size_t index, void* data,
                                      size_t capacity) {
  return with_context(
      context, [&](PlumbContext& c) { c.context.bind_output(c.output(index), data, capacity); });
}

PlumbStatus plumb_context_output_shape(PlumbContext* context, size_t index, PlumbTensor* tensor) {
  return with_context(context, [&](PlumbContext& c) {
    const plumb::TensorInfo& info = c.engine->outputs.at(index);
    const Cancellation cancellation(c.deadline, c.cancelled);  // It may compile a variant.
    c.output_shapes[index] = c.context.output_shape(info.name);
    *given(tensor, "tensor") = view_of(nullptr, info.dtype, c.output_shapes[index]);
  });
}

// ---- Running

PlumbStatus plumb_context_execute(PlumbContext* context) {
  return run_cancellable(context, &plumb::Context::execute);
}

PlumbStatus plumb_context_enqueue(PlumbContext* context) {
  return run_cancellable(context, &plumb::Context::enqueue);
}

PlumbStatus plumb_context_synchronize(PlumbContext* context) {
  return with_context(context, [&](PlumbContext& c) { c.context.synchronize(); });
}

PlumbStatus plumb_context_output(PlumbContext* context, size_t index, PlumbTensor* tensor) {
  return with_context(context, [&](PlumbContext& c) {
    plumb::DeviceTensor output = c.context.output(c.output(index));
    c.output_shapes[index] = std::move(output.shape);
    *given(tensor, "tensor") = view_of(output.data, output.dtype, c.output_shapes[index]);
  });
}

PlumbStatus plumb_context_fetch_output(PlumbContext* context, size_t index, void* data,
                                       size_t capacity) {
  return with_context(context, [&](PlumbContext& c) {
    const plumb::DeviceTensor output = c.context.output(c.output(index));
    const size_t size = plumb::runtime::byte_count(output);
    if (size > capacity) {
      plumb::fail<plumb::UsageError>("output '{}' has {} bytes, but the memory for it has {}",
                                     c.output(index), size, capacity);
    }
    queue_copy(c.resources().queue(), data, output.data, size, PLUMB_DEVICE_TO_HOST);
    c.context.synchronize();
  });
}

PlumbStatus plumb_context_copy(PlumbContext* context, void* to, const void* from, size_t size,
                               PlumbCopyKind kind) {
  return with_context(
      context, [&](PlumbContext& c) { queue_copy(c.resources().queue(), to, from, size, kind); });
}

PlumbStatus plumb_context_overflow_counts(const PlumbContext* context, int64_t* detected,
                                          int64_t* recovered) {
  return guarded([&] {
    const plumb::OverflowCounts counts = given(context, "context")->context.overflow_counts();
    *given(detected, "detected") = counts.detected;
    *given(recovered, "recovered") = counts.recovered;
  });
}

// ---- State

PlumbStatus plumb_context_reset_state(PlumbContext* context) {
  return with_context(context, [&](PlumbContext& c) { c.context.reset_state(); });
}

PlumbStatus plumb_context_read_state(PlumbContext* context, size_t input, PlumbTensor* tensor) {
  return with_context(context, [&](PlumbContext& c) {
    c.state = c.context.read_state(c.input(input));
    *given(tensor, "tensor") = view_of(c.state.data(), c.state.dtype(), c.state.shape());
  });
}

PlumbStatus plumb_context_set_state(PlumbContext* context, size_t input,
                                    const PlumbTensor* tensor) {
  return with_context(context, [&](PlumbContext& c) {
    c.context.set_state(c.input(input), host_tensor_from(tensor));
  });
}

PlumbStatus plumb_context_reorder_state(PlumbContext* context, const int64_t* rows, size_t count,
                                        int32_t axis) {
  return with_context(context, [&](PlumbContext& c) {
    c.context.reorder_state({given(rows, "rows"), count}, axis);
  });
}
