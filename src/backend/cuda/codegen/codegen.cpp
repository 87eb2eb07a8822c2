#include "backend/cuda/codegen/codegen.h"

#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/codegen/statistics.h"
#include "core/fail.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::backend::cuda::codegen {
namespace {

class RecipeTactic final : public KernelTactic {
 public:
  explicit RecipeTactic(Recipe recipe) : recipe_(std::move(recipe)) {}

  std::string name() const override { return recipe_.name; }
  std::vector<PackedConstant> packed() const override { return recipe_.packed; }
  std::optional<Launches> bind(const Bindings& sizes) const override { return recipe_.bind(sizes); }
  double estimate(const Bindings& sizes) const override {
    return recipe_.estimate ? recipe_.estimate(sizes) : 0;
  }

 private:
  Recipe recipe_;
};

Recipes for_kernel(const Problem& problem, plan::Kernel kernel) {
  if (kernel.axes.empty()) {
    kernel.axes = {1};
    kernel.reduced = {false};
    plan::finish(kernel);
  }
  if (statistics_of(kernel).empty()) return {elementwise(kernel, Parameters(problem))};
  int axis = static_cast<int>(kernel.axes.size()) - 1;
  while (axis > 0 && kernel.axes[axis] == 1) --axis;
  return reductions(kernel, axis, Parameters(problem), problem.gpu);
}

Recipes for_product(const Problem& problem) {
  Recipes all;
  for (const auto family : {depthwise, dot_products, tiled_product}) {
    for (Recipe& recipe : family(problem)) all.push_back(std::move(recipe));
  }
  return all;
}

}  // namespace

KernelTactics tactics(const Problem& problem) {
  Recipes recipes = std::visit(
      Overloaded{[&](const plan::Generated& work) { return for_kernel(problem, work.kernel); },
                 [&](const plan::MatMul&) { return for_product(problem); },
                 [&](const plan::Conv&) { return for_product(problem); },
                 [&](const plan::Attention&) { return Recipes{}; },
                 [&](const plan::Recurrent&) { return Recipes{}; },
                 [&](const plan::TopK& work) { return Recipes{top_k(problem, work)}; },
                 [&](const plan::Scan& work) { return Recipes{scan(problem, work)}; },
                 [&](const plan::Scatter& work) { return Recipes{scatter(problem, work)}; },
                 [&](const plan::Suppress& work) { return Recipes{suppress(work)}; },
                 [&](const plan::Fourier& work) { return Recipes{fourier(problem, work)}; },
                 [&](const plan::RoiAlign& work) { return Recipes{roi_align(problem, work)}; }},
      problem.step.work);
  KernelTactics result;
  for (Recipe& recipe : recipes)
    result.push_back(std::make_unique<RecipeTactic>(std::move(recipe)));
  return result;
}

}  // namespace plumb::backend::cuda::codegen
