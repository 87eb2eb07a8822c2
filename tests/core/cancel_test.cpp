#include "plumb/cancel.h"

#include <gtest/gtest.h>

#include "core/log.h"
#include "plumb/error.h"

namespace plumb {
namespace {

using namespace std::chrono_literals;

TEST(Cancel, AnOuterScopeCancelsInsideAnInnerOneAndNoneOutlivesItsBlock) {
  bool stop = false;
  {
    const CancelWhen when([&] { return stop; });
    const Deadline far(1h);
    EXPECT_NO_THROW(poll({}));
    stop = true;
    EXPECT_THROW(poll({}), Cancelled);
  }
  EXPECT_NO_THROW(poll({}));
}

TEST(Cancel, ADeadlineMayBeNowButNotPast) {
  EXPECT_THROW(Deadline(-1s), UsageError);
  const Deadline now(0s);
  EXPECT_THROW(poll({}), Cancelled);
}

}  // namespace
}  // namespace plumb
