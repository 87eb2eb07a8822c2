#include <algorithm>
#include <limits>

#include "backend/cuda/matrix/constants.h"
#include "backend/cuda/mma/instantiation.h"

namespace plumb::backend::cuda::mma {
namespace {

/// The kernel counts rows, tiles, steps and pieces in 32 bits.
constexpr int64_t kMostCounted = (int64_t{1} << 31) - 65536;
/// Partial sums are worth writing only while they stay in L2.
constexpr int64_t kMostPartialBytes = int64_t{16} << 20;

bool is_in_whole_pieces(const Product& product, const Product::Operand& operand, const Size& extent,
                        const Bindings& sizes) {
  const auto fits = [&](const Size& elements) {
    const int64_t value = elements.evaluate(sizes);
    return value >= 0 && value % piece_terms(product) == 0 && value <= kMostCounted;
  };
  return fits(operand.offset) && std::ranges::all_of(operand.batch_strides, fits) &&
         (fits(operand.stride) || extent.evaluate(sizes) == 1);
}

bool can_load(const Product& product, const Bindings& sizes) {
  const int64_t channels = product.channels.evaluate(sizes);
  if (channels == 0 || channels > kMostCounted) return false;
  if (!product.input.empty()) {
    const int64_t pixels = element_count(evaluate(product.input, sizes));
    const int64_t pieces =
        pixels * (product.images * product.a.stride).evaluate(sizes) / piece_terms(product);
    if (pixels == 0 || pieces > kMostCounted) return false;
  }
  const Size& b_extent = product.transposed_b ? product.channels : product.columns;
  return is_in_whole_pieces(product, product.a, product.rows, sizes) &&
         (product.weights || is_in_whole_pieces(product, product.b, b_extent, sizes));
}

Schedule count_tiles(const Instantiation& instance, const Bindings& sizes) {
  const Product& product = instance.family.product;
  const Config& config = instance.config;
  Schedule result;
  if (config.gather == Gather::Patch) {
    const Shape output = evaluate(product.output, sizes);
    result.batches = product.images.evaluate(sizes);
    result.rows = output[0] * output[1];
    result.row_tiles =
        divide_up(output[0], config.patch_width) * divide_up(output[1], config.patch_height());
  } else {
    result.batches = product.batches[0].evaluate(sizes) * product.batches[1].evaluate(sizes);
    result.rows = product.rows.evaluate(sizes);
    result.row_tiles = divide_up(result.rows, config.tile_rows());
  }
  result.columns = product.columns.evaluate(sizes);
  result.column_tiles = divide_up(result.columns, config.tile_columns());
  result.share = result.steps = instance.layout.steps.evaluate(sizes);
  return result;
}

/// The division of the sums with the best estimate, if there is any.
std::optional<Schedule> split_sums(const Instantiation& instance, Schedule schedule,
                                   const Bindings& sizes) {
  const Config& config = instance.config;
  const int64_t tile_bytes = int64_t{4} * config.tile_rows() * config.tile_columns();
  std::optional<Schedule> best;
  double least = std::numeric_limits<double>::infinity();
  for (const int wanted : {2, 3, 4, 5, 6, 8, 12, 16, 24, 32}) {
    schedule.share = round_up(divide_up(schedule.steps, wanted), config.groups);
    schedule.splits = divide_up(schedule.steps, schedule.share);
    if (schedule.tiles() * schedule.splits * tile_bytes > kMostPartialBytes) break;
    const double time = estimate_microseconds(instance, schedule, sizes);
    if (schedule.splits == 1 || time >= least) continue;
    least = time;
    best = schedule;
  }
  return best;
}

}  // namespace

std::optional<Schedule> schedule(const Instantiation& instance, const Bindings& sizes) {
  const Schedule result = count_tiles(instance, sizes);
  if (result.tiles() == 0) {
    // Reductions over empty images still have results.
    if (instance.family.demands.reductions > 0 && result.batches > 0) return std::nullopt;
    return result;
  }
  if (std::max({result.batches * result.rows, result.columns, result.tiles()}) > kMostCounted ||
      !can_load(instance.family.product, sizes) || instance.epilogue().needs_wide(sizes))
    return std::nullopt;
  return instance.config.split ? split_sums(instance, result, sizes) : result;
}

std::vector<Argument> size_words(const Instantiation& instance, const Schedule& s,
                                 const Bindings& sizes) {
  const Product& product = instance.family.product;
  Shape output = evaluate(product.output, sizes);
  Shape values = evaluate(product.input, sizes);
  output.resize(3, 1);
  values.resize(3, 1);
  std::vector<Argument> words;
  for (const int64_t value :
       {s.tiles(), s.row_tiles, s.column_tiles, product.batches[0].evaluate(sizes),
        divide_up(output[0], instance.config.patch_width), output[0], output[1], output[2]})
    matrix::add_divisor(value, words);
  values.insert(values.end(),
                {s.batches, s.rows, s.columns, product.channels.evaluate(sizes), s.steps});
  for (const Product::Operand* operand : {&product.a, &product.b}) {
    for (const Size& stride :
         {operand->stride, operand->batch_strides[0], operand->batch_strides[1]})
      values.push_back(stride.evaluate(sizes) / piece_terms(product));
  }
  values.insert(values.end(), {s.splits, s.share});
  for (const int64_t value : values) words.emplace_back(static_cast<int32_t>(value));
  return words;
}

}  // namespace plumb::backend::cuda::mma
