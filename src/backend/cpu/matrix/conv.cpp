// Convolution as a product of patches and filters. Only the few patches in use are ever laid out,
// in the first-level cache.

#include "backend/cpu/matrix/conv.h"

#include <cstring>

#include "backend/cpu/matrix/product.h"
#include "core/convert.h"

namespace plumb::backend::cpu {
namespace {

struct CompiledConv {
  const plan::Conv& step;
  const VectorProducts& simd;
  Program epilogue;
  Slot x;
  Slot w;
  std::optional<Panels> packed;
};

class ConvTask final : public Product {
 public:
  ConvTask(const CompiledConv& compiled, const Bindings& sizes, int threads)
      : Product(compiled.epilogue, sizes, compiled.simd, compiled.packed),
        shape_(compiled.step, sizes),
        x_(compiled.x),
        w_(compiled.w),
        w_offset_(compiled.step.w.offset.evaluate(sizes)),
        group_channels_(shape_.channels / compiled.step.groups),
        group_filters_(compiled.step.w.dims[0].evaluate(sizes) / compiled.step.groups),
        joined_taps_(compiled.step.groups == 1 && shape_.dilations[2] == 1 ? shape_.kernel[2] : 1),
        pointwise_(shape_.taps() == 1 && shape_.input == shape_.output &&
                   shape_.strides == ConvShape::Point{1, 1, 1} &&
                   shape_.pads == ConvShape::Point{}) {
    plan_jobs({.batches = compiled.step.groups,
               .rows = shape_.pixels(),
               .cols = group_filters_,
               .depth = shape_.taps() * group_channels_,
               .side_by_side = true,
               .left_in_place = pointwise_ && x_.dtype == DType::F32},
              threads);
  }

  std::string tactic() const override { return tactic_named(pointwise_ ? "gemm" : "patches"); }

 private:
  Rows left(const Frame& frame, int64_t group, int64_t row, int64_t k, Extent extent,
            float* room) const override {
    const Matrix x{frame.address(x_, shape_.x_offset + group * group_channels_), x_.dtype,
                   shape_.channels, 1};
    if (pointwise_) return float_rows(x.from(row, k), extent, room);
    std::array<ConvShape::Pixel, kMostCopiedRows> pixels;
    for (int64_t r = 0; r < extent.rows; ++r) {
      if (r == 0 || pixels[r - 1].at[2] + 1 == shape_.output[2]) {
        pixels[r] = shape_.pixel(row + r);
        continue;
      }
      pixels[r] = pixels[r - 1];
      pixels[r].at[2] += 1;
      pixels[r].corner[2] += shape_.strides[2];
      pixels[r].offset += shape_.strides[2] * shape_.channels;
    }
    const int64_t length = joined_taps_ * group_channels_;
    for (int64_t done = 0; done < extent.cols;) {
      const int64_t begin = (k + done) % length;
      const int64_t end = std::min(length, begin + extent.cols - done);
      copy_line(x, std::span(pixels).first(extent.rows), (k + done) / length * joined_taps_, begin,
                end, room + done, extent.cols);
      done += end - begin;
    }
    return {room, extent.cols};
  }

  /// For each pixel, elements [begin, end) of the joined taps that start at `tap`.
  void copy_line(const Matrix& x, std::span<const ConvShape::Pixel> pixels, int64_t tap,
                 int64_t begin, int64_t end, float* out, int64_t out_stride) const {
    ConvShape::Point shift;
    int64_t offset = 0;
    for (int axis = 3; axis-- > 0; tap /= shape_.kernel[axis]) {
      shift[axis] = tap % shape_.kernel[axis] * shape_.dilations[axis];
      offset += shift[axis] * shape_.pitches[axis];
    }
    for (const ConvShape::Pixel& pixel : pixels) {
      const auto inside = [&](int axis) {
        return static_cast<uint64_t>(pixel.corner[axis] + shift[axis]) < shape_.input[axis];
      };
      const int64_t column = pixel.corner[2] + shift[2];
      const int64_t lo = std::max(begin, -column * group_channels_);
      const int64_t hi =
          inside(0) && inside(1) ? std::min(end, (shape_.input[2] - column) * group_channels_) : 0;
      if (hi - lo < end - begin) std::fill_n(out, end - begin, 0.0F);
      if (lo < hi && x.dtype == DType::F32) {
        std::memcpy(out + lo - begin,
                    static_cast<const float*>(x.data) + pixel.offset + offset + lo,
                    (hi - lo) * sizeof(float));
      } else if (lo < hi) {
        convert(x.dtype, x.from(0, pixel.offset + offset + lo).data, DType::F32, out + lo - begin,
                hi - lo);
      }
      out += out_stride;
    }
  }

  Matrix right(const Frame& frame, int64_t group) const override {
    const Matrix w{frame.address(w_, w_offset_), w_.dtype, 1, shape_.taps() * group_channels_};
    return w.from(0, group * group_filters_);
  }

  ConvShape shape_;
  Slot x_;
  Slot w_;
  int64_t w_offset_;
  int64_t group_channels_;
  int64_t group_filters_;
  int64_t joined_taps_;  ///< How many neighbouring taps read one run of memory.
  bool pointwise_;
};

std::optional<Panels> pack(const plan::Conv& step, const VectorProducts& simd,
                           const Resources& resources) {
  if (!resources.is_fixed(step.w)) return std::nullopt;
  const plan::Buffer& buffer = resources.buffers[step.w.buffer];
  const Extent each{product(std::span(step.w.dims).subspan(1)).constant(),
                    step.w.dims[0].constant() / step.groups};
  const std::string form = fmt::format("filters {} {}", step.groups, describe(step.w));
  const void* data = resources.weights.arranged(buffer, form, [&](const Tensor& given) {
    const Tensor filters = dense_copy(given, step.w);
    return pack_panels(simd, {filters.data(), buffer.dtype, 1, each.rows}, step.groups, each,
                       resources.threads);
  });
  return Panels{data, buffer.dtype, each.rows, round_up(each.cols, simd.lanes)};
}

std::unique_ptr<Routine> compile_with(const plan::Conv& step, const plan::Kernel& epilogue,
                                      const Resources& resources) {
  if (auto depthwise = compile_depthwise(step, epilogue, resources)) return depthwise;
  const VectorProducts& simd = vector_products();
  const std::optional<Panels> packed = pack(step, simd, resources);
  return routine_of<ConvTask>(
      CompiledConv{step, simd, Program(epilogue, resources), resources.slot(step.x.buffer),
                   packed ? Slot{} : resources.slot(step.w.buffer), packed});
}

/// An epilogue that reduces runs as a kernel of its own, on sums kept whole in the staging buffer.
struct StagedConv {
  std::unique_ptr<Routine> sums;
  std::unique_ptr<Routine> epilogue;
  Size count;
};

class StagedTask final : public Task {
 public:
  StagedTask(const StagedConv& staged, const Bindings& sizes, int threads)
      : first_(staged.sums->bind(sizes, threads)),
        second_(staged.epilogue->bind(sizes, threads)),
        staging_bytes_(round_up((staged.count * sizeof(float)).evaluate(sizes), kCacheLine)) {}

  void run(const Frame& frame) const override {
    Frame inner = frame;
    inner.staging = frame.shared;
    inner.shared += staging_bytes_;
    first_->run(inner);
    second_->run(inner);
  }
  std::string tactic() const override { return first_->tactic() + "+" + second_->tactic(); }
  int64_t thread_bytes() const override {
    return std::max(first_->thread_bytes(), second_->thread_bytes());
  }
  int64_t shared_bytes() const override {
    return staging_bytes_ + std::max(first_->shared_bytes(), second_->shared_bytes());
  }

 private:
  std::unique_ptr<Task> first_;
  std::unique_ptr<Task> second_;
  int64_t staging_bytes_;
};

plan::Kernel storing_sums(const Dims& axes, plan::BufferId buffer) {
  Size offset;
  for (int k = 0; k < std::ssize(axes); ++k) offset = offset * axes[k] + Size::index(k, axes[k]);
  using plan::Instruction;
  return {axes,
          std::vector<bool>(axes.size()),
          {{.op = Instruction::Accumulator{}},
           {.op = Instruction::Store{buffer, offset}, .args = {0}}}};
}

}  // namespace

ConvShape::ConvShape(const plan::Conv& conv, const Bindings& sizes)
    : images(conv.x.dims[0].evaluate(sizes)),
      channels(conv.x.dims.back().evaluate(sizes)),
      x_offset(conv.x.offset.evaluate(sizes)) {
  input = output = kernel = strides = dilations = {1, 1, 1};
  pads = {};
  const ir::Window& window = conv.window;
  for (size_t i = 0, axis = 3 - window.kernel.size(); axis < 3; ++i, ++axis) {
    input[axis] = conv.x.dims[i + 1].evaluate(sizes);
    output[axis] = std::max<int64_t>(conv.epilogue.axes[i + 1].evaluate(sizes), 0);
    kernel[axis] = window.kernel[i];
    strides[axis] = window.strides[i];
    dilations[axis] = window.dilations[i];
    pads[axis] = window.pads_before[i];
  }
  pitches = {input[1] * input[2] * channels, input[2] * channels, channels};
}

ConvShape::Pixel ConvShape::pixel(int64_t i) const {
  Pixel result{};
  for (int axis = 3; axis-- > 0; i /= output[axis]) {
    result.at[axis] = i % output[axis];
    result.corner[axis] = result.at[axis] * strides[axis] - pads[axis];
    result.offset += result.corner[axis] * pitches[axis];
  }
  result.offset += i * input[0] * pitches[0];
  return result;
}

std::unique_ptr<Routine> compile(const plan::Conv& step, const Resources& resources) {
  if (!step.epilogue.has_reduction()) return compile_with(step, step.epilogue, resources);
  const plan::BufferId sums = resources.staging();
  return routine_of<StagedTask>(
      StagedConv{compile_with(step, storing_sums(step.epilogue.axes, sums), resources),
                 compile(plan::Generated{plan::detach_epilogue(step.epilogue, sums)}, resources),
                 product(step.epilogue.axes)});
}

}  // namespace plumb::backend::cpu
