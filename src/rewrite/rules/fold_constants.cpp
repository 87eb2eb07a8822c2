#include <algorithm>

#include "plumb/error.h"
#include "rewrite/rule.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::rewrite {
namespace {

/// A result may always be this large. A larger one must not outgrow its operands by much, so that
/// masks and ranges stay the cheap expressions that they are.
constexpr int64_t kFreeElements = 1 << 20;
/// A broadcast costs nothing at run time.
constexpr int64_t kFreeBroadcastElements = 1 << 8;
constexpr double kMaxMultiplications = 1 << 30;

bool within_budget(const Node& node) {
  const int64_t count = node.output()->count().constant();
  if (node.is<ir::Broadcast>()) return count <= kFreeBroadcastElements;
  if (node.is<ir::MatMul>()) {
    const auto summed = static_cast<double>(node.inputs[0]->dims().back().constant());
    if (static_cast<double>(count) * summed > kMaxMultiplications) return false;
  }
  int64_t given = 0;
  for (const Value* input : node.inputs) given += input->constant()->count();
  return count <= std::max(kFreeElements, 2 * given);
}

/// Whether computing the node in float64 could give other bits than computing it in its own type.
bool rounds(const Node& node) {
  const bool arithmetic = node.is<ir::Reduce>() || node.is<ir::Scan>() || node.is<ir::MatMul>() ||
                          node.is<ir::Scatter>() ||
                          (node.is<ir::Elementwise>() && !applied(ScalarOp::Select, node.output()));
  return arithmetic && is_float(node.output()->dtype());
}

/// Whether another source operator reads the value. The steps inside one are done in fp32 at least.
bool leaves_its_operator(const Value* value) {
  const auto is_outside = [&](const Node* user) {
    return user->sources != value->producer->sources;
  };
  return !value->names.empty() || std::ranges::any_of(value->users, is_outside);
}

Constant rounded_as_written(const Constant& constant, const Value* value) {
  const DType declared = constant.dtype();
  if (!is_float(declared)) return constant;
  if (!is_half(declared) || leaves_its_operator(value)) return fold(ir::Cast{declared}, {constant});
  return {declared, constant.read(DType::F32)};
}

/// A sensitive value is rounded at each step, so that floor(8 log(2) / log(16)) is the model's 2.
Constant folded_value(const Node& node) {
  const bool as_written = is_as_written(node) && rounds(node);
  std::vector<Constant> operands;
  for (const Value* input : node.inputs)
    operands.push_back(as_written ? rounded_as_written(*input->constant(), input)
                                  : *input->constant());
  const Constant result = fold(node.op, operands);
  return as_written ? rounded_as_written(result, node.output()) : result;
}

template <bool kRounds>
Match fold_constants(Node& root, const Site&) {
  if (root.is<ir::Literal>() || !is_foldable(root.op, root.inputs)) return {};
  if (rounds(root) != kRounds || !within_budget(root)) return {};
  try {
    Patch patch =
        replace_root({}, [value = folded_value(root)](Builder& b) { return b.literal(value); });
    patch.as_written = is_as_written(root);
    return patch;
  } catch (const InputError&) {
    return {};  // An index is out of range, which is an error only if the node ever runs.
  }
}

}  // namespace

extern const Rule kFoldExactConstants{
    {"fold-exact-constants", true, "Computes integer work, casts and data movement on constants."},
    Stage::Simplify,
    fold_constants<false>};

extern const Rule kFoldConstants{
    {"fold-constants", false, "Computes float arithmetic on constants, in float64."},
    Stage::Simplify,
    fold_constants<true>};

}  // namespace plumb::rewrite
