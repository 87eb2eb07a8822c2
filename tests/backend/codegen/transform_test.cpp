#include <cmath>

#include "backend/codegen/cases.h"

namespace plumb::backend::cuda::testing {
namespace {

KERNEL_SUITE(Transforms);

/// The sizes are the rows, the elements given, the length and the bins.
Case fourier(DType type, int parts, bool inverse, std::vector<Bindings> sizes) {
  Case c("transform of " + std::string(to_string(type)));
  const Size rows = symbol(0), given = symbol(1), length = symbol(2), bins = symbol(3);
  c.step.work = plan::Fourier{c.input(type, rows * given * parts, uniform(-0.05, 0.05)),
                              c.output(type, rows * bins * 2),
                              rows,
                              given,
                              length,
                              bins,
                              parts,
                              inverse};
  c.sizes = std::move(sizes);
  return c;
}

TEST_P(Transforms, FourierTakesAnyLength) {
  check({fourier(F32, 1, false,
                 {{5, 400, 400, 201},
                  {3, 1, 1, 1},
                  {2, 0, 0, 1},
                  {0, 8, 8, 8},
                  {40, 50, 63, 63},
                  {3, 11, 11, 6},
                  {2, 4096, 4096, 2049},
                  {1, 1000, 1031, 1031}}),
         fourier(F32, 2, true, {{3, 210, 210, 210}, {2, 20, 26, 26}, {2, 2100, 2100, 2100}}),
         fourier(F64, 2, false, {{2, 1200, 1200, 1200}, {17, 13, 13, 13}})});
}

/// The sizes are the images, their height and width, and the regions.
Case roi_align(DType type, int64_t channels, bool mean) {
  Case c("regions of " + std::string(to_string(type)));
  const Dims dims{symbol(0), symbol(1), symbol(2), channels};
  const Size regions = symbol(3);
  const Fill grids = [](int64_t n) {
    const double size = n / 6 == 7 ? 4000 : uniform(-0.5, 4)(n / 3);
    return n % 3 == 0 ? uniform(-3, 8)(n) : n % 3 == 1 ? size : std::max(std::ceil(size), 0.0);
  };
  c.step.work = plan::RoiAlign{c.input(type, product(dims)),
                               c.input(type == F64 ? F64 : F32, regions * 6, grids),
                               c.input(I64, regions, cycle({0, 1, 1})),
                               c.output(type, regions * 6 * channels),
                               dims,
                               regions,
                               2,
                               3,
                               mean};
  c.sizes = {{2, 9, 13, 21}, {2, 1, 1, 3}, {2, 0, 4, 2}, {2, 3, 3, 0}};
  return c;
}

TEST_P(Transforms, RoiAlignSamplesInsideAndOutsideTheImage) {
  check({roi_align(F32, 12, true), roi_align(F16, 24, true), roi_align(BF16, 3, false),
         roi_align(F64, 2, false)});
}

}  // namespace
}  // namespace plumb::backend::cuda::testing
