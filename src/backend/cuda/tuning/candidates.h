#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "backend/cuda/libraries/library.h"
#include "backend/cuda/tuning/task.h"

namespace plumb::backend::cuda {

/// Tactics of one family share their code, and so any fault in it.
enum class Family : uint8_t {
  Cublas,
  Cudnn,
  Plain,
  Hopper,
  Mma,
  Attention,
  WeightOnly,
  Recurrent,
  Matvec,
  Joined
};
inline constexpr std::array kLibraries = {Family::Cublas, Family::Cudnn};
constexpr bool is_library(Family family) { return family <= Family::Cudnn; }
constexpr std::string_view name_of(Family library) {
  return library == Family::Cublas ? "cublaslt" : "cudnn";
}

/// One way to run a task at any size, ours or a library's.
struct Tactic {
  std::string name;
  Family family = Family::Plain;
  std::string algorithm;  ///< A library's.
  std::vector<PackedConstant> packed;
  std::function<std::optional<Work>(const Bindings&)> bind;
  const KernelTactic* kernels = nullptr;  ///< Null for a library's.

  /// What the timing cache keeps.
  std::string text() const { return algorithm.empty() ? name : name + ' ' + algorithm; }
};

/// A tactic at known sizes.
struct Candidate {
  std::shared_ptr<const Tactic> tactic;
  std::shared_ptr<Work> work;
};

/// Nothing if the tactic declines these sizes.
std::optional<Candidate> bound(std::shared_ptr<const Tactic> tactic, const Bindings& sizes);

/// Loads each library when it is first wanted: that takes a good part of a second and much memory.
/// Safe across threads.
class Libraries {
 public:
  Libraries(const Context& context, std::shared_ptr<Cache> cache)
      : context_(context), cache_(std::move(cache)) {}

  /// Null if it cannot be loaded.
  Library* get(Family family);
  /// Whether it was wanted, and could not be loaded.
  bool is_missing(Family family) const { return slots_[static_cast<size_t>(family)].missing; }
  /// Why those that could not be loaded could not, each given once.
  std::vector<std::string> take_failures();

 private:
  struct Slot {
    std::once_flag tried;
    std::unique_ptr<Library> library;
    std::string failure;
    std::atomic<bool> missing = false;
  };
  Context context_;
  std::shared_ptr<Cache> cache_;
  std::array<Slot, kLibraries.size()> slots_;
};

/// All the tactics for one task.
class Candidates {
 public:
  Candidates(Task task, const Gpu& gpu, Libraries& libraries);
  Candidates(const Candidates&) = delete;
  Candidates& operator=(const Candidates&) = delete;

  const Task& task() const { return task_; }
  /// Whether there may be more than one.
  bool is_contested() const;

  /// Of ours that are not switched off, up to `most` with the best estimates, and the best of each
  /// other family.
  std::vector<Candidate> shortlist(const Bindings& sizes, int most) const;
  /// The library's, if it has a chance against `ours`. Safe to call for two libraries at once.
  std::vector<Candidate> from_library(Family family, const Bindings& sizes,
                                      std::span<const Candidate> ours) const;
  /// A library that might have offered some, had it loaded.
  std::optional<Family> missing_library() const;
  /// The plainest of ours that can run, even if it is switched off.
  std::optional<Candidate> last_resort(const Bindings& sizes) const;

  /// The tactic whose text() this is; null if there is none now.
  std::shared_ptr<const Tactic> find(const std::string& text) const;

 private:
  struct Own {
    std::unique_ptr<const KernelTactic> kernels;
    Family family;
  };
  /// What follows a library's product when the library cannot apply the epilogue.
  struct Detached {
    plan::Step step;
    std::vector<plan::Buffer> buffers;
  };

  /// Only the kernel that does the work of all the joined steps may run where they are joined.
  bool may_run(Family family, const Bindings& sizes) const;
  bool is_enabled(const std::string& name) const;
  std::shared_ptr<const Tactic> own_tactic(const Own& own) const;
  void describe_epilogue_for_libraries();
  std::optional<Request> request(Family family, const Bindings& sizes, bool detached) const;
  std::shared_ptr<const Tactic> library_tactic(Family family, std::string name,
                                               std::string algorithm) const;
  /// With the step's prologue, if it has one, as a kernel ahead of `work`.
  std::optional<Work> after_prologue(Work work, const Bindings& sizes) const;
  Work audited(Work library_work, const Bindings& sizes) const;
  Work followed_by(Work product, Work epilogue, const Bindings& sizes) const;
  std::vector<Candidate> propose(Family family, const Bindings& sizes, bool detached,
                                 bool may_compile) const;

  Task task_;
  Gpu gpu_;
  Libraries& libraries_;
  std::vector<Own> own_;
  std::optional<plan::PlainEpilogue> plain_;
  std::optional<PackedConstant> split_bias_;
  Detached detached_;
  plan::Step prologue_step_;
  std::unique_ptr<const KernelTactic> prologue_;
};

}  // namespace plumb::backend::cuda
