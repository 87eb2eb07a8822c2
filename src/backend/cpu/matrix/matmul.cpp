#include "backend/cpu/matrix/packed_weights.h"
#include "backend/cpu/matrix/product.h"
#include "backend/cpu/matrix/words.h"
#include "backend/cpu/routines.h"

namespace plumb::backend::cpu {
namespace {

struct CompiledMatMul {
  plan::View a_view;
  plan::View b_view;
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
        a_(compiled.a_view, compiled.a, sizes),
        b_(compiled.b_view, compiled.b, sizes) {
    const int64_t depth = a_.dims.back();
    const bool is_one_stream =
        depth <= kDeepestBlock && a_.strides.back() == 1 && a_.strides.end()[-2] == depth;
    plan_jobs({.batches = a_.batches(),
               .rows = a_.dims.end()[-2],
               .cols = b_.dims.back(),
               .depth = depth,
               .side_by_side = false,
               .left_in_place = a_.slot.dtype == DType::F32 && a_.strides.back() == 1,
               .left_row_bytes =
                   is_one_stream ? depth * static_cast<int64_t>(byte_size(a_.slot.dtype)) : 0},
              threads);
  }

  std::string tactic() const override { return tactic_named("gemm"); }

 private:
  void left(const Frame& frame, int64_t batch, int64_t row, int64_t k, const LeftRoom& room,
            BlockProduct& part) const override {
    part.a = float_rows(a_.matrix(frame, batch).from(row, k), {part.extent.rows, part.depth},
                        room.values);
  }
  const void* left_ahead(const Frame& frame, int64_t batch, int64_t row) const override {
    return a_.matrix(frame, batch).from(row + kRowsAhead, 0).data;
  }
  void pack_right(const Frame& frame, int64_t batch, int64_t k, int64_t col, Extent extent,
                  float* panels, float* room) const override {
    pack_block(simd(), b_.matrix(frame, batch).from(k, col), extent, panels, room);
  }

  BoundView a_;
  BoundView b_;
};

/// Packs b if it is the same constant matrix for every batch.
std::optional<Panels> pack(plan::View b, const Elements& elements, const Resources& resources) {
  for (; b.dims.size() > 2; b.dims.erase(b.dims.begin()), b.strides.erase(b.strides.begin())) {
    if (b.dims[0] != 1 && b.strides[0] != 0) return std::nullopt;
  }
  if (!resources.is_fixed(b)) return std::nullopt;
  const plan::Buffer& buffer = resources.buffers[b.buffer];
  const VectorProducts& simd = elements.simd();
  const DType type = elements.type(buffer.dtype);
  const Extent extent{b.dims[0].constant(), b.dims[1].constant()};
  const void* data =
      resources.weights.arranged(buffer, "matrix " + describe(b), [&](const Tensor& given) {
        const BoundView view(b, {Slot::kConstant, type, given.data()}, {});
        return pack_panels(simd, view.matrix({}, 0), 1, extent, resources.threads);
      });
  return Panels{data, type, extent.rows, round_up(extent.cols, simd.lanes)};
}

}  // namespace

std::unique_ptr<Routine> compile(const plan::MatMul& step, const Resources& resources) {
  if (step.scales) return compile_with_packed_weights(step, resources);
  const Elements elements(step.a, resources);
  const plan::View b = elements.view(step.b, 1);
  const std::optional<Panels> packed = pack(b, elements, resources);
  return routine_of<MatMulTask>(
      CompiledMatMul{elements.view(step.a), b, packed ? elements.simd(*packed, 1) : elements.simd(),
                     TileProgram(step.epilogue, resources), elements.slot(step.a),
                     packed ? Slot{} : elements.slot(step.b), packed});
}

}  // namespace plumb::backend::cpu
