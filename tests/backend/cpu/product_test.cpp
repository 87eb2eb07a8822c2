// Hand-built matrix steps at ragged sizes, on every instruction set, against plain loops.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "backend/backend.h"
#include "each_target.h"

namespace plumb::backend::cpu {
namespace {

using plan::Instruction;
using plan::View;
using Role = plan::Buffer::Role;

class Rig {
 public:
  /// A dense tensor of random values. Buffers are numbered in the order that they are made.
  View tensor(Role role, const Shape& shape, DType dtype = DType::F32) {
    std::vector<float> values(element_count(shape));
    for (float& x : values) x = std::uniform_real_distribution<float>(-1, 1)(random_);
    tensors_.push_back(Tensor(shape, values).to(dtype));
    exact_.push_back(tensors_.back().to(DType::F64));
    buffers_.push_back({role, dtype, element_count(shape), ir::Constant(tensors_.back())});
    const Dims dims = to_dims(shape);
    return {static_cast<int>(buffers_.size()) - 1, 0, dims, row_major_strides(dims)};
  }

  double at(const View& view, std::initializer_list<int64_t> point) const {
    int64_t element = 0;
    const Size* stride = view.strides.data();
    for (const int64_t i : point) element += i * (stride++)->constant();
    return static_cast<const double*>(exact_[view.buffer].data())[element];
  }

  /// Runs the step on one thread and on three, which must give the same bits.
  void expect(decltype(plan::Step::work) work, const View& output,
              const std::vector<double>& exact) {
    const plan::Segment segment{{plan::Step{.work = std::move(work)}}};
    for_each_target([&] {
      const Tensor got = run(segment, output.buffer, 1);
      const Tensor again = run(segment, output.buffer, 3);
      ASSERT_EQ(got.count(), exact.size());
      ASSERT_EQ(std::memcmp(got.data(), again.data(), got.byte_count()), 0);
      for (size_t i = 0; i < exact.size(); ++i) {
        if (std::abs(got.values<float>()[i] - exact[i]) < 3e-5) continue;
        FAIL() << "element " << i << " is " << got.values<float>()[i] << ", not " << exact[i];
      }
    });
  }

 private:
  Tensor run(const plan::Segment& segment, plan::BufferId output, int threads) {
    const auto device = open_cpu(threads);
    const auto queue = device->create_queue();
    const Unit unit{&buffers_, &segment};
    const auto executables = device->compile({&unit, 1}, {}, {});
    const auto launch = executables[0]->bind(*queue, {}, {});
    const Memory workspace = device->allocate(launch->workspace_bytes());
    std::memset(workspace.get(), 0xFF, launch->workspace_bytes());
    std::ranges::fill(tensors_[output].values<float>(), NAN);
    std::vector<void*> addresses;
    for (Tensor& tensor : tensors_) addresses.push_back(tensor.data());
    launch->run({addresses, workspace.get()}, 0, 1);
    return tensors_[output].clone();
  }

  std::mt19937 random_{1};
  std::vector<plan::Buffer> buffers_;
  std::vector<Tensor> tensors_;
  std::vector<Tensor> exact_;
};

/// output = op(sums + bias)
plan::Kernel epilogue(const View& bias, ir::ScalarOp op, const View& output) {
  const Dims point = indices_over(output.dims);
  Size offset;
  for (size_t k = 0; k < point.size(); ++k) offset += point[k] * output.strides[k];
  return {output.dims,
          std::vector<bool>(point.size()),
          {{.op = Instruction::Accumulator{}},
           {.op = Instruction::Load{bias.buffer, point.back(), {}}},
           {.op = Instruction::Apply{ir::ScalarOp::Add}, .args = {0, 1}},
           {.op = Instruction::Apply{op}, .args = {2}},
           {.op = Instruction::Store{output.buffer, offset}, .args = {3}}}};
}

/// ReLU is done in registers and Abs by the interpreter; cases alternate between them.
struct Setting {
  explicit Setting(int i)
      : op(i % 2 == 0 ? ir::ScalarOp::Relu : ir::ScalarOp::Abs),
        role(i / 2 % 2 == 0 ? Role::Constant : Role::Parameter),
        dtype(i < 4        ? DType::F32
              : i % 2 == 0 ? DType::F16
                           : DType::BF16) {}
  double activate(double x) const {
    return op == ir::ScalarOp::Relu ? std::max(x, 0.0) : std::abs(x);
  }

  static constexpr int kCount = 8;
  ir::ScalarOp op;
  Role role;
  DType dtype;
};

View matrices(Rig& rig, Role role, DType dtype, Shape shape, bool transposed) {
  if (transposed) std::swap(shape[1], shape[2]);
  View view = rig.tensor(role, shape, dtype);
  if (transposed) {
    std::swap(view.dims[1], view.dims[2]);
    std::swap(view.strides[1], view.strides[2]);
  }
  return view;
}

TEST(Products, MatMulsAgreeWithPlainLoops) {
  struct Sizes {
    int64_t batch, m, k, n;
  };
  int turn = 0;
  for (const auto [batch, m, k, n] : {Sizes{1, 1, 1, 1},
                                      {1, 1, 401, 300},
                                      {1, 19, 790, 48},
                                      {3, 7, 13, 5},
                                      {1, 131, 9, 272},
                                      {2, 5, 0, 16},
                                      {1, 0, 4, 4},
                                      {1, 4, 4, 0},
                                      {1, 23, 17, 97},
                                      {2, 11, 421, 3},
                                      {1, 8, 57, 20},
                                      {1, 13, 64, 1}}) {
    for (int i = 0; i < Setting::kCount; ++i, ++turn) {
      SCOPED_TRACE(to_string(Shape{batch, m, k, n, i}));
      const Setting variant(i);
      Rig rig;
      const View a = matrices(rig, Role::Parameter, variant.dtype, {batch, m, k}, turn % 5 == 3);
      const View b = matrices(rig, variant.role, variant.dtype, {batch, k, n}, turn % 3 == 1);
      const View bias = rig.tensor(Role::Constant, {n});
      const View output = matrices(rig, Role::Result, DType::F32, {batch, m, n}, false);
      std::vector<double> exact;
      for (int64_t p = 0; p < batch * m * n; ++p) {
        double sum = rig.at(bias, {p % n});
        for (int64_t j = 0; j < k; ++j) {
          sum += rig.at(a, {p / n / m, p / n % m, j}) * rig.at(b, {p / n / m, j, p % n});
        }
        exact.push_back(variant.activate(sum));
      }
      rig.expect(plan::MatMul{a, b, false, epilogue(bias, variant.op, output)}, output, exact);
    }
  }
}

struct ConvSizes {
  int64_t side, channels, filters, groups, kernel, stride, dilation, pad;

  int64_t output_side() const {
    return (side + 2 * pad - dilation * (kernel - 1) - 1) / stride + 1;
  }
};

double convolve(const Rig& rig, const ConvSizes& s, const View& x, const View& w, int64_t p) {
  const int64_t side = s.output_side();
  const int64_t filter = p % s.filters;
  const int64_t pixel = p / s.filters;
  const int64_t depth = s.channels / s.groups;
  double sum = 0;
  for (int64_t tap = 0; tap < s.kernel * s.kernel; ++tap) {
    const int64_t row = pixel / side % side * s.stride - s.pad + tap / s.kernel * s.dilation;
    const int64_t col = pixel % side * s.stride - s.pad + tap % s.kernel * s.dilation;
    if (std::min(row, col) < 0 || std::max(row, col) >= s.side) continue;
    for (int64_t c = 0; c < depth; ++c) {
      sum +=
          rig.at(x, {pixel / side / side, row, col, filter / (s.filters / s.groups) * depth + c}) *
          rig.at(w, {filter, tap / s.kernel, tap % s.kernel, c});
    }
  }
  return sum;
}

void check_convolution(const ConvSizes& s, int setting) {
  SCOPED_TRACE(to_string(Shape{s.side, s.channels, s.filters, s.kernel, s.stride, setting}));
  const Setting variant(setting);
  Rig rig;
  const View x = rig.tensor(Role::Parameter, {2, s.side, s.side, s.channels}, variant.dtype);
  const View w = rig.tensor(variant.role, {s.filters, s.kernel, s.kernel, s.channels / s.groups},
                            variant.dtype);
  const View bias = rig.tensor(Role::Constant, {s.filters});
  const View output = rig.tensor(Role::Result, {2, s.output_side(), s.output_side(), s.filters});
  std::vector<double> exact;
  for (int64_t p = 0, count = product(output.dims).constant(); p < count; ++p)
    exact.push_back(variant.activate(convolve(rig, s, x, w, p) + rig.at(bias, {p % s.filters})));
  const auto both = [](int64_t value) { return Shape{value, value}; };
  const ir::Window window{both(s.kernel), both(s.stride), both(s.dilation), both(s.pad),
                          both(s.pad)};
  rig.expect(plan::Conv{x, w, window, s.groups, false, epilogue(bias, variant.op, output)}, output,
             exact);
}

TEST(Products, ConvolutionsAgreeWithPlainLoops) {
  for (const ConvSizes& s : {ConvSizes{13, 3, 16, 1, 7, 2, 1, 3},
                             {4, 50, 19, 1, 3, 1, 1, 1},
                             {7, 12, 32, 2, 3, 1, 2, 2},
                             {6, 24, 40, 1, 1, 1, 1, 0},
                             {5, 8, 8, 1, 1, 2, 1, 1},
                             {11, 19, 19, 19, 3, 1, 1, 1},
                             {9, 147, 147, 147, 5, 2, 1, 2},
                             {5, 16, 16, 16, 3, 1, 3, 7},
                             {6, 3, 6, 3, 2, 1, 1, 0},
                             {6, 13, 2, 1, 3, 1, 1, 1}}) {
    for (int i = 0; i < Setting::kCount; ++i) check_convolution(s, i);
  }
}

TEST(Products, DepthwiseFiltersSlideOverEveryWidthAndBorder) {
  constexpr int64_t kChannels[] = {16, 19, 33, 56, 64}, kSides[] = {1, 7, 8, 10, 19, 3, 2};
  int turn = 0;
  for (const int64_t kernel : {1, 2, 3, 4, 5, 6, 7, 9, 12}) {
    for (const auto& [stride, dilation] : {std::pair{1, 1}, {2, 1}, {3, 1}, {1, 2}}) {
      const int64_t channels = kChannels[turn % 5], side = kSides[turn % 7];
      const int64_t pad = kernel * dilation / 2 + (turn % 3 == 0 ? 2 : 0);
      check_convolution({side, channels, channels, channels, kernel, stride, dilation, pad},
                        ++turn / 3 % 2);
    }
  }
}

TEST(Products, PanelsOfEveryWidthTakeDepthsInPairs) {
  for (int64_t filters = 1; filters <= 97; filters += filters < 33 ? 3 : 21) {
    const int setting = filters % 5 == 0 ? 5 : static_cast<int>(filters % 2);
    check_convolution({4, 2, filters, 1, 3, 1, 1, 1}, setting);
    check_convolution({3, 10, filters, 1, 1, 1, 1, 0}, setting);
    check_convolution({2, 132, 2 * filters, 2, 3, 1, 1, 1}, setting);
  }
}

// Whole strips of these lie in the padding, and three threads leave a last block of a few rows.
TEST(Products, LinesOfPaddingAreSkipped) {
  for (const int64_t side : {5, 7, 13}) check_convolution({side, 66, 48, 1, 3, 1, 1, 2}, 0);
}

std::vector<double> attend(const Rig& rig, const plan::Attention& step, int64_t head,
                           int64_t query) {
  const int64_t keys = step.k.dims[2].constant();
  const int64_t last = step.options.causal ? query + keys - step.q.dims[2].constant() : keys;
  std::vector<double> sums(step.v.dims[3].constant());
  double total = 0;
  for (int64_t key = 0; key < keys && key <= last; ++key) {
    double score = 0;
    for (int64_t d = 0; d < step.q.dims[3].constant(); ++d) {
      score += rig.at(step.q, {0, head, query, d}) * rig.at(step.k, {0, head / 2, key, d});
    }
    const double weight =
        std::exp(score * step.options.scale + rig.at(*step.bias, {0, head, query, key}));
    total += weight;
    for (int64_t d = 0; d < std::ssize(sums); ++d)
      sums[d] += weight * rig.at(step.v, {0, head / 2, key, d});
  }
  for (double& sum : sums) sum = total > 0 ? sum / total : 0;
  return sums;
}

TEST(Products, AttentionAgreesWithPlainLoops) {
  for (const auto& [queries, keys] :
       {std::pair{1, 600}, {29, 29}, {50, 270}, {9, 4}, {13, 513}, {3, 0}}) {
    for (const bool causal : {false, true}) {
      SCOPED_TRACE(to_string(Shape{queries, keys, causal}));
      Rig rig;
      plan::Attention step{rig.tensor(Role::Parameter, {1, 4, queries, 50}),
                           rig.tensor(Role::Parameter, {1, 2, keys, 50}),
                           rig.tensor(Role::Parameter, {1, 2, keys, 19}),
                           rig.tensor(Role::Parameter, {1, 4, queries, keys}),
                           rig.tensor(Role::Result, {1, 4, queries, 19}),
                           {.scale = 1.5, .causal = causal, .zero_masked_rows = true}};
      step.bias->strides[causal ? 3 : 1] = 0;
      std::vector<double> exact;
      for (int64_t row = 0; row < 4 * queries; ++row) {
        for (const double x : attend(rig, step, row / queries, row % queries)) exact.push_back(x);
      }
      rig.expect(step, step.output, exact);
    }
  }
}

}  // namespace
}  // namespace plumb::backend::cpu
