#pragma once

#include <fmt/core.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "plumb/c_api.h"
#include "triton/triton_api.h"

// Errors, handles and types, between Triton's C interface and Plumb's.
namespace plumb::triton {

using Dims = std::vector<int64_t>;

struct Failure : std::runtime_error {
  Failure(api::ErrorCode code, const std::string& message) : runtime_error(message), code(code) {}
  api::ErrorCode code;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(api::ErrorCode::InvalidArgument,
                fmt::vformat(format, fmt::make_format_args(args...)));
}

/// These throw Failure.
void check(api::Error* error);
void check(PlumbStatus status);

/// For a call whose failure there is nobody to return to.
void log_if_failed(api::Error* error);
void log(api::LogLevel level, const std::string& message);

/// A new error, which the caller owns.
api::Error* to_error(const std::exception& error);

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const {
    if constexpr (std::is_void_v<decltype(kDestroy(handle))>) {
      kDestroy(handle);
    } else {
      log_if_failed(kDestroy(handle));
    }
  }
};
template <class T, auto kDestroy>
using Owned = std::unique_ptr<T, Destroyer<kDestroy>>;

struct TensorType {
  PlumbDType own;
  api::DataType theirs;
  const char* in_config;  ///< "TYPE_FP32".
};
/// Throws Failure if Triton has no such type.
const TensorType& type_of(const PlumbTensorInfo& info);

/// An engine's inputs and outputs.
struct Signature {
  explicit Signature(const PlumbEngine* engine);

  std::vector<PlumbTensorInfo> inputs;
  std::vector<PlumbTensorInfo> outputs;
};

size_t byte_count(PlumbDType dtype, const Dims& shape);

}  // namespace plumb::triton
