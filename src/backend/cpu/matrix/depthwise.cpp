// Convolution whose groups are narrower than a vector, as in one filter per channel: vectors run
// along the filters, and nothing is copied.

#include "backend/cpu/matrix/conv.h"
#include "backend/cpu/matrix/product.h"
#include "backend/cpu/matrix/words.h"
#include "backend/cpu/tile/tiling.h"
#include "core/convert.h"

namespace plumb::backend::cpu {
namespace {

struct CompiledDepthwise {
  plan::Conv step;
  const VectorProducts& simd;
  TileProgram epilogue;
  Slot x;
  const float* filters;  ///< [taps, channels of a group, filters]
  /// For each filter, the first channel of its group. Empty if each channel has one filter.
  std::vector<int32_t> sources;
};

class DepthwiseTask final : public Task {
 public:
  DepthwiseTask(const CompiledDepthwise& compiled, const Bindings& sizes, int threads)
      : compiled_(compiled),
        shape_(compiled.step, sizes),
        epilogue_(compiled.epilogue, sizes),
        filters_(compiled.step.w.dims[0].constant()),
        group_channels_(shape_.channels / compiled.step.groups) {
    // Few enough channels for the window's rows, and the filters, to stay in the first-level cache.
    constexpr int64_t kMostChannels = 128;
    block_channels_ = even_piece(filters_, kMostChannels, kCacheLine / sizeof(float));
    // A remainder that is less than a vector joins the block before it.
    channel_blocks_ = (filters_ - compiled.simd.lanes) / block_channels_ + 1;
    const int64_t line = std::max<int64_t>(shape_.output[2], 1);
    const int64_t most_pixels = std::max<int64_t>(kTileElements / block_channels_, 1);
    chunk_pixels_ = line <= most_pixels ? most_pixels / line * line
                                        : even_piece(line, most_pixels, FilterLine::kPixels);
    epilogue_.set_tile({chunk_pixels_, block_channels_ + compiled.simd.lanes});
    const int64_t cuts = divide_up(int64_t{8} * threads, channel_blocks_);
    const bool has_long_lines = line * cuts > 2 * shape_.pixels();
    job_pixels_ = round_up(divide_up(shape_.pixels() + 1, cuts),
                           has_long_lines ? chunk_pixels_ : std::max(line, chunk_pixels_));
  }

  void run(const Frame& frame) const override {
    const void* x = widened(frame);
    const double cost = static_cast<double>(shape_.pixels() * filters_) *
                        static_cast<double>(shape_.taps() * group_channels_ + 4) / 8;
    const int64_t jobs = divide_up(shape_.pixels(), job_pixels_) * channel_blocks_;
    frame.spread(jobs, cost, [&](int64_t job, Scratch scratch) {
      Room room(*this, frame, scratch);
      const int64_t block = job % channel_blocks_;
      const int64_t channel = block * block_channels_;
      const int64_t channels = block + 1 < channel_blocks_ ? block_channels_ : filters_ - channel;
      const int64_t first = job / channel_blocks_ * job_pixels_;
      const int64_t last = std::min(first + job_pixels_, shape_.pixels());
      for (int64_t pixel = first, count = 0; pixel < last; pixel += count) {
        count = chunk_at(pixel, last);
        const Extent tile{count, channels};
        Finish finish{.out = room.sums, .stride = channels};
        epilogue_.attach_head(frame, pixel, channel, finish);
        if (compiled_.sources.empty() && compiled_.simd.filter_line) {
          filter(static_cast<const float*>(x), pixel, channel, tile, finish, room.taps);
        } else {
          convolve(x, pixel, channel, tile, finish, room.taps);
        }
        epilogue_.run(room.interpreter, {room.sums, channels}, pixel, channel, tile, true);
      }
    });
  }

  std::string tactic() const override {
    return compiled_.sources.empty() ? compiled_.simd.prefix + std::string("depthwise")
                                     : "narrow_groups";
  }
  int64_t thread_bytes() const override {
    Scratch measure;
    Room(*this, Frame{}, measure);
    return measure.used();
  }
  int64_t shared_bytes() const override {
    return reads_in_place() ? 0 : x_count() * static_cast<int64_t>(sizeof(float));
  }

 private:
  struct Room {
    Room(const DepthwiseTask& task, const Frame& frame, Scratch& scratch)
        : interpreter(task.epilogue_.bound(), frame, scratch),
          sums(scratch.take<float>(task.epilogue_.bound().tile.count())),
          taps(scratch.take<ChannelProduct::Tap>(task.shape_.taps())) {}
    Interpreter interpreter;
    float* sums;
    ChannelProduct::Tap* taps;
  };

  int64_t x_count() const { return shape_.images * shape_.input[0] * shape_.pitches[0]; }

  bool reads_codes() const { return is_integer(compiled_.x.dtype); }
  bool reads_in_place() const { return compiled_.x.dtype == DType::F32 || reads_codes(); }

  const void* widened(const Frame& frame) const {
    const Slot& x = compiled_.x;
    if (reads_in_place()) return frame.address(x, shape_.x_offset);
    constexpr int64_t kPiece = 1 << 14;
    auto* wide = reinterpret_cast<float*>(frame.shared);
    frame.spread(divide_up(x_count(), kPiece), static_cast<double>(x_count()),
                 [&](int64_t i, Scratch) {
                   convert(x.dtype, frame.address(x, shape_.x_offset + i * kPiece), DType::F32,
                           wide + i * kPiece, std::min(kPiece, x_count() - i * kPiece));
                 });
    return wide;
  }

  /// The pixels to make before the epilogue runs. A chunk is whole lines, or lies in one.
  int64_t chunk_at(int64_t pixel, int64_t last) const {
    if (epilogue_.stores_directly()) return last - pixel;
    const int64_t line = shape_.output[2];
    return std::min({chunk_pixels_, last - pixel, std::max(line, chunk_pixels_) - pixel % line});
  }

  void filter(const float* x, int64_t first, int64_t channel, Extent tile, const Finish& finish,
              ChannelProduct::Tap* starts) const {
    FilterLine line{.x = x + channel,
                    .w = compiled_.filters + channel,
                    .width = shape_.input[2],
                    .taps = shape_.kernel[2],
                    .stride = shape_.strides[2],
                    .dilation = shape_.dilations[2],
                    .pitch = filters_};
    if (x_count() * int64_t{sizeof(float)} >= kColdBytes && shape_.output[1] > 1)
      line.upcoming_lines = std::min(shape_.strides[1], shape_.kernel[1]);
    for (int64_t done = 0; done < tile.rows; done += line.extent.rows) {
      ConvShape::Pixel pixel = shape_.pixel(first + done);
      line.corner = pixel.corner[2];
      line.extent = {std::min(tile.rows - done, shape_.output[2] - pixel.column), tile.cols};
      pixel.offset -= line.corner * shape_.channels;
      line.lines = {starts, static_cast<size_t>(list_taps(pixel, {0, 1}, starts))};
      const int64_t below = (shape_.kernel[1] - 1) * shape_.dilations[1] + 1;
      line.upcoming = {line.x + (pixel.offset + below * shape_.pitches[1]), shape_.pitches[1]};
      compiled_.simd.filter_line(line, finish.from_row(done));
    }
  }

  /// Goes along the output's lines in runs of pixels that have the same taps inside the input.
  void convolve(const void* x, int64_t first, int64_t channel, Extent tile, const Finish& finish,
                ChannelProduct::Tap* taps) const {
    const int64_t step = shape_.strides[2];
    const int64_t last_whole = shape_.last_whole_corner(2);
    const int32_t* sources = compiled_.sources.empty() ? nullptr : &compiled_.sources[channel];
    if (!sources) x = advance(x, channel * (reads_codes() ? 1 : int64_t{sizeof(float)}));
    for (int64_t done = 0; done < tile.rows;) {
      ConvShape::Pixel pixel = shape_.pixel(first + done);
      const int64_t line_end = std::min(tile.rows, done + shape_.output[2] - pixel.column);
      while (done < line_end) {
        const int64_t corner = pixel.corner[2];
        const bool whole = corner >= 0 && corner <= last_whole;
        const int64_t run = whole ? std::min((last_whole - corner) / step + 1, line_end - done) : 1;
        compiled_.simd.multiply_channels(
            {.x = {static_cast<const float*>(x), step * shape_.channels},
             .w = compiled_.filters + channel,
             .taps = taps,
             .tap_count = list_taps(pixel, shape_.taps_inside(2, corner), taps),
             .extent = {run, tile.cols},
             .sources = sources,
             .group_channels = group_channels_,
             .w_stride = filters_,
             .x_channels = shape_.channels},
            finish.from_row(done));
        pixel.corner[2] += run * step;
        pixel.offset += run * step * shape_.channels;
        done += run;
      }
    }
  }

  /// Those in the given columns of the window, of its lines that are not padding.
  int64_t list_taps(const ConvShape::Pixel& pixel, std::pair<int64_t, int64_t> columns,
                    ChannelProduct::Tap* taps) const {
    const auto [first_z, last_z] = shape_.taps_inside(0, pixel.corner[0]);
    const auto [first_y, last_y] = shape_.taps_inside(1, pixel.corner[1]);
    const auto [first_x, last_x] = columns;
    const auto pitch = [&](int axis) { return shape_.dilations[axis] * shape_.pitches[axis]; };
    const int64_t each = filters_ * group_channels_;
    const int64_t step = pitch(2);
    int64_t count = 0;
    for (int64_t z = first_z; z < last_z; ++z) {
      for (int64_t y = first_y; y < last_y; ++y) {
        const int64_t x_line = pixel.offset + z * pitch(0) + y * pitch(1);
        const int64_t w_line = (z * shape_.kernel[1] + y) * shape_.kernel[2] * each;
        for (int64_t x = first_x; x < last_x; ++x) {
          taps[count++] = {x_line + x * step, w_line + x * each};
        }
      }
    }
    return count;
  }

  const CompiledDepthwise& compiled_;
  ConvShape shape_;
  Epilogue epilogue_;
  int64_t filters_;
  int64_t group_channels_;
  int64_t block_channels_;
  int64_t channel_blocks_;
  int64_t chunk_pixels_;
  int64_t job_pixels_;
};

/// As CompiledDepthwise::sources; nothing unless each vector of filters reads one of channels.
std::optional<std::vector<int32_t>> find_sources(const plan::Conv& step, int64_t lanes) {
  const int64_t filters = step.w.dims[0].constant(), each = filters / step.groups;
  const int64_t channels = step.w.dims.back().constant();
  if (step.groups < 2 || filters < lanes || step.groups * channels < lanes) return std::nullopt;
  if (each == 1 && channels == 1) return std::vector<int32_t>();
  // A group that fills a vector is a matrix product. So is a long sum, which that adds in blocks.
  if (each >= lanes || product(std::span(step.w.dims).subspan(1)).constant() > kDeepestBlock)
    return std::nullopt;
  std::vector<int32_t> sources(filters);
  for (int64_t k = 0; k < filters; ++k) sources[k] = static_cast<int32_t>(k / each * channels);
  for (int64_t next = 0; next < filters; next += lanes) {
    const int64_t first = std::min(next, filters - lanes);
    if (sources[first + lanes - 1] + channels - sources[first] > lanes) return std::nullopt;
  }
  return sources;
}

}  // namespace

std::unique_ptr<Routine> compile_depthwise(const plan::Conv& step, const plan::Kernel& epilogue,
                                           const Resources& resources) {
  const VectorProducts& simd = Elements(step.x, resources).simd();
  if (!resources.is_fixed(step.w)) return nullptr;
  auto sources = find_sources(step, simd.lanes);
  if (!sources || (!sources->empty() && plan::is_code_type(resources.buffers[step.x.buffer].dtype)))
    return nullptr;
  plan::View by_tap = step.w;
  std::ranges::rotate(by_tap.dims, by_tap.dims.begin() + 1);
  std::ranges::rotate(by_tap.strides, by_tap.strides.begin() + 1);
  const Slot x = resources.slot(step.x.buffer);
  const DType wide = plan::accumulator_type(x.dtype);
  const void* filters = resources.weights.arranged(
      resources.buffers[step.w.buffer], "depthwise " + describe(step.w),
      [&](const Tensor& given) { return dense_copy(given, by_tap).to(wide); });
  return routine_of<DepthwiseTask>(CompiledDepthwise{step, simd, TileProgram(epilogue, resources),
                                                     x, static_cast<const float*>(filters),
                                                     std::move(*sources)});
}

}  // namespace plumb::backend::cpu
