// The fast Fourier transform: one launch if a row fits in shared memory, and else a few.

#include "plan/fourier.h"

#include <algorithm>

#include "backend/cuda/codegen/fixed_kernel.h"
#include "backend/cuda/codegen/recipe.h"

namespace plumb::backend::cuda::codegen {
namespace {

/// For each of a block's three arrays: the roots, and the elements before and after a pass.
constexpr int kFourierArrayBytes = 16 * 1024;
constexpr int kFourierThreads = 256;
/// Where columns are strided, a block takes enough of them to read whole sectors.
constexpr int kLeastColumns = 8;

/// As Duty in fourier.cuh.
constexpr int32_t kConjugates = 1, kChirps = 2, kFilters = 4;

/// One end of a transform: rows of `width` elements.
struct FourierEnd {
  Pointer rows;
  int64_t width;
  int32_t duties = 0;
  int32_t parts = 2;
};

class FourierLaunches {
 public:
  FourierLaunches(SourcePointer source, int64_t rows, int64_t period, int element_bytes)
      : source_(std::move(source)),
        passes_(period),
        rows_(rows),
        period_(std::max<int64_t>(period, 1)),
        element_bytes_(element_bytes) {
    ensure(passes_.length <= INT32_MAX, "a transform's length fits 31 bits");
    const int capacity = kFourierArrayBytes / element_bytes;
    const int largest = passes_.length <= capacity ? capacity : capacity / kLeastColumns;
    for (const int radix : passes_.radices) {
      if (large_.back().radix * radix > largest) large_.emplace_back();
      large_.back().radix *= radix;
      large_.back().digits = large_.back().digits << 4 | radix;
    }
  }

  Launches run(FourierEnd x, FourierEnd y) {
    if (!passes_.by_chirp) {
      transform(x, y, rows_);
      return launches_;
    }
    x.duties |= kChirps;
    y.duties |= kChirps;
    FourierEnd spectra = transform(x, std::nullopt, rows_ + 1);
    // The transform of the conjugate stands for the inverse.
    spectra.duties = kFilters | kConjugates;
    transform(spectra, y, rows_);
    return launches_;
  }

 private:
  struct LargePass {
    int32_t radix = 1;
    int64_t digits = 0;
  };

  /// The two halves of the workspace, in turn.
  FourierEnd next_half() {
    const int64_t bytes = (rows_ + (passes_.by_chirp ? 1 : 0)) * passes_.length * element_bytes_;
    const int64_t offset = halves_taken_++ % 2 * bytes;
    launches_.workspace_bytes = std::max<size_t>(launches_.workspace_bytes, offset + bytes);
    return {workspace(offset), passes_.length};
  }

  /// Gives where the result is, which is the workspace unless `last` is given.
  FourierEnd transform(FourierEnd from, const std::optional<FourierEnd>& last, int64_t rows) {
    int64_t stride = 1;
    for (const LargePass& pass : large_) {
      const FourierEnd to = last && &pass == &large_.back() ? *last : next_half();
      const int64_t columns = rows * (passes_.length / pass.radix);
      const auto group = static_cast<int32_t>(std::clamp<int64_t>(
          kFourierArrayBytes / element_bytes_ / pass.radix / (large_.size() == 1 ? 2 : 1), 1,
          columns));
      KernelLaunch& launch = launches_.kernels.emplace_back(
          launch_of(source_, divide_up(columns, group), kFourierThreads,
                    {from.rows, to.rows, rows, from.width, to.width, passes_.length, period_, rows_,
                     stride, pass.digits, pass.radix, group, from.parts, from.duties, to.duties}));
      launch.shared_bytes = (2 * group + 1) * pass.radix * element_bytes_;
      stride *= pass.radix;
      from = to;
    }
    return from;
  }

  SourcePointer source_;
  plan::FourierPasses passes_;
  int64_t rows_;
  int64_t period_;
  int element_bytes_;
  std::vector<LargePass> large_{LargePass{1, 0}};
  int64_t halves_taken_ = 0;
  Launches launches_;
};

}  // namespace

Recipe fourier(const Problem& problem, const plan::Fourier& work) {
  const DType type = problem.buffers[work.x].dtype;
  const SourcePointer source = source_of("fourier", "codegen/fourier.cuh", type, "");
  const auto bind = [=](const Bindings& sizes) {
    const int64_t rows = work.rows.evaluate(sizes);
    const int64_t bins = work.bins.evaluate(sizes);
    if (rows == 0 || bins == 0) return Launches{};
    const int32_t duties = work.inverse ? kConjugates : 0;
    return FourierLaunches(source, rows, work.length.evaluate(sizes),
                           2 * static_cast<int>(byte_size(type)))
        .run({buffer(work.x), work.n.evaluate(sizes), duties, work.parts},
             {buffer(work.output), bins, duties});
  };
  return {"fft", bind};
}

}  // namespace plumb::backend::cuda::codegen
