#pragma once

#include <chrono>

namespace plumb {

/// Calls member(state, index) on up to `threads` threads at once, this one among them, each with
/// its own index below `threads`, and waits for them. `member` must not throw.
void run_team(int threads, const void* state, void (*member)(const void*, int));

template <class Member>
void run_team(int threads, const Member& member) {
  run_team(threads, &member,
           [](const void* state, int index) { (*static_cast<const Member*>(state))(index); });
}

/// How long a thread waits for work before it sleeps: not at all if OMP_WAIT_POLICY is passive.
std::chrono::microseconds spin_time();

/// Whether this thread is inside run_team(), or a parallel region of the program's own.
bool is_in_team();

}  // namespace plumb
