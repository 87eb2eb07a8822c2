#include "backend/cuda/codegen/contraction.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/codegen/body.h"
#include "core/text.h"

namespace plumb::backend::cuda::codegen {
namespace {

Instruction::Load element(const plan::View& view, const Dims& coordinates) {
  Instruction::Load load{view.buffer, view.offset, {}};
  for (size_t k = 0; k < coordinates.size(); ++k) load.offset += coordinates[k] * view.strides[k];
  return load;
}

void describe(Contraction& result, const plan::MatMul& work, const plan::View& b) {
  const size_t batch_rank = work.a.dims.size() - 2;
  result.epilogue = &work.epilogue;
  result.axes = work.epilogue.axes;
  result.axes.push_back(work.a.dims.back());
  const Dims at = indices_over(result.axes);
  const auto in_batch = [&](const Size& row, const Size& column) {
    Dims coordinates(at.begin(), at.end() - 3);
    coordinates.insert(coordinates.end(), {row, column});
    return coordinates;
  };
  result.a = element(work.a, in_batch(at[batch_rank], at.back()));
  result.b = element(b, in_batch(at.back(), at[batch_rank + 1]));
  result.batches = product(std::span(result.axes).first(batch_rank));
  if (!work.scales) return;
  const auto& [scale, zero_point, block] = *work.scales;
  const Dims in_block{floor_div(at.back(), block), at[batch_rank + 1]};
  result.b_scale = element(scale, in_block);
  if (zero_point) result.b_zero_point = element(*zero_point, in_block);
}

void describe(Contraction& result, const plan::Conv& work, const plan::View& w) {
  const size_t rank = work.epilogue.axes.size();
  result.epilogue = &work.epilogue;
  result.axes = work.epilogue.axes;
  result.axes.insert(result.axes.end(), w.dims.begin() + 1, w.dims.end());
  const Dims at = indices_over(result.axes);

  Dims input{at[0]};
  std::vector<Condition> mask;
  for (size_t k = 0; k + 2 < rank; ++k) {
    const ir::Window& window = work.window;
    input.push_back(at[k + 1] * window.strides[k] + at[rank + k] * window.dilations[k] -
                    window.pads_before[k]);
    mask.push_back(at_least(input.back(), 0));
    mask.push_back(less_than(input.back(), work.x.dims[k + 1]));
  }
  std::erase_if(mask, provably);
  const Size group =
      work.groups == 1 ? 0 : floor_div(at[rank - 1], floor_div(w.dims[0], work.groups));
  input.push_back(group * w.dims.back() + at.back());

  result.a = element(work.x, input);
  result.a.mask = std::move(mask);
  result.b = element(w, Dims(at.begin() + static_cast<int>(rank) - 1, at.end()));
  result.groups = work.groups;
  if (work.epilogue.has_reduction()) result.batches = result.axes[0];
}

Tensor gather(const Tensor& values, int64_t offset, const Shape& dims, const Shape& strides) {
  Tensor result = Tensor::uninitialized(values.dtype(), dims);
  const size_t size = byte_size(values.dtype());
  Shape at(dims.size());
  for (int64_t n = 0; n < result.count(); ++n) {
    std::memcpy(static_cast<char*>(result.data()) + n * size,
                static_cast<const char*>(values.data()) + offset * size, size);
    for (size_t k = dims.size(); k-- > 0;) {
      offset += strides[k];
      if (++at[k] < dims[k]) break;
      offset -= strides[k] * dims[k];
      at[k] = 0;
    }
  }
  return result;
}

}  // namespace

Contraction::Contraction(const plan::Step& step)
    : Contraction(step,
                  step.as<plan::Conv>() ? step.as<plan::Conv>()->w : step.as<plan::MatMul>()->b) {}

Contraction::Contraction(const plan::Step& step, const plan::View& weights)
    : sum_type(plan::accumulator_type(step.precision)) {
  if (const auto* conv = step.as<plan::Conv>()) {
    describe(*this, *conv, weights);
  } else {
    describe(*this, *step.as<plan::MatMul>(), weights);
  }
}

int Contraction::read_a(std::vector<Instruction>& body) const {
  body.push_back({a, sum_type});
  return static_cast<int>(body.size()) - 1;
}

int Contraction::read_b(std::vector<Instruction>& body) const {
  const auto last = [&] { return static_cast<int>(body.size()) - 1; };
  const auto combine = [&](ir::ScalarOp op, const Instruction::Load& load) {
    body.push_back({load});
    body.push_back({Instruction::Apply{op}, DType::F32, {last() - 1, last()}});
  };
  body.push_back({b, sum_type});
  if (b_zero_point) combine(ir::ScalarOp::Sub, *b_zero_point);
  if (b_scale) combine(ir::ScalarOp::Mul, *b_scale);
  return last();
}

std::optional<PackedConstant> repacked(const Problem& problem, const plan::View& view,
                                       const std::vector<int>& order, DType dtype) {
  if (problem.buffers[view.buffer].role != plan::Buffer::Role::Constant ||
      !view.offset.is_constant() || !static_shape(view.dims) || !static_shape(view.strides)) {
    return std::nullopt;
  }
  Shape dims;
  Shape strides;
  for (const int axis : order) {
    dims.push_back(view.dims[axis].constant());
    strides.push_back(view.strides[axis].constant());
  }
  const int64_t offset = view.offset.constant();
  return PackedConstant{
      view.buffer,
      fmt::format("dense {} {} by {} from {}", to_string(dtype), to_string(dims),
                  to_string(strides), offset),
      [=](const Tensor& values) { return gather(values, offset, dims, strides).to(dtype); }};
}

FusedProgram::FusedProgram(const std::string& entry, const std::string& header, const Code& body,
                           LaunchBounds bounds, Parameters parameters, Epilogue epilogue, bool wide)
    : parameters_(std::move(parameters)),
      epilogue_(std::move(epilogue)),
      threads_(bounds.threads),
      wide_(wide) {
  Code code;
  code.line("const Epilogue epilogue{{EPILOGUE_ARGUMENTS}};");
  code.append(body.text());
  const std::string kernel =
      kernel_text(entry, bounds, parameters_, code, {"idx parts EPILOGUE_PARAMETERS"});
  source_ = std::make_shared<Source>(Source{
      entry, fmt::format("{}#include \"codegen/{}\"\n{}", epilogue_.text(), header, kernel)});
}

std::optional<Launches> FusedProgram::launches(const Bindings& sizes, int64_t blocks, int64_t parts,
                                               int shared_bytes) const {
  if (!wide_ && (parameters_.needs_wide(sizes) || epilogue_.needs_wide(sizes))) return std::nullopt;
  Launches result;
  if (blocks > 0) {
    KernelLaunch launch{.source = source_,
                        .grid = {blocks, 1, 1},
                        .block = {threads_, 1, 1},
                        .shared_bytes = shared_bytes};
    parameters_.bind(sizes, wide_, launch.arguments);
    launch.arguments.push_back(index_argument(parts, wide_));
    epilogue_.bind(sizes, {parts, 0}, launch.arguments);
    result.kernels.push_back(std::move(launch));
  }
  if (parts > 0 || blocks == 0) epilogue_.finish(sizes, {parts, 0}, result);
  return result;
}

}  // namespace plumb::backend::cuda::codegen
