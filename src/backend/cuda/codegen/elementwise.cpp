// One vector of points for each thread.

#include "backend/cuda/codegen/elementwise.h"

#include <algorithm>

#include "backend/cuda/codegen/body.h"
#include "backend/cuda/codegen/recipe.h"
#include "backend/cuda/codegen/sampling.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::backend::cuda::codegen {
namespace {

/// The axis along which neighbouring points are neighbours in memory.
std::optional<int> fastest_axis(const plan::Kernel& kernel, const MemoryAccess& access) {
  for (int axis = static_cast<int>(kernel.axes.size()); axis-- > 0;) {
    if (pattern_of(access.offset, {axis, 2}).contiguous()) return axis;
  }
  return std::nullopt;
}

/// Vectors follow the stores, since a part of a sector costs more to write than to read.
int vector_axis(const plan::Kernel& kernel) {
  for (const MemoryAccess& access : accesses_of(kernel)) {
    if (!access.is_store) continue;
    if (const std::optional<int> axis = fastest_axis(kernel, access)) return *axis;
  }
  return static_cast<int>(kernel.axes.size()) - 1;
}

/// The fastest axis of an access that strides along `axis`, which makes the kernel a transposition.
std::optional<int> crossing_axis(const plan::Kernel& kernel, int axis) {
  for (const MemoryAccess& access : accesses_of(kernel)) {
    const std::optional<int> fastest = fastest_axis(kernel, access);
    if (fastest && *fastest != axis && access.offset.uses_index(axis)) return fastest;
  }
  return std::nullopt;
}

/// The kernel over one flat axis, if its stores are then contiguous. They can then be whole
/// vectors, whatever the length of a row.
std::optional<plan::Kernel> flattened(plan::Kernel kernel) {
  const FlatAxes flat(kernel.axes, first_axes(kernel.axes.size()), kFirstFlatId);
  for (const MemoryAccess& access : accesses_of(kernel)) {
    if (access.is_store && !flat.collapse(access.offset)) return std::nullopt;
  }
  while (kernel.axes.size() > 1) plan::merge_axes(kernel, 0);
  return kernel;
}

struct Mapping {
  int axis = 0;
  int width = 1;
  std::vector<Digit> digits;
  std::vector<int> overhanging;  ///< Axes whose coordinates may pass their ends.
  bool row_major = false;        ///< A thread's number times `width` is its flat position.
  std::string_view tactic = "elementwise";
};

/// A warp of a transposition covers a patch that is whole sectors wide along both axes, so it needs
/// no shared memory: what one of its loads leaves of a line, the next finds in L1.
void tile(Mapping& mapping, int crossing) {
  std::vector<Digit> low;
  for (const auto& [axis, limit] : {std::pair{mapping.axis, 4}, std::pair{crossing, 32}}) {
    Digit& digit = *std::ranges::find(mapping.digits, axis, &Digit::axis);
    const int span = power_of_two(digit.base.bounds().hi, 1, limit);
    low.push_back({axis, span, digit.scale});
    digit.base = ceil_div(digit.base, span);
    digit.scale *= span;
    mapping.overhanging.push_back(axis);
  }
  mapping.digits.insert(mapping.digits.begin(), low.begin(), low.end());
  mapping.tactic = "transpose";
}

/// Neighbouring threads store neighbours along `stored`, and each takes its vector along `shared`.
Mapping map_samples(const plan::Kernel& kernel, int stored, int shared) {
  constexpr int kWidth = 8;
  Mapping mapping{shared, power_of_two(kernel.axes[shared].bounds().hi, 1, kWidth)};
  std::vector<int> order = first_axes(kernel.axes.size());
  std::rotate(order.begin() + stored, order.begin() + stored + 1, order.end());
  mapping.digits = digits_over(kernel.axes, order, shared, mapping.width);
  mapping.tactic = "sample";
  return mapping;
}

Mapping map_threads(const plan::Kernel& kernel, const Parameters& parameters) {
  Mapping mapping{vector_axis(kernel)};
  if (const std::optional<int> shared = axis_of_shared_places(kernel, mapping.axis))
    return map_samples(kernel, mapping.axis, *shared);
  const Size& extent = kernel.axes[mapping.axis];
  const int preferred = std::max(preferred_width(kernel, mapping.axis, parameters), 2);
  const int dividing = dividing_width(extent, preferred);
  const bool halves = kernel.axes.size() > 1 && dividing > 1 && 2 * dividing == preferred;
  mapping.width = halves ? dividing : power_of_two(extent.bounds().hi, 1, preferred);

  std::vector<int> order = first_axes(kernel.axes.size());
  std::rotate(order.begin() + mapping.axis, order.begin() + mapping.axis + 1, order.end());
  mapping.digits = digits_over(kernel.axes, order, mapping.axis, mapping.width);
  const std::optional<int> crossing = crossing_axis(kernel, mapping.axis);
  if (crossing) tile(mapping, *crossing);
  mapping.row_major = !crossing && std::ranges::is_sorted(order) && dividing >= mapping.width;
  return mapping;
}

Code body_code(const plan::Kernel& kernel, const Mapping& mapping, Parameters& parameters,
               std::string_view block) {
  Code code;
  Body body(kernel, parameters, mapping.axis, mapping.width);
  code.line("const idx thread = idx({}) * {} + threadIdx.x;", block, kElementwiseThreads);
  code.line("if (thread >= {}) return;", parameters.value(count_of(mapping.digits)));
  define_coordinates(code, "thread", mapping.digits, parameters);
  for (const int axis : mapping.overhanging) {
    code.line("if (i{} >= {}) return;", axis, parameters.value(kernel.axes[axis]));
  }
  if (mapping.row_major) {
    code.line("[[maybe_unused]] const idx flat = thread * {};", mapping.width);
    body.name_flat(first_axes(kernel.axes.size()), "flat");
  }

  const std::vector<int> stores = stores_of(kernel, false);
  const std::vector<int> loads = direct_loads(kernel, stores);
  for (const int n : loads) {
    if (body.reads_constant(n)) body.fetch(code, n);
  }
  code.line("grid_wait();");
  for (const int n : loads) {
    if (!body.is_fetched(n)) body.fetch(code, n);
  }
  for (const int n : stores) body.lane(code, kernel.body[n].args[0]);
  for (const int n : stores) body.store(code, n);
  return code;
}

}  // namespace

ElementwiseCode elementwise_code(const plan::Kernel& kernel, Parameters& parameters,
                                 std::string_view block) {
  const Mapping mapping = map_threads(kernel, parameters);
  const bool ragged = dividing_width(kernel.axes[mapping.axis], mapping.width) != mapping.width;
  if (ragged && mapping.tactic == "elementwise" && kernel.axes.size() > 1) {
    if (const std::optional<plan::Kernel> flat = flattened(kernel)) {
      return elementwise_code(*flat, parameters, block);
    }
  }

  Code code = body_code(kernel, mapping, parameters, block);
  parameters.computes(product(kernel.axes));
  return {std::move(code), count_of(mapping.digits), mapping.tactic};
}

Recipe elementwise(const plan::Kernel& kernel, Parameters parameters) {
  constexpr int kThreads = kElementwiseThreads;
  const ElementwiseCode written = elementwise_code(kernel, parameters, "blockIdx.x");
  const std::string name(written.tactic);
  const GeneratedKernel program(name, kernel_text(name, {kThreads}, parameters, written.code),
                                parameters);
  return {name, [program, threads = written.threads](const Bindings& sizes) {
            Launches launches;
            const int64_t blocks = divide_up(threads.evaluate(sizes), kThreads);
            if (blocks > 0) launches.kernels.push_back(program.launch(sizes, blocks, kThreads));
            return launches;
          }};
}

}  // namespace plumb::backend::cuda::codegen
