#include "import/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/fail.h"

namespace plumb::import {
namespace {

using ir::ScalarOp;

constexpr Bounds kAnyInteger{std::numeric_limits<int64_t>::min(),
                             std::numeric_limits<int64_t>::max()};
/// Float32 holds every integer up to this.
constexpr int64_t kExactInFloat = int64_t{1} << 24;

Element from_condition(const Condition& condition) {
  if (const auto truth = condition.decided()) return {int64_t{*truth}};
  return {indicator(condition), condition};
}

Condition as_condition(const Element& element) {
  return element.truth.value_or(Condition{Condition::Kind::NonZero, element.value});
}

Bounds range_of(DType type) {
  if (type == DType::Bool) return {0, 1};
  if (is_float(type) || byte_size(type) == 8) return kAnyInteger;
  const int64_t values = int64_t{1} << bit_size(type);
  return is_unsigned(type) ? Bounds{0, values - 1} : Bounds{-values / 2, values / 2 - 1};
}

/// The operator as an opaque function, which is always right but simplifies no further.
Element evaluated(const ir::Op& op, const Elements& operands, const std::vector<DType>& from,
                  DType to) {
  const Size::Function function = [op, from, to](std::span<const int64_t> values) {
    std::vector<Tensor> scalars;
    for (size_t i = 0; i < values.size(); ++i)
      scalars.push_back(to_tensor({Element{values[i]}}, from[i], {}));
    return to_elements(ir::evaluate(op, scalars, {to, {}}).to(to)).front().value.constant();
  };
  Dims arguments;
  for (const Element& operand : operands) arguments.push_back(operand.value);
  if (const auto values = static_shape(arguments)) return {function(*values)};
  const std::string name =
      fmt::format("{}_{}_{}", ir::name_of(op), to_string(from.back()), to_string(to));
  return {Size::opaque(name, std::move(arguments), function, range_of(to))};
}

/// Whether an integer result needs no wrapping.
bool fits(const Size& value, DType type, const Settle& settle) {
  if (type == DType::I64) return true;
  if (type == DType::U64) return provably(at_least(value, 0));
  const Bounds range = range_of(type);
  const Condition above = at_least(value, range.lo);
  const Condition below = at_least(range.hi, value);
  if (type != DType::I32) return provably(above) && provably(below);
  return settle(above, true).value_or(false) && settle(below, true).value_or(false);
}

std::optional<Size> integer_result(ScalarOp op, const Elements& operands, const Settle& settle) {
  const Size& a = operands.front().value;
  const Size& b = operands.back().value;
  const auto is_plain_division = [&] {
    return settle(at_least(a, 0), true).value_or(false) &&
           settle(at_least(b, 0), true).value_or(false);
  };
  switch (op) {
    case ScalarOp::Neg: return -a;
    case ScalarOp::Abs: return max(a, -a);
    case ScalarOp::Relu: return max(a, 0);
    case ScalarOp::Add: return a + b;
    case ScalarOp::Sub: return a - b;
    case ScalarOp::Mul: return a * b;
    case ScalarOp::Min: return min(a, b);
    case ScalarOp::Max: return max(a, b);
    case ScalarOp::Div:
      if (b.is_constant() && b != 0 && provably(at_least(0, a)) && b.constant() > 0)
        return -floor_div(-a, b);
      return is_plain_division() ? std::optional(floor_div(a, b)) : std::nullopt;
    case ScalarOp::Rem: return is_plain_division() ? std::optional(mod(a, b)) : std::nullopt;
    case ScalarOp::Mod: return mod(a, b);
    case ScalarOp::Pow: return b == 2 ? std::optional(a * a) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Element> logical_result(ScalarOp op, const Elements& operands) {
  const Element& a = operands.front();
  const Element& b = operands.back();
  switch (op) {
    case ScalarOp::Not: return from_condition(as_condition(a).negated());
    case ScalarOp::And:
      if (a.value == 1) return b;
      if (b.value == 1) return a;
      return from_condition(at_least(a.value + b.value, 2));
    case ScalarOp::Or:
      if (a.value == 0) return b;
      if (b.value == 0) return a;
      return from_condition(at_least(a.value + b.value, 1));
    default: return std::nullopt;
  }
}

std::optional<Element> compared(ScalarOp op, const Size& a, const Size& b) {
  switch (op) {
    case ScalarOp::Equal: return from_condition(equal_to(a, b));
    case ScalarOp::Less: return from_condition(less_than(a, b));
    case ScalarOp::LessEqual: return from_condition(at_least(b, a));
    default: return std::nullopt;
  }
}

std::optional<Element> selected(const Elements& operands, DType type, const Settle& settle) {
  const Element& chosen = operands[1];
  const Element& other = operands[2];
  if (chosen.value == other.value) return chosen;
  if (const auto truth = settle(as_condition(operands[0]), std::nullopt))
    return *truth ? chosen : other;
  if (is_float(type)) return std::nullopt;
  return Element{other.value + operands[0].value * (chosen.value - other.value)};
}

// ---- Floats that are exact quotients, so that floor(float(h) / 4) is plain h / 4.

struct Quotient {
  Size numerator;
  int64_t denominator;
  /// A power of two divides without rounding.
  bool exact() const { return std::has_single_bit(static_cast<uint64_t>(denominator)); }
};

std::optional<Quotient> quotient_of(const Element& element) {
  if (element.denominator != 0) return Quotient{element.numerator, element.denominator};
  if (!element.constant()) return std::nullopt;
  const auto value = std::bit_cast<double>(element.value.constant());
  for (int64_t denominator = 1; denominator <= 1024; denominator *= 2) {
    const double numerator = value * static_cast<double>(denominator);
    if (numerator == std::floor(numerator) && std::abs(numerator) <= 65536)
      return Quotient{static_cast<int64_t>(numerator), denominator};
  }
  return std::nullopt;
}

std::optional<Quotient> float_result(ScalarOp op, const Elements& operands) {
  const auto a = quotient_of(operands.front());
  const auto b = quotient_of(operands.back());
  if (!a || !b) return std::nullopt;
  // A rounded quotient of small integers never crosses an integer.
  if (op == ScalarOp::Floor) return Quotient{floor_div(a->numerator, a->denominator), 1};
  if (op == ScalarOp::Ceil) return Quotient{ceil_div(a->numerator, a->denominator), 1};
  if (!a->exact() || !b->exact() || a->denominator * b->denominator > kExactInFloat)
    return std::nullopt;
  const int64_t common = std::max(a->denominator, b->denominator);
  const Size left = a->numerator * (common / a->denominator);
  const Size right = b->numerator * (common / b->denominator);
  switch (op) {
    case ScalarOp::Neg: return Quotient{-left, common};
    case ScalarOp::Add: return Quotient{left + right, common};
    case ScalarOp::Sub: return Quotient{left - right, common};
    case ScalarOp::Min: return Quotient{min(left, right), common};
    case ScalarOp::Max: return Quotient{max(left, right), common};
    case ScalarOp::Mul:
      return Quotient{a->numerator * b->numerator, a->denominator * b->denominator};
    case ScalarOp::Div:
      if (!right.is_constant() || right.constant() <= 0) return std::nullopt;
      return Quotient{left, right.constant()};
    default: return std::nullopt;
  }
}

Element with_quotient(Element element, const std::optional<Quotient>& quotient, DType type,
                      const Settle& settle) {
  if (!quotient || is_half(type)) return element;
  if (settle(at_least(quotient->numerator, -kExactInFloat), true).value_or(false) &&
      settle(at_least(kExactInFloat, quotient->numerator), true).value_or(false)) {
    element.numerator = quotient->numerator;
    element.denominator = quotient->denominator;
  }
  return element;
}

/// A size that came through inexact float arithmetic. If it can be assumed to be of an ordinary
/// magnitude, it becomes one short function of its symbols, whose bounds settle later questions.
Element as_ordinary_size(const Element& general, const Settle& settle) {
  const Size& value = general.value;
  if (!settle(at_least(value, 1), std::nullopt).value_or(false) ||
      !settle(at_least(kExactInFloat, value), std::nullopt).value_or(false))
    return general;
  const std::vector<int> ids = value.symbol_ids();
  Dims symbols(ids.size());
  value.substitute([&](const Atom& atom) -> std::optional<Size> {
    const auto place = std::ranges::find(ids, atom.id);
    if (atom.kind == Atom::Kind::Symbol)
      symbols[place - ids.begin()] = Size::symbol(atom.id, atom.name, atom.bounds);
    return std::nullopt;
  });
  const auto function = [value, ids](std::span<const int64_t> values) {
    Bindings bindings(ids.back() + 1);
    for (size_t i = 0; i < ids.size(); ++i) bindings[ids[i]] = values[i];
    return std::clamp<int64_t>(value.evaluate(bindings), 1, kExactInFloat);
  };
  const std::string name = fmt::format("scaled_{:x}", value.hash());
  return {Size::opaque(name, std::move(symbols), function, {1, kExactInFloat})};
}

Element converted(const Element& operand, DType from, DType to, const Settle& settle) {
  if (from == to) return operand;
  const Element general = evaluated(ir::Cast{to}, {operand}, {from}, to);
  const auto quotient = is_float(from) ? quotient_of(operand) : Quotient{operand.value, 1};
  if (!quotient) return is_integer(to) ? as_ordinary_size(general, settle) : general;
  if (to == DType::Bool) return from_condition({Condition::Kind::NonZero, quotient->numerator});
  if (is_float(to))
    return with_quotient(general, quotient->exact() ? quotient : std::nullopt, to, settle);
  const bool rounds_down =
      quotient->denominator == 1 || settle(at_least(quotient->numerator, 0), true).value_or(false);
  const Size whole = floor_div(quotient->numerator, quotient->denominator);
  return rounds_down && fits(whole, to, settle) ? Element{whole} : general;
}

std::optional<Element> simplified(ScalarOp op, const Elements& operands, DType type,
                                  const Settle& settle) {
  if (op == ScalarOp::Select) return selected(operands, type, settle);
  if (is_float(type) || type == DType::U64) return std::nullopt;
  if (ir::info(op).gives_bool) return compared(op, operands.front().value, operands.back().value);
  if (type == DType::Bool) return logical_result(op, operands);
  const auto value = integer_result(op, operands, settle);
  return value && fits(*value, type, settle) ? std::optional(Element{*value}) : std::nullopt;
}

}  // namespace

Elements to_elements(const Tensor& tensor) {
  const bool real = is_float(tensor.dtype());
  const Tensor wide = tensor.to(real ? DType::F64 : DType::I64);
  Elements elements;
  for (int64_t i = 0; i < wide.count(); ++i) {
    elements.push_back(
        {real ? std::bit_cast<int64_t>(wide.values<double>()[i]) : wide.values<int64_t>()[i]});
  }
  return elements;
}

Tensor to_tensor(const Elements& elements, DType dtype, Shape shape) {
  std::vector<int64_t> words;
  for (const Element& element : elements) words.push_back(element.value.constant());
  const DType wide = is_float(dtype) ? DType::F64 : DType::I64;
  return Tensor::copy_of(wide, std::move(shape), std::as_bytes(std::span(words))).to(dtype);
}

Size indicator(const Condition& condition) {
  if (const auto truth = condition.decided()) return int64_t{*truth};
  const Size& value = condition.expression;
  if (condition.kind == Condition::Kind::NonNegative) return min(max(value + 1, 0), 1);
  const Size differs = min(max(max(value, -value), 0), 1);
  return condition.kind == Condition::Kind::NonZero ? differs : 1 - differs;
}

Element compute(const ir::Op& op, const Elements& operands, const std::vector<DType>& from,
                DType to, const Settle& settle) {
  if (std::ranges::all_of(operands, &Element::constant)) return evaluated(op, operands, from, to);
  const auto* elementwise = std::get_if<ir::Elementwise>(&op);
  if (elementwise == nullptr) return converted(operands.front(), from.front(), to, settle);
  if (auto plain = simplified(elementwise->op, operands, from.back(), settle)) return *plain;
  Element general = evaluated(op, operands, from, to);
  if (!is_float(to) || elementwise->op == ScalarOp::Select) return general;
  return with_quotient(general, float_result(elementwise->op, operands), to, settle);
}

}  // namespace plumb::import
