#include "triton/request.h"

#include <algorithm>
#include <utility>

namespace plumb::triton {
namespace {

/// A place as Triton's calls take and give it.
struct Place {
  explicit Place(int gpu)
      : memory(gpu < 0 ? api::MemoryType::Cpu : api::MemoryType::Gpu), device(std::max(gpu, 0)) {}
  int gpu() const { return memory == api::MemoryType::Gpu ? static_cast<int>(device) : -1; }

  api::MemoryType memory;
  int64_t device;
};

}  // namespace

Request::~Request() {
  if (!is_answered()) fail(std::runtime_error("the backend could not finish the request"));
}

void Request::read(const PlumbEngine* engine, const Signature& signature, int gpu) {
  uint32_t count = 0;
  inputs.resize(signature.inputs.size());
  check(api::TRITONBACKEND_RequestInputCount(request_, &count));
  for (uint32_t k = 0; k < count; ++k) {
    api::Input* input = nullptr;
    check(api::TRITONBACKEND_RequestInputByIndex(request_, k, &input));
    read_input(input, engine, signature, gpu);
  }
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (!inputs[k] && (signature.inputs[k].flags & PLUMB_TENSOR_OPTIONAL) == 0)
      refuse("input '{}' is missing", signature.inputs[k].name);
  }
  check(api::TRITONBACKEND_RequestOutputCount(request_, &count));
  outputs.resize(count);
  for (uint32_t k = 0; k < count; ++k) {
    const char* name = nullptr;
    check(api::TRITONBACKEND_RequestOutputName(request_, k, &name));
    check(plumb_engine_find_output(engine, name, &outputs[k].index));
  }
}

void Request::read_input(api::Input* input, const PlumbEngine* engine, const Signature& signature,
                         int gpu) {
  const char* name = nullptr;
  const int64_t* shape = nullptr;
  uint32_t rank = 0;
  uint32_t pieces = 0;
  size_t index = 0;
  check(api::TRITONBACKEND_InputProperties(input, &name, nullptr, &shape, &rank, nullptr, &pieces));
  check(plumb_engine_find_input(engine, name, &index));
  const PlumbTensorInfo& info = signature.inputs[index];
  RequestInput& own = inputs[index].emplace();
  if (info.rank > 0) own.shape.assign(shape, shape + rank);

  size_t total = 0;
  for (uint32_t k = 0; k < pieces; ++k) {
    const void* data = nullptr;
    uint64_t size = 0;
    Place place(gpu);
    check(api::TRITONBACKEND_InputBuffer(input, k, &data, &size, &place.memory, &place.device));
    if (size > 0) own.pieces.push_back({const_cast<void*>(data), size, place.gpu()});
    total += size;
  }
  if (const size_t expected = byte_count(info.dtype, own.shape); total != expected)
    refuse("input '{}' has {} bytes, but its shape takes {}", name, total, expected);
}

void Request::allocate(RequestOutput& output, const PlumbTensorInfo& info, const Dims& shape,
                       int gpu) {
  if (!response_) check(api::TRITONBACKEND_ResponseNew(&response_, request_));
  const Dims sent = shape.empty() ? Dims{1} : shape;
  api::Output* handle = nullptr;
  check(api::TRITONBACKEND_ResponseOutput(response_, &handle, info.name, type_of(info).theirs,
                                          sent.data(), sent.size()));
  Buffer buffer{.size = byte_count(info.dtype, shape)};
  Place place(gpu);
  check(api::TRITONBACKEND_OutputBuffer(handle, &buffer.data, buffer.size, &place.memory,
                                        &place.device));
  if (!buffer.data && buffer.size > 0)
    throw Failure(api::ErrorCode::Internal, fmt::format("no memory for output '{}'", info.name));
  buffer.gpu = place.gpu();
  output.shape = shape;
  output.buffer = buffer;
}

int64_t Request::rows() const { return inputs.at(0).value().shape.at(0); }

bool Request::can_join(const Request& other) const {
  return std::ranges::equal(inputs, other.inputs, [](const auto& a, const auto& b) {
    if (!a || !b) return !a && !b;
    return std::equal(a->shape.begin() + 1, a->shape.end(), b->shape.begin() + 1, b->shape.end());
  });
}

bool Request::is_cancelled() const {
  bool cancelled = false;
  log_if_failed(api::TRITONBACKEND_RequestIsCancelled(request_, &cancelled));
  return cancelled;
}

void Request::answer(api::Error* error, const Timing& timing) {
  const Owned<api::Error, api::TRITONSERVER_ErrorDelete> owned(error);
  api::Request* request = std::exchange(request_, nullptr);
  // First, so that a client which has its response finds it counted.
  log_if_failed(api::TRITONBACKEND_ModelInstanceReportStatistics(
      instance_, request, error == nullptr, timing.start, timing.compute_start, timing.compute_end,
      timing.end));
  if (!response_) log_if_failed(api::TRITONBACKEND_ResponseNew(&response_, request));
  if (response_)
    log_if_failed(api::TRITONBACKEND_ResponseSend(response_, api::kFinalResponse, error));
  log_if_failed(api::TRITONBACKEND_RequestRelease(request, api::kReleaseAll));
}

}  // namespace plumb::triton
