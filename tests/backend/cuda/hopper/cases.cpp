#include "cases.h"

#include <algorithm>
#include <random>

namespace plumb::backend::cuda::hopper {
namespace {

using plan::Instruction;
using Role = plan::Buffer::Role;

Size address(const Dims& indices, const Dims& strides) {
  Size sum;
  for (size_t axis = 0; axis < indices.size(); ++axis) sum += indices[axis] * strides[axis];
  return sum;
}

plan::Kernel make_epilogue(const Dims& axes, Ending ending) {
  plan::Kernel kernel{axes, std::vector<bool>(axes.size()), {}};
  const auto add = [&](auto op, std::vector<int> args = {}, bool per_row = false) {
    kernel.body.push_back({op, DType::F32, std::move(args), per_row, per_row ? 1 : 0});
    return static_cast<int>(kernel.body.size()) - 1;
  };
  const Dims at = indices_over(axes);
  Size point = address(at, row_major_strides(axes));
  const int sum = add(Instruction::Accumulator{});
  const int bias = add(Instruction::Load{kBias, at.back(), {}});
  int value = add(Instruction::Apply{ir::ScalarOp::Add}, {sum, bias});
  if (ending == Ending::ResidualAndRelu) {
    const int residual = add(Instruction::Load{kResidual, point, {}});
    value = add(Instruction::Apply{ir::ScalarOp::Add}, {value, residual});
    value = add(Instruction::Apply{ir::ScalarOp::Relu}, {value});
  }
  if (ending == Ending::TransposedStore) {
    const Dims rows(axes.begin(), axes.end() - 1);
    point = at.back() * product(rows) + address(indices_over(rows), row_major_strides(rows));
  }
  add(Instruction::Store{kOutput, point}, {value});
  if (ending != Ending::Statistics) return kernel;
  std::fill(kernel.reduced.begin() + 1, kernel.reduced.end() - 1, true);
  for (const auto& [kind, buffer] :
       {std::pair(ir::ReduceKind::Mean, kMean), std::pair(ir::ReduceKind::Variance, kVariance)}) {
    const int reduced = add(Instruction::Reduce{kind}, {value}, true);
    add(Instruction::Store{buffer, at.front() * axes.back() + at.back()}, {reduced}, true);
  }
  return kernel;
}

Size extent_of(const plan::View& view) {
  Size last = view.offset;
  for (size_t axis = 0; axis < view.dims.size(); ++axis)
    last += (view.dims[axis] - 1) * view.strides[axis];
  return last + 1;
}

void add_buffers(Case& c, const plan::View& a, const plan::View& b, const Dims& axes, DType dtype,
                 bool constant_b) {
  const Size statistics = axes.front() * axes.back();
  c.buffers = {
      {Role::Parameter, dtype, extent_of(a)},
      {constant_b ? Role::Constant : Role::Parameter, dtype, extent_of(b)},
      {axes.back().is_constant() ? Role::Constant : Role::Parameter, DType::F32, axes.back()},
      {Role::Parameter, dtype, product(axes)},
      {Role::Result, dtype, product(axes)},
      {Role::Result, DType::F32, statistics},
      {Role::Result, DType::F32, statistics}};
  for (const plan::BufferId id : {kB, kBias}) {
    plan::Buffer& buffer = c.buffers[id];
    if (buffer.role != Role::Constant) continue;
    buffer.constant = ir::Constant(buffer.dtype, Tensor({buffer.count.constant()}, c.values(id)));
  }
  c.step.name = c.name;
  c.step.precision = dtype;
  c.step.reads = {kA, kB, kBias};
  c.step.writes = {kOutput};
  if (c.ending == Ending::ResidualAndRelu) c.step.reads.push_back(kResidual);
  if (c.ending == Ending::Statistics) c.step.writes = {kOutput, kMean, kVariance};
}

Shape coordinates(int64_t flat, const Shape& extents) {
  Shape at(extents.size());
  for (size_t axis = extents.size(); axis-- > 0; flat /= extents[axis])
    at[axis] = flat % extents[axis];
  return at;
}

double dot(const double* a, const double* b, int64_t b_stride, int64_t count) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i * b_stride];
  return sum;
}

std::vector<double> multiply(const Case& c, const plan::MatMul& matmul) {
  const std::vector<double> a = c.values(kA);
  const std::vector<double> b = c.values(kB);
  const Shape dims = evaluate(matmul.a.dims, c.sizes);
  const Shape a_strides = evaluate(matmul.a.strides, c.sizes);
  const Shape b_strides = evaluate(matmul.b.strides, c.sizes);
  const Shape rows(dims.begin(), dims.end() - 1);
  const int64_t columns = matmul.b.dims.back().evaluate(c.sizes);
  std::vector<double> sums;
  for (int64_t row = 0; row < element_count(rows); ++row) {
    const Shape at = coordinates(row, rows);
    int64_t from_a = matmul.a.offset.evaluate(c.sizes);
    int64_t from_b = matmul.b.offset.evaluate(c.sizes);
    for (size_t axis = 0; axis < at.size(); ++axis) from_a += at[axis] * a_strides[axis];
    for (size_t axis = 0; axis + 1 < at.size(); ++axis) from_b += at[axis] * b_strides[axis];
    for (int64_t column = 0; column < columns; ++column) {
      sums.push_back(dot(&a[from_a], &b[from_b + column * b_strides.back()],
                         b_strides[at.size() - 1], dims.back()));
    }
  }
  return sums;
}

std::vector<double> convolve(const Case& c, const plan::Conv& conv) {
  const std::vector<double> x = c.values(kA);
  const std::vector<double> w = c.values(kB);
  const ir::Window& window = conv.window;
  const Shape input = evaluate(conv.x.dims, c.sizes);
  const Shape axes = evaluate(conv.epilogue.axes, c.sizes);
  const Shape pixels(axes.begin(), axes.end() - 1);
  const int64_t channels = input.back() / conv.groups;
  const int64_t taps = element_count(window.kernel);
  std::vector<double> sums(element_count(axes));
  for (int64_t pixel = 0; pixel < element_count(pixels); ++pixel) {
    const Shape at = coordinates(pixel, pixels);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Shape in_window = coordinates(tap, window.kernel);
      int64_t from = at[0];
      bool inside = true;
      for (size_t i = 0; i < in_window.size(); ++i) {
        const int64_t position = at[i + 1] * window.strides[i] - window.pads_before[i] +
                                 in_window[i] * window.dilations[i];
        inside = inside && position >= 0 && position < input[i + 1];
        from = from * input[i + 1] + position;
      }
      for (int64_t k = 0; inside && k < axes.back(); ++k) {
        sums[pixel * axes.back() + k] +=
            dot(&x[from * input.back() + k / (axes.back() / conv.groups) * channels],
                &w[(k * taps + tap) * channels], 1, channels);
      }
    }
  }
  return sums;
}

/// The means, or the variances, of [images, pixels, columns] over its pixels.
std::vector<double> statistic(const std::vector<double>& values, int64_t images, int64_t columns,
                              bool variance) {
  const int64_t pixels = std::ssize(values) / images / columns;
  const auto slot = [&](int64_t i) { return i / (pixels * columns) * columns + i % columns; };
  std::vector<double> means(images * columns);
  std::vector<double> variances(images * columns);
  for (int64_t i = 0; i < std::ssize(values); ++i) means[slot(i)] += values[i] / pixels;
  for (int64_t i = 0; i < std::ssize(values); ++i)
    variances[slot(i)] += (values[i] - means[slot(i)]) * (values[i] - means[slot(i)]) / pixels;
  return variance ? variances : means;
}

Size symbol(int id) { return Size::symbol(id, "s" + std::to_string(id), {0, 1 << 14}); }

}  // namespace

KernelTactics Case::usable_tactics() const {
  KernelTactics all = tactics();
  std::erase_if(all, [&](const auto& tactic) { return !tactic->bind(sizes); });
  return all;
}

std::vector<double> Case::values(plan::BufferId buffer) const {
  std::mt19937 random(buffer);
  // A mean so far from zero would show a variance that was taken as E[x^2] - E[x]^2.
  const double centre = buffer == kBias && ending == Ending::Statistics ? 8192 : 0;
  std::vector<double> result(buffers[buffer].count.evaluate(sizes));
  const DType type = buffers[buffer].dtype;
  for (double& value : result) {
    value = is_integer(type) ? static_cast<int>(random() % 256) - (type == DType::I8 ? 128 : 0)
                             : centre + (static_cast<int>(random() % 9) - 4) / 4.0;
  }
  return result;
}

std::vector<double> Case::expected(plan::BufferId buffer) const {
  const auto* conv = step.as<plan::Conv>();
  const auto* matmul = step.as<plan::MatMul>();
  const std::vector<double> sums = conv ? convolve(*this, *conv) : multiply(*this, *matmul);
  const std::vector<double> bias = values(kBias);
  const std::vector<double> residual = values(kResidual);
  const int64_t columns = std::ssize(bias);
  std::vector<double> result(sums.size());
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    double value = sums[i] + bias[i % columns];
    if (ending == Ending::ResidualAndRelu) value = std::max(value + residual[i], 0.0);
    const int64_t transposed = i % columns * (std::ssize(sums) / columns) + i / columns;
    result[ending == Ending::TransposedStore ? transposed : i] = value;
  }
  if (buffer == kOutput) return result;
  return statistic(result, conv->x.dims[0].evaluate(sizes), columns, buffer == kVariance);
}

plan::View dense(const Dims& dims) { return {-1, 0, dims, row_major_strides(dims)}; }

ir::Window square_window(int64_t kernel, int64_t stride, int64_t pad, int64_t dilation) {
  return {{kernel, kernel}, {stride, stride}, {dilation, dilation}, {pad, pad}, {pad, pad}};
}

Case conv_case(std::string name, const ConvOptions& options) {
  const ir::Window& window = options.window;
  Dims filter{options.filters};
  Dims axes{options.input.front()};
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    filter.emplace_back(window.kernel[i]);
    const Size travel = options.input[i + 1] + window.pads_before[i] + window.pads_after[i] -
                        (window.kernel[i] - 1) * window.dilations[i] - 1;
    axes.push_back(max(floor_div(travel, window.strides[i]) + 1, 0));
  }
  filter.push_back(floor_div(options.input.back(), options.groups));
  axes.emplace_back(options.filters);
  plan::Conv conv{dense(options.input), dense(filter), window,
                  options.groups,       false,         make_epilogue(axes, options.ending)};
  conv.x.buffer = kA;
  conv.w.buffer = kB;
  Case c{std::move(name), {conv}, {}, options.sizes, options.ending};
  add_buffers(c, conv.x, conv.w, axes, options.dtype, true);
  return c;
}

Case matmul_case(std::string name, MatMulOptions options) {
  options.a.buffer = kA;
  options.b.buffer = kB;
  Dims axes = options.a.dims;
  axes.back() = options.b.dims.back();
  const plan::MatMul matmul{options.a, options.b, false, make_epilogue(axes, options.ending)};
  Case c{std::move(name), {matmul}, {}, options.sizes, options.ending};
  add_buffers(c, options.a, options.b, axes, options.dtype, options.constant_b);
  return c;
}

std::vector<Case> ragged_cases() {
  using enum Ending;
  constexpr DType kHalf = DType::F16;
  constexpr DType kBrain = DType::BF16;
  const Size s0 = symbol(0);
  const Size s1 = symbol(1);
  const Size s2 = symbol(2);
  return {
      matmul_case(
          "long_sum",
          {dense({s0, 760}), {-1, 0, {760, 376}, {1, 760}}, true, ResidualAndRelu, kHalf, {333}}),
      matmul_case("many_tiles", {dense({30011, 264}), dense({264, 72}), true, Nothing, kBrain}),
      matmul_case("sliced_rows_and_odd_columns",
                  {{-1, 16, {3, 70, 21}, {4000, 40, 1}}, {-1, 0, {3, 21, 37}, {0, 37, 1}}}),
      matmul_case("odd_vocabulary", {dense({201, 256}), dense({256, 1001}), true, ResidualAndRelu}),
      conv_case("odd_filters", {{2, 13, 21, 32}, 85, square_window(3, 1, 1)}),
      matmul_case("keys", {{-1, 0, {2, 3, s0, 72}, {s0 * 216, 72, 216, 1}},
                           {-1, 0, {2, 3, 72, s1}, {s1 * 72, 0, 1, 72}},
                           false,
                           Nothing,
                           kHalf,
                           {150, 197}}),
      matmul_case("values", {{-1, 0, {5, 130, s0}, {130 * 200, 200, 1}},
                             dense({5, s0, 120}),
                             false,
                             ResidualAndRelu,
                             kBrain,
                             {197}}),
      matmul_case("long_values", {dense({3, 50, 760}), dense({3, 760, 56}), false}),
      matmul_case("weights_beyond_the_cache",
                  {dense({s0, 24}), dense({24, s1}), false, Nothing, kHalf, {1300, 520}}),
      conv_case(
          "padded",
          {{s0, s1, s2, 128}, 120, square_window(3, 1, 1), ResidualAndRelu, kHalf, {3, 19, 13}}),
      conv_case("many_patches", {{7, 99, 77, 16}, 40, square_window(3, 1, 0), Statistics}),
      conv_case("strided_statistics", {{3, 37, 29, 72}, 128, square_window(3, 2, 1), Statistics}),
      conv_case("pointwise_statistics", {{3, 17, 19, 40}, 24, square_window(1, 1, 0), Statistics}),
      conv_case("small_images", {{5, 7, 7, 64}, 200, square_window(1, 1, 0), Statistics}),
      conv_case("wide_window", {{2, 61, 53, 32}, 48, square_window(12, 4, 1)}),
      conv_case("narrow_groups",
                {{2, 19, 13, 128}, 128, square_window(3, 1, 1), Statistics, kHalf, {}, 32}),
      conv_case("groups_across_tiles",
                {{2, 15, 17, 120}, 168, square_window(3, 2, 1), Nothing, kHalf, {}, 6}),
      conv_case("wide_groups",
                {{3, 9, 9, 400}, 200, square_window(1, 1, 0), ResidualAndRelu, kBrain, {}, 2}),
      conv_case("uneven_window",
                {{2, 23, 31, 24}, 56, {{2, 3}, {1, 3}, {3, 2}, {0, 4}, {2, 1}}, Nothing, kBrain}),
      conv_case("strided_pointwise", {{2, 15, 15, 256}, 96, square_window(1, 2, 0)}),
      conv_case("stem", {{2, 45, 39, 8}, 64, square_window(7, 2, 3)}),
      conv_case("head", {{2, 75, 43, 32}, 3, square_window(5, 1, 2), TransposedStore}),
      conv_case("volume",
                {{2, 7, 9, 11, 16}, 32, {{2, 3, 2}, {1, 2, 1}, {2, 1, 1}, {1, 1, 0}, {0, 1, 1}}}),
  };
}

}  // namespace plumb::backend::cuda::hopper
