// Sums of products of integer codes, by float matrix kernels. Codes are exact in fp16, and an fp32
// sum of whole numbers is exact, in any order, while it stays within 2^24. A sum that might not is
// cut into runs that do, which are then added as integers.

#include <algorithm>
#include <cmath>

#include "core/integers.h"
#include "rewrite/quantized/parts.h"

namespace plumb::rewrite {
namespace {

constexpr double kLargestExactSum = 1 << 24;
/// More runs than this become the batches of one product, and not a kernel each.
constexpr int64_t kMostRuns = 8;
constexpr int64_t kRunAlignment = 8;

/// The distance from the least code to the greatest.
double code_span(const QuantizedOperand& operand) { return (1 << bit_size(operand.type())) - 1; }

class CodeProduct {
 public:
  CodeProduct(Builder& b, const QuantizedProduct& product, Value* left, Value* right,
              const Target& target)
      : b_(b),
        product_(product),
        conv_(product.node->as<ir::Conv>()),
        left_(left),
        right_(right),
        left_axis_(conv_ ? 1 : left->rank() - 1),
        right_axis_(conv_ ? 1 : right->rank() - 2),
        depth_(right->dims()[right_axis_]),
        target_(target) {}

  Value* build() {
    if (is_float(product_.left.type()) || is_float(product_.right.type()))
      return multiply(left_, right_);
    const int64_t always_exact = longest_run_for_any_codes();
    if (depth_.bounds().hi <= always_exact) return multiply(left_, right_);
    const int64_t run = right_->constant() ? longest_run_for_weights() : always_exact;
    if (depth_ == run) return multiply(left_, right_);
    if (run > 0 && depth_.is_constant() && (conv_ || depth_.constant() <= kMostRuns * run))
      return add_runs(run);
    if (!conv_) return add_batches(always_exact);
    // The taps of one channel are too many, or the number of channels is not known.
    return b_.add(product_.node->op, {b_.cast(left_, total_type()), b_.cast(right_, total_type())});
  }

 private:
  /// A sum that is to be scaled must not wrap.
  DType total_type() const {
    return is_float(product_.node->output()->dtype()) ? DType::I64 : DType::I32;
  }

  int64_t taps() const { return conv_ ? element_count(conv_->window.kernel) : 1; }

  int64_t longest_run_for_any_codes() const {
    const auto run = static_cast<int64_t>(kLargestExactSum / code_span(product_.left) /
                                          code_span(product_.right)) /
                     taps();
    return run < kRunAlignment ? run : run / kRunAlignment * kRunAlignment;
  }

  /// Of the sums over runs of each output's positive weights, and of its negative ones, the largest
  /// in size. The left codes lie on both sides of 0 within their span, so no partial sum of their
  /// products is larger than that span times this.
  double largest_weight_sum(const Tensor& weights, int64_t run) const {
    const int64_t depth = depth_.constant(), outputs = conv_ ? 1 : weights.shape().back();
    double largest = 0;
    const float* next = weights.values<float>().data();
    for (int64_t k = 0; next != weights.values<float>().data() + weights.count();) {
      const int64_t length = std::min(run, depth - k);
      std::vector<double> sums(outputs), sizes(outputs);
      for (int64_t term = 0; term < length * taps(); ++term, next += outputs) {
        for (int64_t n = 0; n < outputs; ++n) sums[n] += next[n], sizes[n] += std::abs(next[n]);
      }
      for (int64_t n = 0; n < outputs; ++n)
        largest = std::max(largest, (sizes[n] + std::abs(sums[n])) / 2);
      k = (k + length) % depth;
    }
    return largest;
  }

  /// 0 if even one channel is too many.
  int64_t longest_run_for_weights() const {
    const Tensor weights = right_->constant()->read(DType::F32);
    int64_t run = depth_.constant();
    while (run > 0 &&
           code_span(product_.left) * largest_weight_sum(weights, run) > kLargestExactSum)
      run = run > 2 * kRunAlignment ? round_up(run / 2, kRunAlignment) : run / 2;
    return run;
  }

  Value* multiply(Value* left, Value* right) {
    const DType operands = target_.has_tensor_cores ? DType::F16 : DType::F32;
    if (!conv_) return b_.add(ir::MatMul{operands}, {left, right});
    if (conv_->groups == 1 && right->constant()) {
      const Size channels = round_up(right->dims()[1].constant(), target_.matrix_alignment);
      left = pad_axis(b_, left, 1, channels);
      right = pad_axis(b_, right, 1, channels);
    }
    return b_.add(ir::Conv{conv_->window, conv_->groups, operands}, {left, right});
  }

  /// Some of the left operand's summed elements: in a convolution, of each group's channels.
  Value* left_run(int64_t first, int64_t length) {
    if (!conv_ || conv_->groups == 1) return b_.slice(left_, left_axis_, first, length);
    const Size& batch = left_->dims()[0];
    const Dims spatial = part(left_->dims(), 2, left_->rank());
    Value* groups = b_.reshape(left_, joined({batch, conv_->groups, depth_}, spatial));
    return b_.reshape(b_.slice(groups, 2, first, length),
                      joined({batch, conv_->groups * length}, spatial));
  }

  Value* add_runs(int64_t run) {
    Value* total = nullptr;
    for (int64_t first = 0; first < depth_.constant(); first += run) {
      const int64_t length = std::min(run, depth_.constant() - first);
      Value* right = folded(b_, b_.slice(right_, right_axis_, first, length));
      Value* sums = b_.cast(multiply(left_run(first, length), right), total_type());
      total = total ? b_.apply(ScalarOp::Add, {total, sums}) : sums;
    }
    return total;
  }

  /// [..., M, K] by [..., K, N] as [..., runs, M, run] by [..., runs, run, N], then a sum of runs.
  Value* add_batches(int64_t run) {
    const Size runs = ceil_div(depth_, run);
    Value* left = b_.reshape(pad_axis(b_, left_, left_axis_, runs * run),
                             joined(part(left_->dims(), 0, -1), {runs, run}));
    Axes runs_first = axes_between(0, left->rank());
    std::swap(runs_first[left_axis_ - 1], runs_first[left_axis_]);
    const Dims right_dims = joined(part(right_->dims(), 0, -2), {runs, run, right_->dims().back()});
    Value* right =
        add_folded(b_, ir::Reshape{right_dims}, {pad_axis(b_, right_, right_axis_, runs * run)});
    Value* sums = b_.cast(multiply(b_.transpose(left, runs_first), right), total_type());
    return b_.reshape(b_.reduce(ir::ReduceKind::Sum, sums, {sums->rank() - 3}),
                      product_.node->output()->dims());
  }

  Builder& b_;
  const QuantizedProduct& product_;
  const ir::Conv* conv_;  ///< Null for a MatMul.
  Value* left_;
  Value* right_;
  int left_axis_;  ///< The summed one; in a convolution, the channels.
  int right_axis_;
  Size depth_;  ///< The extent of that axis of the right operand.
  const Target& target_;
};

}  // namespace

Value* sum_codes(Builder& b, const QuantizedProduct& product, Value* left, Value* right,
                 const Target& target) {
  return CodeProduct(b, product, left, right, target).build();
}

}  // namespace plumb::rewrite
