#include "triton/instance.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>

namespace plumb::triton {
namespace {

/// So that no two instances, nor a model and its reload, make the same random draws.
std::atomic<uint64_t> next_seed = 0;

uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

const PlumbEngine* engine_of(api::Instance* instance, ServedModel& model) {
  api::InstanceKind kind{};
  int32_t gpu = 0;
  check(api::TRITONBACKEND_ModelInstanceKind(instance, &kind));
  check(api::TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu));
  return model.engine_for(kind, gpu);
}

int64_t total_rows(std::span<Request* const> batch) {
  int64_t rows = 0;
  for (const Request* request : batch) rows += request->rows();
  return rows;
}

/// For an engine on the CPU, which has no CUDA of its own, beside a client or a model on a GPU.
void copy_with_servers_cuda(const Buffer& to, const Buffer& from) {
  if (!api::cudaMemcpy) refuse("a CPU instance cannot reach GPU memory in this build of Triton");
  int error = api::cudaMemcpy(to.data, from.data, from.size, api::kCudaMemcpyDefault);
  if (error == 0) error = api::cudaStreamSynchronize(nullptr);  // An upload may return early.
  if (error != 0)
    throw Failure(api::ErrorCode::Internal, fmt::format("CUDA error {} in a copy", error));
}

}  // namespace

Instance::Instance(api::Instance* instance, ServedModel& model)
    : instance_(instance),
      is_batched_(model.is_batched()),
      engine_(engine_of(instance, model)),
      gpu_(plumb_engine_gpu(engine_)),
      signature_(engine_) {
  PlumbContext* created = nullptr;
  check(plumb_context_create(engine_, &created));
  context_.reset(created);
  check(plumb_context_set_seed(created, next_seed++));
  check(plumb_context_set_deadline(created, model.deadline()));
  const PlumbCancelFunction nobody_waits = [](void* batch) -> int {
    return std::ranges::all_of(*static_cast<Batch*>(batch), &Request::is_cancelled);
  };
  check(plumb_context_set_cancel(created, nobody_waits, &running_));
}

void Instance::execute(std::span<api::Request*> requests) {
  std::deque<Request> all;
  for (api::Request* request : requests) all.emplace_back(instance_, request);

  // Triton mixes shapes in one call if the configuration allows ragged batches.
  std::vector<std::vector<Request*>> batches;
  for (Request& request : all) {
    try {
      request.read(engine_, signature_, gpu_);
    } catch (const std::exception& error) {
      request.fail(error);
      continue;
    }
    const auto joined = std::ranges::find_if(
        batches, [&](const auto& batch) { return is_batched_ && request.can_join(*batch[0]); });
    (joined == batches.end() ? batches.emplace_back() : *joined).push_back(&request);
  }
  for (const std::vector<Request*>& batch : batches) answer(batch);
}

/// A run that fails does not say whose values were at fault, so each half is tried by itself.
void Instance::answer(Batch batch) {
  Timing timing{.start = now_ns()};
  try {
    compute(batch, timing);
  } catch (const std::exception& error) {
    plumb_context_synchronize(context());  // Queued copies may still read the requests.
    if (batch.size() == 1) return batch[0]->fail(error);
    answer(batch.first(batch.size() / 2));
    return answer(batch.subspan(batch.size() / 2));
  }
  respond(batch, timing);
}

void Instance::compute(Batch batch, Timing& timing) {
  running_ = batch;
  check(plumb_context_use_default_inputs(context()));
  for (size_t k = 0; k < signature_.inputs.size(); ++k) {
    if (batch[0]->inputs[k]) set_input(batch, k);
  }
  for (size_t k = 0; k < signature_.outputs.size(); ++k)
    check(plumb_context_bind_output(context(), k, nullptr, 0));
  if (batch.size() == 1) bind_outputs(*batch[0]);

  timing.compute_start = now_ns();
  check(plumb_context_execute(context()));
  timing.compute_end = now_ns();
  if (batch.size() > 1) require_rows(batch);
}

void Instance::respond(Batch batch, Timing& timing) {
  const int64_t rows = is_batched_ ? total_rows(batch) : 1;
  int64_t first_row = 0;
  for (Request* request : batch) {
    try {
      copy_outputs(*request, batch.size() > 1 ? std::optional(first_row) : std::nullopt);
    } catch (const std::exception& error) {
      plumb_context_synchronize(context());  // Queued copies may still write to its response.
      request->fail(error);
    }
    if (is_batched_) first_row += request->rows();
  }
  check(plumb_context_synchronize(context()));
  timing.end = now_ns();
  log_if_failed(api::TRITONBACKEND_ModelInstanceReportBatchStatistics(
      instance_, rows, timing.start, timing.compute_start, timing.compute_end, timing.end));
  for (Request* request : batch) {
    if (!request->is_answered()) request->succeed(timing);
  }
}

// ---- Inputs

void Instance::set_input(Batch batch, size_t index) {
  Dims shape = batch[0]->inputs[index]->shape;
  if (batch.size() > 1) shape[0] = total_rows(batch);
  const auto rank = static_cast<int32_t>(shape.size());
  std::vector<Buffer> pieces;
  for (const Request* request : batch) {
    const std::vector<Buffer>& own = request->inputs[index]->pieces;
    pieces.insert(pieces.end(), own.begin(), own.end());
  }
  if (pieces.size() == 1 && pieces[0].gpu == gpu_) {
    const PlumbTensor in_place{pieces[0].data, signature_.inputs[index].dtype, rank, shape.data()};
    return check(plumb_context_bind_input(context(), index, &in_place));
  }
  void* data = nullptr;
  check(plumb_context_reserve_input(context(), index, rank, shape.data(), &data));
  gather(pieces, static_cast<std::byte*>(data));
}

void Instance::gather(const std::vector<Buffer>& pieces, std::byte* to) {
  // Each upload has a cost of its own, so small pieces go to a GPU as one.
  constexpr size_t kSmallPiece = size_t{64} << 10;
  const auto is_small_on_host = [](const Buffer& p) { return p.gpu < 0 && p.size <= kSmallPiece; };
  if (gpu_ >= 0 && pieces.size() > 1 && std::ranges::all_of(pieces, is_small_on_host)) {
    staging_.clear();
    for (const Buffer& piece : pieces) {
      const auto* first = static_cast<const std::byte*>(piece.data);
      staging_.insert(staging_.end(), first, first + piece.size);
    }
    return copy({to, staging_.size(), gpu_}, {staging_.data(), staging_.size()});
  }
  for (const Buffer& piece : pieces) {
    copy({to, piece.size, gpu_}, piece);
    to += piece.size;
  }
}

// ---- Outputs

/// Has the engine write straight into the response, where the sizes are known before the run.
void Instance::bind_outputs(Request& request) {
  for (RequestOutput& output : request.outputs) {
    const PlumbTensorInfo& info = signature_.outputs[output.index];
    if ((info.flags & PLUMB_TENSOR_STATE) != 0) continue;
    PlumbTensor expected;
    check(plumb_context_output_shape(context(), output.index, &expected));
    const Dims shape(expected.shape, expected.shape + expected.rank);
    if (std::ranges::count(shape, -1) > 0) continue;
    request.allocate(output, info, shape, gpu_);
    const Buffer& buffer = *output.buffer;
    if (buffer.gpu == gpu_ && buffer.size > 0)
      check(plumb_context_bind_output(context(), output.index, buffer.data, buffer.size));
  }
}

void Instance::require_rows(Batch batch) {
  const int64_t rows = total_rows(batch);
  for (const Request* request : batch) {
    for (const RequestOutput& output : request->outputs) {
      PlumbTensor result;
      check(plumb_context_output(context(), output.index, &result));
      if (result.rank == 0 || result.shape[0] != rows)
        refuse("'{}' lacks a row for each of the batch's", signature_.outputs[output.index].name);
    }
  }
}

/// The request's rows from `first_row` on, or all of each output if it ran alone.
void Instance::copy_outputs(Request& request, std::optional<int64_t> first_row) {
  for (RequestOutput& output : request.outputs) {
    const PlumbTensorInfo& info = signature_.outputs[output.index];
    PlumbTensor result;
    check(plumb_context_output(context(), output.index, &result));
    Dims shape(result.shape, result.shape + result.rank);
    auto* data = static_cast<std::byte*>(const_cast<void*>(result.data));
    if (first_row) {
      shape[0] = *first_row;
      data += byte_count(result.dtype, shape);
      shape[0] = request.rows();
    }
    if (!output.buffer) request.allocate(output, info, shape, gpu_);
    if (shape != output.shape || result.dtype != info.dtype) {
      throw Failure(
          api::ErrorCode::Internal,
          fmt::format("'{}' did not get the type and shape that were foreseen", info.name));
    }
    if (output.buffer->data != data) copy(*output.buffer, {data, output.buffer->size, gpu_});
  }
}

void Instance::copy(const Buffer& to, const Buffer& from) {
  if (from.size == 0) return;
  if (to.gpu < 0 && from.gpu < 0) {
    std::memcpy(to.data, from.data, from.size);
  } else if (gpu_ < 0) {
    copy_with_servers_cuda(to, from);
  } else {
    const PlumbCopyKind kind = from.gpu < 0 ? PLUMB_HOST_TO_DEVICE
                               : to.gpu < 0 ? PLUMB_DEVICE_TO_HOST
                                            : PLUMB_DEVICE_TO_DEVICE;
    check(plumb_context_copy(context(), to.data, from.data, from.size, kind));
  }
}

}  // namespace plumb::triton
