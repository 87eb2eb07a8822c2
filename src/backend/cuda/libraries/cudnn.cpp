#include <algorithm>
#include <mutex>
#include <numeric>
#include <sstream>

#include "backend/cuda/libraries/cudnn_operations.h"
#include "backend/cuda/libraries/cudnn_plans.h"
#include "backend/cuda/tuning/task.h"
#include "core/fail.h"

namespace plumb::backend::cuda {
namespace cudnn {
namespace {

constexpr size_t kMostConfigurations = 24;
constexpr size_t kMostKnobs = 32;
constexpr int64_t kMostWorkspace = int64_t{64} << 20;

/// A handle serves one thread at a time. A graph's replay does not need it.
struct Session {
  Owned<cudnnHandle_t> handle;
  std::mutex mutex;
};

bool keeps_the_contract(const Descriptor& engine, const Request& request) {
  const auto notes = engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                             CUDNN_TYPE_NUMERICAL_NOTE, kMostNotes);
  const bool exact_fp32 = request.inputs[0].dtype == DType::F32 && !allows_tf32(request.step);
  return std::ranges::all_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !exact_fp32);
  });
}

/// cuDNN's version, the engine's number, then each knob and its value.
std::string to_text(const Descriptor& configuration, const Descriptor& engine) {
  std::string text = std::to_string(api().cudnnGetVersion());
  const auto append = [&](const auto& values) {
    for (const auto value : values) text += fmt::format(" {}", static_cast<int64_t>(value));
  };
  append(engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64));
  for (const Descriptor& knob : configuration.get_parts(
           CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, kMostKnobs)) {
    append(
        knob.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE));
    append(knob.get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64));
  }
  return text;
}

std::optional<Descriptor> from_text(const std::string& text, const Descriptor& graph) {
  std::istringstream words(text);
  size_t version = 0;
  int64_t index = 0;
  if (!(words >> version >> index) || version != api().cudnnGetVersion()) return std::nullopt;
  std::vector<Descriptor> knobs;
  for (int64_t type = 0, value = 0; words >> type >> value;)
    knobs.push_back(Descriptor(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR)
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE,
                             static_cast<cudnnBackendKnobType_t>(type))
                        .set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, value)
                        .finalize());
  const Descriptor engine = Descriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR)
                                .set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph)
                                .set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, index)
                                .finalize();
  return Descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)
      .set(CUDNN_ATTR_ENGINECFG_ENGINE, engine)
      .set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs)
      .finalize();
}

/// `at` holds the operands' addresses, then the workspace's.
void execute(Session& session, const Descriptor& plan, std::optional<float> scale, CUstream stream,
             std::span<void* const> at) {
  std::vector<void*> tensors(at.begin(), at.end() - 1);
  if (scale) tensors.push_back(&*scale);
  std::vector<int64_t> ids(tensors.size());
  std::iota(ids.begin(), ids.end(), 1);
  const Descriptor pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
          .set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors.size(),
                     static_cast<const void*>(tensors.data()))
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, at.back())
          .finalize();
  check(pack.status());
  const std::scoped_lock lock(session.mutex);
  check(api().cudnnSetStream(session.handle.get(), stream));
  check(api().cudnnBackendExecute(session.handle.get(), plan.handle(), pack.handle()));
}

std::shared_ptr<Session> start_session(const Context& context) {
  cudnnHandle_t handle = nullptr;
  check(api().cudnnCreate(&handle));
  auto session = std::make_shared<Session>();
  session->handle = context.own(handle, api().cudnnDestroy);
  return session;
}

class Cudnn final : public Library {
 public:
  Cudnn(const Context& context, std::shared_ptr<Cache> cache)
      : session_(start_session(context)), plans_(session_->handle.get(), std::move(cache)) {}

  std::vector<std::string> propose(const Request& request, int most, bool may_compile) override {
    const std::scoped_lock lock(session_->mutex);
    const std::optional<Operations> operations = describe(request, session_->handle.get());
    if (!operations) return {};
    const Descriptor heuristics =
        Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
            .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations->graph)
            .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
            .finalize();
    std::vector<std::string> built_in;
    std::vector<std::string> compiled;
    for (const Descriptor& configuration :
         heuristics.get_parts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                              kMostConfigurations)) {
      const std::vector<Descriptor> engine =
          configuration.get_parts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
      if (engine.empty() || !keeps_the_contract(engine[0], request)) continue;
      (is_compiled_on_the_spot(engine[0]) ? compiled : built_in)
          .push_back(to_text(configuration, engine[0]));
      if (std::ssize(built_in) == most) break;
    }
    if (built_in.empty() && may_compile && !compiled.empty()) return {compiled[0]};
    return built_in;
  }

  std::optional<Work> prepare(const Request& request, const std::string& algorithm) override {
    const std::scoped_lock lock(session_->mutex);
    std::optional<Operations> operations = describe(request, session_->handle.get());
    if (!operations) return std::nullopt;
    const std::optional<Descriptor> configuration = from_text(algorithm, operations->graph);
    if (!configuration) return std::nullopt;
    const Descriptor plan = plans_.get(request, algorithm, *configuration);
    const auto bytes =
        plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64);
    if (bytes.empty() || bytes[0] > kMostWorkspace) return std::nullopt;

    operations->operands.push_back({Pointer::Space::Workspace});
    LibraryCall call{operations->operands, [session = session_, plan, scale = operations->scale](
                                               CUstream stream, std::span<void* const> at) {
                       execute(*session, plan, scale, stream, at);
                     }};
    return Work{{std::move(call)}, static_cast<size_t>(bytes[0])};
  }

 private:
  std::shared_ptr<Session> session_;
  Plans plans_;
};

}  // namespace
}  // namespace cudnn

std::unique_ptr<Library> open_cudnn(const Context& context, std::shared_ptr<Cache> cache) {
  return std::make_unique<cudnn::Cudnn>(context, std::move(cache));
}

std::string describe_cudnn() {
  const size_t version = cudnn::api().cudnnGetVersion();
  return fmt::format("{}.{}.{} ({})", version / 10000, version / 100 % 100, version % 100,
                     cudnn::api().library.path());
}

}  // namespace plumb::backend::cuda
