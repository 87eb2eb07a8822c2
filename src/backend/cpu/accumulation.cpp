// Scan and Scatter, whose results build up in order. Threads share out the columns.

#include <array>

#include "backend/cpu/routines.h"
#include "backend/cpu/tile/maps.h"

namespace plumb::backend::cpu {
namespace {

constexpr int64_t kPiece = 1024;

struct CompiledScan {
  const plan::Scan& step;
  Slot x, output;
};

template <class T>
void accumulate(bool sums, T* running, T* x, Extent extent) {
  if (extent.cols == 1) {
    // In a register, so that no element waits for the store of the one before.
    T total = *running;
    for (T& value : std::span(x, extent.rows)) value = total = sums ? total + value : total * value;
    *running = total;
    return;
  }
  for (int64_t r = 0; r < extent.rows; ++r, x += extent.cols) {
    for (int64_t c = 0; c < extent.cols; ++c)
      x[c] = running[c] = sums ? running[c] + x[c] : running[c] * x[c];
  }
}

class ScanTask final : public Task {
 public:
  ScanTask(const CompiledScan& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        outer_(compiled.step.outer.evaluate(sizes)),
        length_(compiled.step.length.evaluate(sizes)),
        inner_(compiled.step.inner.evaluate(sizes)) {}

  void run(const Frame& frame) const override {
    const int64_t pieces = divide_up(inner_, kPiece);
    const auto job = [&](int64_t i, Scratch scratch) {
      const int64_t col = i % pieces * kPiece;
      const int64_t first = i / pieces * length_ * inner_ + col;
      if (is_float(compiled_.x.dtype)) {
        scan<double>(frame, first, std::min(kPiece, inner_ - col), scratch);
      } else {
        scan<uint64_t>(frame, first, std::min(kPiece, inner_ - col), scratch);
      }
    };
    frame.spread(outer_ * pieces, 4 * static_cast<double>(outer_ * length_ * inner_), job);
  }
  std::string tactic() const override { return "sequential"; }
  int64_t thread_bytes() const override { return 2 * kPiece * sizeof(double); }

 private:
  /// Runs in the widest type of its kind, so that long scans do not drift.
  template <class T>
  void scan(const Frame& frame, int64_t first, int64_t cols, Scratch scratch) const {
    const DType type = compiled_.x.dtype;
    const bool sums = compiled_.step.kind == ir::ReduceKind::Sum;
    T* running = scratch.take<T>(kPiece);
    T* block = scratch.take<T>(kPiece);
    std::fill_n(running, cols, sums ? 0 : 1);
    const int64_t step = cols == inner_ ? kPiece / cols : 1;
    for (int64_t row = 0; row < length_; row += step) {
      const int64_t count = std::min(step, length_ - row) * cols;
      const int64_t at = first + row * inner_;
      convert(type, frame.address(compiled_.x, at), dtype_of<T>(), block, count);
      accumulate(sums, running, block, {count / cols, cols});
      if constexpr (std::is_floating_point_v<T>)
        frame.overflow.inspect(compiled_.output.dtype, block, count);
      convert(dtype_of<T>(), block, compiled_.output.dtype, frame.address(compiled_.output, at),
              count);
    }
  }

  const CompiledScan& compiled_;
  int64_t outer_, length_, inner_;
};

struct CompiledScatter {
  const plan::Scatter& step;
  Slot data, rows, updates, output;
  MapFunction combine;  ///< Null for Replace.
};

class ScatterTask final : public Task {
 public:
  ScatterTask(const CompiledScatter& compiled, const Bindings& sizes, int)
      : compiled_(compiled),
        rows_(compiled.step.n.evaluate(sizes)),
        updates_(compiled.step.m.evaluate(sizes)),
        width_(compiled.step.width.evaluate(sizes)) {}

  void run(const Frame& frame) const override {
    const int64_t count = rows_ * width_;
    if (count == 0) return;
    constexpr int64_t kCopied = 16 * kPiece;
    const int64_t copied = compiled_.step.data == compiled_.step.output ? 0 : count;
    frame.spread(divide_up(copied, kCopied), static_cast<double>(copied) / 4,
                 [&](int64_t i, Scratch) {
                   convert(compiled_.data.dtype, frame.address(compiled_.data, i * kCopied),
                           compiled_.output.dtype, frame.address(compiled_.output, i * kCopied),
                           std::min(kCopied, count - i * kCopied));
                 });
    const auto* rows = static_cast<const int64_t*>(frame.address(compiled_.rows));
    if (width_ == 1 && compiled_.combine == nullptr &&
        compiled_.updates.dtype == compiled_.output.dtype)
      return replace_elements(frame, rows);
    const auto job = [&](int64_t piece, Scratch scratch) {
      const int64_t col = piece * kPiece;
      for (int64_t i = 0; i < updates_; ++i) {
        update(frame.address(compiled_.updates, i * width_ + col),
               frame.address(compiled_.output, rows[i] * width_ + col),
               std::min(kPiece, width_ - col), scratch, frame.overflow);
      }
    };
    frame.spread(divide_up(width_, kPiece), static_cast<double>(updates_ * width_) / 4, job);
  }
  std::string tactic() const override { return "ordered"; }
  int64_t thread_bytes() const override { return 2 * kPiece * sizeof(float); }

 private:
  void replace_elements(const Frame& frame, const int64_t* rows) const {
    with_bits_of(compiled_.output.dtype, [&]<class T>(T) {
      const auto* updates = static_cast<const T*>(frame.address(compiled_.updates));
      auto* output = static_cast<T*>(frame.address(compiled_.output));
      for (int64_t i = 0; i < updates_; ++i) output[rows[i]] = updates[i];
    });
  }

  void update(const void* given, void* row, int64_t count, Scratch scratch,
              const OverflowWatch& watch) const {
    const DType type = compiled_.output.dtype;
    if (compiled_.combine == nullptr)
      return convert(compiled_.updates.dtype, given, type, row, count);
    const auto combine = [&](void* a, const void* b) {
      compiled_.combine(std::array{Plane{a, 0, true}, Plane{b, 0, true}}.data(), a, 0, {1, count});
    };
    if (!is_half(type)) return combine(row, given);
    auto* a = scratch.take<float>(kPiece);
    auto* b = scratch.take<float>(kPiece);
    convert(type, row, DType::F32, a, count);
    convert(type, given, DType::F32, b, count);
    combine(a, b);
    watch.inspect(type, a, count);
    convert(DType::F32, a, type, row, count);
  }

  const CompiledScatter& compiled_;
  int64_t rows_, updates_, width_;
};

MapFunction combining_map(ir::ScatterKind kind, DType type) {
  if (is_half(type)) type = DType::F32;
  switch (kind) {
    case ir::ScatterKind::Add: return find_map(ir::ScalarOp::Add, type);
    case ir::ScatterKind::Mul: return find_map(ir::ScalarOp::Mul, type);
    case ir::ScatterKind::Max: return find_map(ir::ScalarOp::Max, type);
    case ir::ScatterKind::Min: return find_map(ir::ScalarOp::Min, type);
    case ir::ScatterKind::Replace: break;
  }
  return nullptr;
}

}  // namespace

std::unique_ptr<Routine> compile(const plan::Scan& step, const Resources& resources) {
  return routine_of<ScanTask>(
      CompiledScan{step, resources.slot(step.x), resources.slot(step.output)});
}

std::unique_ptr<Routine> compile(const plan::Scatter& step, const Resources& resources) {
  const Slot output = resources.slot(step.output);
  return routine_of<ScatterTask>(CompiledScatter{
      step, resources.slot(step.data), resources.slot(step.rows), resources.slot(step.updates),
      output, combining_map(step.kind, output.dtype)});
}

}  // namespace plumb::backend::cpu
