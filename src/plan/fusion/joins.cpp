#include "plan/fusion/joins.h"

#include <algorithm>
#include <span>

namespace plumb::plan {
namespace {

/// Eight columns of weights, of both products if there are two, must fit in shared memory.
constexpr int64_t kMostMatvecDepth = 6144;
/// With fewer, too few blocks would share the weights.
constexpr int64_t kFewestMatvecColumns = 64;
constexpr int64_t kMostMatvecColumns = int64_t{1} << 24;
constexpr int64_t kMatvecAlignment = 8;
constexpr int kMostJoinedElementwise = 6;

bool share_a_buffer(const std::vector<BufferId>& a, const std::vector<BufferId>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

/// Whether the steps may run at once as long as `later` gets what it reads of `earlier`'s results.
bool overwrites_nothing_of(const Step& later, const Step& earlier) {
  return !share_a_buffer(later.writes, earlier.reads) &&
         !share_a_buffer(later.writes, earlier.writes);
}

/// Whether `accepts` takes every load that the product's epilogue makes of `earlier`'s results.
template <class Accepts>
bool loads_only(const MatMul& product, const Step& earlier, const Accepts& accepts) {
  return std::ranges::all_of(product.epilogue.body, [&](const Instruction& instruction) {
    const auto* load = instruction.as<Instruction::Load>();
    return !load || std::ranges::count(earlier.writes, load->buffer) == 0 || accepts(*load);
  });
}

/// Whether the kernel writes the buffer only at this offset, and at every point.
bool stores_only_at(const Kernel& kernel, BufferId buffer, const Size& offset) {
  int stores = 0;
  for (const Instruction& instruction : kernel.body) {
    const auto* store = instruction.as<Instruction::Store>();
    if (!store || store->buffer != buffer) continue;
    if (instruction.per_row || store->offset != offset) return false;
    ++stores;
  }
  return stores == 1;
}

bool normalizes_rows_for(const Step& norm, const Step& matvec) {
  const auto* generated = norm.as<Generated>();
  if (!generated || std::ranges::count(generated->kernel.reduced, true) != 1) return false;
  const Kernel& kernel = generated->kernel;
  const MatMul& work = *matvec.as<MatMul>();
  const View& a = work.a;
  // Inside the joined kernel that buffer is shared memory, which holds only what the norm writes.
  if (std::ranges::count(norm.reads, a.buffer) > 0) return false;
  const Dims at = indices_over(kernel.axes);
  Size dense;
  for (size_t k = 0; k < at.size(); ++k) dense = dense * kernel.axes[k] + at[k];
  return kernel.reduced.back() && kernel.axes.back() == a.dims[1] &&
         product(kernel.axes) == product(a.dims) && a.offset == 0 &&
         (a.dims[0] == 1 || a.strides[0] == a.dims[1]) && stores_only_at(kernel, a.buffer, dense) &&
         overwrites_nothing_of(matvec, norm) &&
         loads_only(work, norm, [](const Instruction::Load&) { return false; });
}

bool are_twin_matvecs(const Step& first, const Step& second) {
  const MatMul &one = *first.as<MatMul>(), &other = *second.as<MatMul>();
  const auto is_at_own_point = [&](const Instruction::Load& load) {
    return stores_only_at(one.epilogue, load.buffer, load.offset);
  };
  return one.a.buffer == other.a.buffer && one.a.offset == other.a.offset &&
         one.a.dims == other.a.dims && one.a.strides == other.a.strides &&
         one.epilogue.axes == other.epilogue.axes &&
         2 * one.a.dims[1].constant() <= kMostMatvecDepth && overwrites_nothing_of(second, first) &&
         loads_only(other, first, is_at_own_point);
}

/// How many of the first steps are a run of matvecs, with their norm.
size_t count_matvec_run(std::span<const Step> steps, const std::vector<Buffer>& buffers) {
  const auto has_matvec = [&](size_t k) {
    return k < steps.size() && is_matvec(steps[k], buffers);
  };
  const size_t first = has_matvec(1) && normalizes_rows_for(steps[0], steps[1]) ? 1 : 0;
  if (!has_matvec(first)) return 0;
  const bool has_twin = has_matvec(first + 1) && are_twin_matvecs(steps[first], steps[first + 1]) &&
                        (first == 0 || normalizes_rows_for(steps[0], steps[2]));
  return first + (has_twin ? 2 : 1);
}

bool is_elementwise_step(const Step& step) {
  const auto* generated = step.as<Generated>();
  const auto reduces = [](const Instruction& one) { return one.as<Instruction::Reduce>(); };
  return generated && !generated->kernel.axes.empty() &&
         std::ranges::none_of(generated->kernel.body, reduces);
}

size_t count_independent(std::span<const Step> steps) {
  size_t count = 1;
  const auto is_apart = [&](const Step& earlier) {
    return overwrites_nothing_of(steps[count], earlier) &&
           !share_a_buffer(steps[count].reads, earlier.writes);
  };
  while (count < std::min<size_t>(steps.size(), kMostJoinedElementwise) &&
         std::ranges::all_of(steps.first(count), is_apart))
    ++count;
  return count;
}

void join_elementwise_before_attention(std::span<Step> steps) {
  const auto end = std::ranges::find_if_not(steps, is_elementwise_step);
  if (end == steps.end() || !end->as<Attention>()) return;
  for (auto head = steps.begin(); head != end; head += 1 + head->joined)
    head->joined = static_cast<int>(count_independent({head, end})) - 1;
}

}  // namespace

bool is_matvec(const Step& step, const std::vector<Buffer>& buffers) {
  const auto* work = step.as<MatMul>();
  if (!work || !is_half(step.precision) || work->scales || work->a.dims.size() != 2) return false;
  const View &a = work->a, &b = work->b;
  if (buffers[b.buffer].role != Buffer::Role::Constant || !static_shape(b.dims) ||
      !static_shape(b.strides) || !b.offset.is_constant())
    return false;
  const auto is_aligned = [](const Size& size) {
    return size.known_divisor() % kMatvecAlignment == 0;
  };
  const int64_t depth = b.dims[0].constant(), columns = b.dims[1].constant();
  return a.dims[0].bounds().lo <= kMostMatvecRows && depth > 0 && depth <= kMostMatvecDepth &&
         columns >= kFewestMatvecColumns && columns <= kMostMatvecColumns && a.strides[1] == 1 &&
         b.strides[0] == 1 && (a.dims[0] == 1 || is_aligned(a.strides[0])) &&
         std::ranges::all_of(Dims{depth, a.offset, b.offset, b.strides[1]}, is_aligned);
}

void mark_joins(Segment& segment, const std::vector<Buffer>& buffers) {
  std::span<Step> rest = segment.steps;
  while (!rest.empty()) {
    const size_t count = count_matvec_run(rest, buffers);
    if (count > 0) rest.front().joined = static_cast<int>(count) - 1;
    rest = rest.subspan(std::max<size_t>(count, 1));
    if (count > 0) join_elementwise_before_attention(rest);
  }
}

}  // namespace plumb::plan
