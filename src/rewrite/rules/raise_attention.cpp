#include <algorithm>
#include <cmath>

#include "rewrite/affine.h"
#include "rewrite/rule.h"
#include "rewrite/views.h"

namespace plumb::rewrite {
namespace {

using enum ScalarOp;

constexpr size_t kMostSteps = 10;
/// Added to any score, a fill this low swallows it, in float32 and float64 alike.
constexpr double kSwallowingFill = -1e30;
/// Beside any real score, a fill this low gets no weight. fp16's lowest value is one.
constexpr double kMaskingFill = -6e4;

/// One operator between q k' and the product with v. It reads the scores as operand `position`.
struct Step {
  Node* node;
  int position = 0;

  bool is(ScalarOp op) const { return applied(op, node->output()); }
  bool biases() const { return is(Add) || is(Sub) || is(Select); }
  /// A Select's.
  std::optional<double> fill() const { return splat(node->inputs[3 - position]); }
};

struct Pattern {
  Node* product = nullptr;
  std::vector<Step> steps;  ///< From the last to the first.
  Nodes guard;

  Nodes nodes() const {
    Nodes all = guard;
    all.push_back(product);
    for (const Step& step : steps) all.push_back(step.node);
    return all;
  }
};

/// A cast, or a reshape of the batch dimensions alone.
bool keeps_matrices(const Node& node) {
  if (node.is<ir::Cast>()) return is_matrix_type(node.inputs[0]->dtype());
  if (!node.is<ir::Reshape>() || node.inputs[0]->rank() < 2) return false;
  const Dims &from = node.inputs[0]->dims(), &to = node.output()->dims();
  return std::equal(from.end() - 2, from.end(), to.end() - 2);
}

std::optional<double> positive_factor(const Value* value) {
  const auto step = scale_step(value);
  const auto factor = step ? step->amount.splat() : std::nullopt;
  return factor && *factor > 0 && std::isfinite(*factor) ? factor : std::nullopt;
}

bool carries_scores(const Step& step) {
  const Node& node = *step.node;
  // A bias may be added with the queries and the keys seen as grids.
  if (node.is<ir::Reshape>() || keeps_matrices(node)) return true;
  const Value* scores = node.inputs[step.position];
  if (scores->type != node.output()->type) return false;
  if (step.is(Select)) return step.fill().value_or(0) <= kMaskingFill;
  if (step.is(Add) || (step.is(Sub) && step.position == 0)) return true;
  return !scores->constant() && positive_factor(node.output());
}

bool trace_scores(const Value* scores, Pattern& pattern, const Site& site) {
  Node* node = scores->producer;
  if (!site.has_one_reader(scores) || pattern.steps.size() > kMostSteps) return false;
  if (node->is<ir::MatMul>()) {
    pattern.product = node;
    return true;
  }
  for (int position = 0; position < std::ssize(node->inputs); ++position) {
    pattern.steps.push_back({node, position});
    if (carries_scores(pattern.steps.back()) && trace_scores(node->inputs[position], pattern, site))
      return true;
    pattern.steps.pop_back();
  }
  return false;
}

/// Where(IsNaN(p), 0, p), with no other use of p.
bool is_nan_guard(const Value* value, const Site& site) {
  if (!applied(Select, value)) return false;
  const Value *test = operand(value, 0), *p = operand(value, 2);
  return applied(IsNan, test) && operand(test) == p && splat(operand(value, 1)) == 0 &&
         p->type == value->type && site.has_one_reader(test) && p->users.size() == 2 &&
         !site.graph.is_result(p);
}

std::optional<Pattern> trace_weights(const Value* weights, const Site& site) {
  Pattern pattern;
  for (bool guarded = false; pattern.steps.size() < kMostSteps;) {
    Node* node = weights->producer;
    if (!guarded && !site.has_one_reader(weights)) return {};
    guarded = is_nan_guard(weights, site);
    if (guarded) {
      pattern.guard.insert(pattern.guard.end(), {node, node->inputs[0]->producer});
      weights = node->inputs[2];
      continue;
    }
    const auto* softmax = node->as<ir::Softmax>();
    if (!softmax && !keeps_matrices(*node)) return {};
    pattern.steps.push_back({node});
    weights = node->inputs[0];
    if (!softmax) continue;
    if (softmax->log || softmax->axis != weights->rank() - 1) return {};
    if (!trace_scores(weights, pattern, site)) return {};
    const Dims &made = pattern.product->output()->dims(), &used = weights->dims();
    if (used.size() < 2 || !std::equal(made.end() - 2, made.end(), used.end() - 2)) return {};
    return pattern;
  }
  return {};
}

/// A Select replaces a score, where a bias is added to it. The two agree if the fill swallows the
/// score. A milder fill can be lowered until it does, unless it competes with another bias.
bool selects_are_biases(const Pattern& pattern) {
  const bool alone = std::ranges::count_if(pattern.steps, &Step::biases) == 1;
  double later_scale = 1;
  for (const Step& step : pattern.steps) {
    later_scale *= positive_factor(step.node->output()).value_or(1);
    if (step.is(Select) &&
        *step.fill() * std::min(later_scale, 1.0) > (alone ? kMaskingFill : kSwallowingFill))
      return false;
  }
  return true;
}

/// Whether the operands are of one type, and no cast rounds more than a kernel of that type would.
bool types_fit(const Pattern& pattern, const Value* result) {
  const DType dtype = result->dtype();
  const Value* q = pattern.product->inputs[0];
  return q->dtype() == dtype &&
         fits_attention_kernel(dtype, q->dims().back(), result->dims().back()) &&
         std::ranges::all_of(pattern.steps, [&](const Step& step) {
           return step.node->output()->dtype() == dtype ||
                  step.node->output()->dtype() == DType::F32;
         });
}

/// The score is scale * q k' + bias.
struct Terms {
  double scale = 1;
  Value* bias = nullptr;

  void reshape(Builder& b, const Dims& from, const Dims& to) {
    if (!bias) return;
    const Regrouping groups = regroup(bias->dims(), from, to);
    bias = b.reshape(b.broadcast(bias, groups.before), groups.after);
  }

  void take(Builder& b, const Step& step) {
    const Node& node = *step.node;
    const auto scalar = [&](double value) { return b.scalar(DType::F32, value); };
    if (node.is<ir::Reshape>()) {
      reshape(b, node.inputs[0]->dims(), node.output()->dims());
    } else if (step.is(Select)) {
      Values inputs{node.inputs[0], nullptr, nullptr};
      inputs[step.position] = bias ? bias : scalar(0);
      inputs[3 - step.position] = scalar(std::min(*step.fill(), kSwallowingFill));
      bias = b.apply(Select, inputs);
    } else if (step.biases()) {
      Value* term = b.cast(node.inputs[1 - step.position], DType::F32);
      if (step.is(Sub)) term = b.apply(Neg, {term});
      bias = bias ? b.apply(Add, {bias, term}) : term;
    } else if (const auto factor = positive_factor(node.output())) {
      scale *= *factor;
      if (bias) bias = b.apply(Mul, {bias, scalar(*factor)});
    }
  }
};

Dims batch_of(const Value* matrices) { return part(matrices->dims(), 0, -2); }

/// The heads, if the first axis of x is two neighbouring axes of a tensor that it is a view of.
std::optional<Size> merged_heads(Value* x) {
  const Dims at = indices_over(x->dims());
  for (const Origin& origin : origins_of(x, at)) {
    for (int axis = 1; axis < origin.value->rank(); ++axis) {
      const Size& heads = origin.value->dims()[axis];
      if (heads.is_constant() && heads.constant() > 1 && heads != x->dims()[0] &&
          divide_exactly(x->dims()[0], heads) == origin.value->dims()[axis - 1] &&
          origin.coordinates[axis] == mod(at[0], heads))
        return heads;
    }
  }
  return {};
}

/// [B, H]. Where a model has merged the two, splitting them as it did keeps the operands strided.
Dims batch_and_heads(const Pattern& pattern, const Value* result) {
  Dims batch = with_rank(batch_of(result), 2);
  if (result->rank() > 3) return {batch[0], product(std::span(batch).subspan(1))};
  Value* values = operand(result, 1);
  if (batch_of(values) == Dims{batch[1]})
    if (const auto heads = merged_heads(values)) return {*divide_exactly(batch[1], *heads), *heads};
  Values candidates = pattern.product->inputs;
  for (Value*& x : candidates) {
    for (int depth = 0; depth < 4 && x->rank() == 3; ++depth) {
      const auto step = scale_step(x);
      if (step || is_bijective_view(*x->producer)) x = step ? step->x : operand(x);
    }
  }
  for (const Step& step : pattern.steps) candidates.push_back(step.node->output());
  for (const Value* x : candidates)
    if (x->rank() == 4 && product(batch_of(x)) == product(batch)) return batch_of(x);
  return batch;
}

Value* build_attention(Builder& b, const Pattern& pattern, const Node& root) {
  const Dims heads = batch_and_heads(pattern, root.output());
  const auto by_head = [&](Value* x, const Value* product) {
    const Dims matrix = part(x->dims(), -2, x->rank());
    return b.reshape(b.broadcast(x, joined(batch_of(product), matrix)), joined(heads, matrix));
  };
  const Value* scores = pattern.product->output();
  Values inputs{by_head(operand(scores, 0), scores),
                by_head(swap_last_axes(b, operand(scores, 1)), scores),
                by_head(root.inputs[1], root.output())};
  Terms terms;
  for (auto step = pattern.steps.rbegin(); step != pattern.steps.rend(); ++step)
    terms.take(b, *step);
  terms.reshape(b, root.inputs[0]->dims(), joined(heads, part(scores->dims(), -2, scores->rank())));
  if (terms.bias) inputs.push_back(terms.bias);
  const bool guarded = !pattern.guard.empty();
  const bool selects =
      std::ranges::any_of(pattern.steps, [](const Step& step) { return step.is(Select); });
  const ir::Attention op{{.scale = terms.scale,
                          .zero_masked_rows = guarded,
                          .zero_nan_rows = guarded,
                          .bias_replaces = selects}};
  return b.reshape(b.add(op, inputs), root.output()->dims());
}

Match raise_attention(Node& root, const Site& site) {
  if (!root.is<ir::MatMul>() || is_empty(root.inputs[0]->dims())) return {};
  if (product(batch_of(root.inputs[0])) != product(batch_of(root.output()))) return {};
  const auto pattern = trace_weights(root.inputs[0], site);
  if (!pattern || !types_fit(*pattern, root.output()) || !selects_are_biases(*pattern)) return {};
  // Two constant matrices around a softmax are a classifier's layers: one large product suits them.
  if (pattern->product->inputs[1]->constant() && root.inputs[1]->constant()) return {};
  return replace_root(pattern->nodes(),
                      [pattern, &root](Builder& b) { return build_attention(b, *pattern, root); });
}

}  // namespace

extern const Rule kRaiseAttention{
    {"raise-attention", false, "Recognises softmax(scale * q k' + masks) v, in any rank."},
    Stage::Raise,
    raise_attention};

}  // namespace plumb::rewrite
