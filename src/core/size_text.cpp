// How sizes and conditions are written in messages: "2*batch + 1", "(h + 1)//2", "i0%4 >= 1".

#include "core/fail.h"
#include "core/polynomial.h"
#include "core/size.h"
#include "core/text.h"

namespace plumb {
namespace {

using namespace polynomial;
using Kind = Atom::Kind;

bool is_infix(const Atom& atom) { return atom.kind == Kind::FloorDiv || atom.kind == Kind::Mod; }

std::string operand_text(const Size& size) {
  const Atom* atom = size.as_atom();
  const bool bare = atom != nullptr ? !is_infix(*atom) : size.is_constant() && size.constant() >= 0;
  return bare ? size.str() : "(" + size.str() + ")";
}

std::string list_text(const Dims& sizes) {
  std::vector<std::string> parts;
  for (const Size& size : sizes) parts.push_back(size.str());
  return join(parts, ", ");
}

std::string atom_text(const Atom& atom) {
  if (atom.is_heavy()) return fmt::format("size#{:x}", atom.hash);
  const Dims& operands = atom.arguments;
  switch (atom.kind) {
    case Kind::Symbol: return atom.name.empty() ? "s" + std::to_string(atom.id) : atom.name;
    case Kind::Index: return "i" + std::to_string(atom.id);
    case Kind::FloorDiv: return operand_text(operands[0]) + "//" + operand_text(operands[1]);
    case Kind::Mod: return operand_text(operands[0]) + "%" + operand_text(operands[1]);
    case Kind::Min: return "min(" + list_text(operands) + ")";
    case Kind::Max: return "max(" + list_text(operands) + ")";
    case Kind::Opaque: break;
  }
  return atom.name + "(" + list_text(operands) + ")";
}

void append_term(std::string& text, const Term& term) {
  const bool negative = term.coefficient < 0;
  const std::string magnitude = std::to_string(term.coefficient).substr(negative ? 1 : 0);
  std::vector<std::string> parts;
  if (magnitude != "1" || term.factors.empty()) parts.push_back(magnitude);
  const bool crowded = parts.size() + term.factors.size() > 1 || (negative && text.empty());
  for (const AtomPtr& atom : term.factors) {
    parts.push_back(crowded && is_infix(*atom) ? "(" + atom_text(*atom) + ")" : atom_text(*atom));
  }
  if (!text.empty()) {
    text += negative ? " - " : " + ";
  } else if (negative) {
    text += "-";
  }
  text += join(parts, "*");
}

}  // namespace

std::string Size::str() const {
  if (is_constant()) return std::to_string(constant_);
  std::string text;
  const bool constant_leads = constant_ > 0 && all_negative(*this);
  if (constant_leads) append_term(text, {constant_, {}});
  for (const bool positive : {true, false}) {
    for (const Term& term : terms()) {
      if ((term.coefficient > 0) == positive) append_term(text, term);
    }
  }
  if (constant_ != 0 && !constant_leads) append_term(text, {constant_, {}});
  return text;
}

std::string Condition::str() const {
  const bool flipped = !expression.is_constant() && all_negative(expression);
  const Size difference = flipped ? -expression : expression;
  std::vector<Term> positive;
  for (const Term& term : difference.terms()) {
    if (term.coefficient > 0) positive.push_back(term);
  }
  const Size left = from_terms(std::move(positive));
  const char* relation = kind == Kind::Zero      ? " == "
                         : kind == Kind::NonZero ? " != "
                         : flipped               ? " <= "
                                                 : " >= ";
  return left.str() + relation + subtract(left, difference).str();
}

std::string to_string(const Dims& dims) { return "[" + list_text(dims) + "]"; }

}  // namespace plumb
