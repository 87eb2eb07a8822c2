#include "backend/cpu/matrix/product.h"
#include "backend/cpu/routines.h"

namespace plumb::backend::cpu {
namespace {

struct CompiledMatMul {
  const plan::MatMul& step;
  const VectorProducts& simd;
  TileProgram epilogue;
  Slot a;
  Slot b;
  std::optional<Panels> packed;
};

class MatMulTask final : public ProductTask {
 public:
  MatMulTask(const CompiledMatMul& compiled, const Bindings& sizes, int threads)
      : ProductTask(compiled.epilogue, sizes, compiled.simd, compiled.packed),
        a_(compiled.step.a, compiled.a, sizes),
        b_(compiled.step.b, compiled.b, sizes) {
    const int64_t depth = a_.dims.back();
    plan_jobs({.batches = a_.batches(),
               .rows = a_.dims.end()[-2],
               .cols = b_.dims.back(),
               .depth = depth,
               .side_by_side = false,
               .left_in_place = a_.slot.dtype == DType::F32 && a_.strides.back() == 1},
              threads);
  }

  std::string tactic() const override { return tactic_named("gemm"); }

 private:
  void left(const Frame& frame, int64_t batch, int64_t row, int64_t k, const LeftRoom& room,
            BlockProduct& part) const override {
    part.a = float_rows(a_.matrix(frame, batch).from(row, k), {part.extent.rows, part.depth},
                        room.values);
  }
  Matrix right(const Frame& frame, int64_t batch) const override { return b_.matrix(frame, batch); }

  BoundView a_;
  BoundView b_;
};

/// Packs b if it is the same constant matrix for every batch.
std::optional<Panels> pack(plan::View b, const VectorProducts& simd, const Resources& resources) {
  for (; b.dims.size() > 2; b.dims.erase(b.dims.begin()), b.strides.erase(b.strides.begin())) {
    if (b.dims[0] != 1 && b.strides[0] != 0) return std::nullopt;
  }
  if (!resources.is_fixed(b)) return std::nullopt;
  const plan::Buffer& buffer = resources.buffers[b.buffer];
  const Extent extent{b.dims[0].constant(), b.dims[1].constant()};
  const void* data =
      resources.weights.arranged(buffer, "matrix " + describe(b), [&](const Tensor& given) {
        const BoundView view(b, {Slot::kConstant, buffer.dtype, given.data()}, {});
        return pack_panels(simd, view.matrix({}, 0), 1, extent, resources.threads);
      });
  return Panels{data, buffer.dtype, extent.rows, round_up(extent.cols, simd.lanes)};
}

}  // namespace

std::unique_ptr<Routine> compile(const plan::MatMul& step, const Resources& resources) {
  const VectorProducts& simd = vector_products();
  const std::optional<Panels> packed = pack(step.b, simd, resources);
  return routine_of<MatMulTask>(CompiledMatMul{
      step, simd, TileProgram(step.epilogue, resources), resources.slot(step.a.buffer),
      packed ? Slot{} : resources.slot(step.b.buffer), packed});
}

}  // namespace plumb::backend::cpu
