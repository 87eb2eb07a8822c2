#include "backend/cuda/weight_only/format.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/cuda/codegen/code.h"
#include "backend/cuda/matrix/constants.h"

namespace plumb::backend::cuda::weight_only {
namespace {

/// The largest scale of a column is brought into [2^13, 2^14), far from both ends of fp16's range.
constexpr int kScaleExponent = 14;

/// A constant's view, by value, since packing may outlive the step.
struct Matrix {
  explicit Matrix(const plan::View& view)
      : offset(view.offset.constant()),
        rows(view.dims[0].constant()),
        columns(view.dims[1].constant()),
        row_stride(view.strides[0].constant()),
        column_stride(view.strides[1].constant()) {}

  int64_t at(int64_t row, int64_t column) const {
    return offset + row * row_stride + column * column_stride;
  }
  std::string str() const {
    return fmt::format("{}x{} by {}, {} from {}", rows, columns, row_stride, column_stride, offset);
  }

  int64_t offset, rows, columns, row_stride, column_stride;
};

/// Adds one column's codes to the words of its tile.
void shuffle_column(const Format& format, const int8_t* codes, int64_t stride, int in_tile,
                    uint32_t* words) {
  const int slices = format.slices();
  const int words_per_product = format.bits / 4;
  const int words_per_lane = 2 * slices * words_per_product;
  const int upper = in_tile % 2;
  const auto next = [&] {
    return static_cast<uint32_t>(*std::exchange(codes, codes + stride) + (1 << (format.bits - 1)));
  };
  words += in_tile / 4 * 4 * words_per_lane + in_tile % 4 / 2 * words_per_product;
  for (int64_t unit = 0, units = format.units(); unit < units; ++unit) {
    for (int lane = 0; lane < 4; ++lane) {
      for (int slice = 0; slice < slices; ++slice) {
        uint32_t* to =
            words + (unit * 32 + lane) * words_per_lane + int64_t{2} * slice * words_per_product;
        const uint32_t a = next(), b = next(), c = next(), d = next();
        if (format.bits == 4) {
          to[0] |= (a | b << 16 | c << 8 | d << 24) << 4 * upper;
        } else {
          to[0] |= (a | b << 8) << 16 * upper;
          to[1] |= (c | d << 8) << 16 * upper;
        }
      }
    }
  }
}

Tensor shuffle_codes(const Format& format, const Matrix& codes, const Tensor& values) {
  const int64_t tile_words = format.terms * kTileColumns * format.bits / 32;
  Tensor packed(DType::U32, {format.tiles(), tile_words});
  for (int64_t column = 0; column < format.columns; ++column) {
    shuffle_column(format, static_cast<const int8_t*>(values.data()) + codes.at(0, column),
                   codes.row_stride, static_cast<int>(column % kTileColumns),
                   packed.values<uint32_t>().data() + column / kTileColumns * tile_words);
  }
  return packed;
}

/// For each column, the power of two that its scales are stored as multiples of.
Tensor column_factors(const Format& format, const Matrix& scales, const Tensor& values) {
  const std::span<const float> given = values.values<float>();
  std::vector<float> factors(format.tiles() * kTileColumns);
  for (int64_t row = 0; row < scales.rows; ++row) {
    for (int64_t column = 0; column < scales.columns; ++column) {
      const float size = std::abs(given[scales.at(row, column)]);
      if (std::isfinite(size)) factors[column] = std::max(factors[column], size);
    }
  }
  for (float& factor : factors) {
    int exponent = 0;
    std::frexp(factor, &exponent);
    factor = is_half(format.scale_type())
                 ? std::ldexp(1.0F, std::max(exponent - kScaleExponent, -126))
                 : 1;
  }
  return Tensor({std::ssize(factors)}, factors);
}

/// As [tile][block][column of the tile], each divided by its column's factor if there are any.
Tensor by_tile(const Format& format, const Matrix& matrix, const Tensor& values,
               std::span<const float> factors = {}) {
  const std::span<const float> given = values.values<float>();
  Tensor result(DType::F32, {format.tiles(), matrix.rows, kTileColumns});
  const std::span<float> to = result.values<float>();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.columns; ++column) {
      to[(column / kTileColumns * matrix.rows + row) * kTileColumns + column % kTileColumns] =
          given[matrix.at(row, column)] / (factors.empty() ? 1 : factors[column]);
    }
  }
  return result.to(format.scale_type());
}

Tensor pack_scales(const Format& format, const Matrix& scales, const Tensor& values) {
  const Tensor factors = column_factors(format, scales, values);
  return by_tile(format, scales, values, factors.values<float>());
}

Tensor pack_zero_points(const Format& format, const Matrix& zero_points, const Tensor& values) {
  return by_tile(format, zero_points, values);
}

}  // namespace

double Format::bytes() const {
  const size_t per_block = byte_size(scale_type()) * (product->scales->zero_point ? 2 : 1);
  return static_cast<double>(terms * columns) *
         (bits / 8.0 + static_cast<double>(per_block) / static_cast<double>(block));
}

std::vector<PackedConstant> Format::packed() const {
  std::vector<PackedConstant> forms;
  const auto add = [&](const plan::View& view, const std::string& name, auto pack) {
    const Matrix matrix(view);
    forms.push_back({view.buffer, fmt::format("{} of {}", name, matrix.str()),
                     std::bind_front(pack, *this, matrix)});
  };
  const plan::WeightScales& scales = *product->scales;
  add(product->b, fmt::format("codes in units of {} slices", slices()), shuffle_codes);
  add(scales.scale, fmt::format("factors for {}", to_string(scale_type())), column_factors);
  add(scales.scale, fmt::format("{} scales", to_string(scale_type())), pack_scales);
  if (scales.zero_point)
    add(*scales.zero_point, fmt::format("{} zero points", to_string(scale_type())),
        pack_zero_points);
  return forms;
}

void Format::bind(std::vector<Argument>& to) const {
  // Zero points that do not exist are never read.
  for (const int index : {0, 1, 2, product->scales->zero_point ? 3 : 2})
    to.emplace_back(Pointer{Pointer::Space::Packed, index});
}

void Format::bind_rows(const Bindings& sizes, std::vector<Argument>& to) const {
  const plan::View& a = product->a;
  const auto element_bytes = static_cast<int64_t>(byte_size(activations));
  to.insert(to.end(),
            {Pointer{Pointer::Space::Buffer, a.buffer, a.offset.evaluate(sizes) * element_bytes},
             a.strides[0].evaluate(sizes), static_cast<int32_t>(a.dims[0].evaluate(sizes))});
}

std::string Format::text() const {
  matrix::Constants constants;
  constants.add("Bits", bits);
  constants.add("Terms", terms);
  constants.add("Columns", columns);
  constants.add("Block", block);
  constants.add("Slices", slices());
  constants.add("Aligned", std::gcd(std::gcd(product->a.offset.known_divisor(), int64_t{8}),
                                    product->a.strides[0].known_divisor()));
  constants.flag("ZeroPoints", product->scales->zero_point.has_value());
  return fmt::format(
      "#include \"codegen/prelude.cuh\"\nusing Activation = {};\nusing Scale = {};\n{}"
      "#include \"weight_only/format.cuh\"\n",
      codegen::type_name(activations), codegen::type_name(scale_type()), constants.text());
}

std::optional<Format> format_of(const Problem& problem) {
  const auto* product = problem.step.as<plan::MatMul>();
  if (product == nullptr || !product->scales) return std::nullopt;
  const Format format{.product = product,
                      .activations = problem.buffers[product->a.buffer].dtype,
                      .bits = bit_size(problem.buffers[product->b.buffer].dtype),
                      .terms = product->b.dims[0].constant(),
                      .columns = product->b.dims[1].constant(),
                      .block = product->scales->block};
  // The kernels count a tile's words in 32 bits.
  const bool countable = format.terms < (1 << 26) && format.columns < (1 << 30);
  if (format.terms == 0 || format.columns == 0 || !countable || product->a.strides[1] != Size(1))
    return std::nullopt;
  return format;
}

}  // namespace plumb::backend::cuda::weight_only
