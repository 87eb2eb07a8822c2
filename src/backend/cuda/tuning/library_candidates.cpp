// The candidates that cuBLASLt and cuDNN offer. Plumb's own are in candidates.cpp.

#include <algorithm>
#include <utility>

#include "backend/cuda/codegen/audit.h"
#include "backend/cuda/codegen/codegen.h"
#include "backend/cuda/libraries/split_bias.h"
#include "backend/cuda/tuning/candidates.h"
#include "core/fail.h"
#include "plan/step_facts.h"

namespace plumb::backend::cuda {
namespace {

constexpr int kMostFromLibrary = 4;
/// cuBLASLt ranks its fp32 kernels poorly: the fifth can beat the first by 8%.
constexpr int kMostFromCublasInFp32 = 8;
/// Below this, a launch costs more than the arithmetic, and no library is worth loading.
constexpr int64_t kFewestLibraryOperations = int64_t{1} << 22;
/// From here on, a plain kernel is so slow that a compilation for each new size is the lesser evil.
constexpr int64_t kFewestOperationsToRecompile = int64_t{1} << 26;
/// cuDNN compiles its attention for each size, and is ahead of ours only on long sequences.
constexpr int64_t kFewestLibraryKeys = 512;
constexpr std::string_view kDetached = "+epilogue";

std::vector<const plan::View*> inputs_of(const plan::Step& step) {
  if (const auto* product = step.as<plan::MatMul>()) return {&product->a, &product->b};
  if (const auto* conv = step.as<plan::Conv>()) return {&conv->x, &conv->w};
  if (const auto* attention = step.as<plan::Attention>())
    return {&attention->q, &attention->k, &attention->v};
  return {};
}

bool has_family(std::span<const Candidate> candidates, Family family) {
  return std::ranges::any_of(
      candidates, [&](const Candidate& candidate) { return candidate.tactic->family == family; });
}

/// Whether the library does this kind of step at all, which has to be known without loading it.
bool covers(Family library, const plan::Step& step) {
  if (plan::is_code_type(step.precision)) return false;
  if (const auto* product = step.as<plan::MatMul>())
    return library == Family::Cublas && !product->scales;
  if (const auto* conv = step.as<plan::Conv>())
    return library == Family::Cudnn || element_count(conv->window.kernel) == 1;
  const auto* attention = step.as<plan::Attention>();
  return library == Family::Cudnn && attention != nullptr && is_half(step.precision) &&
         !attention->bias && !attention->options.causal;
}

bool is_fp32_cublas(Family library, const plan::Step& step) {
  return library == Family::Cublas && step.precision == DType::F32 && !plan::allows_tf32(step);
}

bool may_win(const Task& task, const Bindings& sizes) {
  if (task.operations.evaluate(sizes) < kFewestLibraryOperations) return false;
  if (const auto* attention = task.step.as<plan::Attention>())
    return task.symbols.empty() && attention->k.dims[2].constant() >= kFewestLibraryKeys;
  const auto* conv = task.step.as<plan::Conv>();
  const bool depthwise = conv != nullptr && conv->groups > 1 && conv->w.dims.back() == 1;
  return !depthwise;
}

}  // namespace

Library* Libraries::get(Family family) {
  Slot& slot = slots_[static_cast<size_t>(family)];
  std::call_once(slot.tried, [&] {
    try {
      slot.library =
          family == Family::Cublas ? open_cublas(context_) : open_cudnn(context_, cache_);
    } catch (const DeviceError& error) {
      slot.failure = error.what();
      slot.missing = true;
    }
  });
  return slot.library.get();
}

std::vector<std::string> Libraries::take_failures() {
  std::vector<std::string> failures;
  for (Slot& slot : slots_)
    if (!slot.failure.empty()) failures.push_back(std::exchange(slot.failure, ""));
  return failures;
}

void Candidates::describe_epilogue_for_libraries() {
  const plan::Kernel* epilogue = epilogue_of(task_.step);
  if (epilogue == nullptr) return;
  plain_ = plan::as_plain_epilogue(*epilogue);
  if (plain_ && plain_->activation && plain_->activation != ir::ScalarOp::Relu) plain_.reset();
  if (plain_ && task_.overflow_limit > 0 && !codegen::can_audit(*plain_, task_.buffers))
    plain_.reset();
  if (plain_) split_bias_ = split_bias(*plain_, task_.buffers);

  const auto sums = static_cast<plan::BufferId>(task_.buffers.size());
  detached_.buffers = task_.buffers;
  detached_.buffers.push_back({plan::Buffer::Role::Temporary, DType::F32, product(epilogue->axes)});
  detached_.step = task_.step;
  detached_.step.work = plan::Generated{plan::detach_epilogue(*epilogue, sums)};
  detached_.step.reads.push_back(sums);
}

bool Candidates::is_contested() const { return own_.size() != 1 || !inputs_of(task_.step).empty(); }

std::vector<Candidate> Candidates::from_library(Family family, const Bindings& sizes,
                                                std::span<const Candidate> ours) const {
  if (!covers(family, task_.step) || (!ours.empty() && !may_win(task_, sizes))) return {};
  // Against our tensor-core kernels, it is no use to write fp32 sums out and read them back, or to
  // wait for cuDNN to compile.
  if (has_family(ours, Family::Hopper) ||
      (has_family(ours, Family::Mma) && is_half(task_.step.precision)))
    return propose(family, sizes, false, false);
  const auto fused_or_detached = [&](bool may_compile) {
    std::vector<Candidate> list = propose(family, sizes, false, may_compile);
    return list.empty() ? propose(family, sizes, true, may_compile) : list;
  };
  // cuDNN compiles anew for each size, so with sizes that vary it is the last choice.
  const bool is_static = task_.symbols.empty();
  std::vector<Candidate> list = fused_or_detached(is_static);
  if (list.empty() && !is_static &&
      (ours.empty() || task_.operations.evaluate(sizes) >= kFewestOperationsToRecompile))
    list = fused_or_detached(true);
  return list;
}

std::optional<Family> Candidates::missing_library() const {
  for (const Family family : kLibraries)
    if (covers(family, task_.step) && libraries_.is_missing(family)) return family;
  return std::nullopt;
}

std::vector<Candidate> Candidates::propose(Family family, const Bindings& sizes, bool detached,
                                           bool may_compile) const {
  const auto name = [&](int rank) {
    return fmt::format("{}{}-{}", name_of(family), detached ? kDetached : "", rank);
  };
  const int most = is_fp32_cublas(family, task_.step) ? kMostFromCublasInFp32 : kMostFromLibrary;
  std::vector<int> ranks;
  for (int rank = 0; rank < most; ++rank)
    if (is_enabled(name(rank))) ranks.push_back(rank);
  const std::optional<Request> wanted = request(family, sizes, detached);
  Library* library = wanted && !ranks.empty() ? libraries_.get(family) : nullptr;
  if (library == nullptr) return {};

  const std::vector<std::string> algorithms = library->propose(*wanted, most, may_compile);
  std::vector<Candidate> list;
  for (const int rank : ranks) {
    if (rank >= std::ssize(algorithms)) break;
    if (auto candidate = bound(library_tactic(family, name(rank), algorithms[rank]), sizes))
      list.push_back(std::move(*candidate));
  }
  return list;
}

std::optional<Request> Candidates::request(Family family, const Bindings& sizes,
                                           bool detached) const {
  if (task_.is_joined(sizes)) return std::nullopt;
  const std::vector<plan::Buffer>& buffers = detached ? detached_.buffers : task_.buffers;
  const auto operand = [&](const plan::View& view) { return operand_of(view, buffers, sizes); };
  Request result{task_.step};
  if (const plan::Kernel* epilogue = epilogue_of(task_.step); epilogue != nullptr && detached) {
    result.output = operand({static_cast<plan::BufferId>(task_.buffers.size()), 0, epilogue->axes,
                             row_major_strides(epilogue->axes)});
  } else if (plain_) {
    if (plain_->bias) result.bias = operand(*plain_->bias);
    if (plain_->residual) result.residual = operand(*plain_->residual);
    result.relu = plain_->activation.has_value();
    result.output = operand(plain_->output);
    if (split_bias_ && family == Family::Cublas) use_split_bias(result, buffers);
  } else if (const auto* attention = task_.step.as<plan::Attention>(); attention && !detached) {
    result.output = operand(attention->output);
  } else {
    return std::nullopt;
  }
  for (const plan::View* view : inputs_of(task_.step)) result.inputs.push_back(operand(*view));
  return result;
}

std::shared_ptr<const Tactic> Candidates::library_tactic(Family family, std::string name,
                                                         std::string algorithm) const {
  const bool detached = name.find(kDetached) != std::string::npos;
  std::shared_ptr<const KernelTactic> epilogue;
  std::vector<PackedConstant> packed;
  if (detached) {
    KernelTactics tactics =
        codegen::tactics({detached_.step, detached_.buffers, gpu_, task_.overflow_limit});
    ensure(!tactics.empty(), "every kernel can be generated");
    epilogue = std::move(tactics.front());
    packed = epilogue->packed();
  } else if (split_bias_) {
    packed = {*split_bias_};
  }
  const auto bind = [=, this](const Bindings& sizes) -> std::optional<Work> {
    const std::optional<Request> wanted = request(family, sizes, detached);
    Library* library = wanted ? libraries_.get(family) : nullptr;
    std::optional<Work> work = library ? library->prepare(*wanted, algorithm) : std::nullopt;
    if (!work) return work;
    if (!detached) return after_prologue(audited(std::move(*work), sizes), sizes);
    std::optional<Launches> launches = epilogue->bind(sizes);
    if (!launches) return std::nullopt;
    return after_prologue(followed_by(std::move(*work), to_work(std::move(*launches)), sizes),
                          sizes);
  };
  return std::make_shared<Tactic>(
      Tactic{std::move(name), family, std::move(algorithm), std::move(packed), bind});
}

Work Candidates::audited(Work library_work, const Bindings& sizes) const {
  if (task_.overflow_limit == 0) return library_work;
  const auto* attention = task_.step.as<plan::Attention>();
  Work audit = to_work(codegen::audit(
      {task_.step, task_.buffers, gpu_, task_.overflow_limit},
      attention ? plan::PlainEpilogue{.output = attention->output} : plain_.value(), sizes));
  std::ranges::move(audit.calls, std::back_inserter(library_work.calls));
  return library_work;
}

// The sums go at the start of the workspace. The two parts run in turn, so they share the rest.
Work Candidates::followed_by(Work product, Work epilogue, const Bindings& sizes) const {
  const size_t sums_bytes = padded(detached_.buffers.back().bytes().evaluate(sizes));
  Work work{std::move(product.calls),
            sums_bytes + std::max(product.workspace_bytes, epilogue.workspace_bytes),
            epilogue.counter_bytes};
  std::ranges::move(epilogue.calls, std::back_inserter(work.calls));
  for (Pointer* pointer : pointers_in(work)) {
    if (pointer->space == Pointer::Space::Workspace)
      pointer->byte_offset += static_cast<int64_t>(sums_bytes);
    if (pointer->space == Pointer::Space::Buffer && pointer->index == std::ssize(task_.buffers))
      *pointer = {Pointer::Space::Workspace, 0, pointer->byte_offset};
  }
  return work;
}

}  // namespace plumb::backend::cuda
