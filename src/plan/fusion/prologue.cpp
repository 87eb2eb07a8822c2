#include "plan/fusion/prologue.h"

#include <algorithm>

#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"
#include "rewrite/match.h"

namespace plumb::plan {
namespace {

/// Halves to a vector of 16 bytes.
constexpr int64_t kPixelAlignment = 8;
// Four warps do a prologue's work for a whole multiprocessor, with few registers.
constexpr int kMostPrologueCost = 32;
constexpr int kMostPrologueFactors = 4;

bool varies_by_pixel(const Size& offset, const Dims& axes) {
  return std::ranges::any_of(offset.index_ids(),
                             [&](int id) { return id > 0 && id + 1 < std::ssize(axes); });
}

bool is_plain_arithmetic(const Instruction& line) {
  if (line.type != DType::F32 && line.type != DType::Bool) return false;
  if (const auto* load = line.as<Instruction::Load>()) return load->mask.empty();
  return line.as<Instruction::Literal>() || line.as<Instruction::Apply>() ||
         line.as<Instruction::Convert>() || line.as<Instruction::Store>();
}

/// The one load that differs from pixel to pixel, if the others are few.
std::optional<int> find_pixel_load(const Kernel& kernel) {
  std::vector<int> found;
  int factors = 0;
  for (int n = 0; n < std::ssize(kernel.body); ++n) {
    const auto* load = kernel.body[n].as<Instruction::Load>();
    if (load && varies_by_pixel(load->offset, kernel.axes)) {
      found.push_back(n);
    } else if (load) {
      ++factors;
    }
  }
  return found.size() == 1 && factors <= kMostPrologueFactors ? std::optional(found[0])
                                                              : std::nullopt;
}

/// Gives a kernel that writes x in row-major order x's own axes.
bool take_axes_of(const View& x, Kernel& kernel) {
  const auto* store = kernel.body.back().as<Instruction::Store>();
  const auto stores = [](const Instruction& line) {
    return line.as<Instruction::Store>() != nullptr;
  };
  if (std::ranges::count_if(kernel.body, stores) != 1 || !store || kernel.has_reduction() ||
      x.offset != 0 || product(kernel.axes) != product(x.dims) ||
      store->offset != row_major_address(kernel.axes))
    return false;
  const Dims at = reshape_coordinates(indices_over(x.dims), x.dims, kernel.axes);
  reindex(kernel, x.dims, std::vector<bool>(x.dims.size()), at);
  finish(kernel);
  return true;
}

Size address_of(const View& view) {
  const Dims at = indices_over(view.dims);
  Size address = view.offset;
  for (size_t k = 0; k < at.size(); ++k) address += at[k] * view.strides[k];
  return address;
}

/// The Pad that gives an image a margin of its own pixels, if any window that meets one of those
/// also spans the pixel that it repeats.
const ir::Pad* margin_of(const ir::Value& input, const ir::Window& window) {
  using Mode = ir::Pad::Mode;
  const auto* pad = input.producer->as<ir::Pad>();
  if (!pad || input.rank() != 4 || rewrite::all_are(1, window.kernel) ||
      (pad->mode != Mode::Reflect && pad->mode != Mode::Edge) ||
      !rewrite::all_are(0, window.pads_before) || !rewrite::all_are(0, window.pads_after))
    return nullptr;
  const Dims& inside = input.producer->inputs[0]->dims();
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t reach = axis < 2 ? 0 : (window.kernel[axis - 2] - 1) * window.dilations[axis - 2];
    for (const Size& width : {pad->before[axis], pad->after[axis]}) {
      if (width == 0) continue;
      if (!width.is_constant() || width.constant() < 0 ||
          width.constant() * (pad->mode == Mode::Reflect ? 2 : 1) > reach ||
          !provably(less_than(width, inside[axis])))
        return nullptr;
    }
  }
  return pad;
}

/// What the prologue reads for the pixels that are not in its margin, if it has one.
std::optional<View> view_inside(const Prologue& prologue, const ir::Pad* margin) {
  const auto& load = *prologue.kernel.body[prologue.pixels].as<Instruction::Load>();
  Dims dims = prologue.kernel.axes;
  if (!margin) return as_view(load.buffer, load.offset, dims);
  for (const int axis : {1, 2})
    dims[axis] = dims[axis] - margin->before[axis + 1] - margin->after[axis + 1];
  Dims at = indices_over(dims);
  for (const int axis : {1, 2}) at[axis] += margin->before[axis + 1];
  return as_view(load.buffer, load.offset.with_indices(at), dims);
}

}  // namespace

bool takes_prologue(const ir::Node& conv, DType operands) {
  const ir::Value &x = *conv.inputs[0], &w = *conv.inputs[1];
  return is_half(operands) && w.constant() && w.dims()[1] != 1 && x.dims()[1].is_constant() &&
         x.dims()[1].constant() % kPixelAlignment == 0 && !is_empty(x.dims());
}

const ir::Value* without_zero_channels(const ir::Value& x) {
  const ir::Node& node = *x.producer;
  const auto* pad = node.as<ir::Pad>();
  if (!pad || x.rank() < 3 || pad->mode != ir::Pad::Mode::Fill ||
      rewrite::splat(node.inputs.back()) != 0)
    return nullptr;
  const ir::Value& inner = *node.inputs[0];
  const Size& channels = inner.dims()[1];
  Dims after(x.rank(), 0);
  after[1] = x.dims()[1] - channels;
  const bool only_channels = pad->before == Dims(x.rank(), 0) && pad->after == after;
  return only_channels && channels.is_constant() && channels.constant() > 1 &&
                 after[1].bounds().lo > 0 && product(inner.dims()) != channels
             ? &inner
             : nullptr;
}

bool can_be_source(const View& view) {
  const auto is_aligned = [](const Size& size) {
    return size.known_divisor() % kPixelAlignment == 0;
  };
  if (view.strides.back() != 1 || !view.dims.back().is_constant() || !is_aligned(view.offset))
    return false;
  Size spanned = view.dims.back();
  for (size_t k = view.dims.size() - 1; k-- > 0;) {
    if (view.dims[k] == 1) continue;
    if (!is_aligned(view.strides[k]) || !provably(at_least(view.strides[k], spanned))) return false;
    spanned = view.strides[k] * view.dims[k];
  }
  return true;
}

Prologue copying_prologue(const View& source, const View& x) {
  const Size& channels = source.dims.back();
  Instruction::Load load{
      source.buffer, address_of({source.buffer, source.offset, x.dims, source.strides}), {}};
  if (channels != x.dims.back()) load.mask = {less_than(indices_over(x.dims).back(), channels)};
  Kernel kernel{
      x.dims,
      std::vector<bool>(x.dims.size()),
      {{std::move(load)}, {Instruction::Store{x.buffer, address_of(x)}, DType::F32, {0}}}};
  return {std::move(kernel), 0, source};
}

std::optional<Prologue> as_prologue(Kernel kernel, const ir::Value& input, const Conv& conv,
                                    const std::vector<Buffer>& buffers) {
  if (!std::ranges::all_of(kernel.body, is_plain_arithmetic) || !take_axes_of(conv.x, kernel))
    return std::nullopt;
  const std::optional<int> position = find_pixel_load(kernel);
  if (!position) return std::nullopt;
  Prologue prologue{std::move(kernel), *position};
  const ir::Pad* margin = margin_of(input, conv.window);
  const std::optional<View> source = view_inside(prologue, margin);
  if (!source || !can_be_source(*source) || cost_of(prologue) > kMostPrologueCost)
    return std::nullopt;
  const Buffer& pixels = buffers[source->buffer];
  if (pixels.dtype != buffers[conv.x.buffer].dtype || pixels.role == Buffer::Role::Constant)
    return std::nullopt;
  prologue.source = *source;
  if (margin) {
    prologue.margin_before = {margin->before[2].constant(), margin->before[3].constant()};
    prologue.reflects = margin->mode == ir::Pad::Mode::Reflect;
  }
  return prologue;
}

bool only_copies(const Prologue& prologue) {
  return prologue.kernel.body.size() == 2 && prologue.margin_before.empty();
}

bool differs_by_image(const Prologue& prologue) {
  const std::vector<Instruction>& body = prologue.kernel.body;
  return std::ranges::any_of(body, [&](const Instruction& line) {
    const auto* load = line.as<Instruction::Load>();
    return load && &line != &body[prologue.pixels] && load->offset.uses_index(0);
  });
}

int cost_of(const Prologue& prologue) {
  int cost = 0;
  for (const Instruction& line : prologue.kernel.body) {
    if (const auto* apply = line.as<Instruction::Apply>()) cost += ir::info(apply->op).cost;
  }
  return cost;
}

void move_scratch(Conv& conv, BufferId to) {
  conv.x.buffer = std::get<Instruction::Store>(conv.prologue.value().kernel.body.back().op).buffer =
      to;
}

Generated detach_prologue(const Prologue& prologue) {
  Kernel kernel = prologue.kernel;
  merge_free_axes(kernel);
  finish(kernel);
  return {std::move(kernel)};
}

}  // namespace plumb::plan
