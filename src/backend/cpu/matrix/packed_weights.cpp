// Products with weights of 4 or 8 bits, which stay that small in memory. A few rows read them
// straight into registers. For more, a block is expanded in the cache and multiplied as floats.

#include "backend/cpu/matrix/packed_weights.h"

#include "backend/cpu/matrix/product.h"
#include "backend/cpu/memory.h"
#include "backend/cpu/simd/codes.h"
#include "backend/cpu/tile/maps.h"
#include "core/narrow.h"

namespace plumb::backend::cpu {
namespace {

/// With more, expanding the weights once costs less than dequantising them for each few rows.
constexpr int64_t kMostRowsInRegisters = 9;

struct CompiledPackedProduct {
  PackedPanel panel(int64_t col) const {
    const int64_t depth = step.b.dims[0].constant(), block = first.block;
    return {first.words + col * depth * first.bits / 32, first.scales + col * (depth / block),
            first.zero_points ? first.zero_points + col * (depth / block) : nullptr, block,
            first.bits};
  }

  const plan::MatMul& step;
  const VectorProducts& simd;
  const CodeProducts& codes;
  TileProgram epilogue;
  Slot a;
  PackedPanel first;
  std::optional<Panels> no_panels;
};

class ManyRowsTask final : public ProductTask {
 public:
  ManyRowsTask(const CompiledPackedProduct& compiled, const Bindings& sizes, int threads)
      : ProductTask(compiled.epilogue, sizes, compiled.simd, compiled.no_panels),
        compiled_(compiled),
        a_(compiled.step.a, compiled.a, sizes) {
    plan_jobs({.batches = 1,
               .rows = a_.dims[0],
               .cols = compiled.step.b.dims[1].constant(),
               .depth = a_.dims[1],
               .side_by_side = false,
               .left_in_place = a_.slot.dtype == DType::F32 && a_.strides.back() == 1},
              threads);
  }

  std::string tactic() const override { return tactic_named("expand_gemm"); }

 private:
  void left(const Frame& frame, int64_t batch, int64_t row, int64_t k, const LeftRoom& room,
            BlockProduct& part) const override {
    part.a = float_rows(a_.matrix(frame, batch).from(row, k), {part.extent.rows, part.depth},
                        room.values);
  }

  void pack_right(const Frame&, int64_t, int64_t k, int64_t col, Extent extent, float* panels,
                  float* room) const override {
    const VectorProducts& simd = compiled_.simd;
    for (int64_t done = 0; done < extent.cols; done += simd.panel_width) {
      const int64_t count = std::min(simd.panel_width, extent.cols - done);
      const Extent whole{extent.rows, round_up(count, simd.lanes)};
      const bool narrow = is_narrow(count, extent.rows, simd.lanes);
      float* panel = panels + done * extent.rows;
      compiled_.codes.expand(compiled_.panel(col + done), k, whole, narrow ? room : panel);
      if (narrow)
        pack_block(simd, {room, DType::F32, whole.cols, 1}, {extent.rows, count}, panel, nullptr);
    }
  }

  const CompiledPackedProduct& compiled_;
  BoundView a_;
};

class FewRowsTask final : public Task {
 public:
  FewRowsTask(const CompiledPackedProduct& compiled, const Bindings& sizes)
      : compiled_(compiled),
        a_(compiled.step.a, compiled.a, sizes),
        epilogue_(compiled.epilogue, sizes),
        extent_{a_.dims[0], compiled.step.b.dims[1].constant()} {
    epilogue_.set_tile({extent_.rows, kJobCols});
  }

  void run(const Frame& frame) const override {
    if (extent_.rows <= 0) return;
    const int64_t depth = a_.dims[1];
    const Rows a = float_rows(a_.matrix(frame, 0), {extent_.rows, depth},
                              reinterpret_cast<float*>(frame.shared));
    const double cost = static_cast<double>((extent_.rows + 1) * extent_.cols * depth) / 16;
    frame.spread(divide_up(extent_.cols, kJobCols), cost, [&](int64_t job, Scratch scratch) {
      Room room(*this, frame, scratch);
      const int64_t col = job * kJobCols, cols = std::min(kJobCols, extent_.cols - col);
      for (int64_t done = 0; done < cols; done += compiled_.simd.panel_width) {
        compiled_.codes.multiply_packed(a, extent_.rows, depth, compiled_.panel(col + done),
                                        room.sums + done, kJobCols);
      }
      epilogue_.run(room.interpreter, {room.sums, kJobCols}, 0, col, {extent_.rows, cols}, false);
    });
  }

  std::string tactic() const override { return "packed_rows"; }
  int64_t thread_bytes() const override {
    Scratch measure;
    Room(*this, Frame{}, measure);
    return measure.used();
  }
  int64_t shared_bytes() const override { return element_count(a_.dims) * int64_t{sizeof(float)}; }

 private:
  /// Whole panels, on every instruction set.
  static constexpr int64_t kJobCols = 64;

  struct Room {
    Room(const FewRowsTask& task, const Frame& frame, Scratch& scratch)
        : interpreter(task.epilogue_.bound(), frame, scratch),
          sums(scratch.take<float>(task.epilogue_.bound().tile.count())) {}
    Interpreter interpreter;
    float* sums;
  };

  const CompiledPackedProduct& compiled_;
  BoundView a_;
  Epilogue epilogue_;
  Extent extent_;
};

class PackedProduct final : public Routine {
 public:
  explicit PackedProduct(CompiledPackedProduct compiled) : compiled_(std::move(compiled)) {}

  std::unique_ptr<Task> bind(const Bindings& sizes, int threads) const override {
    if (compiled_.step.a.dims[0].evaluate(sizes) <= kMostRowsInRegisters)
      return std::make_unique<FewRowsTask>(compiled_, sizes);
    return std::make_unique<ManyRowsTask>(compiled_, sizes, threads);
  }

 private:
  CompiledPackedProduct compiled_;
};

/// A matrix of 4-byte elements as [panels, rows, width], with zeros after its last column.
Tensor in_whole_panels(const Matrix& x, Extent extent, int64_t width) {
  const Shape shape{divide_up(extent.cols, width), extent.rows, width};
  const Memory memory = allocate_memory(element_count(shape) * sizeof(float));
  for (int64_t col = 0; col < extent.cols; col += width) {
    float* panel = static_cast<float*>(memory.get()) + col * extent.rows;
    const int64_t count = std::min(width, extent.cols - col);
    if (count < width) std::fill_n(panel, extent.rows * width, 0.0F);
    const auto* first = static_cast<const float*>(x.from(0, col).data);
    if (x.col_stride == 1) {
      expand({first, x.row_stride, true}, DType::F32, panel, width, {extent.rows, count});
    } else {
      vector_maps().transpose(first, x.col_stride, panel, width, {count, extent.rows});
    }
  }
  return Tensor::borrow(DType::F32, shape, memory.get(), memory);
}

PackedPanel pack_weights(const plan::View& b, const plan::WeightScales& scales, int64_t width,
                         const Resources& resources) {
  const plan::Buffer& buffer = resources.buffers[b.buffer];
  const int bits = bit_size(buffer.dtype);
  const Extent words{b.dims[0].constant() * bits / 32, b.dims[1].constant()};
  const auto by_panel = [&](const plan::View& view) {
    return static_cast<const float*>(resources.weights.arranged(
        resources.buffers[view.buffer], "scales " + describe(view), [&](const Tensor& given) {
          return in_whole_panels({given.data(), DType::F32, words.cols, 1},
                                 {view.dims[0].constant(), words.cols}, width);
        }));
  };
  const void* codes =
      resources.weights.arranged(buffer, "codes " + describe(b), [&](const Tensor& given) {
        const Tensor bytes = packed(given);
        return in_whole_panels({bytes.data(), DType::F32, 1, words.rows}, words, width);
      });
  return {static_cast<const int32_t*>(codes), by_panel(scales.scale),
          scales.zero_point ? by_panel(*scales.zero_point) : nullptr, scales.block, bits};
}

}  // namespace

std::unique_ptr<Routine> compile_with_packed_weights(const plan::MatMul& step,
                                                     const Resources& resources) {
  const VectorProducts& simd = vector_products();
  return std::make_unique<PackedProduct>(CompiledPackedProduct{
      step, simd, code_products(), TileProgram(step.epilogue, resources),
      resources.slot(step.a.buffer),
      pack_weights(step.b, step.scales.value(), simd.panel_width, resources)});
}

}  // namespace plumb::backend::cpu
