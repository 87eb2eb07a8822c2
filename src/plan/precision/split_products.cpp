#include "plan/precision/split_products.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "ir/builder.h"
#include "plan/choices.h"
#include "plan/precision/range_risk.h"
#include "plan/products.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::plan {
namespace {

/// Splitting moves more bytes to save arithmetic, which pays if each element is used this often.
constexpr int64_t kLeastUses = 32;
constexpr int kParts = 3;

std::optional<DType> half_of(Precision mode) {
  if (mode == Precision::FP16X3) return DType::F16;
  if (mode == Precision::BF16X3) return DType::BF16;
  return std::nullopt;
}

int summed_axis(const ir::Node& node, int operand) {
  return node.is<ir::Conv>() ? 1 : node.inputs[operand]->rank() - 1 - operand;
}

bool pays(const ir::Node& node) {
  const Dims& result = node.output()->dims();
  const auto enough = [](const Size& uses) { return uses.bounds().hi >= kLeastUses; };
  if (const auto* conv = node.as<ir::Conv>()) {
    return conv->groups == 1 && enough(result[1] * element_count(conv->window.kernel)) &&
           enough(result[0] * product(std::span(result).subspan(2)));
  }
  if (!node.is<ir::MatMul>()) return false;
  const bool shares_weights = node.inputs[1]->rank() == 2;
  return enough(result.back()) &&
         enough(shares_weights ? product(std::span(result).first(result.size() - 1))
                               : result.end()[-2]);
}

/// Three copies of a tensor along one axis, of which one keeps only what rounding to `half` loses.
struct Parts {
  ir::Value* whole;
  int axis;
  int low;
  DType half;
};

ir::Constant constant_parts(const Parts& parts) {
  const ir::Constant& whole = *parts.whole->constant();
  const ir::Constant rounded = ir::Constant::deferred(
      whole.dtype(), whole.shape(), [whole, half = parts.half] { return whole.read(half); },
      whole.steps() + 1);
  std::vector<ir::Constant> copies(kParts, whole);
  copies[parts.low] = ir::fold(ir::Elementwise{ir::ScalarOp::Sub}, {whole, rounded});
  return ir::fold(ir::Concat{parts.axis}, copies);
}

/// The copies come first, so the arithmetic cannot join the kernel that gives the tensor, which
/// would then store the rounded and the lost part in fp32 too.
ir::Value* computed_parts(ir::Builder& b, const Parts& parts) {
  const Size length = parts.whole->dims()[parts.axis];
  Dims dims = parts.whole->dims();
  dims[parts.axis] *= kParts;
  const Dims at = indices_over(dims);
  Dims coordinates = at;
  coordinates[parts.axis] = mod(at[parts.axis], length);
  ir::Value* copies = b.add(ir::Remap{dims, coordinates, {}}, {parts.whole});

  ir::Value* rounded = b.cast(b.cast(b.cast(copies, DType::F32), parts.half), copies->dtype());
  ir::Value* part = b.add(ir::Iota{dims, floor_div(at[parts.axis], length)}, {});
  ir::Value* is_low = b.apply(ir::ScalarOp::Equal, {part, b.integer(DType::I64, parts.low)});
  return b.apply(ir::ScalarOp::Select,
                 {is_low, b.apply(ir::ScalarOp::Sub, {copies, rounded}), copies});
}

/// The lower half of a small number is subnormal in fp16, and keeps few bits.
bool is_too_small_for_fp16(const ir::Value* operand) {
  constexpr float kLeastLargest = 1.0F / 32;
  if (!operand->constant()) return false;
  const Tensor values = operand->constant()->read(DType::F32);
  return std::ranges::all_of(values.values<float>(),
                             [](float x) { return std::abs(x) < kLeastLargest; });
}

struct Split {
  ir::Node* node;
  DType half;
};

std::vector<Split> choose(ir::Graph& graph, Precision precision, rewrite::Journal& journal) {
  std::vector<Split> splits;
  for (ir::Node& node : graph.nodes()) {
    if (!is_product(node) || node.output()->sensitivity > ir::Sensitivity::LayerResult) continue;
    if (fixed_operands(node) || !is_float(node.inputs[1]->dtype())) continue;
    const auto half = half_of(journal.pinned(node.sources).value_or(precision));
    const DType declared = node.output()->dtype();
    if (!half || (declared != DType::F32 && declared != *half) || !pays(node)) continue;
    if (*half == DType::F16 && std::ranges::any_of(node.inputs, is_too_small_for_fp16)) continue;
    const Size& length = node.inputs[0]->dims()[summed_axis(node, 0)];
    if (length.bounds().lo > 0 && journal.allows(kSplitProduct, node.sources))
      splits.push_back({&node, *half});
  }
  if (splits.empty()) return splits;
  const Risks risks(
      graph, std::ranges::any_of(splits, [](const Split& s) { return s.half == DType::F16; }));
  std::erase_if(splits,
                [&](const Split& split) { return risks.of_operands(*split.node) != Risk::None; });
  return splits;
}

}  // namespace

void split_products(ir::Graph& graph, Precision precision, rewrite::Journal& journal) {
  for (ir::Node& node : graph.nodes()) {
    for (const auto& region : node.regions) split_products(*region, precision, journal);
  }
  std::map<std::tuple<int, int, int, DType>, ir::Value*> made;
  for (const auto& [node, half] : choose(graph, precision, journal)) {
    journal.record(kSplitProduct, node->sources);
    ir::Builder b(graph, node, node->sources);
    std::vector<ir::Value*> operands;
    for (const int k : {0, 1}) {
      const Parts parts{node->inputs[k], summed_axis(*node, k), k, half};
      ir::Value*& value = made[{parts.whole->id, parts.axis, parts.low, half}];
      if (!value)
        value =
            parts.whole->constant() ? b.literal(constant_parts(parts)) : computed_parts(b, parts);
      operands.push_back(value);
    }
    ir::Op op = node->op;
    if (auto* conv = std::get_if<ir::Conv>(&op)) conv->operands = half;
    if (auto* product = std::get_if<ir::MatMul>(&op)) product->operands = half;
    graph.replace(node->output(), b.add(std::move(op), std::move(operands)));
    graph.erase(node);
  }
}

}  // namespace plumb::plan
