#pragma once

#include <optional>

#include "triton/support.h"

namespace plumb::triton {

/// Memory of Triton's, or of a client that shares it.
struct Buffer {
  void* data = nullptr;
  size_t size = 0;
  int gpu = -1;  ///< -1 for the host.
};

struct RequestInput {
  Dims shape;
  std::vector<Buffer> pieces;  ///< A body that came in chunks has several.
};

struct RequestOutput {
  size_t index = 0;  ///< Among the engine's.
  Dims shape;
  std::optional<Buffer> buffer;
};

/// Triton's four moments of an execution, in nanoseconds.
struct Timing {
  uint64_t start = 0;
  uint64_t compute_start = 0;
  uint64_t compute_end = 0;
  uint64_t end = 0;
};

/// One request and its response. Whatever happens, it is answered once and then released.
class Request {
 public:
  Request(api::Instance* instance, api::Request* request) noexcept
      : instance_(instance), request_(request) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  /// Fills `inputs` and `outputs`. `gpu` is where the engine would like the memory.
  void read(const PlumbEngine* engine, const Signature& signature, int gpu);
  /// Gives the output its shape, and the memory that the response will be sent from.
  void allocate(RequestOutput& output, const PlumbTensorInfo& info, const Dims& shape, int gpu);

  /// The first size of its inputs, for a model that is batched.
  int64_t rows() const;
  /// Whether it gives the same inputs, with the same sizes but for the first.
  bool can_join(const Request& other) const;
  bool is_cancelled() const;

  bool is_answered() const { return request_ == nullptr; }
  /// After these, Triton may have freed the request's memory.
  void succeed(const Timing& timing) { answer(nullptr, timing); }
  void fail(const std::exception& error) { answer(to_error(error), {}); }

  std::vector<std::optional<RequestInput>> inputs;  ///< In the engine's order.
  std::vector<RequestOutput> outputs;               ///< Those that it asks for.

 private:
  void read_input(api::Input* input, const PlumbEngine* engine, const Signature& signature,
                  int gpu);
  void answer(api::Error* error, const Timing& timing);

  api::Instance* instance_;
  api::Request* request_;
  api::Response* response_ = nullptr;
};

}  // namespace plumb::triton
