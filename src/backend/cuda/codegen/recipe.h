#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/cuda/codegen/program.h"

/// The families of kernels that tactics() draws on.
namespace plumb::backend::cuda::codegen {

/// The members of a KernelTactic.
struct Recipe {
  std::string name;
  std::function<std::optional<Launches>(const Bindings&)> bind;
  std::function<double(const Bindings&)> estimate;
  std::vector<PackedConstant> packed;
};
using Recipes = std::vector<Recipe>;

// Rough figures for estimates.
inline constexpr double kLaunchMicroseconds = 0.75;
inline double bytes_per_microsecond(const Gpu& gpu) { return 0.75 * gpu.bytes_per_microsecond; }
/// Counting each thread's.
inline double instructions_per_microsecond(const Gpu& gpu) {
  return 76 * gpu.clocks_per_microsecond * gpu.multiprocessors;
}

Recipe elementwise(const plan::Kernel& kernel, Parameters parameters);

/// Vectors lie along `axis`. If that is reduced, neighbouring threads share a row; else they have
/// neighbouring rows.
Recipes reductions(const plan::Kernel& kernel, int axis, const Parameters& parameters,
                   const Gpu& gpu);

/// These take a MatMul or a Conv, and give nothing for one that they do not suit.
Recipes tiled_product(const Problem& problem);
Recipes dot_products(const Problem& problem);
Recipes depthwise(const Problem& problem);

Recipe top_k(const Problem& problem, const plan::TopK& work);
Recipe scan(const Problem& problem, const plan::Scan& work);
Recipe scatter(const Problem& problem, const plan::Scatter& work);
Recipe suppress(const plan::Suppress& work);
Recipe fourier(const Problem& problem, const plan::Fourier& work);
Recipe roi_align(const Problem& problem, const plan::RoiAlign& work);

}  // namespace plumb::backend::cuda::codegen
