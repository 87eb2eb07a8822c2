#include "runtime/inputs/signature.h"

#include <algorithm>
#include <cstring>

#include "core/fail.h"
#include "core/text.h"

namespace plumb::runtime {
namespace {

std::string describe(const std::vector<model::Dim>& dims) {
  std::vector<std::string> parts;
  parts.reserve(dims.size());
  for (const model::Dim& dim : dims) {
    parts.push_back(dim.value >= 0 ? std::to_string(dim.value) : dim.name.empty() ? "?" : dim.name);
  }
  return parts.empty() ? "a scalar" : "[" + join(parts, ", ") + "]";
}

bool fits(const std::vector<model::Dim>& dims, const Shape& shape) {
  return std::ranges::equal(dims, shape, [](const model::Dim& dim, int64_t extent) {
    return dim.value < 0 || dim.value == extent;
  });
}

std::string_view likely_cause(const std::vector<model::Dim>& dims, Shape shape) {
  const bool lacks_batch = shape.size() + 1 == dims.size();
  if (lacks_batch) shape.insert(shape.begin(), 1);
  if (lacks_batch && fits(dims, shape)) return "; does it lack the batch dimension?";
  if (shape.size() < 4) return "";
  Shape moved = shape;
  std::rotate(moved.begin() + 1, moved.end() - 1, moved.end());
  if (fits(dims, moved)) return "; is it channels-last?";
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return fits(dims, shape) ? "; is it channels-first?" : "";
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (a.count() == 0 || std::memcmp(a.data(), b.data(), a.byte_count()) == 0);
}

const Atom* as_symbol(const Size& size) {
  const Atom* atom = size.as_atom();
  return atom && atom->kind == Atom::Kind::Symbol ? atom : nullptr;
}

/// Calls `visit` on each size of the signature with its actual value, until that gives false.
template <class Visit>
bool all_sizes(const import::Signature& signature, std::span<const Shape* const> shapes,
               std::span<const Tensor> elements, const Visit& visit) {
  for (size_t k = 0; k < signature.inputs.size(); ++k) {
    const auto& input = signature.inputs[k];
    if (shapes[k] && !std::ranges::equal(input.type.dims, *shapes[k], visit)) return false;
    if (k < elements.size() && elements[k].defined() &&
        !std::ranges::equal(input.elements, elements[k].values<int64_t>(), visit)) {
      return false;
    }
  }
  return true;
}

const Shape* find_limit(const Shapes& limits, const std::string& input) {
  const auto found = limits.find(input);
  return found == limits.end() ? nullptr : &found->second;
}

}  // namespace

AllowedShapes::AllowedShapes(const model::ValueInfo& declared, const BuildOptions& profile)
    : declared_(&declared),
      smallest_(find_limit(profile.min_shapes, declared.name)),
      largest_(find_limit(profile.max_shapes, declared.name)) {}

void AllowedShapes::check(const Shape& shape) const {
  const model::ValueInfo& declared = *declared_;
  element_count(shape);
  if (declared.shape && !fits(*declared.shape, shape)) {
    fail<InputError>("input '{}' is {} but the model takes {}{}", declared.name, to_string(shape),
                     describe(*declared.shape), likely_cause(*declared.shape, shape));
  }
  const auto check_limit = [&](const Shape* limit, const auto& within, std::string_view word,
                               std::string_view flag) {
    if (!limit || std::ranges::equal(shape, *limit, within)) return;
    fail<InputError>(
        "input '{}' is {}, outside the engine's profile, whose {} shape is {}; build with other {}",
        declared.name, to_string(shape), word, to_string(*limit), flag);
  };
  check_limit(smallest_, std::greater_equal(), "smallest", "--min-shapes");
  check_limit(largest_, std::less_equal(), "largest", "--max-shapes");
}

Tensor convert_input(const model::ValueInfo& declared, const Tensor& tensor) {
  if (!tensor.defined()) fail<InputError>("input '{}' is an undefined tensor", declared.name);
  const DType from = tensor.dtype();
  const DType to = declared.dtype.value_or(from);
  if (from == to) return tensor;
  if (is_float(from) != is_float(to) || to == DType::Bool) {
    fail<InputError>("input '{}' is {} but the model takes {}; convert it", declared.name,
                     to_string(from), to_string(to));
  }
  Tensor converted = tensor.to(to);
  if (!is_float(to) && !(same_bits(converted.to(from), tensor) &&
                         same_bits(converted.to(DType::F64), tensor.to(DType::F64)))) {
    fail<InputError>("input '{}' is {}, with values that do not fit the {} that the model takes",
                     declared.name, to_string(from), to_string(to));
  }
  return converted;
}

size_t position_of(const std::vector<model::ValueInfo>& declared, const std::string& name,
                   std::string_view what) {
  const auto found = std::ranges::find(declared, name, &model::ValueInfo::name);
  if (found != declared.end()) return found - declared.begin();
  std::vector<std::string> names;
  names.reserve(declared.size());
  for (const model::ValueInfo& info : declared) names.push_back(info.name);
  fail<InputError>("the model has no {} '{}'; its {}s are: {}{}", what, name, what,
                   names.empty() ? "none" : join(names, ", "), suggestion(name, names));
}

const model::ValueInfo& declared_input(const model::Graph& graph, const std::string& name) {
  for (const auto* inputs : {&graph.inputs, &graph.optional_inputs}) {
    const auto found = std::ranges::find(*inputs, name, &model::ValueInfo::name);
    if (found != inputs->end()) return *found;
  }
  if (graph.initializers.contains(name)) {
    fail<InputError>(
        "'{}' is a constant of the model; to be given, it must also be listed among the graph's "
        "inputs, in a file of IR version 4 or later",
        name);
  }
  return graph.inputs[position_of(graph.inputs, name, "input")];
}

bool bind_inputs(const import::Signature& signature, const import::Example& example,
                 Bindings& sizes) {
  if (signature.overturned != example.overturned) return false;
  // Each choice of optional inputs has a program of its own.
  const auto is_given = [&](const auto& input) { return example.shapes.contains(input.name); };
  if (signature.inputs.size() != example.shapes.size() ||
      !std::ranges::all_of(signature.inputs, is_given)) {
    return false;
  }
  std::vector<Tensor> elements;
  if (example.values && reads_values(signature)) {
    for (const auto& input : signature.inputs) {
      if (input.fixed.defined() && !same_bits(example.values(input.name), input.fixed))
        return false;
      elements.push_back(input.elements.empty() ? Tensor()
                                                : example.values(input.name).to(DType::I64));
    }
  }
  std::vector<const Shape*> shapes;
  shapes.reserve(signature.inputs.size());
  for (const auto& input : signature.inputs) shapes.push_back(&example.shapes.at(input.name));
  return bind_shapes(signature, shapes, elements, sizes);
}

bool bind_shapes(const import::Signature& signature, std::span<const Shape* const> shapes,
                 std::span<const Tensor> elements, Bindings& sizes) {
  sizes = signature.typical;
  sizes.resize(signature.symbol_count);
  const auto assign = [&](const Size& size, int64_t actual) {
    const Atom* symbol = as_symbol(size);
    if (symbol) sizes[symbol->id] = actual;
    return !symbol || (symbol->bounds.lo <= actual && actual <= symbol->bounds.hi);
  };
  const auto agrees = [&](const Size& size, int64_t actual) {
    const Atom* symbol = as_symbol(size);
    return (symbol ? sizes[symbol->id] : size.evaluate(sizes)) == actual;
  };
  return all_sizes(signature, shapes, elements, assign) &&
         all_sizes(signature, shapes, elements, agrees) &&
         std::ranges::all_of(signature.guards,
                             [&](const auto& guard) { return guard.condition.holds(sizes); });
}

bool accepts_sizes(const import::Signature& signature, const Bindings& sizes) {
  const auto is_within = [&](const Atom* symbol) {
    return symbol->bounds.lo <= sizes[symbol->id] && sizes[symbol->id] <= symbol->bounds.hi;
  };
  return std::ranges::all_of(shape_symbols(signature), is_within) &&
         std::ranges::all_of(signature.guards,
                             [&](const auto& guard) { return guard.condition.holds(sizes); });
}

bool reads_values(const import::Signature& signature) {
  return std::ranges::any_of(signature.inputs, [](const import::Signature::Input& input) {
    return input.fixed.defined() || !input.elements.empty();
  });
}

std::vector<const Atom*> shape_symbols(const import::Signature& signature) {
  std::vector<const Atom*> symbols;
  for (const auto& input : signature.inputs) {
    for (const Size& dim : input.type.dims) {
      const Atom* symbol = as_symbol(dim);
      if (symbol && std::ranges::find(symbols, symbol->id, &Atom::id) == symbols.end()) {
        symbols.push_back(symbol);
      }
    }
  }
  return symbols;
}

Shapes input_shapes(const import::Signature& signature, const Bindings& sizes) {
  Shapes shapes;
  for (const auto& input : signature.inputs) shapes[input.name] = evaluate(input.type.dims, sizes);
  return shapes;
}

}  // namespace plumb::runtime
