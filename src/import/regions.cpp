#include "import/regions.h"

#include <algorithm>

#include "core/fail.h"

namespace plumb::import {
namespace {

Size any_extent(Emitter& emitter) { return emitter.symbols().fresh({0, kMaxExtent}, 16); }

std::vector<std::unique_ptr<ir::Graph>> graphs_of(std::initializer_list<Region*> regions) {
  std::vector<std::unique_ptr<ir::Graph>> graphs;
  for (Region* region : regions) graphs.push_back(std::move(region->graph));
  return graphs;
}

/// The carried values' types: the initial ones, but for the sizes that change.
class Carried {
 public:
  explicit Carried(const Exprs& initial) : initial_(initial) {
    for (const Expr value : initial) varies_.emplace_back(value.rank(), false);
  }

  /// With new symbols for the sizes that change.
  std::vector<ir::Type> types(Emitter& emitter) const {
    std::vector<ir::Type> types;
    for (size_t i = 0; i < initial_.size(); ++i) {
      types.push_back(initial_[i].type());
      for (size_t axis = 0; axis < varies_[i].size(); ++axis)
        if (varies_[i][axis]) types[i].dims[axis] = any_extent(emitter);
    }
    return types;
  }

  /// Notes the sizes that the body changes. Whether there was a new one.
  bool widen(const std::vector<ir::Value*>& next) {
    bool widened = false;
    for (size_t i = 0; i < initial_.size(); ++i) {
      const ir::Type& first = initial_[i].type();
      if (next[i]->dtype() != first.dtype)
        fail<ModelError>("a carried value starts as {} and becomes {}", to_string(first.dtype),
                         to_string(next[i]->dtype()));
      if (next[i]->dims().size() != first.dims.size())
        fail<UnsupportedError>("a carried value changes its rank, from {} to {}",
                               to_string(first.dims), to_string(next[i]->dims()));
      for (size_t axis = 0; axis < first.dims.size(); ++axis) {
        if (varies_[i][axis] || next[i]->dims()[axis] == first.dims[axis]) continue;
        varies_[i][axis] = widened = true;
      }
    }
    return widened;
  }

 private:
  const Exprs& initial_;
  std::vector<std::vector<bool>> varies_;
};

}  // namespace

bool varies_by_trip(const Size& size, int first_inner_symbol) {
  const std::vector<int> ids = size.symbol_ids();
  return !ids.empty() && ids.back() >= first_inner_symbol;
}

Exprs repeat(Emitter& emitter, const std::optional<Size>& trips, const Exprs& initial,
             const LoopBody& body, bool conditional, const std::set<size_t>& joined) {
  const int first_inner_symbol = emitter.symbols().count();
  Carried carried(initial);
  Region region;
  do {
    if (region.graph) emitter.discard(std::move(region));
    region = emitter.region([&] {
      const Expr iteration = emitter.parameter({DType::I64, {}});
      Exprs values;
      for (ir::Type& type : carried.types(emitter))
        values.push_back(emitter.parameter(std::move(type)));
      return body(iteration, values);
    });
  } while (carried.widen(region.graph->results()));

  ir::Loop op{trips, static_cast<int>(initial.size()), conditional, carried.types(emitter)};
  const std::vector<ir::Value*>& results = region.graph->results();
  const Size length = trips && !conditional ? *trips : any_extent(emitter);
  for (size_t i = initial.size(); i < results.size(); ++i) {
    ir::Type stacked{results[i]->dtype(), {length}};
    for (const Size& dim : results[i]->dims()) {
      stacked.dims.push_back(varies_by_trip(dim, first_inner_symbol) ? any_extent(emitter) : dim);
    }
    if (joined.contains(i)) {
      stacked.dims.erase(stacked.dims.begin());
      stacked.dims.front() = any_extent(emitter);
    }
    op.results.push_back(std::move(stacked));
  }
  Exprs operands = initial;
  operands.insert(operands.end(), region.captured.begin(), region.captured.end());
  return emitter.node(std::move(op), operands, graphs_of({&region}));
}

Exprs branch(Expr condition, Region yes, Region no) {
  Emitter& emitter = condition.emitter();
  // The second region was opened with the captures of the first, and may have added more.
  for (size_t i = yes.captured.size(); i < no.captured.size(); ++i)
    yes.graph->add_parameter(no.captured[i].type());
  ir::If op;
  for (size_t i = 0; i < yes.graph->results().size(); ++i) {
    ir::Type type = yes.graph->results()[i]->type;
    for (size_t axis = 0; axis < type.dims.size(); ++axis)
      if (type.dims[axis] != no.graph->results()[i]->dims()[axis])
        type.dims[axis] = any_extent(emitter);
    op.results.push_back(std::move(type));
  }
  Exprs operands{reshape(condition, {})};
  operands.insert(operands.end(), no.captured.begin(), no.captured.end());
  return emitter.node(std::move(op), operands, graphs_of({&yes, &no}));
}

}  // namespace plumb::import
