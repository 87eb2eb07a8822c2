// The functions that Triton looks for in libtriton_plumb.so.

#include <malloc.h>

#include "triton/instance.h"

namespace plumb::triton {
namespace {

template <class Body>
api::Error* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return to_error(error);
  }
}

/// What the backend has stored with one of Triton's objects; null if its initialising failed.
template <class State, class Handle>
State* state_of(api::Error* (*get)(Handle*, void**), Handle* handle) {
  void* state = nullptr;
  check(get(handle, &state));
  return static_cast<State*>(state);
}

template <class State, class Handle>
void store(api::Error* (*set)(Handle*, void*), Handle* handle, std::unique_ptr<State> state) {
  check(set(handle, state.get()));
  std::ignore = state.release();
}

void require_api_version() {
  uint32_t major = 0;
  uint32_t minor = 0;
  check(api::TRITONBACKEND_ApiVersion(&major, &minor));
  if (major != api::kMajorVersion || minor < api::kMinorVersion) {
    refuse("this Triton has backend API {}.{}, but Plumb needs {}.{} or a later minor version",
           major, minor, api::kMajorVersion, api::kMinorVersion);
  }
}

/// From --backend-config=default-max-batch-size=N, which Triton sets if the user does not.
int64_t default_max_batch(api::Backend* backend) {
  api::Message* message = nullptr;
  check(api::TRITONBACKEND_BackendConfig(backend, &message));
  return std::stoll(parse_message(message).at("cmdline").value("default-max-batch-size", "0"));
}

}  // namespace

extern "C" {

PLUMB_API api::Error* TRITONBACKEND_Initialize(api::Backend* backend) {
  return guarded([&] {
    require_api_version();
    store(api::TRITONBACKEND_BackendSetState, backend,
          std::make_unique<BackendState>(
              BackendState{default_max_batch(backend), create_metric_families()}));
    log(api::LogLevel::Info, fmt::format("Plumb {}", plumb_version()));
  });
}

PLUMB_API api::Error* TRITONBACKEND_Finalize(api::Backend* backend) {
  return guarded([&] { delete state_of<BackendState>(api::TRITONBACKEND_BackendState, backend); });
}

PLUMB_API api::Error* TRITONBACKEND_ModelInitialize(api::Model* model) {
  return guarded([&] {
    api::Backend* backend = nullptr;
    check(api::TRITONBACKEND_ModelBackend(model, &backend));
    const auto* shared = state_of<BackendState>(api::TRITONBACKEND_BackendState, backend);
    store(api::TRITONBACKEND_ModelSetState, model, std::make_unique<ServedModel>(model, *shared));
  });
}

PLUMB_API api::Error* TRITONBACKEND_ModelFinalize(api::Model* model) {
  return guarded([&] {
    delete state_of<ServedModel>(api::TRITONBACKEND_ModelState, model);
    // Each load runs on another thread, whose heap would keep the freed weights resident.
    ::malloc_trim(0);
  });
}

PLUMB_API api::Error* TRITONBACKEND_ModelInstanceInitialize(api::Instance* instance) {
  return guarded([&] {
    api::Model* model = nullptr;
    check(api::TRITONBACKEND_ModelInstanceModel(instance, &model));
    auto* served = state_of<ServedModel>(api::TRITONBACKEND_ModelState, model);
    store(api::TRITONBACKEND_ModelInstanceSetState, instance,
          std::make_unique<Instance>(instance, *served));
  });
}

PLUMB_API api::Error* TRITONBACKEND_ModelInstanceFinalize(api::Instance* instance) {
  return guarded(
      [&] { delete state_of<Instance>(api::TRITONBACKEND_ModelInstanceState, instance); });
}

PLUMB_API api::Error* TRITONBACKEND_ModelInstanceExecute(api::Instance* instance,
                                                         api::Request** requests, uint32_t count) {
  void* state = nullptr;
  if (api::Error* error = api::TRITONBACKEND_ModelInstanceState(instance, &state)) return error;
  // From here the requests are ours. Given an error, Triton would answer them a second time.
  log_if_failed(guarded([&] { static_cast<Instance*>(state)->execute({requests, count}); }));
  return nullptr;
}
}

}  // namespace plumb::triton
