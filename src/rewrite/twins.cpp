#include "rewrite/twins.h"

#include <algorithm>
#include <string_view>

#include "ir/shapes.h"

namespace plumb::rewrite {
namespace {

/// Operands in a canonical order, so that a + b meets b + a.
std::vector<ir::Value*> operands_of(const ir::Node& node) {
  std::vector<ir::Value*> operands = node.inputs;
  const auto* op = node.as<ir::Elementwise>();
  if (op && ir::info(op->op).commutative) std::ranges::sort(operands, {}, &ir::Value::id);
  return operands;
}

size_t hash_of(const ir::Constant& constant) {
  if (constant.count() > ir::Constant::kSmall) return std::hash<const void*>{}(constant.identity());
  // A prefix tells nearly all constants apart.
  const Tensor values = constant.exact();
  const Tensor prefix =
      Tensor::borrow(values.dtype(), {std::min<int64_t>(values.count(), 64)}, values.data())
          .to(DType::F64);
  return std::hash<std::string_view>{}(
      {static_cast<const char*>(prefix.data()), prefix.byte_count()});
}

size_t hash_of(const ir::Node& node) {
  size_t hash = node.op.index();
  const auto mix = [&](size_t part) { hash = (hash ^ part) * 0x9e3779b97f4a7c15 + (hash >> 29); };
  for (const ir::Value* input : operands_of(node)) mix(input->id);
  for (const Size& size : ir::sizes_of(node.op)) mix(size.hash());
  if (const auto* literal = node.as<ir::Literal>()) {
    mix(hash_of(literal->value));
    for (const int64_t extent : literal->value.shape()) mix(extent);
  }
  return hash;
}

}  // namespace

ir::Node* Twins::find(ir::Node& node, const ir::Graph& graph) {
  const size_t hash = hash_of(node);
  for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
    ir::Node* other = entry->second;
    if (graph.precedes(other, &node) && other->op == node.op &&
        operands_of(*other) == operands_of(node))
      return other;
  }
  filed_.resize(graph.node_count());
  if (filed_[node.id] != hash) {
    forget(node);
    by_hash_.emplace(hash, &node);
    filed_[node.id] = hash;
  }
  return nullptr;
}

void Twins::forget(const ir::Node& node) {
  if (node.id >= std::ssize(filed_) || !filed_[node.id]) return;
  auto entry = by_hash_.equal_range(*filed_[node.id]).first;
  while (entry->second != &node) ++entry;
  by_hash_.erase(entry);
  filed_[node.id].reset();
}

}  // namespace plumb::rewrite
