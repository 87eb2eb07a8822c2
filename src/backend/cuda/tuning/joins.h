#pragma once

#include "backend/backend.h"
#include "backend/cuda/tactic.h"
#include "backend/cuda/tuning/task.h"

namespace plumb::backend::cuda {

/// The task of the unit's step at `position`, which knows whether that step shares a kernel with
/// its neighbours. `originals` is as for make_task().
Task task_at(const Unit& unit, size_t position, const Gpu& gpu,
             std::vector<plan::BufferId>& originals);

}  // namespace plumb::backend::cuda
