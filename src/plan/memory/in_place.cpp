#include "plan/memory/in_place.h"

#include <algorithm>

#include "plan/choices.h"
#include "plan/coordinates.h"
#include "plan/memory/storage.h"

namespace plumb::plan {
namespace {

const ir::Node* only_user(const ir::Graph& graph, const ir::Value& value) {
  return value.users.size() == 1 && !graph.is_result(&value) ? value.users[0] : nullptr;
}

bool follows_from_shapes(const Dims& dims, const ir::Graph& graph) {
  const auto is_given = [&](int id) {
    return std::ranges::any_of(graph.parameters(), [&](const ir::Value* parameter) {
      return std::ranges::count(parameter->count().symbol_ids(), id) > 0;
    });
  };
  return std::ranges::all_of(product(dims).symbol_ids(), is_given);
}

/// Whether all that read the value are products or attention with operands of this type.
bool is_multiplied_as(const ir::Value& value, DType dtype, const Precisions& precisions) {
  return std::ranges::all_of(value.users, [&](const ir::Node* user) {
    if (is_view(*user)) return is_multiplied_as(*user->output(), dtype, precisions);
    return (user->is<ir::Attention>() || user->is<ir::MatMul>()) &&
           precisions.operands(*user) == dtype;
  });
}

bool has_reader(const ir::Value& value) {
  return std::ranges::any_of(value.users, [](const ir::Node* user) {
    return !is_view(*user) || has_reader(*user->output());
  });
}

/// State is narrower than declared only if every reader would round it to that type anyway.
DType state_type(const ir::Value& value, const Precisions& precisions) {
  const DType stored = precisions.stored(value);
  const bool narrows = value.dtype() == DType::F32 && is_half(stored) && has_reader(value) &&
                       is_multiplied_as(value, stored, precisions);
  return narrows ? stored : value.dtype();
}

std::optional<InPlaceUpdate> as_append(const ir::Graph& graph, const ir::Value& old,
                                       const ir::Value& updated) {
  const ir::Node* node = only_user(graph, old);
  if (node != updated.producer || !node->is<ir::Concat>() || node->inputs[0] != &old)
    return std::nullopt;
  ir::Axes order = row_major_order(old.rank());
  const auto axis = order.begin() + node->as<ir::Concat>()->axis;
  std::rotate(order.begin(), axis, axis + 1);
  return InPlaceUpdate{.format = {.order = order}, .writer = node};
}

Size address_through(const std::vector<const ir::Node*>& views, const Size& address) {
  Storage storage{.address = address};
  for (const ir::Node* view : views) storage = Storages::through(*view, storage);
  return storage.address;
}

/// Exporters reshape a cache to rows, and may transpose it, on both sides of the Scatter. It is
/// stored in the order that makes all those views move nothing.
std::optional<InPlaceUpdate> as_scatter(const ir::Graph& graph, const ir::Value& old,
                                        const ir::Value& updated) {
  std::vector<const ir::Node*> before;
  std::vector<ir::Axes> orders{row_major_order(old.rank())};
  const ir::Value* table = &old;
  const ir::Node* node = nullptr;
  for (; (node = only_user(graph, *table)) && is_bijective_view(*node); table = node->output()) {
    before.push_back(node);
    if (node->is<ir::Transpose>() && table->rank() == old.rank())
      orders.push_back(node->as<ir::Transpose>()->perm);
  }
  // Any other kind would count its updates twice in a call that has to run again.
  if (!node || !node->is<ir::Scatter>() || node->inputs[0] != table ||
      node->as<ir::Scatter>()->kind != ir::ScatterKind::Replace) {
    return std::nullopt;
  }
  std::vector<const ir::Node*> after;
  const ir::Node* source = updated.producer;
  for (; is_bijective_view(*source); source = source->inputs[0]->producer)
    after.insert(after.begin(), source);
  if (source != node || old.dims() != updated.dims()) return std::nullopt;

  const Size rows = row_major_address(table->dims());
  for (const ir::Axes& order : orders) {
    const Size address = dense_address(old.dims(), order);
    if (address_through(before, address) == rows && address_through(after, rows) == address)
      return InPlaceUpdate{.format = {.order = order}, .writer = node};
  }
  return std::nullopt;
}

}  // namespace

std::vector<InPlaceUpdate> find_in_place_updates(const ir::Graph& graph,
                                                 const std::vector<StateLink>& links,
                                                 const Precisions& precisions,
                                                 rewrite::Journal& journal) {
  std::vector<InPlaceUpdate> updates;
  for (const StateLink& link : links) {
    const ir::Value& old = *graph.parameters()[link.parameter];
    const ir::Value& updated = *graph.results()[link.result];
    if (&old == &updated) {
      updates.push_back({link, {old.dtype(), row_major_order(old.rank())}});
      continue;
    }
    // The room for the result has to be known before the run.
    if (is_empty(updated.dims()) || !follows_from_shapes(updated.dims(), graph)) continue;
    std::optional<InPlaceUpdate> update = as_append(graph, old, updated);
    if (!update) update = as_scatter(graph, old, updated);
    if (!update || !journal.allows(kUpdateInPlace, update->writer->sources)) continue;
    const ir::Value& written = *update->writer->output();
    update->link = link;
    // A second result of the same value has to have all of the declared type's digits.
    const bool is_given_twice = std::ranges::count(graph.results(), &updated) > 1;
    update->format.dtype = is_given_twice ? old.dtype() : state_type(written, precisions);
    journal.record(kUpdateInPlace, update->writer->sources,
                   "stored as " + std::string(to_string(update->format.dtype)));
    updates.push_back(std::move(*update));
  }
  return updates;
}

std::set<const ir::Node*> writers_of(const std::vector<InPlaceUpdate>& updates) {
  std::set<const ir::Node*> writers;
  for (const InPlaceUpdate& update : updates) writers.insert(update.writer);
  return writers;
}

}  // namespace plumb::plan
