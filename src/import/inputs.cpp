#include "import/inputs.h"

#include <algorithm>
#include <cctype>

#include "core/text.h"

namespace plumb::import {
namespace {

const Shape* find_shape(const Shapes& shapes, const std::string& name) {
  const auto found = shapes.find(name);
  return found == shapes.end() ? nullptr : &found->second;
}

std::string describe(const std::vector<model::Dim>& shape) {
  std::vector<std::string> parts;
  for (const model::Dim& dim : shape)
    parts.push_back(dim.value >= 0 ? std::to_string(dim.value) : dim.name.empty() ? "?" : dim.name);
  return "[" + printable(join(parts, ", ")) + "]";
}

bool matches(const Shape& shape, const std::vector<model::Dim>& declared) {
  return std::ranges::equal(shape, declared, [](int64_t size, const model::Dim& dim) {
    return size >= 0 && size <= kMaxExtent && (dim.value < 0 || dim.value == size);
  });
}

std::vector<std::pair<std::string_view, const Shapes*>> profile_of(const Request& request) {
  return {{"min", &request.min_shapes}, {"opt", &request.opt_shapes}, {"max", &request.max_shapes}};
}

void check_profile_names(const model::Graph& graph, const Request& request) {
  std::vector<std::string> names;
  for (const model::ValueInfo& input : graph.inputs) names.push_back(input.name);
  for (const auto& [kind, shapes] : profile_of(request)) {
    for (const auto& [name, shape] : *shapes) {
      if (std::ranges::count(names, name) == 0)
        fail<UsageError>("the {} shapes name '{}', but the model's inputs are {}{}", kind, name,
                         printable(join(names, ", ")), suggestion(name, names));
    }
  }
}

/// The declared shape; where the rank is not declared, that of the example or the profile.
std::vector<model::Dim> declared_shape(const model::ValueInfo& info, const Request& request) {
  if (info.shape) return *info.shape;
  for (const auto& [kind, shapes] : profile_of(request))
    if (const Shape* shape = find_shape(*shapes, info.name))
      return std::vector<model::Dim>(shape->size());
  if (request.example == nullptr)
    fail<NeedsExample>("the model does not declare the rank of input '{}'", info.name);
  return std::vector<model::Dim>(request.example->shapes.at(info.name).size());
}

void check_shapes(const std::string& name, const std::vector<model::Dim>& declared,
                  const Request& request) {
  std::pair<std::string_view, const Shape*> last{"", nullptr};
  for (const auto& [kind, shapes] : profile_of(request)) {
    const Shape* shape = find_shape(*shapes, name);
    if (shape == nullptr) continue;
    if (!matches(*shape, declared))
      fail<UsageError>("the {} shape of input '{}' is {}, but the model takes {}", kind, name,
                       to_string(*shape), describe(declared));
    if (last.second != nullptr && !std::ranges::equal(*last.second, *shape, std::less_equal()))
      fail<UsageError>("the {} shape of input '{}' is {}, which exceeds its {} shape {}",
                       last.first, name, to_string(*last.second), kind, to_string(*shape));
    last = {kind, shape};
  }
  if (request.example == nullptr) return;
  const Shape& actual = request.example->shapes.at(name);
  if (!matches(actual, declared))
    fail<InputError>("input '{}' is {} but the model takes {}", name, to_string(actual),
                     describe(declared));
  const auto check_limit = [&](const Shapes& limits, std::string_view kind, auto within) {
    const Shape* limit = find_shape(limits, name);
    if (limit != nullptr && !std::ranges::equal(actual, *limit, within))
      fail<InputError>(
          "input '{}' is {}, which is outside the profile, whose {} shape is {}; build the engine "
          "with a wider profile",
          name, to_string(actual), kind, to_string(*limit));
  };
  check_limit(request.min_shapes, "min", std::greater_equal());
  check_limit(request.max_shapes, "max", std::less_equal());
}

/// A size that a user of such an input is likely to give.
int64_t preferred_size(const std::vector<model::Dim>& shape, size_t axis) {
  const size_t rank = shape.size();
  if (axis == 0) return rank == 1 ? 16 : 1;
  if (rank >= 4 && axis == 1 && shape[rank - 1].value < 0) return 3;
  if (rank >= 5) return 32;
  const auto is_dynamic = [](const model::Dim& dim) { return dim.value < 0; };
  if (rank == 3 && shape[0].value >= 0 && is_dynamic(shape[1]) && is_dynamic(shape[2])) return 224;
  return rank == 4 && std::count_if(shape.begin() + 1, shape.end(), is_dynamic) > 1 ? 224 : 128;
}

bool is_identifier(const std::string& name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && std::ranges::all_of(name, is_word);
}

}  // namespace

Inputs::Inputs(const model::Graph& graph, const Request& request, Symbols& symbols)
    : request_(request), symbols_(symbols) {
  check_profile_names(graph, request);
  for (const model::ValueInfo& info : graph.inputs) add_input(info);
  for (const model::ValueInfo& info : graph.optional_inputs) {
    if (request.example != nullptr && request.example->shapes.contains(info.name)) add_input(info);
  }
}

void Inputs::add_input(const model::ValueInfo& info) {
  if (!info.dtype) fail<ModelError>("input '{}' has no element type", printable(info.name));
  if (request_.example != nullptr && !request_.example->shapes.contains(info.name))
    fail<InputError>("input '{}' is missing", printable(info.name));
  const std::vector<model::Dim> shape = declared_shape(info, request_);
  check_shapes(info.name, shape, request_);
  Entry entry{info.name, *info.dtype};
  for (size_t axis = 0; axis < shape.size(); ++axis)
    entry.dims.push_back(dimension(info, shape, axis));
  entries_.push_back(std::move(entry));
}

// Dimensions of one name share a symbol, unless the example or the profile tells them apart.
Inputs::Slot Inputs::dimension(const model::ValueInfo& info, const std::vector<model::Dim>& shape,
                               size_t axis) {
  const model::Dim& dim = shape[axis];
  if (dim.value >= 0) return {.value = dim.value};
  const auto given = [&](const Shapes& shapes) {
    const Shape* found = find_shape(shapes, info.name);
    return found != nullptr ? std::optional((*found)[axis]) : std::nullopt;
  };
  const bool named = is_identifier(dim.name);
  Symbols::Variable variable{
      named ? dim.name : fmt::format("{}.{}", printable(info.name), axis),
      {given(request_.min_shapes).value_or(0), given(request_.max_shapes).value_or(kMaxExtent)},
      given(request_.example != nullptr ? request_.example->shapes : request_.opt_shapes),
      preferred_size(shape, axis)};
  for (size_t id = 0; id < variables_.size(); ++id) {
    const Symbols::Variable& other = variables_[id];
    if (other.name != variable.name) continue;
    const bool unbounded = variable.bounds == Bounds{0, kMaxExtent} && request_.example == nullptr;
    if ((unbounded || other.bounds == variable.bounds) &&
        (!variable.example || other.example == variable.example))
      return {.symbol = static_cast<int>(id)};
    variable.name = fmt::format("{}.{}", printable(info.name), axis);
  }
  variables_.push_back(variable);
  return {.symbol = symbols_.add(std::move(variable))};
}

Tensor Inputs::example_values(const Entry& entry) const {
  if (request_.example == nullptr)
    fail<NeedsExample>("the values of input '{}' decide what the model does", entry.name);
  return request_.example->values(entry.name).clone();
}

void Inputs::add_elements(Entry& entry) {
  const Tensor given =
      request_.example != nullptr ? example_values(entry).to(DType::I64) : Tensor();
  const int64_t count = product(resolve(entry.dims, &Symbols::size)).constant();
  for (int64_t i = 0; i < count; ++i) {
    const auto value = given.defined() ? std::optional(given.values<int64_t>()[i]) : std::nullopt;
    if (value && (*value < -kMaxExtent || *value > kMaxExtent)) {
      entry.elements.push_back({.value = *value});
    } else {
      const std::string name = fmt::format("{}[{}]", printable(entry.name), i);
      const auto bounds =
          entry.dtype == DType::Bool ? Bounds{0, 1} : Bounds{-kMaxExtent, kMaxExtent};
      entry.elements.push_back({.symbol = symbols_.add({name, bounds, value})});
    }
  }
  if (!given.defined()) symbols_.note_risky_guess();
}

void Inputs::expose(const NeedsValues& needs) {
  for (const int position : needs.inputs) {
    Entry& entry = entries_[position];
    ensure(!entry.fixed.defined() && entry.elements.empty(), "an input is exposed only once");
    if (needs.as_constants) {
      entry.fixed = example_values(entry);
    } else {
      add_elements(entry);
    }
  }
}

Dims Inputs::resolve(const std::vector<Slot>& slots, Size (Symbols::*form)(int) const) const {
  Dims sizes;
  for (const Slot& slot : slots)
    sizes.push_back(slot.symbol < 0 ? Size(slot.value) : (symbols_.*form)(slot.symbol));
  return sizes;
}

NamedOperands Inputs::declare(Emitter& emitter) const {
  NamedOperands operands;
  for (const Entry& entry : entries_) {
    const Expr parameter = emitter.parameter({entry.dtype, resolve(entry.dims, &Symbols::size)});
    if (!entry.elements.empty())
      emitter.knowledge().define(parameter.value(), resolve(entry.elements, &Symbols::size));
    operands.emplace_back(entry.name,
                          entry.fixed.defined() ? emitter.weight(entry.fixed) : parameter);
  }
  return operands;
}

std::vector<Signature::Input> Inputs::signature() const {
  std::vector<Signature::Input> inputs;
  for (const Entry& entry : entries_) {
    inputs.push_back({entry.name,
                      {entry.dtype, resolve(entry.dims, &Symbols::declared)},
                      resolve(entry.elements, &Symbols::declared),
                      entry.fixed});
  }
  return inputs;
}

}  // namespace plumb::import
