#include "plan/precision/precision.h"

#include <algorithm>

#include "plan/choices.h"
#include "plan/coordinates.h"
#include "plan/products.h"

namespace plumb::plan {
namespace {

/// Biases, gains and the like stay in fp32, where they cost nothing and round least.
constexpr int64_t kLargestWideConstant = int64_t{1} << 15;

bool is_half(Precision mode) { return mode == Precision::FP16 || mode == Precision::BF16; }

DType type_in(Precision mode, DType declared) {
  if (!is_float(declared) || declared == DType::F64) return declared;
  switch (mode) {
    case Precision::Declared: return declared;
    case Precision::FP16: return DType::F16;
    case Precision::BF16: return DType::BF16;
    default: return DType::F32;
  }
}

std::optional<DType> fixed_operands(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) return conv->operands;
  const auto* product = node.as<ir::MatMul>();
  return product ? product->operands : std::nullopt;
}

/// Whether the value is only a stage in the work of one source operator, as a norm's mean is.
bool is_inner(const ir::Graph& graph, const ir::Value& value) {
  if (!value.names.empty() || graph.is_result(&value)) return false;
  return std::ranges::all_of(value.users, [&](const ir::Node* user) {
    return user->sources == value.producer->sources &&
           (!is_view(*user) || is_inner(graph, *user->output()));
  });
}

}  // namespace

Precisions::Precisions(const ir::Graph& graph, Precision precision,
                       const Surroundings& surroundings, rewrite::Journal& journal)
    : nodes_(graph.node_count()), values_(graph.value_count()) {
  bool uses_fp16 = false;
  for (const ir::Node& node : graph.nodes()) {
    const auto pin = journal.pinned(node.sources);
    nodes_[node.id] = {.mode = pin.value_or(precision), .pinned = pin.has_value()};
    uses_fp16 |= nodes_[node.id].mode == Precision::FP16;
  }
  risks_.emplace(graph, uses_fp16, surroundings);
  for (const ir::Node& node : graph.nodes()) {
    if (is_product(node) || node.is<ir::Attention>()) {
      choose_operands(node, journal);
    }
    for (const ir::Value* value : node.outputs) {
      values_[value->id] = choose_stored(graph, *value, risks_->of(value), journal);
    }
  }
}

bool Precisions::must_round_before(const ir::Node& node, const ir::Node& reader) const {
  const NodeChoice& choice = nodes_[node.id];
  return choice.pinned && is_half(choice.mode) && nodes_[reader.id].mode != choice.mode;
}

/// The range policy serves the half modes, but yields to a precision given by name. It is not a
/// fusion, so it stays on without them.
bool Precisions::guards(const ir::Node& node, rewrite::Journal& journal) const {
  const NodeChoice& choice = nodes_[node.id];
  return is_half(choice.mode) && !choice.pinned &&
         (!journal.fusion() || journal.allows(kKeepWide, node.sources));
}

void Precisions::choose_operands(const ir::Node& node, rewrite::Journal& journal) {
  NodeChoice& choice = nodes_[node.id];
  if (const auto fixed = fixed_operands(node)) {
    choice.operands = *fixed;
    return;
  }
  choice.operands = type_in(choice.mode, node.output()->dtype());
  const Risk risk = risks_->of_operands(node);
  if (risk != Risk::None && guards(node, journal)) {
    choice.operands = DType::F32;
    journal.record(kKeepWide, node.sources, "an operand is " + std::string(describe(risk)));
  }
}

Precisions::ValueChoice Precisions::choose_stored(const ir::Graph& graph, const ir::Value& value,
                                                  Risk risk, rewrite::Journal& journal) const {
  const ir::Node& node = *value.producer;
  const NodeChoice& choice = nodes_[node.id];
  const DType type = type_in(choice.mode, value.dtype());
  if (!plumb::is_half(type)) return {type};
  if (const ir::Constant* constant = value.constant()) {
    const bool small = constant->count() <= kLargestWideConstant;
    return {small || risk != Risk::None || has_wide_reader(value) ? DType::F32 : type};
  }
  if (is_inner(graph, value) && (risk != Risk::None || !journal.fusion())) return {DType::F32};
  if (!choice.pinned && has_wide_reader(value)) return {DType::F32};
  if (risk != Risk::None && guards(node, journal)) return {DType::F32, risk};
  return {type};
}

/// A node that the user has made fp32 gets its operands in fp32 too.
bool Precisions::has_wide_reader(const ir::Value& value) const {
  return std::ranges::any_of(value.users, [&](const ir::Node* user) {
    const NodeChoice& choice = nodes_[user->id];
    return (choice.pinned && !plumb::is_half(type_in(choice.mode, value.dtype()))) ||
           (is_view(*user) && has_wide_reader(*user->output()));
  });
}

}  // namespace plumb::plan
