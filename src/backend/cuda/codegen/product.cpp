// Products without tensor cores: a tiled one that always works, and dot products for those that are
// too small, or too thin, for tiles.

#include <algorithm>

#include "backend/cuda/codegen/body.h"
#include "backend/cuda/codegen/contraction.h"
#include "backend/cuda/codegen/recipe.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::backend::cuda::codegen {
namespace {

// As in tiled.cuh.
constexpr int kTile = 64;
constexpr int kTileDepth = 16;
constexpr int kTileThreads = 256;

/// Dot products share no loads. With more multiplications than this they lose to tiles, unless the
/// tiles would be nearly empty.
constexpr double kMaxDotWork = 1 << 26;
constexpr int kFewRows = 4;
constexpr int kFewColumns = 8;

Size group_columns(const Contraction& c) { return floor_div(c.columns(), c.groups); }

Size batch_rows(const Contraction& c) {
  if (c.batches == 1) return c.rows();
  const std::span<const Size> leading = std::span(c.axes).first(c.column_axis());
  return c.epilogue->has_reduction() ? product(leading.subspan(1)) : leading.back();
}

std::vector<int> depth_axes(const Contraction& c) {
  std::vector<int> axes = first_axes(c.axes.size());
  axes.erase(axes.begin(), axes.begin() + c.column_axis() + 1);
  return axes;
}

void write_operand(Code& code, const char* name, const Contraction& c,
                   decltype(&Contraction::read_a) read, Parameters& parameters) {
  plan::Kernel kernel{c.axes, std::vector<bool>(c.axes.size())};
  const int value = (c.*read)(kernel.body);
  Body body(kernel, parameters, 0, 1);
  body.name_flat(first_axes(c.column_axis()), "row");
  body.name_flat(depth_axes(c), "k");
  code.open("const auto {} = [=](idx row, idx i{}, idx k)", name, c.column_axis());
  define_coordinates(code, "row", digits_over(c.axes, first_axes(c.column_axis()), -1, 1),
                     parameters);
  define_coordinates(code, "k", digits_over(c.axes, depth_axes(c), -1, 1), parameters);
  code.line("return {};", body.lane(code, value));
  code.close(";");
}

FusedProgram tiled_program(const Problem& problem, const Contraction& c, bool wide) {
  Parameters parameters(problem);
  Code code;
  write_operand(code, "a", c, &Contraction::read_a, parameters);
  write_operand(code, "b", c, &Contraction::read_b, parameters);
  const std::string rows = parameters.value(batch_rows(c));
  const std::string groups = parameters.value(c.groups);
  const std::string columns = parameters.value(group_columns(c));
  code.line("tiled_product<{}>(epilogue, {}, {}, {}, {}, a, b);",
            c.b.offset.stride_along(c.column_axis()) != Size(1), rows, groups, columns,
            parameters.value(c.depth()));
  return {"tiled",    "tiled.cuh",
          code,       {kTileThreads},
          parameters, Epilogue(problem, *c.epilogue, 1, wide),
          wide};
}

/// The product as a reduction, whose per-row instructions are the epilogue.
plan::Kernel as_reduction(const Contraction& c) {
  plan::Kernel epilogue = *c.epilogue;
  epilogue.axes = c.axes;
  plan::finish(epilogue);  // Its indirect indices make way for the new axes.

  plan::Kernel kernel{c.axes, std::vector<bool>(c.axes.size(), true)};
  std::fill_n(kernel.reduced.begin(), c.column_axis() + 1, false);
  const int a = c.read_a(kernel.body);
  const int b = c.read_b(kernel.body);
  const int term = b + 1;
  kernel.body.push_back({Instruction::Apply{ir::ScalarOp::Mul}, c.sum_type, {a, b}});
  for (Instruction instruction : epilogue.body) {
    for (int& arg : instruction.args) arg += term + 1;
    if (instruction.as<Instruction::Accumulator>()) {
      instruction = {Instruction::Reduce{ir::ReduceKind::Sum}, c.sum_type, {term}};
    }
    kernel.body.push_back(std::move(instruction));
  }
  plan::finish(kernel);
  return kernel;
}

bool suits_dot_products(const Contraction& c, const std::function<int64_t(const Size&)>& value) {
  double work = 1;
  for (const Size& extent : c.axes) work *= static_cast<double>(value(extent));
  return work <= kMaxDotWork || value(batch_rows(c)) <= kFewRows ||
         value(group_columns(c)) <= kFewColumns;
}

}  // namespace

Recipes tiled_product(const Problem& problem) {
  const Contraction c(problem.step);
  const Size row_tiles = ceil_div(batch_rows(c), kTile);
  const Size blocks = c.batches * row_tiles * c.groups * ceil_div(group_columns(c), kTile);
  const auto bind = [=, narrow = tiled_program(problem, c, false),
                     wide = tiled_program(problem, c, true)](const Bindings& sizes) {
    const int64_t parts = row_tiles.evaluate(sizes) * (kTileThreads / kTile);
    const auto launches = narrow.launches(sizes, blocks.evaluate(sizes), parts, 0);
    return launches ? launches : wide.launches(sizes, blocks.evaluate(sizes), parts, 0);
  };
  const auto estimate = [blocks, depth = c.depth(), gpu = problem.gpu](const Bindings& sizes) {
    const int64_t rounds = divide_up(blocks.evaluate(sizes), 2 * int64_t{gpu.multiprocessors});
    const int64_t slices = divide_up(depth.evaluate(sizes), kTileDepth);
    return kLaunchMicroseconds +
           static_cast<double>(rounds) * (3 + 1.3 * static_cast<double>(slices));
  };
  return {{"tiled", bind, estimate}};
}

Recipes dot_products(const Problem& problem) {
  Contraction c(problem.step);
  const auto least = [](const Size& size) { return std::max<int64_t>(size.bounds().lo, 1); };
  if (c.epilogue->has_reduction() || c.b_scale || !suits_dot_products(c, least)) return {};

  // Constant weights are laid out with the summed axes last.
  const auto* conv = problem.step.as<plan::Conv>();
  plan::View weights = conv ? conv->w : problem.step.as<plan::MatMul>()->b;
  std::vector<int> order = first_axes(weights.dims.size());
  if (!conv) std::swap(order[order.size() - 2], order.back());
  Parameters parameters(problem);
  const DType dtype = parameters.dtype(weights.buffer);
  const int last = static_cast<int>(c.axes.size()) - 1;
  std::vector<PackedConstant> packed;
  const bool is_laid_out = c.b.offset.stride_along(last) == Size(1) || c.axes[last] == 1;
  if (auto form = repacked(problem, weights, order, dtype); form && !is_laid_out) {
    packed.push_back(std::move(*form));
    weights = {parameters.add_packed(0, dtype), 0, weights.dims, weights.strides};
    Size stride = 1;
    for (size_t k = order.size(); k-- > 0; stride *= weights.dims[order[k]]) {
      weights.strides[order[k]] = stride;
    }
    c = Contraction(problem.step, weights);
  }

  const int axis = c.b.offset.stride_along(last) == Size(1) ? last : c.column_axis();
  Recipes recipes = reductions(as_reduction(c), axis, parameters, problem.gpu);
  for (Recipe& recipe : recipes) {
    recipe.name = "dot-" + recipe.name;
    recipe.packed = packed;
    recipe.bind = [c, bind = std::move(recipe.bind)](const Bindings& sizes) {
      const auto value = [&](const Size& size) { return size.evaluate(sizes); };
      return suits_dot_products(c, value) ? bind(sizes) : std::nullopt;
    };
  }
  return recipes;
}

}  // namespace plumb::backend::cuda::codegen
