#include "plan/precision/precision.h"

#include <algorithm>
#include <array>

#include "plan/choices.h"
#include "plan/coordinates.h"
#include "plan/precision/half_model.h"
#include "plan/products.h"
#include "rewrite/sensitivity/flow.h"
#include "rewrite/sensitivity/sensitivity.h"

namespace plumb::plan {
namespace {

/// Biases, gains and the like stay in fp32, where they cost nothing and round least.
constexpr int64_t kLargestWideConstant = int64_t{1} << 15;

bool is_half(Precision mode) { return mode == Precision::FP16 || mode == Precision::BF16; }

DType type_in(Precision mode, DType declared) {
  if (!is_float(declared) || declared == DType::F64 || is_narrow(declared)) return declared;
  switch (mode) {
    case Precision::Declared: return declared;
    case Precision::FP16: return DType::F16;
    case Precision::BF16: return DType::BF16;
    default: return DType::F32;
  }
}

/// A half that the precision replaces crosses into or out of a region unrounded.
DType passed_type(Precision mode, DType declared) {
  return plumb::is_half(declared) && type_in(mode, declared) != declared ? DType::F32 : declared;
}

/// Whether the value is only a stage in the work of one source operator, as a norm's mean is.
bool is_inner(const ir::Graph& graph, const ir::Value& value) {
  if (!value.names.empty() || graph.is_result(&value)) return false;
  return std::ranges::all_of(value.users, [&](const ir::Node* user) {
    return user->sources == value.producer->sources &&
           (!is_view(*user) || is_inner(graph, *user->output()));
  });
}

/// Devices approximate these, each in its own way, and models take the floor of their results.
bool is_log_or_power(const ir::Node& node) {
  using enum ir::ScalarOp;
  const auto* apply = node.as<ir::Elementwise>();
  return apply && std::ranges::count(std::array{Log, Log1p, Exp, Expm1, Pow}, apply->op) > 0;
}

/// Whether all who read the value have to see the same bits.
bool is_rounded_alike(const ir::Value& value) {
  return value.sensitivity != ir::Sensitivity::None &&
         !rewrite::protects_type_alone(value.sensitivity);
}

/// Attention is a layer, whatever short products it was raised from.
bool takes_declared_operands(const ir::Node& product) {
  return rewrite::is_as_written(product) ||
         (is_product(product) && rewrite::protects_type_alone(product.output()->sensitivity));
}

/// Whether each element of the result is one of an operand's, unchanged.
bool selects_elements(const ir::Node& node) {
  if (const auto* reduce = node.as<ir::Reduce>()) return ir::gives_extreme(reduce->kind);
  if (const auto* pool = node.as<ir::Pool>()) return ir::gives_extreme(pool->kind);
  if (const auto* apply = node.as<ir::Elementwise>()) {
    using enum ir::ScalarOp;
    return apply->op == Max || apply->op == Min || apply->op == Select;
  }
  return node.is<ir::TopK>() || node.is<ir::Scatter>() || rewrite::moves_elements(node);
}

bool accumulates_in_place(const ir::Node& node) {
  const auto* scatter = node.as<ir::Scatter>();
  return scatter &&
         (scatter->kind == ir::ScatterKind::Add || scatter->kind == ir::ScatterKind::Mul);
}

}  // namespace

Precisions::Precisions(const ir::Graph& graph, Precision precision,
                       const Surroundings& surroundings, rewrite::Journal& journal)
    : graph_(graph),
      half_model_(surroundings.half_model ? *surroundings.half_model : is_half_model(graph)),
      border_(surroundings.precision),
      nodes_(graph.node_count()),
      values_(graph.value_count()) {
  bool uses_fp16 = false;
  for (const ir::Node& node : graph.nodes()) {
    const auto pin = journal.pinned(node.sources);
    nodes_[node.id] = {.mode = pin.value_or(precision), .pinned = pin.has_value()};
    uses_fp16 |= nodes_[node.id].mode == Precision::FP16;
  }
  risks_.emplace(graph, uses_fp16, surroundings);
  for (const ir::Node& node : graph.nodes()) {
    if (is_product(node) || node.is<ir::Attention>() || node.is<ir::Recurrent>()) {
      choose_operands(node, journal);
    }
    for (const ir::Value* value : node.outputs) {
      values_[value->id] = choose_stored(*value, journal);
    }
  }
}

Surroundings Precisions::around(const ir::Node& node) const {
  Surroundings surroundings = risks_->around(node);
  surroundings.half_model = half_model_;
  surroundings.precision = nodes_[node.id].mode;
  return surroundings;
}

DType Precisions::at_border(const ir::Value& value) const {
  return passed_type(border_, value.dtype());
}

DType Precisions::at_border(const ir::Value& value, const ir::Node& step) const {
  return step.regions.empty() ? value.dtype() : passed_type(nodes_[step.id].mode, value.dtype());
}

Evaluation Precisions::evaluation(const ir::Value& value) const {
  if (!is_rounded_alike(value)) return {};
  const ir::Node& node = *value.producer;
  const auto* cast = node.as<ir::Cast>();
  const bool computed = node.is<ir::Elementwise>() || node.is<ir::Reduce>() || is_product(node) ||
                        (cast && !cast->rounds);
  return {.as_written = rewrite::is_as_written(node),
          .correctly_rounded = value.sensitivity == ir::Sensitivity::Jump &&
                               is_log_or_power(node) && !is_inner(graph_, value),
          .rounded_to = computed && plumb::is_half(stored(value)) ? std::optional(stored(value))
                                                                  : std::nullopt};
}

bool Precisions::allows_tf32(const ir::Node& node) const {
  const NodeChoice& choice = nodes_[node.id];
  return choice.mode == Precision::TF32 && !multiplies_codes(node) &&
         (choice.pinned || !takes_declared_operands(node));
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
         (journal.fusion() ? journal.allows(kKeepWide, node.sources)
                           : !journal.is_switched_off(kKeepWide, node.sources));
}

void Precisions::choose_operands(const ir::Node& node, rewrite::Journal& journal) {
  NodeChoice& choice = nodes_[node.id];
  if (const auto fixed = fixed_operands(node)) {
    choice.operands = *fixed;
    return;
  }
  choice.operands = type_in(choice.mode, node.output()->dtype());
  const Risk risk = risks_->of_operands(node);
  const ir::Value& result = *node.output();
  const bool as_declared =
      takes_declared_operands(node) || (half_model_ && result.dtype() == DType::F32);
  if (risk != Risk::None && guards(node, journal)) {
    choice.operands = DType::F32;
    journal.record(kKeepWide, node.sources, "an operand is " + std::string(describe(risk)));
  } else if (as_declared && choice.operands != result.dtype() && guards(node, journal)) {
    choice.operands = result.dtype();
    journal.record(kKeepWide, node.sources, std::string(reason_to_stay_as_declared(result)));
  }
}

std::string_view Precisions::reason_to_stay_as_declared(const ir::Value& value) const {
  if (half_model_ && value.dtype() == DType::F32) return "declared fp32 in a model of halves";
  return rewrite::describe(value.sensitivity);
}

Precisions::ValueChoice Precisions::choose_stored(const ir::Value& value,
                                                  rewrite::Journal& journal) const {
  const ir::Node& node = *value.producer;
  const NodeChoice& choice = nodes_[node.id];
  const DType type = type_in(choice.mode, value.dtype());
  if (is_scale(value)) return {.type = DType::F32, .is_scale = true};
  if (!plumb::is_half(type)) return {type};
  if (accumulates_in_place(node) || multiplies_codes(node)) return {DType::F32};

  const Risk risk = risks_->of(&value);
  // Without fusion the user asks for a framework's roundings, which plain data does not escape.
  const bool yields =
      value.sensitivity == ir::Sensitivity::Data && !journal.fusion() && !half_model_;
  const std::string_view as_declared = yields ? "" : reason_to_stay_as_declared(value);
  const bool at_risk = risk != Risk::None || !as_declared.empty();
  if (const ir::Constant* constant = value.constant()) {
    const bool small = constant->count() <= kLargestWideConstant;
    return {small || at_risk || has_wide_reader(value) ? DType::F32 : type};
  }
  if (is_inner(graph_, value) && (at_risk || !journal.fusion())) return {DType::F32};
  if (!choice.pinned && (has_wide_reader(value) || must_equal_wide_value(value)))
    return {DType::F32};
  if (!at_risk || !guards(node, journal)) return {type};
  if (risk != Risk::None && !is_rounded_alike(value)) return {DType::F32, describe(risk)};
  return {value.dtype(), plumb::is_half(value.dtype()) ? "" : as_declared};
}

/// One protected number, or what is made from such numbers and small constants. It costs nothing to
/// keep wide, whatever precision is named. In a half, a scale that is found at run time would give
/// other codes than the operator defines, and its product with the weights' scales would underflow.
bool Precisions::is_scale(const ir::Value& value) const {
  if (value.dtype() != DType::F32) return false;
  if (value.count() == 1 && value.sensitivity >= ir::Sensitivity::Data) return true;
  const ir::Node& node = *value.producer;
  const auto is_found_at_run_time = [&](const ir::Value* x) {
    return !x->constant() && values_[x->id].is_scale;
  };
  return (node.is<ir::Elementwise>() || is_view(node)) &&
         value.count().bounds().hi <= kLargestWideConstant &&
         std::ranges::any_of(node.inputs, is_found_at_run_time) &&
         std::ranges::all_of(node.inputs, [&](const ir::Value* x) {
           return x->constant() || is_found_at_run_time(x);
         });
}

/// A maximum has to equal the element that it is, also where the user has made that one fp32.
bool Precisions::must_equal_wide_value(const ir::Value& value) const {
  const ir::Node& node = *value.producer;
  if (!is_rounded_alike(value) || !plumb::is_half(value.dtype()) || !selects_elements(node))
    return false;
  return std::ranges::any_of(node.inputs, [&](const ir::Value* operand) {
    return operand->dtype() == value.dtype() && !operand->constant() &&
           stored(*operand) == DType::F32;
  });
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
