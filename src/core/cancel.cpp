#include "plumb/cancel.h"

#include <utility>

#include "core/fail.h"

namespace plumb {
namespace {

thread_local const CancelWhen* innermost_scope = nullptr;

std::function<bool()> has_passed(std::chrono::duration<double> limit) {
  if (!(limit.count() >= 0))
    fail<UsageError>("a deadline is 0 or more seconds away, not {}", limit.count());
  using Clock = std::chrono::steady_clock;
  return [limit, start = Clock::now()] { return Clock::now() - start >= limit; };
}

}  // namespace

CancelWhen::CancelWhen(std::function<bool()> condition)
    : condition_(std::move(condition)), outer_(std::exchange(innermost_scope, this)) {}

CancelWhen::~CancelWhen() { innermost_scope = outer_; }

void CancelWhen::poll() {
  for (const CancelWhen* scope = innermost_scope; scope; scope = scope->outer_) {
    if (scope->condition_ && scope->condition_()) throw Cancelled(scope->message_);
  }
}

Deadline::Deadline(std::chrono::duration<double> limit) : scope_(has_passed(limit)) {
  scope_.message_ = "cancelled, because the deadline has passed";
}

}  // namespace plumb
