#include "plan/precision/half_model.h"

#include <algorithm>

#include "plan/products.h"
#include "rewrite/sensitivity/flow.h"

namespace plumb::plan {
namespace {

/// With more fp32 products than this and few half ones, a model is an fp32 network.
constexpr int kMostProductsInOneStretch = 16;

bool is_transform_of_points(const ir::Node& node) {
  return node.is<ir::MatMul>() && !node.inputs[1]->constant() && rewrite::sums_few_terms(node);
}

struct TypeCensus {
  int half_products = 0;
  int wide_products = 0;
  bool takes_halves = false;

  void add(const ir::Graph& graph) {
    for (const ir::Node& node : graph.nodes()) {
      for (const auto& region : node.regions) add(*region);
      takes_halves |= node.is<ir::Parameter>() && is_half(node.output()->dtype());
      if (!is_product(node) && !node.is<ir::Attention>()) continue;
      if (is_half(node.output()->dtype())) {
        ++half_products;
      } else if (!is_transform_of_points(node)) {
        ++wide_products;
      }
    }
  }
};

}  // namespace

bool is_half_model(const ir::Graph& graph) {
  TypeCensus census;
  census.add(graph);
  if (census.half_products == 0 && !census.takes_halves) return false;
  return census.wide_products <= std::max(2 * census.half_products, kMostProductsInOneStretch);
}

}  // namespace plumb::plan
