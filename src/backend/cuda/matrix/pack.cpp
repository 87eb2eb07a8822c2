#include "backend/cuda/matrix/pack.h"

#include <fmt/core.h>

#include <functional>
#include <map>

namespace plumb::backend::cuda::matrix {
namespace {

/// Where each term of the sum is among a column's weights; -1 for one whose weight is zero.
using Terms = std::vector<int64_t>;

/// What the terms of one of a tile's columns depend on.
struct Pattern {
  int64_t folded_row = 0;
  int64_t skipped_channels = 0;  ///< Those of the tile that come before the column's group.
  auto operator<=>(const Pattern&) const = default;
};

/// All that packing needs, by value, since it may outlive the tactic.
struct Packing {
  struct Column {
    int64_t start = -1;  ///< Of its weights; -1 if it only fills a tile.
    Pattern pattern;
  };
  std::vector<Column> columns;  ///< In the order of a panel.
  std::map<Pattern, Terms> terms;
  int64_t panel_terms = 0;
};

/// `tap` is where its weights start, or -1.
void add_chunk(const Product& product, const Panels& panels, const Pattern& pattern, int64_t tap,
               int64_t chunk, Terms& terms) {
  const int64_t first = chunk * panels.chunk - pattern.skipped_channels;
  for (int64_t channel = first; channel < first + panels.chunk; ++channel) {
    const bool real = tap >= 0 && channel >= 0 && channel < product.group_channels();
    terms.push_back(real ? tap + channel * product.weights->channel_stride : -1);
  }
}

int64_t count_chunks(const Product& product, const Panels& panels) {
  return divide_up(product.summed_channels(panels.columns).constant(), panels.chunk);
}

Terms terms_by_tap(const Product& product, const Panels& panels, const Pattern& pattern) {
  const int64_t chunks = count_chunks(product, panels);
  Terms terms;
  for (int64_t tap = 0; tap < product.taps(); ++tap) {
    int64_t start = 0;
    int64_t rest = tap;
    for (size_t axis = 0; axis < product.window.kernel.size(); ++axis) {
      start += rest % product.window.kernel[axis] * product.weights->tap_strides[axis];
      rest /= product.window.kernel[axis];
    }
    for (int64_t chunk = 0; chunk < chunks; ++chunk)
      add_chunk(product, panels, pattern, start, chunk, terms);
  }
  terms.resize(round_up(std::ssize(terms), panels.panel_terms), -1);
  return terms;
}

Terms terms_by_chunk(const Product& product, const Panels& panels, const Pattern& pattern) {
  const Shape& strides = product.weights->tap_strides;
  const int64_t chunks = count_chunks(product, panels);
  Terms terms;
  const int64_t depth = product.window_depth();
  for (int64_t box = 0; box < chunks * depth; ++box) {
    for (const Tap& tap : panels.taps) {
      const int64_t y = tap.y - pattern.folded_row * product.window.strides[1];
      const bool real = y >= 0 && y < product.window.kernel[1];
      const int64_t start = tap.x * strides[0] + y * strides[1] + box % depth * strides.back();
      add_chunk(product, panels, pattern, real ? start : -1, box / depth, terms);
    }
    terms.resize(round_up(std::ssize(terms), panels.panel_terms), -1);
  }
  return terms;
}

/// Columns are ordered so that the pairs which the tensor cores give a lane, eight positions apart,
/// make a run of eight.
Packing::Column column_at(const Product& product, const Panels& panels, int64_t position) {
  const int64_t run = position % 8 / 2;
  const int64_t in_run = position % 32 / 8 * 2 + position % 2;
  const bool folded = panels.fold > 1;
  const int64_t first = panels.paired ? position / 64 * 64 + run * 16 + position / 32 % 2 * 8
                                      : position / 32 * 32 + run * 8;
  const int64_t column = folded ? in_run : first + in_run;
  if (column >= product.columns.constant()) return {};
  const int64_t group_start = column / product.group_columns() * product.group_channels();
  const int64_t tile_start = position - position % panels.columns;
  return {product.weights->offset + column * product.weights->column_stride,
          {folded ? run : 0, group_start - product.first_channel(tile_start)}};
}

template <class Element>
Tensor lay_out_panels(const Packing& packing, const Tensor& values) {
  constexpr int64_t kPerVector = 16 / sizeof(Element);
  const int64_t width = packing.panel_terms;
  const int64_t columns = std::ssize(packing.columns);
  const int64_t panels = std::ssize(packing.terms.begin()->second) / width;
  Tensor packed(values.dtype(), {panels, columns, width});
  for (int64_t position = 0; position < columns; ++position) {
    const Packing::Column& column = packing.columns[position];
    if (column.start < 0) continue;
    const int64_t* terms = packing.terms.at(column.pattern).data();
    const Element* weights = static_cast<const Element*>(values.data()) + column.start;
    // The copy engine's swizzle: bits 7 and up of an address flip those from 4 up.
    const int64_t flip = position * width / (8 * kPerVector) % (width / kPerVector) * kPerVector;
    for (int64_t panel = 0; panel < panels; ++panel, terms += width) {
      Element* row = static_cast<Element*>(packed.data()) + (panel * columns + position) * width;
      for (int64_t i = 0; i < width; ++i)
        if (terms[i] >= 0) row[i ^ flip] = weights[terms[i]];
    }
  }
  return packed;
}

/// The same for packings that give the same bytes.
std::string form_of(const Packing& packing) {
  uint64_t hash = 0;
  const auto mix = [&](int64_t value) {
    hash = (hash ^ hash >> 29 ^ (value + 2)) * 0x9e3779b97f4a7c15;
  };
  for (const auto& [start, pattern] : packing.columns)
    for (const int64_t value : {start, pattern.folded_row, pattern.skipped_channels}) mix(value);
  for (const auto& [pattern, terms] : packing.terms)
    for (const int64_t term : terms) mix(term);
  return fmt::format("panels-{}x{}-{:x}", packing.columns.size(), packing.panel_terms, hash);
}

}  // namespace

PackedConstant pack(const Product& product, const Panels& panels) {
  const auto terms_of = panels.taps.empty() ? terms_by_tap : terms_by_chunk;
  const int64_t columns = round_up(product.columns.constant(), panels.columns);
  Packing packing{.panel_terms = panels.panel_terms};
  for (int64_t position = 0; position < columns; ++position) {
    const auto& [start, pattern] =
        packing.columns.emplace_back(column_at(product, panels, position));
    if (start >= 0 && !packing.terms.contains(pattern))
      packing.terms[pattern] = terms_of(product, panels, pattern);
  }
  std::string form = form_of(packing);
  const auto lay_out = product.element_bytes() == 1   ? lay_out_panels<uint8_t>
                       : product.element_bytes() == 2 ? lay_out_panels<uint16_t>
                                                      : lay_out_panels<uint32_t>;
  return {product.b.buffer, std::move(form), std::bind_front(lay_out, std::move(packing))};
}

}  // namespace plumb::backend::cuda::matrix
