#include "backend/cuda/tuning/task.h"

#include <algorithm>
#include <bit>
#include <set>

#include "core/digest.h"
#include "core/fail.h"

namespace plumb::backend::cuda {
namespace {

using plan::Instruction;

/// Walks a task's step once: renumbers its buffers in order of appearance, and writes all of it
/// out.
class Localizer {
 public:
  Localizer(Task& task, const std::vector<plan::Buffer>& buffers,
            std::vector<plan::BufferId>& originals)
      : task_(task), buffers_(buffers), originals_(originals) {}

  void run() {
    visit_step(task_.step);
    const Size operations = task_.operations;
    for (plan::Step& follower : task_.join.followers) visit_step(follower);
    task_.operations = operations;
    if (task_.join.when) write(*task_.join.when);
    task_.structure = digest(before_literals_ + text_.substr(after_literals_));
    task_.signature = digest(text_);
    task_.symbols.assign(symbols_.begin(), symbols_.end());
  }

 private:
  void visit_step(plan::Step& step) {
    write(step.work.index(), step.precision);
    std::visit([&](auto& work) { visit(work); }, step.work);
    for (auto* list : {&step.reads, &step.writes})
      for (plan::BufferId& buffer : *list) buffer = local(buffer);
    for (const std::string& glob : step.disabled_tactics) text_ += glob + '\n';
  }

  template <class... Values>
  void write(const Values&... values) {
    (write_one(values), ...);
  }
  template <class T>
    requires std::is_integral_v<T> || std::is_enum_v<T>
  void write_one(T value) {
    text_ += std::to_string(static_cast<int64_t>(value)) + ' ';
  }
  void write_one(double value) { write(std::bit_cast<int64_t>(value)); }
  void write_one(const Size& size) {
    if (size.is_constant()) return write(size.constant());
    // Names need not tell symbols apart, and the text leaves out bounds.
    text_ += size.str();
    write(size.hash(), size.bounds().lo, size.bounds().hi);
    for (const int id : size.symbol_ids()) symbols_.insert(id);
  }
  void write_one(const Condition& condition) { write(condition.kind, condition.expression); }
  template <class T>
  void write_one(const std::vector<T>& values) {
    write(values.size());
    for (const T& value : values) write(value);
  }

  void write_literal(const Instruction::Literal& literal) {
    before_literals_ += text_.substr(after_literals_);
    write(literal.real);
    after_literals_ = text_.size();
    write(literal.integer);
  }

  plan::BufferId local(plan::BufferId original) {
    const auto found = std::ranges::find(originals_, original);
    if (found != originals_.end()) return static_cast<int>(found - originals_.begin());
    originals_.push_back(original);
    const plan::Buffer& buffer = task_.buffers.emplace_back(buffers_[original]);
    write(buffer.role == plan::Buffer::Role::Constant, buffer.dtype, buffer.count);
    if (buffer.constant.defined()) write(buffer.constant.shape());
    return static_cast<int>(originals_.size()) - 1;
  }

  void renumber(std::initializer_list<plan::BufferId*> buffers) {
    for (plan::BufferId* buffer : buffers) write(*buffer = local(*buffer));
  }

  void note_extents(const Dims& extents) {
    write(extents);
    task_.extents.insert(task_.extents.end(), extents.begin(), extents.end());
  }

  void visit(plan::View& view) {
    renumber({&view.buffer});
    write(view.offset, view.dims, view.strides);
  }

  void visit(Instruction& instruction) {
    write(instruction.op.index(), instruction.type, instruction.args, instruction.per_row,
          instruction.stage);
    std::visit(
        Overloaded{
            [&](Instruction::Literal& op) { write_literal(op); },
            [&](Instruction::IndexValue& op) { write(op.value); },
            [&](Instruction::Test& op) { write(op.conditions); },
            [&](Instruction::Load& op) {
              renumber({&op.buffer});
              write(op.offset, op.mask);
            },
            [&](Instruction::Indirect& op) { write(op.id, op.extent, op.mask, task_.step.id); },
            [&](Instruction::Apply& op) { write(op.op, op.as_written); },
            [&](Instruction::Convert& op) { write(op.to); },
            [&](Instruction::Reduce& op) { write(op.kind); }, [](Instruction::Accumulator&) {},
            [&](Instruction::Store& op) {
              renumber({&op.buffer});
              write(op.offset);
            }},
        instruction.op);
  }

  void visit(plan::Kernel& kernel) {
    note_extents(kernel.axes);
    write(kernel.reduced);
    for (Instruction& instruction : kernel.body) visit(instruction);
  }

  void visit(plan::Generated& work) {
    visit(work.kernel);
    task_.operations = product(work.kernel.axes);
  }

  void visit(plan::MatMul& work) {
    visit(work.a);
    visit(work.b);
    visit(work.epilogue);
    write(work.tf32);
    if (work.scales) {
      visit(work.scales->scale);
      if (work.scales->zero_point) visit(*work.scales->zero_point);
      write(work.scales->block);
    }
    note_extents({work.a.dims.back()});
    task_.operations = 2 * product(work.epilogue.axes) * work.a.dims.back();
  }

  void visit(plan::Conv& work) {
    visit(work.x);
    visit(work.w);
    visit(work.epilogue);
    if (work.prologue) {
      for (Instruction& instruction : work.prologue->kernel.body) visit(instruction);
      visit(work.prologue->source);
    }
    const ir::Window& window = work.window;
    write(window.kernel, window.strides, window.dilations, window.pads_before, window.pads_after,
          work.groups, work.tf32);
    note_extents({work.w.dims.back()});
    task_.operations = 2 * product(work.epilogue.axes) * product(std::span(work.w.dims).subspan(1));
  }

  void visit(plan::Attention& work) {
    for (plan::View* view : {&work.q, &work.k, &work.v, &work.output}) visit(*view);
    if (work.bias) visit(*work.bias);
    write(work.options.scale, work.options.causal, work.options.zero_masked_rows,
          work.options.zero_nan_rows, work.options.bias_replaces);
    note_extents({work.q.dims[0] * work.q.dims[1], work.q.dims[2], work.k.dims[2]});
    task_.operations = 4 * product(work.q.dims) * work.k.dims[2];
  }

  void visit_dense(std::initializer_list<plan::BufferId*> buffers, const Dims& extents) {
    renumber(buffers);
    note_extents(extents);
    task_.operations = product(extents);
  }

  void visit(plan::TopK& work) {
    visit_dense({&work.x, &work.values, &work.positions}, {work.rows, work.length});
    note_extents({work.k});
    write(work.largest);
  }

  void visit(plan::Scan& work) {
    visit_dense({&work.x, &work.output}, {work.outer, work.length, work.inner});
    write(work.kind);
  }

  void visit(plan::Scatter& work) {
    visit_dense({&work.data, &work.rows, &work.updates, &work.output}, {work.n, work.width});
    note_extents({work.m});
    write(work.kind);
  }

  void visit(plan::Recurrent& work) {
    visit_dense({&work.x, &work.weights, &work.output},
                {work.steps, work.batch, work.directions, work.hidden});
    for (size_t k = 0; k < work.initial.size(); ++k) renumber({&work.initial[k], &work.last[k]});
    if (work.bias) renumber({&*work.bias});
    if (work.lengths) renumber({&*work.lengths});
    write(work.cell, work.reverse);
    task_.operations *= 2 * gate_count(work.cell) * work.hidden;
  }

  void visit(plan::Suppress& work) {
    visit_dense({&work.boxes, &work.scores, &work.threshold, &work.limit, &work.output},
                {work.batch, work.classes, work.n});
    note_extents({work.most});
    if (work.score_threshold) renumber({&*work.score_threshold});
  }

  void visit(plan::Fourier& work) {
    visit_dense({&work.x, &work.output}, {work.rows, work.length});
    note_extents({work.n, work.bins});
    write(work.parts, work.inverse);
  }

  void visit(plan::RoiAlign& work) {
    visit_dense({&work.x, &work.grids, &work.images, &work.output},
                {work.regions, work.height, work.width, work.dims[3]});
    note_extents(work.dims);
    write(work.mean);
  }

  Task& task_;
  const std::vector<plan::Buffer>& buffers_;
  std::vector<plan::BufferId>& originals_;
  std::string text_;
  std::string before_literals_;  ///< The text up to the last literal, without their float values.
  size_t after_literals_ = 0;    ///< Where the rest of the text starts.
  std::set<int> symbols_;
};

}  // namespace

std::string Task::bucket(const Bindings& sizes) const {
  std::string text;
  for (const Size& extent : extents) {
    if (extent.is_constant()) continue;
    const int64_t value = extent.evaluate(sizes);
    text += fmt::format("{} ", value <= 0 ? 0 : std::bit_ceil(static_cast<uint64_t>(value)));
  }
  return text;
}

int64_t Task::bytes(const Bindings& sizes) const {
  int64_t total = 0;
  for (const plan::Buffer& buffer : buffers) total += static_cast<int64_t>(buffer.bytes_at(sizes));
  return total;
}

bool Task::is_empty(const Bindings& sizes) const {
  if (is_joined(sizes)) return join.followers.empty();
  return std::ranges::all_of(step.writes, [&](plan::BufferId buffer) {
    return buffers[buffer].count.evaluate(sizes) <= 0;
  });
}

bool Task::writes(plan::BufferId buffer) const {
  const auto stores = [&](const plan::Step& one) {
    return std::ranges::count(one.writes, buffer) > 0;
  };
  return stores(step) || std::ranges::any_of(join.followers, stores);
}

Task make_task(const plan::Step& step, const std::vector<plan::Buffer>& buffers,
               std::vector<plan::BufferId>& originals, Join join) {
  Task task{.step = step, .join = std::move(join)};
  originals.clear();
  Localizer(task, buffers, originals).run();
  return task;
}

const plan::Kernel* epilogue_of(const plan::Step& step) {
  if (const auto* product = step.as<plan::MatMul>()) return &product->epilogue;
  if (const auto* conv = step.as<plan::Conv>()) return &conv->epilogue;
  return nullptr;
}

}  // namespace plumb::backend::cuda
