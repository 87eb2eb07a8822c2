#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plumb/accuracy.h"

// Accuracy in production: checks a sample of an engine's real calls against the reference.
namespace plumb {

namespace accuracy {
class Sampler;
}

struct SamplingOptions {
  double rate = 0.01;  ///< The share of calls to choose, from 0 to 1. The first is among them.
  /// The largest share of the time that a check may be running, on its one thread. A call that is
  /// chosen during a check, or during the pause that pays for it, is skipped.
  double budget = 0.05;

  /// As in CheckOptions. Without any, results are held to the rounding floor.
  Limits limits;
  std::map<std::string, Limits> output_limits;

  /// A folder for the inputs and outputs of calls that do not pass. If empty, none is saved.
  std::string save_failures;
  int max_saved = 10;

  /// As in CheckOptions: with the original of a quantised model, quantisation's error counts too.
  std::optional<Model> reference_model;
};

struct SamplingMetrics {
  int64_t calls = 0;
  int64_t skipped = 0;  ///< Chosen, but over the budget.
  int64_t checked = 0;  ///< Those that got a verdict, the next two among them.
  int64_t failed = 0;
  int64_t inconclusive = 0;
  int64_t aborted = 0;       ///< Checks that ended in an error, as when the model's file changed.
  OverflowCounts overflows;  ///< Of all calls, chosen or not.

  double last_error = 0;  ///< The largest of a checked call's float outputs'.
  double worst_error = 0;
  double seconds = 0;  ///< Spent on checks.

  std::string last_failure;        ///< Why the latest call did not pass, or its check was aborted.
  std::vector<std::string> saved;  ///< The files of inputs, which explain() can take.
};

/// While it lives, it sees the engine's calls that wait for their results (Engine::run,
/// Context::run and Context::execute), in every context. A chosen call pays for a copy of its
/// inputs, state and outputs, which a thread of low priority then judges as check() does. The first
/// that does not pass is also a warning to the engine's monitor, from that thread.
///
/// Safe across threads and forks. Destroy it before the program ends, which cancels any check.
class PLUMB_API SamplingCheck {
 public:
  /// Throws UsageError for options out of range, and if the engine has a SamplingCheck already.
  explicit SamplingCheck(const Engine& engine, const SamplingOptions& options = {});
  SamplingCheck(const SamplingCheck&) = delete;
  SamplingCheck& operator=(const SamplingCheck&) = delete;
  ~SamplingCheck();

  SamplingMetrics metrics() const;
  /// Waits for the check that is running, if any is.
  void wait() const;
  /// Cancels that check and sees no more calls. The metrics stay.
  void stop();

 private:
  std::shared_ptr<accuracy::Sampler> sampler_;
};

PLUMB_API std::string to_text(const SamplingMetrics& metrics);
PLUMB_API std::string to_json(const SamplingMetrics& metrics);

}  // namespace plumb
