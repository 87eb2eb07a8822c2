// Which shapes and values an engine takes: for samples, and for sweeps over a profile.

#include <algorithm>

#include "core/align.h"
#include "runtime/engine/engine_state.h"
#include "runtime/inputs/samples.h"
#include "runtime/inputs/signature.h"
#include "runtime/tools/observe.h"

namespace plumb {
namespace {

/// The typical sizes, but for the symbols that the given shapes bind.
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

Shape declared_shape(const TensorInfo& info, const BuildOptions& options) {
  for (const Shapes* profile : {&options.opt_shapes, &options.min_shapes, &options.max_shapes}) {
    if (profile->contains(info.name)) return profile->at(info.name);
  }
  Shape shape = info.shape;
  std::ranges::replace(shape, -1, 1);
  return shape;
}

}  // namespace

Shapes Engine::complete_shapes(const Shapes& given) const {
  for (const auto& [name, shape] : given) {
    runtime::check_shape(runtime::declared_input(state_->graph(), name), options(), shape);
  }
  Shapes shapes = given;
  if (const import::Signature* signature = state_->signature()) {
    shapes.merge(runtime::input_shapes(*signature, sizes_near(*signature, given)));
  }
  for (const TensorInfo& info : inputs())
    shapes.try_emplace(info.name, declared_shape(info, options()));
  return shapes;
}

Tensors Engine::sample_inputs(const Shapes& shapes, uint64_t seed) const {
  const Shapes all = complete_shapes(shapes);
  const import::Signature* signature = state_->signature();
  const Bindings sizes = signature ? sizes_near(*signature, all) : Bindings{};
  Tensors samples;
  for (size_t k = 0; k < inputs().size(); ++k) {
    const TensorInfo& info = inputs()[k];
    const Shape& shape = all.at(info.name);
    if (signature && signature->inputs[k].fixed.defined()) {
      samples[info.name] = signature->inputs[k].fixed.clone();
    } else if (signature && !signature->inputs[k].elements.empty()) {
      samples[info.name] =
          Tensor(shape, evaluate(signature->inputs[k].elements, sizes)).to(info.dtype);
    } else {
      const int64_t limit = signature ? state_->index_limits()[k].evaluate(sizes) : 0;
      samples[info.name] = runtime::sample_tensor(info.name, info.dtype, shape, limit, seed);
    }
  }
  for (const auto& [name, shape] : shapes) {
    if (samples.contains(name)) continue;
    const Tensor& usual = state_->graph().initializers.at(name);  // Of an optional input.
    samples[name] = usual.shape() == shape
                        ? aligned(usual).clone()
                        : runtime::sample_tensor(name, usual.dtype(), shape, 0, seed);
  }
  return samples;
}

namespace runtime {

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

std::vector<FreeSize> free_sizes(const Engine& engine) {
  std::vector<FreeSize> sizes;
  if (const import::Signature* signature = engine.state()->signature()) {
    for (const Atom* symbol : shape_symbols(*signature)) {
      sizes.push_back(
          {symbol->name, symbol->bounds.lo, signature->typical[symbol->id], symbol->bounds.hi});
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
  return input_shapes(*signature, bindings);
}

}  // namespace runtime
}  // namespace plumb
