#include "plan/memory/storage.h"

#include <algorithm>

#include "core/fail.h"
#include "plan/coordinates.h"
#include "plan/kernel/kernel_edit.h"

namespace plumb::plan {
namespace {

/// The value, then the operand of each view that it comes through.
std::vector<const ir::Value*> view_chain(const ir::Value& value) {
  std::vector<const ir::Value*> chain{&value};
  while (is_view(*chain.back()->producer)) chain.push_back(chain.back()->producer->inputs[0]);
  return chain;
}

/// The storage of chain[0], given that of chain[link].
Storage descend(const std::vector<const ir::Value*>& chain, size_t link, Storage storage) {
  while (link > 0) storage = Storages::through(*chain[--link]->producer, storage);
  return storage;
}

/// The channels-last image that a pixel shuffle makes of the value, if only reductions read it
/// otherwise.
const ir::Value* shuffled_image(const ir::Value& value, const Layouts& layouts) {
  if (value.rank() < 3 || is_empty(value.dims())) return nullptr;
  const auto is_other = [](const ir::Node* user) { return !user->is<ir::Reduce>(); };
  for (const ir::Value* link = &value; std::ranges::count_if(link->users, is_other) == 1;) {
    const ir::Node& view = **std::ranges::find_if(link->users, is_other);
    if (!is_bijective_view(view)) break;
    link = view.output();
    if (link->rank() == value.rank() && layouts.order(*link) == channels_last_order(link->rank()))
      return link->dims()[1] != value.dims()[1] ? link : nullptr;
  }
  return nullptr;
}

View dense_view(const Storage& storage, const Dims& dims) {
  auto view = as_view(storage.buffer, storage.address, dims);
  ensure(view.has_value(), "a dense address is linear");
  return std::move(*view);
}

}  // namespace

Storages::Storages(const ir::Graph& graph, const Fusion& fusion, const Layouts& layouts,
                   const Precisions& precisions, const rewrite::Target& target,
                   rewrite::Journal& journal)
    : fusion_(fusion),
      layouts_(layouts),
      precisions_(precisions),
      target_(target),
      journal_(journal),
      storages_(graph.value_count()),
      writes_(fusion.groups.size()) {
  for (const Assembly& assembly : fusion.assemblies) store_assembly(assembly);
}

void Storages::forget(BufferId buffer) {
  for (std::vector<Storage>& storages : storages_)
    std::erase_if(storages, [&](const Storage& storage) { return storage.buffer == buffer; });
}

View Storages::scratch(const Dims& dims, DType dtype) {
  const ir::Axes order = row_major_order(static_cast<int>(dims.size()));
  return {allocate(dims, dtype, order, Buffer::Role::Temporary).buffer, 0, dims,
          row_major_strides(dims)};
}

Storage Storages::allocate(const Dims& dims, DType dtype, const ir::Axes& order,
                           Buffer::Role role) {
  buffers_.push_back({role, dtype, product(dims), {}});
  return {static_cast<BufferId>(buffers_.size()) - 1, dense_address(dims, order)};
}

Storage Storages::declare(const ir::Value& value, DType dtype, const ir::Axes& order,
                          Buffer::Role role) {
  const Storage storage = allocate(value.dims(), dtype, order, role);
  buffers_.back().sources = value.producer->sources;
  return storages_[value.id].emplace_back(storage);
}

Storage Storages::constant(const ir::Value& value, DType dtype, const ir::Axes& order) {
  const Size address = dense_address(value.dims(), order);
  for (const Storage& storage : storages_[value.id]) {
    const Buffer& buffer = buffers_[storage.buffer];
    if (buffer.role == Buffer::Role::Constant && buffer.dtype == dtype &&
        storage.address == address) {
      return storage;
    }
  }
  const Storage storage = declare(value, dtype, order, Buffer::Role::Constant);
  buffers_.back().constant = address == row_major_address(value.dims())
                                 ? *value.constant()
                                 : ir::fold(ir::Transpose{order}, {*value.constant()});
  return storage;
}

View Storages::packed_constant(const ir::Value& value, DType dtype, const ir::Axes& order) {
  return dense_view(constant(value, dtype, order), value.dims());
}

Storage Storages::store(const ir::Value& value, DType dtype, const ir::Axes& order,
                        std::vector<Write>& copies, Buffer::Role role) {
  const Storage storage = declare(value, dtype, order, role);
  if (!fusion_.is_member(value)) {
    copies.push_back({&value, storage});
    return storage;
  }
  writes_[fusion_.of(value).group].push_back({&value, storage});
  // A member's reshape or transpose holds all of the member, for whoever else wants it.
  Storage same = storage;
  for (const ir::Node* view = value.producer; is_view(*view); view = view->inputs[0]->producer) {
    const ir::Value& operand = *view->inputs[0];
    if (is_empty(operand.dims())) break;
    same.address =
        same.address.with_indices(result_coordinates(*view, indices_over(operand.dims())));
    storages_[operand.id].push_back(same);
  }
  return storage;
}

Storage Storages::store_for(const Need& need, const ir::Value& value, const ir::Axes& order,
                            std::vector<Write>& copies) {
  const auto parts =
      need.takes_parts ? store_in_parts(value, need.dtype, order, copies) : std::nullopt;
  return parts ? *parts : store(value, need.dtype, order, copies);
}

BufferId Storages::export_result(const ir::Value& value, std::vector<Write>& copies) {
  const ir::Axes order = row_major_order(value.rank());
  const DType dtype = precisions_.at_border(value);
  if (fusion_.is_member(value)) {
    return store(value, dtype, order, copies, Buffer::Role::Result).buffer;
  }
  // These copies come last, so no other step can read them.
  copies.push_back({&value, allocate(value.dims(), dtype, order, Buffer::Role::Result)});
  return copies.back().storage.buffer;
}

View Storages::require(const ir::Value& value, const Need& need, std::vector<Write>& copies) {
  if (is_empty(value.dims())) {
    return dense_view(allocate(value.dims(), need.dtype, need.order, Buffer::Role::Temporary),
                      value.dims());
  }
  const std::vector<const ir::Value*> chain = view_chain(value);
  const auto serves = [&](size_t link, const Storage& storage, const Size& count) {
    const Storage located = descend(chain, link, storage);
    auto view = as_view(located.buffer, located.address, value.dims());
    return view && need.accepts(*view, count) ? view : std::nullopt;
  };
  for (size_t link = 0; link < chain.size(); ++link) {
    for (const Storage& storage : storages_[chain[link]->id]) {
      const Buffer& buffer = buffers_[storage.buffer];
      if (buffer.dtype != need.dtype) continue;
      if (buffer.role == Buffer::Role::Constant && !need.takes_constants) continue;
      if (auto view = serves(link, storage, buffer.count)) return std::move(*view);
    }
  }

  // Storing the root serves its other views too, and leaves a broadcast small. But a part of
  // something that no kernel has at hand is better copied by itself.
  const ir::Value& root = *chain.back();
  const bool as_constant = root.constant() && need.takes_constants;
  const bool partial = std::ranges::any_of(
      chain, [](const ir::Value* link) { return link->producer->is<ir::Slice>(); });
  if (as_constant || fusion_.is_member(root) || !partial) {
    const ir::Axes& order = layouts_.order(root);
    if (auto view =
            serves(chain.size() - 1, {-1, dense_address(root.dims(), order)}, root.count())) {
      view->buffer = as_constant ? constant(root, need.dtype, order).buffer
                                 : store_for(need, root, order, copies).buffer;
      return std::move(*view);
    }
  }
  if (as_constant && chain.size() == 1) return packed_constant(value, need.dtype, need.order);
  return dense_view(store_for(need, value, need.order, copies), value.dims());
}

std::optional<View> Storages::require_pitched(const ir::Value& value, DType dtype, int64_t pitch) {
  if (!fusion_.is_member(value)) return std::nullopt;
  Dims padded = value.dims();
  padded[1] = pitch;
  const ir::Axes order = channels_last_order(value.rank());
  const Size address = dense_address(padded, order).with_indices(indices_over(value.dims()));
  for (const Storage& storage : storages_[value.id]) {
    if (storage.address == address && buffers_[storage.buffer].dtype == dtype)
      return dense_view(storage, value.dims());
  }
  const Storage storage{allocate(padded, dtype, order, Buffer::Role::Temporary).buffer, address};
  buffers_.back().sources = value.producer->sources;
  locate(value, storage);
  writes_[fusion_.of(value).group].push_back({&value, storage});
  return dense_view(storage, value.dims());
}

std::optional<Storage> Storages::find(const ir::Value& value) const {
  const std::vector<Storage>& storages = storages_[value.id];
  if (value.constant()) {
    const auto found = std::ranges::find_if(storages, [&](const Storage& storage) {
      const Buffer& buffer = buffers_[storage.buffer];
      return buffer.role == Buffer::Role::Constant && buffer.dtype == precisions_.stored(value);
    });
    return found == storages.end() ? std::nullopt : std::optional(*found);
  }
  if (storages.empty()) return std::nullopt;
  if (!fusion_.is_member(value)) return storages.front();  // The others are copies, made later.
  const auto merit = [&](const Storage& storage) {
    const DType dtype = buffers_[storage.buffer].dtype;
    return std::pair(dtype == precisions_.stored(value), byte_size(dtype));
  };
  return std::ranges::max(storages, {}, merit);
}

Storage Storages::for_load(const ir::Value& value) {
  const DType dtype = precisions_.stored(value);
  if (value.constant()) return constant(value, dtype, row_major_order(value.rank()));
  if (const auto found = find(value)) {
    const DType held = buffers_[found->buffer].dtype;
    if (!fusion_.is_member(value) || held == dtype || byte_size(held) > byte_size(dtype))
      return *found;
  }
  ensure(fusion_.is_member(value), "a value that is loaded is stored");
  std::vector<Write> none;
  // A prologue can read an image only in its own order.
  const ir::Value* image = target_.applies_prologues ? shuffled_image(value, layouts_) : nullptr;
  if (!image) return store(value, dtype, layouts_.order(value), none);
  store(*image, dtype, layouts_.order(*image), none);
  return storages_[value.id].back();
}

Storage Storages::through(const ir::Node& view, const Storage& operand) {
  const Dims coordinates = operand_coordinates(view, indices_over(view.output()->dims()));
  return {operand.buffer, operand.address.with_indices(coordinates)};
}

}  // namespace plumb::plan
