#include "core/size.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/fail.h"
#include "core/polynomial.h"

namespace plumb {
namespace {

using namespace polynomial;
using Kind = Atom::Kind;
using Lookup = std::function<std::optional<Size>(const Atom&)>;

bool uses(const Atom& atom, int index_id) {
  if (atom.kind == Kind::Index) return atom.id == index_id;
  return std::ranges::any_of(atom.arguments, [&](const Size& a) { return a.uses_index(index_id); });
}

/// `seen` are the heavy atoms that have had their turn.
void collect_ids(const Size& size, Kind kind, std::vector<int>& ids, std::set<const Atom*>& seen) {
  for (const Term& term : size.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == kind) {
        const auto place = std::ranges::lower_bound(ids, atom->id);
        if (place == ids.end() || *place != atom->id) ids.insert(place, atom->id);
      } else if (atom->kind != Kind::Index && (!atom->is_heavy() || seen.insert(&*atom).second)) {
        for (const Size& argument : atom->arguments) collect_ids(argument, kind, ids, seen);
      }
    }
  }
}

std::vector<int> ids_of(const Size& size, Kind kind) {
  std::vector<int> ids;
  std::set<const Atom*> seen;
  collect_ids(size, kind, ids, seen);
  return ids;
}

/// compute(), which is remembered for a heavy atom.
template <class Result, class Compute>
Result once(std::map<const Atom*, Result>& known, const Atom& atom, const Compute& compute) {
  if (!atom.is_heavy()) return compute();
  const auto found = known.find(&atom);
  return found != known.end() ? found->second : known.emplace(&atom, compute()).first->second;
}

class Evaluation {
 public:
  Evaluation(const Bindings& symbols, std::span<const int64_t> indices)
      : symbols_(symbols), indices_(indices) {}

  int64_t of(const Size& size) {
    int64_t total = size.constant();
    for (const Term& term : size.terms()) {
      int64_t value = term.coefficient;
      for (const AtomPtr& atom : term.factors)
        value = checked_multiply(value, once(known_, *atom, [&] { return of(*atom); }));
      total = checked_add(total, value);
    }
    return total;
  }

  int64_t of(const Atom& atom) {
    const auto operand = [&](size_t i) { return of(atom.arguments[i]); };
    switch (atom.kind) {
      case Kind::Symbol:
        ensure(static_cast<size_t>(atom.id) < symbols_.size(), "a symbol has no value");
        return symbols_[atom.id];
      case Kind::Index:
        ensure(static_cast<size_t>(atom.id) < indices_.size(), "an index has no value");
        return indices_[atom.id];
      case Kind::FloorDiv: return floor_quotient(operand(0), operand(1));
      case Kind::Mod: return floor_remainder(operand(0), operand(1));
      case Kind::Min: return std::min(operand(0), operand(1));
      case Kind::Max: return std::max(operand(0), operand(1));
      case Kind::Opaque: break;
    }
    Shape values;
    for (const Size& argument : atom.arguments) values.push_back(of(argument));
    return atom.function(values);
  }

 private:
  const Bindings& symbols_;
  std::span<const int64_t> indices_;
  std::map<const Atom*, int64_t> known_;
};

class Substitution {
 public:
  /// With `indices_alone`, what holds no index is not looked into.
  explicit Substitution(const Lookup& lookup, bool indices_alone = false)
      : lookup_(lookup), indices_alone_(indices_alone) {}

  Size of(const Size& size) {
    if (size.is_constant() || (indices_alone_ && !size.has_index())) return size;
    std::vector<Term> kept;
    Dims changed;
    for (const Term& term : size.terms()) {
      Term same{term.coefficient, {}};
      Size replaced = 1;
      for (const AtomPtr& atom : term.factors) {
        if (const auto value = once(known_, *atom, [&] { return changed_to(*atom); })) {
          replaced *= *value;
        } else {
          same.factors.push_back(atom);
        }
      }
      if (same.factors.size() == term.factors.size()) {
        kept.push_back(std::move(same));
      } else {
        changed.push_back(replaced * from_terms({std::move(same)}));
      }
    }
    if (changed.empty()) return size;
    Size total = from_terms(std::move(kept), size.constant());
    for (const Size& part : changed) total += part;
    return total;
  }

 private:
  /// Nothing if the atom stays as it is.
  std::optional<Size> changed_to(const Atom& atom) {
    if (atom.kind == Kind::Symbol || atom.kind == Kind::Index) {
      if (auto value = lookup_(atom)) return value;
    }
    Dims operands;
    for (const Size& argument : atom.arguments) operands.push_back(of(argument));
    const auto identical = [](const Size& a, const Size& b) {
      return a.constant() == b.constant() && a.terms().data() == b.terms().data();
    };
    if (std::ranges::equal(operands, atom.arguments, identical)) return std::nullopt;
    switch (atom.kind) {
      case Kind::Index: return Size::index(atom.id, operands[0]);
      case Kind::FloorDiv: return floor_div(operands[0], operands[1]);
      case Kind::Mod: return mod(operands[0], operands[1]);
      case Kind::Min: return min(operands[0], operands[1]);
      case Kind::Max: return max(operands[0], operands[1]);
      default: return Size::opaque(atom.name, std::move(operands), atom.function, atom.bounds);
    }
  }

  const Lookup& lookup_;
  bool indices_alone_;
  std::map<const Atom*, std::optional<Size>> known_;
};

}  // namespace

Size Size::symbol(int id, std::string name, Bounds bounds) {
  return from_new_atom({.kind = Kind::Symbol, .id = id, .name = std::move(name), .bounds = bounds});
}

Size Size::index(int id, Size extent) {
  if (extent == 1) return 0;
  const int64_t most = extent.bounds().hi;
  const Bounds bounds{0, most == INT64_MAX ? most : std::max<int64_t>(most, 1) - 1};
  return from_new_atom(
      {.kind = Kind::Index, .id = id, .arguments = {std::move(extent)}, .bounds = bounds});
}

Size Size::opaque(std::string name, std::vector<Size> arguments, Function function, Bounds bounds) {
  if (const auto values = static_shape(arguments)) return function(*values);
  ensure(std::ranges::none_of(arguments, &Size::has_index), "an opaque size depends on an index");
  return from_new_atom({.kind = Kind::Opaque,
                        .name = std::move(name),
                        .arguments = std::move(arguments),
                        .function = std::move(function),
                        .bounds = bounds});
}

Size Size::from_atom(std::shared_ptr<const Atom> atom) {
  return from_terms({Term{1, {std::move(atom)}}});
}

const Atom* Size::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

bool Size::uses_index(int id) const {
  return has_index() && std::ranges::any_of(terms(), [&](const Term& term) {
           return std::ranges::any_of(term.factors, [&](const AtomPtr& a) { return uses(*a, id); });
         });
}

std::vector<int> Size::symbol_ids() const { return ids_of(*this, Kind::Symbol); }

std::vector<int> Size::index_ids() const {
  return has_index() ? ids_of(*this, Kind::Index) : std::vector<int>();
}

std::optional<Size> Size::stride_along(int index_id) const {
  std::vector<Term> stride;
  for (const Term& term : terms()) {
    bool found = false;
    for (size_t i = 0; i < term.factors.size(); ++i) {
      if (!uses(*term.factors[i], index_id)) continue;
      if (found || term.factors[i]->kind != Kind::Index) return std::nullopt;
      found = true;
      stride.push_back(without_factor(term, i));
    }
  }
  return from_terms(std::move(stride));
}

int64_t Size::known_divisor() const { return content(*this).coefficient; }

int64_t Size::evaluate(const Bindings& symbols, std::span<const int64_t> indices) const {
  return is_constant() ? constant_ : Evaluation(symbols, indices).of(*this);
}

Size Size::substitute(const Lookup& lookup) const { return Substitution(lookup).of(*this); }

Size Size::with_indices(std::span<const Size> values) const {
  const Lookup lookup = [&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind != Kind::Index || static_cast<size_t>(atom.id) >= values.size()) return {};
    return values[atom.id];
  };
  return Substitution(lookup, /*indices_alone=*/true).of(*this);
}

Size Size::with_symbols(const Bindings& symbols) const {
  if (!has_index()) return evaluate(symbols);
  return substitute([&](const Atom& atom) -> std::optional<Size> {
    if (atom.kind != Kind::Symbol) return {};
    return Evaluation(symbols, {}).of(atom);
  });
}

Size product(std::span<const Size> dims) {
  Size total = 1;
  for (const Size& extent : dims) total *= extent;
  return total;
}

Dims to_dims(const Shape& shape) { return {shape.begin(), shape.end()}; }

std::optional<Shape> static_shape(const Dims& dims) {
  if (!std::ranges::all_of(dims, &Size::is_constant)) return std::nullopt;
  return evaluate(dims, {});
}

Shape evaluate(const Dims& dims, const Bindings& symbols) {
  Shape shape;
  shape.reserve(dims.size());
  for (const Size& extent : dims) shape.push_back(extent.evaluate(symbols));
  return shape;
}

Dims row_major_strides(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t k = dims.size(); k-- > 1;) strides[k - 1] = strides[k] * dims[k];
  return strides;
}

Dims indices_over(const Dims& dims) {
  Dims indices;
  for (const Size& extent : dims) {
    indices.push_back(Size::index(static_cast<int>(indices.size()), extent));
  }
  return indices;
}

}  // namespace plumb
