#include "plan/step_facts.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/fail.h"
#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::plan {
namespace {

/// What a step touches beside its kernel.
struct Touched {
  std::vector<const View*> views_read;
  const View* view_written = nullptr;
  std::vector<BufferId> read;
  std::vector<BufferId> written;
  Dims sizes;
};

Touched touched_by(const Step& step) {
  return std::visit(
      Overloaded{
          [](const Generated&) { return Touched{}; },
          [](const MatMul& w) {
            Touched touched{{&w.a, &w.b}};
            if (w.scales) touched.views_read.push_back(&w.scales->scale);
            if (w.scales && w.scales->zero_point)
              touched.views_read.push_back(&*w.scales->zero_point);
            return touched;
          },
          [](const Conv& w) {
            return w.prologue ? Touched{{&w.w}, &w.x} : Touched{.views_read = {&w.x, &w.w}};
          },
          [](const Attention& w) {
            Touched touched{{&w.q, &w.k, &w.v}, &w.output};
            if (w.bias) touched.views_read.push_back(&*w.bias);
            return touched;
          },
          [](const TopK& w) {
            return Touched{{}, {}, {w.x}, {w.values, w.positions}, {w.rows, w.length, w.k}};
          },
          [](const Scan& w) {
            return Touched{{}, {}, {w.x}, {w.output}, {w.outer, w.length, w.inner}};
          },
          [](const Scatter& w) {
            return Touched{{}, {}, {w.data, w.rows, w.updates}, {w.output}, {w.n, w.m, w.width}};
          },
          [](const Recurrent& w) {
            Touched touched{{}, {}, w.initial, w.last, {w.steps, w.batch}};
            touched.read.insert(touched.read.end(), {w.x, w.weights});
            if (w.bias) touched.read.push_back(*w.bias);
            if (w.lengths) touched.read.push_back(*w.lengths);
            touched.written.push_back(w.output);
            return touched;
          },
          [](const Suppress& w) {
            Touched touched{{},
                            {},
                            {w.boxes, w.scores, w.threshold, w.limit},
                            {w.output},
                            {w.batch, w.classes, w.n, w.most}};
            if (w.score_threshold) touched.read.push_back(*w.score_threshold);
            return touched;
          },
          [](const Fourier& w) {
            return Touched{{}, {}, {w.x}, {w.output}, {w.rows, w.n, w.length, w.bins}};
          },
          [](const RoiAlign& w) {
            Touched touched{{}, {}, {w.x, w.grids, w.images}, {w.output}, w.dims};
            touched.sizes.push_back(w.regions);
            return touched;
          },
      },
      step.work);
}

void sort_unique(std::vector<BufferId>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

/// The elements that a step writes to state, which it updates in place.
double count_updated(const Step& step, const Bindings& sizes) {
  if (const auto* scatter = step.as<Scatter>())
    return count_at({scatter->m, scatter->width}, sizes);
  return count_at(kernel_of(step)->axes, sizes);
}

}  // namespace

const Kernel* kernel_of(const Step& step) {
  if (const auto* generated = step.as<Generated>()) return &generated->kernel;
  if (const auto* product = step.as<MatMul>()) return &product->epilogue;
  if (const auto* conv = step.as<Conv>()) return &conv->epilogue;
  return nullptr;
}

const Prologue* prologue_of(const Step& step) {
  const auto* conv = step.as<Conv>();
  return conv && conv->prologue ? &*conv->prologue : nullptr;
}

bool is_scratch(const Step& step, BufferId buffer) {
  return prologue_of(step) && step.as<Conv>()->x.buffer == buffer;
}

std::vector<const Kernel*> kernels_of(const Step& step) {
  std::vector<const Kernel*> kernels;
  if (const Prologue* prologue = prologue_of(step)) kernels.push_back(&prologue->kernel);
  if (const Kernel* kernel = kernel_of(step)) kernels.push_back(kernel);
  return kernels;
}

void list_buffers(Step& step) {
  Touched touched = touched_by(step);
  step.reads = std::move(touched.read);
  step.writes = std::move(touched.written);
  for (const View* view : touched.views_read) step.reads.push_back(view->buffer);
  if (touched.view_written) step.writes.push_back(touched.view_written->buffer);
  for (const Kernel* kernel : kernels_of(step)) {
    for (const Instruction& instruction : kernel->body) {
      if (const auto* load = instruction.as<Instruction::Load>())
        step.reads.push_back(load->buffer);
      if (const auto* store = instruction.as<Instruction::Store>()) {
        step.writes.push_back(store->buffer);
      }
    }
  }
  sort_unique(step.reads);
  sort_unique(step.writes);
}

std::vector<int> symbols_of(const Step& step, const std::vector<Buffer>& buffers) {
  std::set<int> ids;
  const auto note = [&](const Size& size) {
    for (const int id : size.symbol_ids()) ids.insert(id);
  };
  Touched touched = touched_by(step);
  if (touched.view_written) touched.views_read.push_back(touched.view_written);
  std::ranges::for_each(touched.sizes, note);
  for (const View* view : touched.views_read) {
    note(view->offset);
    std::ranges::for_each(view->dims, note);
    std::ranges::for_each(view->strides, note);
  }
  for (const BufferId id : step.reads) note(buffers[id].count);
  for (const BufferId id : step.writes) note(buffers[id].count);
  for (const Kernel* kernel : kernels_of(step)) {
    std::ranges::for_each(kernel->axes, note);
    for (const Instruction& instruction : kernel->body) for_each_size(instruction, note);
  }
  return {ids.begin(), ids.end()};
}

std::vector<int> symbols_of(const Segment& segment, const std::vector<Buffer>& buffers) {
  std::set<int> ids;
  for (const Step& step : segment.steps) {
    for (const int id : symbols_of(step, buffers)) ids.insert(id);
  }
  return {ids.begin(), ids.end()};
}

std::string_view kind_of(const Step& step) {
  return std::visit(
      Overloaded{
          [](const Generated& w) { return w.kernel.has_reduction() ? "reduction" : "elementwise"; },
          [](const MatMul&) { return "matmul"; },
          [](const Conv&) { return "conv"; },
          [](const Attention&) { return "attention"; },
          [](const TopK&) { return "top_k"; },
          [](const Scan&) { return "scan"; },
          [](const Scatter&) { return "scatter"; },
          [](const Recurrent&) { return "recurrent"; },
          [](const Suppress&) { return "suppress"; },
          [](const Fourier&) { return "fourier"; },
          [](const RoiAlign&) { return "roi_align"; },
      },
      step.work);
}

DType narrowest_operand(const Step& step, const std::vector<Buffer>& buffers) {
  if (const auto* product = step.as<MatMul>()) return buffers[product->b.buffer].dtype;
  if (const auto* conv = step.as<Conv>()) return buffers[conv->w.buffer].dtype;
  return step.precision;
}

double count_flops(const Step& step, const Bindings& sizes) {
  if (const auto* w = step.as<MatMul>()) {
    return 2 * count_at(w->epilogue.axes, sizes) * count_at({w->a.dims.back()}, sizes);
  }
  if (const auto* w = step.as<Conv>()) {
    return 2 * count_at(w->epilogue.axes, sizes) *
           count_at(Dims(w->w.dims.begin() + 1, w->w.dims.end()), sizes);
  }
  if (const auto* w = step.as<Attention>()) {
    return 2 * (count_at(w->q.dims, sizes) + count_at(w->output.dims, sizes)) *
           count_at({w->k.dims[2]}, sizes);
  }
  if (const auto* w = step.as<Recurrent>()) {
    return 2 *
           count_at({w->steps, w->batch, w->directions, gate_count(w->cell), w->hidden, w->hidden},
                    sizes);
  }
  return 0;
}

double count_bytes(const Step& step, const std::vector<Buffer>& buffers, const Bindings& sizes) {
  // A kernel may touch a small part of a large buffer, such as an embedding table or a Concat.
  std::map<BufferId, double> most_read;
  std::map<BufferId, double> most_written;
  for (const Kernel* kernel : kernels_of(step)) {
    for (const Instruction& instruction : kernel->body) {
      if (const auto* load = instruction.as<Instruction::Load>())
        most_read[load->buffer] += count_at(kernel->axes, sizes);
      if (const auto* store = instruction.as<Instruction::Store>())
        most_written[store->buffer] += count_at(kernel->axes, sizes);
    }
  }
  for (const View* view : touched_by(step).views_read) most_read.erase(view->buffer);
  double bytes = 0;
  for (const auto* ids : {&step.reads, &step.writes}) {
    const auto& most = ids == &step.reads ? most_read : most_written;
    for (const BufferId id : *ids) {
      if (is_scratch(step, id)) continue;
      double elements = count_at({buffers[id].count}, sizes);
      if (buffers[id].role == Buffer::Role::Parameter &&
          std::ranges::binary_search(step.writes, id))
        elements = count_updated(step, sizes);
      if (most.contains(id)) elements = std::min(elements, most.at(id));
      const DType type = buffers[id].dtype;
      const auto* product = step.as<MatMul>();
      const bool packed = product && product->scales && product->b.buffer == id;
      bytes += elements * (packed ? bit_size(type) / 8.0 : static_cast<double>(byte_size(type)));
    }
  }
  return bytes;
}

bool allows_tf32(const Step& step) {
  if (const auto* product = step.as<MatMul>()) return product->tf32;
  const auto* conv = step.as<Conv>();
  return conv != nullptr && conv->tf32;
}

}  // namespace plumb::plan
