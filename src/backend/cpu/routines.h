#pragma once

#include "backend/cpu/task.h"
#include "backend/cpu/weights.h"
#include "plan/step.h"

namespace plumb::backend::cpu {

std::unique_ptr<Routine> compile(const plan::Generated& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::MatMul& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::Conv& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::Attention& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::Recurrent& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::TopK& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::Scan& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::Scatter& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::Suppress& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::Fourier& step, const Resources& resources);
std::unique_ptr<Routine> compile(const plan::RoiAlign& step, const Resources& resources);

}  // namespace plumb::backend::cpu
