#include "core/team.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <vector>

#include "core/fork.h"
#include "core/held_team.h"

namespace plumb {
namespace {

bool every_member_runs_once() {
  std::atomic<int> sum = 0;
  run_team(4, [&](int index) { sum += 1 << (4 * index); });
  return sum == 0x1111;
}

template <class Work>
bool succeeds_in_a_fork(const Work& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::_exit(work() ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

TEST(HeldTeam, FinishesEachPieceBeforeTheNextBegins) {
  std::vector<int> values(64);
  HeldTeam::hold(3, [&](HeldTeam& team) {
    for (int piece = 1; piece <= 2000; ++piece) {
      std::atomic<size_t> next = 0;
      team.run([&](int) {
        for (size_t i = next++; i < values.size(); i = next++) ++values[i];
      });
      ASSERT_EQ(values, std::vector<int>(values.size(), piece));
    }
  });
}

TEST(HeldTeam, WakesThreadsThatHaveGoneToSleepAndPassesOnAnError) {
  std::atomic<int> came = 0;
  const auto meet_and_fail = [&](HeldTeam& team) {
    std::this_thread::sleep_for(20 * spin_time());
    team.run([&](int index) {
      came |= 1 << index;
      while (came != 0b111) std::this_thread::yield();
    });
    throw std::length_error("");
  };
  EXPECT_THROW(HeldTeam::hold(3, meet_and_fail), std::length_error);
  EXPECT_EQ(came, 0b111);
}

TEST(Team, RunsInChildrenAndGrandchildrenOfAProcessThatHasUsedOne) {
  EXPECT_TRUE(every_member_runs_once());
  EXPECT_TRUE(succeeds_in_a_fork([] {
    return every_member_runs_once() && succeeds_in_a_fork(every_member_runs_once) &&
           every_member_runs_once();
  }));
}

TEST(Team, LocksThatAnotherThreadUsesAreFreeInAChild) {
  ForkSafeMutex mutex;
  WorkLock work;
  const std::jthread user([&](const std::stop_token& stop) {
    const std::scoped_lock working(work);
    while (!stop.stop_requested()) {
      const std::scoped_lock lock(mutex);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
  for (int k = 0; k < 10; ++k) {
    EXPECT_TRUE(succeeds_in_a_fork([&] {
      const std::scoped_lock working(work);
      const std::scoped_lock lock(mutex);
      return true;
    }));
  }
}

}  // namespace
}  // namespace plumb
