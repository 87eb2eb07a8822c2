#include "backend/cuda/device/modules.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "backend/cuda/nvrtc.h"
#include "core/digest.h"
#include "core/fail.h"
#include "core/log.h"
#include "core/parallel.h"

namespace plumb::backend::cuda {
namespace {

/// The embedded files that the text includes are part of the device's fingerprint.
std::string key_of(const Source& source) { return "cubin " + digest(source.text); }

/// A source that is not loaded yet, and who waits for it.
struct Order {
  std::shared_ptr<const Source> source;
  std::string key;
  std::vector<std::pair<size_t, KernelCall*>> users;
  Owned<CUfunction> function;
  std::string failure;
};

}  // namespace

Modules::Modules(const Context& context, const Gpu& gpu, std::shared_ptr<Cache> cache)
    : context_(context), gpu_(gpu), cache_(std::move(cache)) {}

void Modules::load(std::span<Work* const> works, const Monitor& monitor) {
  for (const std::string& failure : try_load(works, {}, monitor))
    if (!failure.empty()) throw InternalError(failure);
  const std::scoped_lock lock(mutex_);
  for (Work* work : works)
    for (const Call& call : work->calls)
      if (const auto* kernel = std::get_if<KernelCall>(&call))
        kept_[key_of(*kernel->launch.source)] = kernel->function;
}

bool Modules::find(Work& work) {
  for (Call& call : work.calls) {
    auto* kernel = std::get_if<KernelCall>(&call);
    if (kernel == nullptr) continue;
    const std::string key = key_of(*kernel->launch.source);
    const std::scoped_lock lock(mutex_);
    const auto found = kept_.find(key);
    if (found == kept_.end()) return false;
    kernel->function = found->second;
  }
  return true;
}

std::vector<std::string> Modules::try_load(std::span<Work* const> works,
                                           std::span<const std::function<void()>> meanwhile,
                                           const Monitor& monitor) {
  std::vector<Order> orders;
  std::unordered_map<std::string, size_t> order_of;
  for (size_t i = 0; i < works.size(); ++i) {
    for (Call& call : works[i]->calls) {
      auto* kernel = std::get_if<KernelCall>(&call);
      if (kernel == nullptr || kernel->function) continue;
      const std::string key = key_of(*kernel->launch.source);
      kernel->function = functions_[key].lock();
      if (kernel->function) continue;
      const auto [found, added] = order_of.emplace(key, orders.size());
      if (added) orders.push_back({kernel->launch.source, key});
      orders[found->second].users.emplace_back(i, kernel);
    }
  }

  // A kernel can take ten times as long as the rest, and had better not start last.
  std::ranges::stable_sort(orders, std::greater(),
                           [](const Order& order) { return order.source->text.size(); });

  const auto caller = std::this_thread::get_id();
  const auto total = static_cast<int64_t>(meanwhile.size() + orders.size());
  std::atomic<int64_t> done = 0;
  parallel_jobs(total, [&](int64_t job) {
    const ContextScope scope = context_.enter();
    if (job >= std::ssize(meanwhile)) {
      Order& order = orders[job - meanwhile.size()];
      try {
        order.function = build(*order.source, order.key);
      } catch (const InternalError& error) {
        order.failure = error.what();
      }
    } else {
      meanwhile[job]();
    }
    const int64_t before = done++;
    if (std::this_thread::get_id() == caller)
      report_progress(monitor, "compiling kernels", before, total);
  });
  if (total > 0) report_progress(monitor, "compiling kernels", total, total);

  std::vector<std::string> failures(works.size());
  for (const Order& order : orders) {
    functions_[order.key] = order.function;
    for (const auto& [work, kernel] : order.users) {
      kernel->function = order.function;
      if (!order.function) failures[work] = order.failure;
    }
  }
  return failures;
}

Owned<CUfunction> Modules::build(const Source& source, const std::string& key) const {
  if (cache_)
    if (const auto cubin = cache_->find(Cache::Kind::Code, key))
      return load_cubin(*cubin, source.entry);
  std::string cubin = compile(source, gpu_.architecture, nullptr, gpu_.runs_on);
  Owned<CUfunction> function = load_cubin(cubin, source.entry);
  if (cache_) cache_->store(Cache::Kind::Code, key, std::move(cubin));
  return function;
}

Owned<CUfunction> Modules::load_cubin(const std::string& cubin, const std::string& entry) const {
  const std::string action = "load the kernel " + entry;
  CUmodule handle = nullptr;
  check(driver().cuModuleLoadData(&handle, cubin.data()), action);
  const Owned<CUmodule> module = context_.own(handle, driver().cuModuleUnload);
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, handle, entry.c_str()), action);

  int fixed = 0;
  check(driver().cuFuncGetAttribute(&fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function), action);
  const auto allow = [&](CUfunction_attribute attribute, int value) {
    check(driver().cuFuncSetAttribute(function, attribute, value), action);
  };
  allow(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, gpu_.shared_bytes - fixed);
  if (gpu_.architecture == 90) allow(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  return {module, function};
}

}  // namespace plumb::backend::cuda
