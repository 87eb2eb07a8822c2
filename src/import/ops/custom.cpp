#include "model/custom.h"

#include <algorithm>

#include "import/operators.h"

// A user's shape rule takes numbers, so symbolic sizes are found by probing it.
namespace plumb::import {
namespace {

using Results = std::vector<CustomOperator::Type>;

/// The rule as a function of all the inputs' dimensions, one after another.
class ShapeRule {
 public:
  explicit ShapeRule(const Call& c) : binding_(c.node().custom) {
    for (size_t i = 0; i < c.operands().size(); ++i)
      inputs_.push_back({c.input(i).dtype(), Shape(c.input(i).rank())});
  }

  Results operator()(std::span<const int64_t> sizes) const {
    std::vector<CustomOperator::Type> inputs = inputs_;
    auto next = sizes.begin();
    for (CustomOperator::Type& input : inputs)
      for (int64_t& dim : input.shape) dim = *next++;
    return binding_->op.shape_rule(binding_->attributes, inputs);
  }

 private:
  std::shared_ptr<const model::CustomBinding> binding_;
  std::vector<CustomOperator::Type> inputs_;
};

struct Probe {
  Shape sizes;
  Results results;
};

/// The sizes with each symbol at `base` + `spread` * its id, as near as its bounds allow.
Shape sizes_at(const Dims& dims, int64_t base, int64_t spread) {
  Shape sizes;
  for (const Size& dim : dims) {
    const Size value = dim.substitute([&](const Atom& atom) -> std::optional<Size> {
      if (atom.kind != Atom::Kind::Symbol) return std::nullopt;
      return std::clamp(base + spread * atom.id, atom.bounds.lo, atom.bounds.hi);
    });
    sizes.push_back(value.constant());
  }
  return sizes;
}

std::vector<Probe> probe(const Call& c, const ShapeRule& rule, const Dims& dims) {
  std::vector<Shape> trials{sizes_at(dims, 224, 0), sizes_at(dims, 1, 0), sizes_at(dims, 96, 32),
                            sizes_at(dims, 37, 2)};
  Shape example;
  for (const Size& dim : dims)
    example.push_back(c.emitter().symbols().example_value(dim).value_or(-1));
  if (std::ranges::count(example, -1) == 0) trials.push_back(std::move(example));
  std::vector<Probe> probes;
  std::string refusal;
  for (const Shape& sizes : trials) {
    try {
      probes.push_back({sizes, rule(sizes)});
    } catch (const std::exception& error) {
      refusal = error.what();
    }
  }
  if (!probes.empty()) return probes;
  if (!static_shape(dims)) c.emitter().symbols().note_risky_guess();
  fail<ModelError>("the shape rule refuses the inputs: {}", refusal);
}

/// The plain size that the probes suggest: an input's, or a constant.
std::optional<Size> plain_size(const std::vector<Probe>& probes, const Dims& dims, size_t result,
                               size_t axis) {
  const auto always = [&](const std::function<int64_t(const Probe&)>& size) {
    return std::ranges::all_of(
        probes, [&](const Probe& p) { return p.results.at(result).shape.at(axis) == size(p); });
  };
  for (size_t k = 0; k < dims.size(); ++k)
    if (always([&](const Probe& p) { return p.sizes[k]; })) return dims[k];
  const int64_t first = probes[0].results[result].shape[axis];
  return always([&](const Probe&) { return first; }) ? std::optional<Size>(first) : std::nullopt;
}

}  // namespace

Operands import_custom(const Call& c) {
  const Exprs inputs = c.operands().empty() ? Exprs{} : c.inputs();
  Dims dims;
  for (const Expr input : inputs) dims = concat(dims, input.dims());
  const ShapeRule rule(c);
  const std::vector<Probe> probes = probe(c, rule, dims);
  ir::Custom op{c.node().custom};
  for (const CustomOperator::Type& sample : probes[0].results) {
    const size_t result = op.results.size();
    ir::Type type{sample.dtype, to_dims(sample.shape)};
    for (size_t axis = 0; !static_shape(dims) && axis < type.dims.size(); ++axis) {
      const auto function = [=](std::span<const int64_t> sizes) {
        return rule(sizes).at(result).shape.at(axis);
      };
      const Size exact = Size::opaque(fmt::format("shape_{}_{}_{}", c.node().id, result, axis),
                                      dims, function, {0, kMaxExtent});
      // The probes only suggest; a guard makes sure.
      const auto plain = plain_size(probes, dims, result, axis);
      const bool holds =
          plain &&
          c.emitter().decide(at_least(0, max(exact - *plain, *plain - exact)), true) == true;
      type.dims[axis] = holds ? *plain : exact;
    }
    op.results.push_back(std::move(type));
  }
  const Exprs results = c.emitter().node(std::move(op), inputs);
  return {results.begin(), results.end()};
}

}  // namespace plumb::import
