// Which shapes an engine takes: for samples, and for sweeps over a profile.

#include "runtime/inputs/valid_inputs.h"

#include <algorithm>
#include <utility>

#include "runtime/engine/engine_state.h"
#include "runtime/inputs/signature.h"
#include "runtime/tools/observe.h"

namespace plumb {
namespace {

using runtime::InputRole;
using runtime::Role;

Shape declared_shape(const TensorInfo& info, const BuildOptions& options) {
  for (const Shapes* profile : {&options.opt_shapes, &options.min_shapes, &options.max_shapes}) {
    if (profile->contains(info.name)) return profile->at(info.name);
  }
  Shape shape = info.shape;
  std::ranges::replace(shape, -1, 1);
  return shape;
}

/// An axis of one of the model's inputs.
struct InputAxis {
  size_t input;
  size_t axis;
};

/// Where a decoder's inputs give the number of cached tokens, of new ones, and of both.
struct DecoderAxes {
  InputAxis cache, tokens, mask;
};

std::optional<DecoderAxes> find_decoder_axes(const std::vector<TensorInfo>& inputs,
                                             const std::vector<InputRole>& roles) {
  std::optional<InputAxis> cache, tokens, mask;
  for (size_t k = inputs.size(); k-- > 0;) {
    const Shape& shape = inputs[k].shape;
    const bool is_mask = roles[k].role == Role::Mask || roles[k].role == Role::AdditiveMask;
    if (shape.size() < 2 || inputs[k].name.find("encoder") != std::string::npos) continue;
    if (roles[k].cache_axis >= 0) {
      cache = {k, static_cast<size_t>(roles[k].cache_axis)};
    } else if (is_mask && shape.back() < 0) {
      mask = {k, shape.size() - 1};
    } else if (!is_mask && shape.size() <= 3) {
      tokens = {k, 1};
    }
  }
  if (!cache || !tokens || !mask) return std::nullopt;
  return DecoderAxes{*cache, *tokens, *mask};
}

const Atom* symbol_at(const import::Signature& signature, InputAxis where) {
  const Atom* atom = signature.inputs[where.input].type.dims[where.axis].as_atom();
  return atom && atom->kind == Atom::Kind::Symbol ? atom : nullptr;
}

/// The axes of a decoder whose mask has a length that the signature leaves free. Such a model
/// slices or indexes its mask, so it takes any length, but only that of the cache and the new
/// tokens together means anything.
std::optional<DecoderAxes> axes_of_free_mask(const Engine& engine,
                                             const import::Signature& signature) {
  if (engine.inputs().size() < 3) return std::nullopt;
  const auto axes =
      find_decoder_axes(engine.inputs(), runtime::find_input_roles(*engine.model().source()));
  const Atom* length = axes ? symbol_at(signature, axes->mask) : nullptr;
  if (!length) return std::nullopt;
  int64_t uses = 0;
  for (const auto& input : signature.inputs) {
    uses += std::ranges::count_if(input.type.dims, [&](const Size& dim) {
      return std::ranges::count(dim.symbol_ids(), length->id) > 0;
    });
  }
  return uses == 1 ? axes : std::nullopt;
}

/// The importer may have emptied a cache to fit the mask, and an empty cache shows little.
enum class CacheLength : uint8_t { AsBound, NotEmpty };

/// The shapes at these sizes, with a free mask as long as the cache and the new tokens. Where the
/// mask is given and the cache is not, the cache follows the mask.
Shapes agreeing_shapes(const Engine& engine, const import::Signature& signature, Bindings sizes,
                       const Shapes& given, CacheLength length) {
  Shapes shapes = runtime::input_shapes(signature, sizes);
  const auto axes = axes_of_free_mask(engine, signature);
  if (!axes) return shapes;
  const auto name = [&](InputAxis where) { return signature.inputs[where.input].name; };
  const auto extent = [&](InputAxis where) { return shapes.at(name(where))[where.axis]; };
  const int64_t tokens = extent(axes->tokens);
  int64_t cached = extent(axes->cache);
  const Atom* cache = symbol_at(signature, axes->cache);
  if (cache && !given.contains(name(axes->cache))) {
    if (cached == 0 && length == CacheLength::NotEmpty) cached = tokens;
    if (given.contains(name(axes->mask)))
      cached = std::max<int64_t>(extent(axes->mask) - tokens, 0);
    sizes[cache->id] = cached;
  }
  if (!given.contains(name(axes->mask)))
    sizes[symbol_at(signature, axes->mask)->id] = cached + tokens;
  const import::Example agreeing{.shapes = runtime::input_shapes(signature, sizes)};
  return runtime::bind_inputs(signature, agreeing, sizes) ? agreeing.shapes : shapes;
}

/// Which of the dynamic axes that are no batch are long in a guess. The others have one element.
enum class LongAxes : uint8_t { All, Last, AllButLast, AllButCaches };

int64_t guess_extent(const TensorInfo& input, const InputRole& role, size_t axis, int64_t extent,
                     LongAxes long_axes) {
  const bool is_last = axis + 1 == input.shape.size();
  if (input.dim_names[axis].find("batch") != std::string::npos) return 1;
  if (axis == 0 && (!is_last || role.role == Role::Length)) return 1;
  // A recurrent state is layers × batch × width.
  if (axis == 1 && input.shape.size() == 3 && input.shape[0] > 1 && input.shape[2] > 1) return 1;
  if (long_axes == LongAxes::AllButCaches && std::cmp_equal(axis, role.cache_axis)) return 0;
  return long_axes == (is_last ? LongAxes::AllButLast : LongAxes::Last) ? 1 : extent;
}

/// From the declarations alone. Axes of one name get one extent.
Shapes guess_shapes(const std::vector<TensorInfo>& inputs, const std::vector<InputRole>& roles,
                    const Shapes& given, int64_t extent, LongAxes long_axes) {
  std::map<std::string, int64_t> named;
  for (const TensorInfo& input : inputs) {
    for (size_t axis = 0; axis < input.dim_names.size() && given.contains(input.name); ++axis)
      named.emplace(input.dim_names[axis], given.at(input.name)[axis]);
  }
  Shapes shapes = given;
  for (size_t k = 0; k < inputs.size(); ++k) {
    Shape& shape = shapes.try_emplace(inputs[k].name, inputs[k].shape).first->second;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] >= 0) continue;
      const int64_t guess = guess_extent(inputs[k], roles[k], axis, extent, long_axes);
      const std::string& name = inputs[k].dim_names[axis];
      shape[axis] = name.empty() ? guess : named.emplace(name, guess).first->second;
    }
  }
  if (const auto axes = find_decoder_axes(inputs, roles);
      axes && !given.contains(inputs[axes->mask.input].name)) {
    const auto at = [&](InputAxis where) -> int64_t& {
      return shapes.at(inputs[where.input].name)[where.axis];
    };
    at(axes->mask) = at(axes->cache) + at(axes->tokens);
  }
  return shapes;
}

bool is_small_and_in_profile(const Engine& engine, const Shapes& shapes) {
  constexpr int64_t kMostElements = int64_t{1} << 22;
  try {
    return std::ranges::all_of(engine.state()->graph().inputs, [&](const model::ValueInfo& input) {
      runtime::check_shape(input, engine.options(), shapes.at(input.name));
      return element_count(shapes.at(input.name)) <= kMostElements;
    });
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

Shapes Engine::complete_shapes(const Shapes& given) const {
  for (const auto& [name, shape] : given) {
    runtime::check_shape(runtime::declared_input(state_->graph(), name), options(), shape);
  }
  Shapes shapes = given;
  if (const import::Signature* signature = state_->signature()) {
    shapes.merge(agreeing_shapes(*this, *signature, runtime::sizes_near(*signature, given),
                                 given.empty() ? options().opt_shapes : given,
                                 CacheLength::NotEmpty));
  }
  for (const TensorInfo& info : inputs())
    shapes.try_emplace(info.name, declared_shape(info, options()));
  return shapes;
}

namespace runtime {

Bindings sizes_near(const import::Signature& signature, const Shapes& given) {
  Bindings sizes = signature.typical;
  sizes.resize(signature.symbol_count);
  for (const auto& input : signature.inputs) {
    const auto shape = given.find(input.name);
    if (shape == given.end() || shape->second.size() != input.type.dims.size()) continue;
    for (size_t k = 0; k < shape->second.size(); ++k) {
      const Atom* atom = input.type.dims[k].as_atom();
      if (atom && atom->kind == Atom::Kind::Symbol) sizes[atom->id] = shape->second[k];
    }
  }
  return sizes;
}

std::vector<Shapes> candidate_shapes(const Engine& engine, const std::vector<InputRole>& roles,
                                     const Shapes& given) {
  // Tokens, then the windows and rates of audio, then the sides of images.
  constexpr int64_t kExtents[] = {16, 512, 64, 256, 1024, 16000, 224, 1};
  const Shapes usual = engine.complete_shapes(given);
  std::vector<Shapes> candidates;
  const auto add = [&](const Shapes& shapes) {
    if (std::ranges::count(candidates, shapes) == 0) candidates.push_back(shapes);
  };
  // With neither of these, the usual extents are all 1, which shows little.
  if (engine.state()->signature() || !engine.options().opt_shapes.empty()) add(usual);
  for (const int64_t extent : kExtents) {
    for (const LongAxes long_axes :
         {LongAxes::All, LongAxes::Last, LongAxes::AllButLast, LongAxes::AllButCaches}) {
      const Shapes guess = guess_shapes(engine.inputs(), roles, given, extent, long_axes);
      if (is_small_and_in_profile(engine, guess)) add(guess);
    }
  }
  add(usual);
  return candidates;
}

bool fits_compiled_plan(const Engine& engine, const Shapes& shapes) {
  import::Example example;
  try {
    example.shapes = engine.complete_shapes(shapes);
  } catch (const InputError&) {
    return false;
  }
  Bindings sizes;
  const import::Signature* signature = engine.state()->signature();
  return (signature && bind_inputs(*signature, example, sizes)) ||
         engine.state()->find_variant(example, sizes);
}

std::vector<FreeSize> free_sizes(const Engine& engine, const Shapes& typical) {
  std::vector<FreeSize> sizes;
  if (const import::Signature* signature = engine.state()->signature()) {
    const Bindings values = sizes_near(*signature, typical);
    const auto axes =
        find_decoder_axes(engine.inputs(), find_input_roles(*engine.model().source()));
    const Atom* cache = axes ? symbol_at(*signature, axes->cache) : nullptr;
    for (const Atom* symbol : shape_symbols(*signature)) {
      sizes.push_back({symbol->name, symbol->bounds.lo, values[symbol->id], symbol->bounds.hi,
                       cache && cache->id == symbol->id});
    }
  }
  return sizes;
}

Shapes shapes_at(const Engine& engine, const std::vector<int64_t>& sizes) {
  const import::Signature* signature = engine.state()->signature();
  if (!signature) return engine.complete_shapes();
  Bindings bindings = sizes_near(*signature, {});
  const std::vector<const Atom*> symbols = shape_symbols(*signature);
  for (size_t k = 0; k < symbols.size(); ++k) bindings[symbols[k]->id] = sizes.at(k);
  return agreeing_shapes(engine, *signature, bindings, {}, CacheLength::AsBound);
}

}  // namespace runtime
}  // namespace plumb
