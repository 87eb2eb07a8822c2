#include "cases.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/narrow.h"

namespace plumb::backend::cuda::hopper {
namespace {

using plan::Instruction;
using Role = plan::Buffer::Role;

Size address(const Dims& indices, const Dims& strides) {
  Size sum;
  for (size_t axis = 0; axis < indices.size(); ++axis) sum += indices[axis] * strides[axis];
  return sum;
}

bool requantizes(Ending ending) { return ending >= Ending::Requantize; }
bool has_residual(Ending ending) {
  return ending == Ending::ResidualAndRelu || ending == Ending::ResidualAndRequantize;
}

constexpr double kResultScale = 0.5;
double zero_point_of(DType codes) { return codes == DType::I8 ? -3 : 0; }

/// Adds the instructions that QuantizeLinear becomes.
int quantize(plan::Kernel& kernel, int value, DType codes) {
  using enum ir::ScalarOp;
  const auto add = [&](Instruction instruction) {
    kernel.body.push_back(std::move(instruction));
    return static_cast<int>(kernel.body.size()) - 1;
  };
  const auto apply = [&](ir::ScalarOp op, double literal) {
    value =
        add({Instruction::Apply{op}, DType::F32, {value, add({Instruction::Literal{literal}})}});
  };
  apply(Div, kResultScale);
  if (is_float(codes)) {
    apply(Max, value_range(codes).low);
    apply(Min, value_range(codes).high);
  } else {
    value = add({Instruction::Apply{Round}, DType::F32, {value}});
    if (zero_point_of(codes) != 0) apply(Add, zero_point_of(codes));
  }
  return add({Instruction::Convert{codes}, is_float(codes) ? DType::F32 : codes, {value}});
}

/// Before it is rounded to a float8.
double quantized(double value, DType codes) {
  value /= kResultScale;
  if (!is_float(codes)) value = std::nearbyint(value) + zero_point_of(codes);
  return std::clamp(value, value_range(codes).low, value_range(codes).high);
}

plan::Kernel make_epilogue(const Dims& axes, Ending ending, DType dtype) {
  plan::Kernel kernel{axes, std::vector<bool>(axes.size()), {}};
  const auto add = [&](auto op, std::vector<int> args = {}, bool per_row = false) {
    kernel.body.push_back({op, DType::F32, std::move(args), per_row, per_row ? 1 : 0});
    return static_cast<int>(kernel.body.size()) - 1;
  };
  const auto as_float = [&](int position, DType type) {
    if (is_float(type)) return position;
    kernel.body[position].type = type;
    return add(Instruction::Convert{DType::F32}, {position});
  };
  const Dims at = indices_over(axes);
  Size point = address(at, row_major_strides(axes));
  int value = as_float(add(Instruction::Accumulator{}), plan::accumulator_type(dtype));
  if (requantizes(ending)) {
    const int scale = add(Instruction::Load{kScale, at.back(), {}});
    value = add(Instruction::Apply{ir::ScalarOp::Mul}, {value, scale});
  }
  const int bias = add(Instruction::Load{kBias, at.back(), {}});
  value = add(Instruction::Apply{ir::ScalarOp::Add}, {value, bias});
  if (has_residual(ending)) {
    const int residual = as_float(add(Instruction::Load{kResidual, point, {}}),
                                  requantizes(ending) ? dtype : DType::F32);
    value = add(Instruction::Apply{ir::ScalarOp::Add}, {value, residual});
    value = add(Instruction::Apply{ir::ScalarOp::Relu}, {value});
  }
  if (requantizes(ending)) value = quantize(kernel, value, dtype);
  if (ending == Ending::TransposedStore) {
    const Dims rows(axes.begin(), axes.end() - 1);
    point = at.back() * product(rows) + address(indices_over(rows), row_major_strides(rows));
  }
  add(Instruction::Store{kOutput, point}, {value});
  kernel.body.back().type = kernel.body[value].type;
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

void make_constant(Case& c, plan::BufferId id) {
  plan::Buffer& buffer = c.buffers[id];
  buffer.role = Role::Constant;
  buffer.constant = ir::Constant(Tensor({buffer.count.constant()}, c.values(id)).to(buffer.dtype));
}

void add_buffers(Case& c, const plan::View& a, const plan::View& b, const Dims& axes, DType dtype,
                 bool constant_b) {
  const Size statistics = axes.front() * axes.back();
  const DType result = plan::is_code_type(dtype) && !requantizes(c.ending) ? DType::F32 : dtype;
  c.buffers = {{Role::Parameter, dtype, extent_of(a)},
               {Role::Parameter, is_integer(dtype) ? DType::I8 : dtype, extent_of(b)},
               {Role::Parameter, DType::F32, axes.back()},
               {Role::Parameter, result, product(axes)},
               {Role::Result, result, product(axes)},
               {Role::Result, DType::F32, statistics},
               {Role::Result, DType::F32, statistics},
               {Role::Parameter, DType::F32, axes.back()}};
  if (constant_b) make_constant(c, kB);
  for (const plan::BufferId id : {kBias, kScale})
    if (axes.back().is_constant()) make_constant(c, id);
  c.step.name = c.name;
  c.step.precision = dtype;
  c.step.reads = {kA, kB, kBias};
  c.step.writes = {kOutput};
  if (has_residual(c.ending)) c.step.reads.push_back(kResidual);
  if (requantizes(c.ending)) c.step.reads.push_back(kScale);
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

/// B's values, or the weights that its codes stand for.
std::vector<double> weights_of(const Case& c, const plan::MatMul& matmul) {
  std::vector<double> b = c.values(kB);
  if (!matmul.scales) return b;
  const std::vector<double> scales = c.values(kScale);
  const std::vector<double> zero_points =
      matmul.scales->zero_point ? c.values(kZeroPoint) : std::vector<double>(scales.size());
  const int64_t terms = matmul.b.dims[0].constant();
  for (int64_t i = 0; i < std::ssize(b); ++i) {
    const int64_t at = i % terms / matmul.scales->block * matmul.b.dims[1].constant() + i / terms;
    b[i] = (b[i] - zero_points[at]) * scales[at];
  }
  return b;
}

std::vector<double> multiply(const Case& c, const plan::MatMul& matmul) {
  const std::vector<double> a = c.values(kA);
  const std::vector<double> b = weights_of(c, matmul);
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

/// The channels of each pixel that lie before and after those which a prologue reads.
constexpr int64_t kChannelsBefore = 16;
constexpr int64_t kChannelsAfter = 8;

std::vector<double> input_of(const Case& c, const plan::Conv& conv) {
  std::vector<double> source = c.values(kA);
  if (!conv.prologue) return source;
  const std::vector<double> gain = c.values(kGain);
  const std::vector<double> shift = c.values(kShift);
  const Shape dims = evaluate(conv.x.dims, c.sizes);
  const Shape inside = evaluate(conv.prologue->source.dims, c.sizes);
  const Shape strides = evaluate(conv.prologue->source.strides, c.sizes);
  std::vector<double> x(element_count(dims));
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    const Shape at = coordinates(i, dims);
    int64_t from = kChannelsBefore;
    for (size_t k = 0; k < at.size(); ++k) {
      const int64_t place = std::abs(at[k] - (dims[k] - inside[k]) / 2);
      from += std::min(place, 2 * (inside[k] - 1) - place) * strides[k];
    }
    x[i] = source[from];
    if (std::ranges::count(c.step.reads, kGain) == 0) continue;
    const double factor = gain[(at[0] * dims.back() + at.back()) % gain.size()];
    x[i] = std::max(x[i] * factor + shift[at.back()], 0.0);
  }
  return x;
}

std::vector<double> convolve(const Case& c, const plan::Conv& conv) {
  const std::vector<double> x = input_of(c, conv);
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
  const auto between = [&](double low, double high) {
    return low + static_cast<double>(random() % static_cast<unsigned>(high - low + 1));
  };
  const DType type = buffers[buffer].dtype;
  const auto draw = [&] {
    if (is_integer(type)) return between(value_range(type).low, value_range(type).high);
    // Sums of one sign outgrow the 14 bits that Hopper's tensor cores keep of fp8's.
    if (is_narrow(type)) return between(0, 4) / 4;
    if (buffer == kZeroPoint) return between(-8, 7);
    if (buffer == kScale)
      return std::exp2(between(-3, 0) - (is_integer(buffers[kA].dtype) ? 10 : 0));
    // A mean so far from zero would show a variance that was taken as E[x^2] - E[x]^2.
    return (buffer == kBias && ending == Ending::Statistics ? 8192 : 0) + between(-4, 4) / 4;
  };
  std::vector<double> result(buffers[buffer].count.evaluate(sizes));
  std::ranges::generate(result, draw);
  return result;
}

std::vector<double> Case::expected(plan::BufferId buffer) const {
  const auto* conv = step.as<plan::Conv>();
  const auto* matmul = step.as<plan::MatMul>();
  const std::vector<double> sums = conv ? convolve(*this, *conv) : multiply(*this, *matmul);
  const std::vector<double> bias = values(kBias);
  const std::vector<double> scale = values(kScale);
  const std::vector<double> residual = values(kResidual);
  const int64_t columns = std::ssize(bias);
  std::vector<double> result(sums.size());
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    double value = sums[i] * (requantizes(ending) ? scale[i % columns] : 1) + bias[i % columns];
    if (has_residual(ending)) value = std::max(value + residual[i], 0.0);
    if (requantizes(ending)) value = quantized(value, buffers[kOutput].dtype);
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
  plan::Conv conv{
      dense(options.input), dense(filter), window,
      options.groups,       false,         make_epilogue(axes, options.ending, options.dtype)};
  conv.x.buffer = kA;
  conv.w.buffer = kB;
  Case c{std::move(name), {conv}, {}, options.sizes, options.ending};
  add_buffers(c, conv.x, conv.w, axes, options.dtype, true);
  return c;
}

Case with_prologue(Beginning beginning, Case c, int64_t margin) {
  auto& conv = std::get<plan::Conv>(c.step.work);
  const Dims& dims = conv.x.dims;
  const Dims at = indices_over(dims);
  Dims inside = dims;
  Dims read = at;
  for (size_t k = 1; margin > 0 && k + 1 < dims.size(); ++k) {
    inside[k] = dims[k] - 2 * margin;
    read[k] = min(max(at[k] - margin, margin - at[k]), 2 * inside[k] - 2 - at[k] + margin);
  }
  Dims wider = inside;
  if (beginning == Beginning::Copy) wider[2] += 3;
  wider.back() += kChannelsBefore + kChannelsAfter;
  const bool by_image = beginning == Beginning::ImageNorm;
  const DType dtype = c.step.precision;
  c.buffers[kA].count = product(wider);
  c.buffers.resize(kScratch, {Role::Parameter, DType::F32, 1});
  c.buffers.push_back({Role::Parameter, dtype, product(dims)});
  c.buffers.push_back({Role::Parameter, DType::F32, dims.back() * (by_image ? dims[0] : 1)});
  c.buffers.push_back({Role::Parameter, dtype, dims.back()});
  if (!by_image) make_constant(c, kGain);
  make_constant(c, kShift);

  plan::Kernel kernel{dims, std::vector<bool>(dims.size()), {}};
  const auto add = [&](auto op, std::vector<int> args = {}) {
    kernel.body.push_back({op, DType::F32, std::move(args)});
    return static_cast<int>(kernel.body.size()) - 1;
  };
  int value =
      add(Instruction::Load{kA, address(read, row_major_strides(wider)) + kChannelsBefore, {}});
  if (beginning != Beginning::Copy) {
    const Size image = by_image ? at[0] * dims.back() : 0;
    value = add(Instruction::Apply{ir::ScalarOp::Mul},
                {value, add(Instruction::Load{kGain, image + at.back(), {}})});
    value = add(Instruction::Apply{ir::ScalarOp::Add},
                {value, add(Instruction::Load{kShift, at.back(), {}})});
    value = add(Instruction::Apply{ir::ScalarOp::Relu}, {value});
    c.step.reads.insert(c.step.reads.end(), {kGain, kShift});
  }
  add(Instruction::Store{kScratch, address(at, row_major_strides(dims))}, {value});
  conv.prologue = plan::Prologue{std::move(kernel),
                                 0,
                                 {kA, kChannelsBefore, inside, row_major_strides(wider)},
                                 Shape(margin > 0 ? 2 : 0, margin),
                                 true};
  conv.x.buffer = kScratch;
  return c;
}

Case matmul_case(std::string name, MatMulOptions options) {
  options.a.buffer = kA;
  options.b.buffer = kB;
  Dims axes = options.a.dims;
  axes.back() = options.b.dims.back();
  const plan::MatMul matmul{options.a, options.b, false,
                            make_epilogue(axes, options.ending, options.dtype)};
  Case c{std::move(name), {matmul}, {}, options.sizes, options.ending};
  add_buffers(c, options.a, options.b, axes, options.dtype, options.constant_b);
  return c;
}

Case packed_case(std::string name, const PackedOptions& options) {
  const auto& [rows, terms, columns, block, codes, zero_points, ending, dtype, sizes] = options;
  Case c = matmul_case(
      std::move(name),
      {dense({rows, terms}), {-1, 0, {terms, columns}, {1, terms}}, false, ending, dtype, sizes});
  c.buffers[kB].dtype = codes;
  make_constant(c, kB);
  const auto for_each_block = [&](plan::BufferId id) {
    c.buffers.resize(id);
    c.buffers.push_back({Role::Constant, DType::F32, terms / block * columns});
    make_constant(c, id);
    c.step.reads.push_back(id);
    return plan::View{id, 0, {terms / block, columns}, {columns, 1}};
  };
  plan::WeightScales scales{.scale = for_each_block(kScale), .block = block};
  if (zero_points) scales.zero_point = for_each_block(kZeroPoint);
  std::get<plan::MatMul>(c.step.work).scales = scales;
  return c;
}

std::vector<Case> ragged_cases_of_codes() {
  using enum Ending;
  using enum DType;
  const Size s0 = symbol(0);
  const Size s1 = symbol(1);
  const ir::Window same = square_window(3, 1, 1);
  const auto keys = [&](int64_t terms) {
    return plan::View{-1, 0, {3, terms, s1}, {s1 * terms, 1, terms}};
  };
  return {
      matmul_case("int8_long_sum",
                  {dense({s0, 1520}), dense({1520, 368}), true, ResidualAndRequantize, U8, {333}}),
      matmul_case("int8_many_tiles", {dense({20011, 64}), dense({64, 128}), true, Requantize, I8}),
      matmul_case("int8_odd_vocabulary",
                  {dense({75, 272}), dense({272, 1001}), true, Requantize, U8}),
      matmul_case("int8_raw_keys", {dense({3, s0, 80}), keys(80), false, Nothing, I8, {150, 197}}),
      conv_case("int8_padded", {{s0, s1, 13, 128}, 120, same, ResidualAndRequantize, I8, {3, 19}}),
      conv_case("int8_strided", {{3, 37, 29, 64}, 128, square_window(3, 2, 1), Requantize, U8}),
      conv_case("int8_stem", {{2, 45, 39, 16}, 64, square_window(4, 1, 0), Requantize, I8}),
      conv_case("int8_grouped", {{2, 15, 17, 144}, 168, same, ResidualAndRelu, U8, {}, 6}),
      conv_case("int8_head", {{2, 75, 43, 32}, 3, square_window(5, 1, 2), TransposedStore, U8}),
      matmul_case("fp8_long_sum",
                  {dense({s0, 9216}), dense({9216, 120}), true, Nothing, F8E4M3FN, {133}}),
      matmul_case("fp8_many_tiles",
                  {dense({9001, 400}), dense({400, 256}), true, ResidualAndRequantize, F8E4M3FN}),
      matmul_case("fp8_short_keys",
                  {dense({3, s0, 80}), keys(80), false, Requantize, F8E5M2, {150, 197}}),
      conv_case("fp8_statistics", {{3, 19, 13, 80}, 56, same, Statistics, F8E4M3FN}),
  };
}

std::vector<Case> ragged_cases_with_prologues() {
  using enum Beginning;
  constexpr Ending kStatistics = Ending::Statistics;
  const ir::Window point = square_window(1, 1, 0);
  const ir::Window same = square_window(3, 1, 1);
  const ir::Window cube{{3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  const ir::Window line{{1, 7}, {1, 1}, {1, 3}, {0, 9}, {0, 9}};
  const Dims open{symbol(0), symbol(1), 13, 72};
  return {
      with_prologue(Copy, conv_case("split", {{3, 19, 13, 40}, 56, same, Ending::ResidualAndRelu})),
      with_prologue(Copy, conv_case("split_points", {{3, 19, 13, 72}, 40, point, kStatistics})),
      with_prologue(ChannelNorm, conv_case("normed_points", {{5, 17, 19, 760}, 120, point})),
      with_prologue(ChannelNorm, conv_case("many_normed_points", {{7, 99, 77, 24}, 64, point})),
      with_prologue(ImageNorm, conv_case("gated_points", {{70, 19, 13, 72}, 40, point})),
      with_prologue(ImageNorm, conv_case("normed_patches",
                                         {open, 120, same, kStatistics, DType::BF16, {3, 19}})),
      with_prologue(ChannelNorm,
                    conv_case("normed_strided", {{3, 37, 29, 8}, 32, square_window(3, 2, 1)})),
      with_prologue(ChannelNorm,
                    conv_case("normed_groups",
                              {{2, 15, 17, 120}, 168, same, Ending::Nothing, DType::F16, {}, 3})),
      with_prologue(ImageNorm, conv_case("mirrored", {{3, 21, 35, 72}, 56, square_window(3, 1, 0)}),
                    1),
      with_prologue(
          Copy, conv_case("mirrored_strided", {{2, 38, 37, 24}, 32, square_window(5, 2, 0)}), 2),
      with_prologue(ImageNorm, conv_case("normed_volume", {{3, 9, 19, 21, 32}, 32, cube})),
      with_prologue(ChannelNorm, conv_case("normed_line", {{2, 1, 1001, 40}, 64, line})),
  };
}

Case with_tf32(Case c) {
  if (auto* conv = std::get_if<plan::Conv>(&c.step.work)) conv->tf32 = true;
  if (auto* matmul = std::get_if<plan::MatMul>(&c.step.work)) matmul->tf32 = true;
  return c;
}

std::vector<Case> ragged_cases() {
  using enum Ending;
  constexpr DType kHalf = DType::F16;
  constexpr DType kBrain = DType::BF16;
  const Size s0 = symbol(0);
  const Size s1 = symbol(1);
  const Size s2 = symbol(2);
  std::vector<Case> cases{
      matmul_case(
          "long_sum",
          {dense({s0, 760}), {-1, 0, {760, 376}, {1, 760}}, true, ResidualAndRelu, kHalf, {333}}),
      matmul_case("many_tiles", {dense({30011, 264}), dense({264, 72}), true, Nothing, kBrain}),
      matmul_case("sliced_rows_and_odd_columns",
                  {{-1, 16, {3, 70, 21}, {4000, 40, 1}}, {-1, 0, {3, 21, 37}, {0, 37, 1}}}),
      matmul_case("odd_vocabulary", {dense({201, 256}), dense({256, 1001}), true, ResidualAndRelu}),
      with_tf32(matmul_case(
          "tf32_weights",
          {dense({s0, 312}), dense({312, 100}), true, ResidualAndRelu, DType::F32, {333}})),
      with_tf32(conv_case("tf32_statistics",
                          {{2, 23, 19, 40}, 56, square_window(3, 1, 1), Statistics, DType::F32})),
      with_tf32(conv_case("tf32_stem",
                          {{2, 21, 30, 8}, 24, square_window(5, 2, 2), Nothing, DType::F32})),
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
      conv_case("thousands_of_parts", {{1, 401, 403, 8}, 11, square_window(1, 1, 0), Statistics}),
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
      conv_case("deep_volume", {{2, 9, 19, 21, 72},
                                40,
                                {{3, 3, 3}, {2, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}},
                                Statistics}),
      conv_case("atrous", {{5, 41, 53, 136}, 72, square_window(3, 1, 24, 24), ResidualAndRelu}),
      conv_case("line", {{3, 1, s0, 72},
                         56,
                         {{1, 11}, {1, 1}, {1, 5}, {0, 25}, {0, 25}},
                         ResidualAndRelu,
                         kHalf,
                         {1001}}),
      conv_case("strided_line", {{2, 1, 2003, 8}, 32, {{1, 10}, {1, 3}, {1, 1}, {0, 2}, {0, 0}}}),
  };
  std::ranges::move(ragged_cases_of_codes(), std::back_inserter(cases));
  return cases;
}

}  // namespace plumb::backend::cuda::hopper
