// Convolution as a product of patches and filters. A patch is read in pieces from where it lies in
// the input; only pieces that are very short, of halves, or partly padding are copied first.

#include "backend/cpu/matrix/conv.h"

#include "backend/cpu/matrix/product.h"
#include "backend/cpu/matrix/words.h"
#include "core/convert.h"
#include "plan/fusion/prologue.h"

namespace plumb::backend::cpu {
namespace {

alignas(kCacheLine) constexpr float kZeros[kDeepestBlock] = {};

struct CompiledConv {
  plan::Conv step;  ///< Its views count elements as the kernel does.
  const VectorProducts& simd;
  TileProgram epilogue;
  Slot x;
  Slot w;
  std::optional<Panels> packed;
};

class ConvTask final : public ProductTask {
 public:
  ConvTask(const CompiledConv& compiled, const Bindings& sizes, int threads)
      : ProductTask(compiled.epilogue, sizes, compiled.simd, compiled.packed),
        shape_(compiled.step, sizes),
        x_(compiled.x),
        w_(compiled.w),
        w_offset_(compiled.step.w.offset.evaluate(sizes)),
        group_channels_(shape_.channels / compiled.step.groups),
        group_filters_(compiled.step.w.dims[0].evaluate(sizes) / compiled.step.groups),
        joined_taps_(compiled.step.groups == 1 && shape_.dilations[2] == 1 &&
                             (shape_.channels < 64 || group_filters_ < 16)
                         ? shape_.kernel[2]
                         : 1),
        pointwise_(shape_.taps() == 1 && shape_.input == shape_.output &&
                   shape_.strides == ConvShape::Point{1, 1, 1} &&
                   shape_.pads == ConvShape::Point{}) {
    plan_jobs({.batches = compiled.step.groups,
               .rows = shape_.pixels(),
               .cols = group_filters_,
               .depth = shape_.taps() * group_channels_,
               .side_by_side = true,
               .left_in_place = pointwise_ && x_.dtype == DType::F32,
               .left_in_pieces = x_.dtype == DType::F32 && joined_taps_ * group_channels_ >= 16,
               .left_row_bytes = compiled.step.groups == 1 ? bytes_per_pixel() : 0},
              threads);
  }

  std::string tactic() const override { return tactic_named(pointwise_ ? "gemm" : "patches"); }

 private:
  /// Elements [begin, end) of the joined taps that start at `shift` in a window.
  struct Piece {
    ConvShape::Point shift;
    int64_t offset;
    int64_t begin, end;
  };

  /// Where the windows of a run of the output's pixels lie.
  struct Windows {
    struct Checked {
      int64_t row;
      ConvShape::Pixel pixel;
    };

    /// Those with no padding in them need no checks, if `trusts_whole`.
    Windows(const ConvShape& shape, int64_t first, int64_t count, bool trusts_whole) {
      const int64_t stride = shape.strides[2], step = stride * shape.channels;
      const int64_t last_whole = shape.last_whole_corner(2);
      for (int64_t r = 0; r < count;) {
        ConvShape::Pixel pixel = shape.pixel(first + r);
        const bool whole_line =
            trusts_whole && std::ranges::all_of(std::array{0, 1}, [&](int axis) {
              return pixel.corner[axis] >= 0 && pixel.corner[axis] <= shape.last_whole_corner(axis);
            });
        int64_t corner = pixel.corner[2], offset = pixel.offset;
        for (const int64_t end = std::min(count, r + shape.output[2] - pixel.column); r < end;
             ++r, corner += stride, offset += step) {
          offsets[r] = offset;
          if (whole_line && corner >= 0 && corner <= last_whole) continue;
          checked[checked_count++] = {r, {0, {pixel.corner[0], pixel.corner[1], corner}, offset}};
        }
      }
    }

    std::array<int64_t, kMostCopiedRows> offsets;
    std::array<Checked, kMostCopiedRows> checked;
    size_t checked_count = 0;
  };

  void left(const Frame& frame, int64_t group, int64_t row, int64_t k, const LeftRoom& room,
            BlockProduct& part) const override {
    const int64_t rows = part.extent.rows;
    const Matrix x{frame.address(x_, shape_.x_offset + group * group_channels_), x_.dtype,
                   shape_.channels, 1};
    if (pointwise_) {
      part.a = float_rows(x.from(row, k), {rows, part.depth}, room.values);
      return;
    }
    const bool in_place = x.dtype == DType::F32 && joined_taps_ * group_channels_ >= kShortestPiece;
    const Windows windows(shape_, row, rows, in_place);
    part.a = {room.values, part.depth};
    part.pieces = {room.starts, rows, room.lengths, 0, kZeros};
    for (int64_t done = 0; done < part.depth;) {
      const Piece piece = piece_at(k + done, part.depth - done);
      const float** starts = room.starts + part.pieces.count * rows;
      if (in_place) {
        const float* first = static_cast<const float*>(x.data) + (piece.offset + piece.begin);
        for (int64_t r = 0; r < rows; ++r) starts[r] = first + windows.offsets[r];
        room.lengths[part.pieces.count++] = piece.end - piece.begin;
      }
      for (const auto& [r, pixel] : std::span(windows.checked).first(windows.checked_count)) {
        float* copy = room.values + r * part.depth + done;
        if (in_place) {
          starts[r] = find(x, pixel, piece, copy);
        } else {
          copy_piece(x, pixel, piece, copy);
        }
      }
      done += piece.end - piece.begin;
    }
  }

  /// 0 unless the windows pass over all of the input.
  int64_t bytes_per_pixel() const {
    const bool covers =
        shape_.kernel[1] >= shape_.strides[1] && shape_.kernel[2] >= shape_.strides[2];
    if (!covers || (pointwise_ && shape_.channels > kDeepestBlock)) return 0;
    return shape_.strides[1] * shape_.strides[2] * shape_.channels *
           static_cast<int64_t>(byte_size(x_.dtype));
  }

  const void* left_ahead(const Frame& frame, int64_t, int64_t row) const override {
    if (pointwise_)
      return frame.address(x_, shape_.x_offset + (row + kRowsAhead) * shape_.channels);
    const ConvShape::Pixel pixel = shape_.pixel(row);
    int64_t element = shape_.x_offset + pixel.offset;
    for (const int axis : {0, 1, 2})
      element += (shape_.kernel[axis] - 1) * shape_.dilations[axis] * shape_.pitches[axis];
    const int64_t step = shape_.strides[2] * shape_.channels;
    // With a stride, several lines are new to each line of the output. They are fetched a line
    // early.
    const int64_t lead = shape_.strides[1] == 1
                             ? kRowsAhead * step
                             : shape_.pitches[1] + pixel.column * (shape_.strides[1] - 1) * step;
    return frame.address(x_, element + lead);
  }

  Piece piece_at(int64_t k, int64_t most) const {
    const int64_t length = joined_taps_ * group_channels_;
    Piece piece{.offset = 0, .begin = k % length, .end = std::min(length, k % length + most)};
    int64_t tap = k / length * joined_taps_;
    for (int axis = 3; axis-- > 0; tap /= shape_.kernel[axis]) {
      piece.shift[axis] = tap % shape_.kernel[axis] * shape_.dilations[axis];
      piece.offset += piece.shift[axis] * shape_.pitches[axis];
    }
    return piece;
  }

  /// The elements of the piece that are not padding.
  std::pair<int64_t, int64_t> inside(const ConvShape::Pixel& pixel, const Piece& piece) const {
    for (const int axis : {0, 1}) {
      const int64_t at = pixel.corner[axis] + piece.shift[axis];
      if (at < 0 || at >= shape_.input[axis]) return {0, 0};
    }
    const int64_t column = pixel.corner[2] + piece.shift[2];
    return {std::max(piece.begin, -column * group_channels_),
            std::min(piece.end, (shape_.input[2] - column) * group_channels_)};
  }

  const float* find(const Matrix& x, const ConvShape::Pixel& pixel, const Piece& piece,
                    float* room) const {
    const auto [lo, hi] = inside(pixel, piece);
    if (lo >= hi) return kZeros;
    if (hi - lo < piece.end - piece.begin) return copy_piece(x, pixel, piece, room);
    return static_cast<const float*>(x.data) + (pixel.offset + piece.offset + piece.begin);
  }

  float* copy_piece(const Matrix& x, const ConvShape::Pixel& pixel, const Piece& piece,
                    float* out) const {
    const auto [lo, hi] = inside(pixel, piece);
    if (hi - lo < piece.end - piece.begin) std::fill_n(out, piece.end - piece.begin, 0.0F);
    const int64_t first = pixel.offset + piece.offset + lo;
    if (lo < hi && x.dtype == DType::F32) {
      std::copy_n(static_cast<const float*>(x.data) + first, hi - lo, out + lo - piece.begin);
    } else if (lo < hi) {
      convert(x.dtype, x.from(0, first).data, DType::F32, out + lo - piece.begin, hi - lo);
    }
    return out;
  }

  void pack_right(const Frame& frame, int64_t group, int64_t k, int64_t col, Extent extent,
                  float* panels, float* room) const override {
    const Matrix w{frame.address(w_, w_offset_), w_.dtype, 1, shape_.taps() * group_channels_};
    pack_block(simd(), w.from(k, group * group_filters_ + col), extent, panels, room);
  }

  ConvShape shape_;
  Slot x_;
  Slot w_;
  int64_t w_offset_;
  int64_t group_channels_;
  int64_t group_filters_;
  /// Neighbouring taps that are read as one piece, where each alone would be too little work.
  int64_t joined_taps_;
  bool pointwise_;
};

/// Every piece of a patch is as long as some of the filters' channels, or is cut at a multiple
/// of 16.
bool can_pair(const plan::Conv& step, const Resources& resources) {
  return is_float(resources.buffers[step.x.buffer].dtype) && resources.is_fixed(step.w) &&
         step.w.dims.back().constant() % 2 == 0;
}

std::optional<Panels> pack_filters(const plan::Conv& step, const Elements& elements,
                                   const VectorProducts& simd, const Resources& resources) {
  if (!resources.is_fixed(step.w)) return std::nullopt;
  const plan::Buffer& buffer = resources.buffers[step.w.buffer];
  const DType type = elements.type(buffer.dtype);
  const Extent each{product(std::span(step.w.dims).subspan(1)).constant(),
                    step.w.dims[0].constant() / step.groups};
  const std::string form = fmt::format("filters {} {}", step.groups, describe(step.w));
  const void* data = resources.weights.arranged(buffer, form, [&](const Tensor& given) {
    const Tensor filters = dense_copy(elements.tensor(given), step.w);
    return pack_panels(simd, {filters.data(), type, 1, each.rows}, step.groups, each,
                       resources.threads);
  });
  return Panels{data, type, each.rows, round_up(each.cols, simd.lanes)};
}

std::unique_ptr<Routine> compile_with(const plan::Conv& step, const plan::Kernel& epilogue,
                                      const Resources& resources) {
  if (auto depthwise = compile_depthwise(step, epilogue, resources)) return depthwise;
  const Elements elements(step.x, resources);
  plan::Conv counted = step;
  counted.x = elements.view(step.x);
  counted.w = elements.view(step.w);
  const bool pairs = can_pair(step, resources);
  const VectorProducts& simd = pairs ? paired_products() : elements.simd();
  const std::optional<Panels> packed = pack_filters(counted, elements, simd, resources);
  return routine_of<ConvTask>(CompiledConv{
      std::move(counted), packed && !pairs ? elements.simd(*packed, step.groups) : simd,
      TileProgram(epilogue, resources), elements.slot(step.x),
      packed ? Slot{} : elements.slot(step.w), packed});
}

/// A prologue runs as a kernel of its own. So does an epilogue that reduces, on `count` sums kept
/// whole in the staging buffer.
struct StagedConv {
  std::unique_ptr<Routine> first;
  std::unique_ptr<Routine> second;
  Size count;
};

class StagedTask final : public Task {
 public:
  StagedTask(const StagedConv& staged, const Bindings& sizes, int threads)
      : first_(staged.first->bind(sizes, threads)),
        second_(staged.second->bind(sizes, threads)),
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

plan::Kernel storing_sums(const Dims& axes, plan::BufferId buffer, DType type) {
  Size offset;
  for (int k = 0; k < std::ssize(axes); ++k) offset = offset * axes[k] + Size::index(k, axes[k]);
  using plan::Instruction;
  return {axes,
          std::vector<bool>(axes.size()),
          {{.op = Instruction::Accumulator{}, .type = type},
           {.op = Instruction::Store{buffer, offset}, .type = type, .args = {0}}}};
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
  Pixel result{.column = i % output[2]};
  for (int axis = 3; axis-- > 0; i /= output[axis]) {
    result.corner[axis] = i % output[axis] * strides[axis] - pads[axis];
    result.offset += result.corner[axis] * pitches[axis];
  }
  result.offset += i * input[0] * pitches[0];
  return result;
}

std::unique_ptr<Routine> compile(const plan::Conv& step, const Resources& resources) {
  if (step.prologue) {
    plan::Conv rest = step;
    rest.prologue.reset();
    return routine_of<StagedTask>(StagedConv{
        compile(plan::detach_prologue(*step.prologue), resources), compile(rest, resources), 0});
  }
  if (!step.epilogue.has_reduction()) return compile_with(step, step.epilogue, resources);
  const DType type = plan::accumulator_type(resources.buffers[step.x.buffer].dtype);
  const plan::BufferId sums = resources.staging(type);
  return routine_of<StagedTask>(
      StagedConv{compile_with(step, storing_sums(step.epilogue.axes, sums, type), resources),
                 compile(plan::Generated{plan::detach_epilogue(step.epilogue, sums)}, resources),
                 product(step.epilogue.axes)});
}

}  // namespace plumb::backend::cpu
