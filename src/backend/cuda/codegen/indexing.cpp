#include "backend/cuda/codegen/indexing.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "core/text.h"

namespace plumb::backend::cuda::codegen {
namespace {

/// More than any vector needs.
constexpr int64_t kFullAlignment = 64;

int64_t alignment_of(int64_t value) { return std::gcd(value % kFullAlignment, kFullAlignment); }

/// Whether the lanes are the whole of an aligned run of consecutive values.
bool fills_run(const Pattern& pattern, const Lanes& lanes) {
  return pattern.contiguous() && pattern.alignment >= lanes.width;
}

Pattern pattern_of(const Atom& atom, const Lanes& lanes) {
  if (atom.kind == Atom::Kind::Symbol || atom.kind == Atom::Kind::Opaque) return {0};
  if (atom.kind == Atom::Kind::Index) {
    if (lanes.width == 1) return {0};
    if (atom.id == lanes.axis) return {1, lanes.width};
    return std::ranges::count(lanes.scattered, atom.id) ? Pattern{} : Pattern{0};
  }
  const Pattern a = pattern_of(atom.arguments[0], lanes);
  const Pattern b = pattern_of(atom.arguments[1], lanes);
  const bool divides = atom.kind == Atom::Kind::FloorDiv;
  const int64_t alignment = divides ? 1 : std::min(a.alignment, b.alignment);
  if (a.uniform() && b.uniform()) return {0, alignment};
  if (fills_run(a, lanes) && b.uniform() && b.alignment >= lanes.width &&
      atom.arguments[1].bounds().lo >= 0) {
    if (divides) return {0};
    if (atom.kind == Atom::Kind::Mod) return {1, alignment};
  }
  return {};
}

Pattern pattern_of(const Term& term, const Lanes& lanes) {
  Pattern result{0, alignment_of(term.coefficient)};
  for (const auto& factor : term.factors) {
    const Pattern part = pattern_of(*factor, lanes);
    result.alignment = alignment_of(result.alignment * part.alignment);
    if (part.uniform()) continue;
    if (!part.step || term.factors.size() > 1) return {};
    result.step = *part.step * term.coefficient;
  }
  return result;
}

std::string to_code(const Atom& atom, const IndexNames& names, Parameters& parameters) {
  if (atom.kind == Atom::Kind::Index) return names(atom.id);
  const Size& a = atom.arguments[0];
  const Size& b = atom.arguments[1];
  const bool plain = a.bounds().lo >= 0 && b.bounds().lo >= 0;
  const char* function = nullptr;
  switch (atom.kind) {
    case Atom::Kind::FloorDiv: function = plain ? "plain_div" : "floor_div"; break;
    case Atom::Kind::Mod: function = plain ? "plain_mod" : "floor_mod"; break;
    case Atom::Kind::Min: function = "least"; break;
    case Atom::Kind::Max: function = "greatest"; break;
    default: fail_internal("an atom without an index is a parameter");
  }
  const std::string first = to_code(a, names, parameters);
  return fmt::format("{}<idx>({}, {})", function, first, to_code(b, names, parameters));
}

}  // namespace

Pattern pattern_of(const Size& size, const Lanes& lanes) {
  Pattern result{0, alignment_of(size.constant())};
  for (const Term& term : size.terms()) {
    const Pattern part = pattern_of(term, lanes);
    if (!part.step) return {};
    *result.step += *part.step;
    result.alignment = std::min(result.alignment, part.alignment);
  }
  return result;
}

bool is_uniform(const Condition& condition, const Lanes& lanes) {
  const Size& size = condition.expression;
  if (pattern_of(size, lanes).uniform()) return true;
  return condition.kind == Condition::Kind::NonNegative &&
         (fills_run(pattern_of(size, lanes), lanes) ||
          fills_run(pattern_of(-size - 1, lanes), lanes));
}

FlatAxes::FlatAxes(const Dims& all, std::vector<int> chosen, int flat_id)
    : axes(std::move(chosen)), id(flat_id) {
  for (const int axis : axes) extents.push_back(all[axis]);
}

bool FlatAxes::contains(int axis) const { return std::ranges::count(axes, axis) != 0; }

std::optional<Size> FlatAxes::collapse(const Size& size) const {
  std::optional<Size> unit;
  Size rest = size;
  Size stride = 1;
  for (size_t k = axes.size(); k-- > 0;) {
    if (extents[k] == 1) continue;
    if (!unit) unit = size.stride_along(axes[k]);
    if (!unit) return std::nullopt;
    rest = rest - *unit * stride * Size::index(axes[k], extents[k]);
    stride *= extents[k];
  }
  Size result = rest + unit.value_or(0) * Size::index(id, stride);
  const auto remains = [&](int axis) {
    return rest.uses_index(axis) || (unit && unit->uses_index(axis));
  };
  if (std::ranges::any_of(axes, remains)) return std::nullopt;
  return result;
}

std::vector<int> first_axes(size_t count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::string to_code(const Size& size, const IndexNames& names, Parameters& parameters) {
  // Terms with the same indexed factors share one coefficient, which the host works out.
  std::vector<std::pair<std::string, Size>> products;
  Size rest = size.constant();
  for (const Term& term : size.terms()) {
    std::vector<std::string> indexed;
    Size coefficient = term.coefficient;
    for (const auto& factor : term.factors) {
      const Size value = Size::from_atom(factor);
      if (value.has_index()) {
        indexed.push_back(to_code(*factor, names, parameters));
      } else {
        coefficient *= value;
      }
    }
    const std::string text = join(indexed, " * ");
    const auto same = std::ranges::find(products, text, &std::pair<std::string, Size>::first);
    if (indexed.empty()) {
      rest += coefficient;
    } else if (same != products.end()) {
      same->second += coefficient;
    } else {
      products.emplace_back(text, coefficient);
    }
  }
  std::vector<std::string> parts;
  parts.reserve(products.size() + 1);
  for (const auto& [text, coefficient] : products) {
    parts.push_back(coefficient == 1 ? text : text + " * " + parameters.value(coefficient));
  }
  if (rest != 0 || parts.empty()) parts.push_back(parameters.value(rest));
  return join(parts, " + ");
}

}  // namespace plumb::backend::cuda::codegen
