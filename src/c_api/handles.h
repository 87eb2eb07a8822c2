#pragma once

#include <functional>
#include <optional>

#include "core/fail.h"
#include "plumb/c_api.h"
#include "plumb/cancel.h"
#include "plumb/quantize.h"
#include "plumb/sampling.h"

// What the C API's functions share: error handling, conversions, and the handles that several read.
namespace plumb::c_api {

/// Sets plumb_last_error() from the exception that is being handled.
PlumbStatus status_of_exception() noexcept;

/// Runs the body of an API function. No exception may reach a C caller.
template <class Body>
PlumbStatus guarded(const Body& body) noexcept {
  try {
    body();
    return PLUMB_OK;
  } catch (...) {
    return status_of_exception();
  }
}

/// The caller's argument `name`. Throws UsageError if it is null.
template <class T>
T* given(T* pointer, const char* name) {
  if (!pointer) fail<UsageError>("the argument '{}' is NULL", name);
  return pointer;
}

/// Gives the caller a new handle from `make`, or null if that fails.
template <class Handle, class Make>
PlumbStatus create(Handle** result, const Make& make) {
  return guarded([&] {
    *given(result, "for the result") = nullptr;
    *result = new Handle(make());
  });
}

Shape shape_from(int32_t rank, const int64_t* shape);
/// Its data may be null, which sets a shape alone.
DeviceTensor device_tensor_from(const PlumbTensor* tensor);
/// Borrows the memory if it is aligned.
Tensor host_tensor_from(const PlumbTensor* tensor);
/// Points into `shape`.
PlumbTensor view_of(const void* data, DType dtype, const Shape& shape);

/// Cancels this thread's calls after `seconds`, unless that is 0, and when `cancelled` says to.
class Cancellation {
 public:
  Cancellation(double seconds, const std::function<bool()>& cancelled);

 private:
  CancelWhen scope_;
  std::optional<Deadline> deadline_;
};

std::function<bool()> condition_from(PlumbCancelFunction cancel, void* user);

/// An engine's inputs or its outputs, in the form that PlumbTensorInfo points into.
class TensorList {
 public:
  explicit TensorList(const char* kind) : kind_(kind) {}
  void add(const TensorInfo& info, const Shape* max_shape, uint32_t flags);

  size_t size() const { return entries_.size(); }
  /// These throw UsageError for an index or a name that is not in the list.
  const TensorInfo& at(size_t index) const;
  size_t index_of(const std::string& name) const;
  PlumbTensorInfo describe(size_t index) const;

 private:
  struct Entry {
    TensorInfo info;
    std::vector<const char*> dim_names;
    const Shape* max_shape;
    uint32_t flags;
  };

  const char* kind_;
  std::vector<std::unique_ptr<Entry>> entries_;
};

struct DescribedEngine {
  explicit DescribedEngine(Engine compiled);

  Engine engine;
  TensorList inputs{"input"};
  TensorList outputs{"output"};
};

}  // namespace plumb::c_api

struct PlumbOptions {
  /// Kept as changes, since they go on top of an engine file's own options.
  std::vector<std::function<void(plumb::BuildOptions&)>> build_changes;
  std::string timing_cache;
  std::string options_file;
  plumb::LoadOptions load;
  plumb::QuantizeOptions quantize;

  plumb::CheckOptions check;
  std::vector<std::string> input_files;
  plumb::SamplingOptions sampling;  ///< But for what it shares with `check`.

  double deadline = 0;
  plumb::Monitor monitor;
};

struct PlumbEngine {
  std::shared_ptr<const plumb::c_api::DescribedEngine> described;  ///< Contexts share it.
};

namespace plumb::c_api {

inline const PlumbOptions& or_defaults(const PlumbOptions* options) {
  static const PlumbOptions kDefaults;
  return options ? *options : kDefaults;
}

inline const DescribedEngine& described(const PlumbEngine* engine) {
  return *given(engine, "engine")->described;
}

}  // namespace plumb::c_api
