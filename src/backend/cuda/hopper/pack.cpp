#include <fmt/core.h>

#include "backend/cuda/hopper/variant.h"

namespace plumb::backend::cuda::hopper {
namespace {

/// Where each term of the sum is among a column's weights; -1 for one that only fills a panel.
using Terms = std::vector<int64_t>;

/// All that packing needs, by value, since it may outlive the tactic.
struct Packing {
  Product::Weights weights;
  int64_t columns = 0;
  int64_t padded_columns = 0;
  int64_t panel_terms = 0;
  std::vector<Terms> terms;  ///< For each output row of a fold.
};

void add_chunk(const Variant& variant, int64_t tap_offset, int64_t first, Terms& terms) {
  const Product& product = variant.product;
  for (int64_t channel = first; channel < first + variant.config.chunk; ++channel) {
    const bool real = tap_offset >= 0 && channel < product.channels.constant();
    terms.push_back(real ? tap_offset + channel * product.weights->channel_stride : -1);
  }
}

Terms terms_by_tap(const Variant& variant) {
  const Product& product = variant.product;
  Terms terms;
  for (int64_t tap = 0; tap < product.taps(); ++tap) {
    int64_t offset = 0;
    int64_t rest = tap;
    for (size_t axis = 0; axis < product.window.kernel.size(); ++axis) {
      offset += rest % product.window.kernel[axis] * product.weights->tap_strides[axis];
      rest /= product.window.kernel[axis];
    }
    for (int64_t first = 0; first < product.channels.constant(); first += variant.config.chunk)
      add_chunk(variant, offset, first, terms);
  }
  return terms;
}

Terms terms_by_chunk(const Variant& variant, int folded_row) {
  const Product& product = variant.product;
  const Shape& strides = product.weights->tap_strides;
  const std::vector<Tap> taps = patch_taps(product, variant.config, variant.layout);
  Terms terms;
  for (int64_t first = 0; first < product.channels.constant(); first += variant.config.chunk) {
    for (const Tap& tap : taps) {
      const int64_t y = tap.y - folded_row * product.window.strides[1];
      const bool real = y >= 0 && y < product.window.kernel[1];
      add_chunk(variant, real ? tap.x * strides[0] + y * strides[1] : -1, first, terms);
    }
    terms.resize(round_up(std::ssize(terms), variant.layout.panel_terms), -1);
  }
  return terms;
}

/// The column to put at `position`, so that the pairs which wgmma gives a lane, eight positions
/// apart, make a run of eight.
int64_t column_at(int64_t position) {
  return position / 32 * 32 + position % 8 / 2 * 8 + position % 32 / 8 * 2 + position % 2;
}

Tensor lay_out_panels(const Packing& packing, const Tensor& values) {
  const int64_t width = packing.panel_terms;
  const int64_t panels = std::ssize(packing.terms[0]) / width;
  Tensor packed(values.dtype(), {panels, packing.padded_columns, width});
  const auto* from = static_cast<const uint16_t*>(values.data()) + packing.weights.offset;
  auto* to = static_cast<uint16_t*>(packed.data());
  const bool folded = packing.terms.size() > 1;
  for (int64_t position = 0; position < packing.padded_columns; ++position) {
    const int64_t column = folded ? column_at(position) % 8 : column_at(position);
    if (column >= packing.columns) continue;
    const int64_t* terms = packing.terms[folded ? column_at(position) / 8 : 0].data();
    const uint16_t* weights = from + column * packing.weights.column_stride;
    // The copy engine's swizzle: bits 7 and up of an address flip those from 4 up.
    const int64_t flip = position * width / 64 % (width / 8) * 8;
    for (int64_t panel = 0; panel < panels; ++panel, terms += width) {
      uint16_t* row = to + (panel * packing.padded_columns + position) * width;
      for (int64_t i = 0; i < width; ++i)
        if (terms[i] >= 0) row[i ^ flip] = weights[terms[i]];
    }
  }
  return packed;
}

/// The same for packings that give the same bytes.
std::string form_of(const Packing& packing) {
  uint64_t hash = 0;
  for (const Terms& terms : packing.terms)
    for (const int64_t term : terms) hash = (hash ^ hash >> 29 ^ (term + 2)) * 0x9e3779b97f4a7c15;
  return fmt::format("wgmma-{}+{}x{}-{}x{}x{}-{:x}", packing.weights.offset, packing.columns,
                     packing.weights.column_stride, packing.padded_columns, packing.terms[0].size(),
                     packing.panel_terms, hash);
}

}  // namespace

PackedConstant pack(const Variant& variant) {
  const Product& product = variant.product;
  Packing packing{*product.weights,
                  product.columns.constant(),
                  round_up(product.columns.constant(), variant.config.columns),
                  variant.layout.panel_terms,
                  {}};
  for (int row = 0; row < variant.config.fold; ++row) {
    packing.terms.push_back(variant.config.gather == Gather::Patch ? terms_by_chunk(variant, row)
                                                                   : terms_by_tap(variant));
  }
  std::string form = form_of(packing);
  return {product.b.buffer, std::move(form), [packing = std::move(packing)](const Tensor& values) {
            return lay_out_panels(packing, values);
          }};
}

}  // namespace plumb::backend::cuda::hopper
