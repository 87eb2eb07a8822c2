#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "plan/fusion/fusion.h"
#include "plan/step.h"

namespace plumb::plan {

/// Where a value's elements are.
struct Storage {
  BufferId buffer = -1;
  Size address;  ///< Over indices_over(the value's dims).
};

struct Write {
  const ir::Value* value = nullptr;
  Storage storage;
};

/// Where each part of a Concat that is not empty lies in the whole.
std::vector<Write> regions_of(const ir::Node& concat, const Storage& whole);

/// What a step that is not generated asks of an operand.
struct Need {
  DType dtype = DType::F32;
  ir::Axes order;  ///< A dense copy in this order always serves.
  /// Whether the operand serves as it lies, in a buffer of so many elements.
  std::function<bool(const View& view, const Size& buffer_count)> accepts;
  bool takes_constants = true;
  bool takes_parts = false;  ///< Whether several kernels may each write a region of it.
};

/// Decides what gets stored, where, and by which kernel.
///
/// Nothing is stored until a reader asks. A kernel then writes what it computes straight into the
/// layout and type that the reader needs, and a view of a stored value is only other strides.
class Storages {
 public:
  Storages(const ir::Graph& graph, const Fusion& fusion, const Layouts& layouts,
           const Precisions& precisions, const rewrite::Target& target, rewrite::Journal& journal);

  const std::vector<Buffer>& buffers() const { return buffers_; }
  std::vector<Buffer>& buffers() { return buffers_; }

  /// A new dense buffer for a value that is given, or that a sealed or host step writes.
  Storage declare(const ir::Value& value, DType dtype, const ir::Axes& order, Buffer::Role role);
  /// Says that a value lies in a buffer that there already is.
  void locate(const ir::Value& value, const Storage& storage) {
    storages_[value.id].push_back(storage);
  }
  /// Says that a buffer's values are not stored after all.
  void forget(BufferId buffer);
  /// A dense, row-major buffer that only one step uses.
  View scratch(const Dims& dims, DType dtype);
  /// A row-major buffer of its own for a result of the graph. The write is a member's own, or else
  /// is added to `copies`.
  BufferId export_result(const ir::Value& value, std::vector<Write>& copies);
  /// Adds to `copies` whatever has to be written before the view can be read.
  View require(const ir::Value& value, const Need& need, std::vector<Write>& copies);
  /// Has a member stored channels-last with room for `pitch` channels, unless it is so already.
  /// Nothing if no kernel has the value at hand.
  std::optional<View> require_pitched(const ir::Value& value, DType dtype, int64_t pitch);
  /// A constant as a dense array in another order.
  View packed_constant(const ir::Value& value, DType dtype, const ir::Axes& order);

  /// For a generated kernel to load a value from, which is not a view and is not inlined.
  Storage for_load(const ir::Value& value);
  /// The same among what exists, if anything does.
  std::optional<Storage> find(const ir::Value& value) const;
  /// A view's storage, given that of its operand.
  static Storage through(const ir::Node& view, const Storage& operand);

  /// What the group's kernel has to store.
  const std::vector<Write>& writes(int group) const { return writes_[group]; }
  /// Those of all groups that go to a region of a Concat's buffer.
  const std::vector<Write>& regions() const { return regions_; }
  /// Says that the groups before this one run in earlier stages than those that are yet to ask.
  void begin_segment(int group) { segment_start_ = group; }

 private:
  Storage allocate(const Dims& dims, DType dtype, const ir::Axes& order, Buffer::Role role);
  Storage store(const ir::Value& value, DType dtype, const ir::Axes& order,
                std::vector<Write>& copies, Buffer::Role role = Buffer::Role::Temporary);
  Storage store_for(const Need& need, const ir::Value& value, const ir::Axes& order,
                    std::vector<Write>& copies);
  /// In concat_in_place.cpp. Nothing if the value is better copied as a whole.
  std::optional<Storage> store_in_parts(const ir::Value& value, DType dtype, const ir::Axes& order,
                                        std::vector<Write>& copies);
  void store_assembly(const Assembly& assembly);
  Storage constant(const ir::Value& value, DType dtype, const ir::Axes& order);

  const Fusion& fusion_;
  const Layouts& layouts_;
  const Precisions& precisions_;
  const rewrite::Target& target_;
  rewrite::Journal& journal_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<Storage>> storages_;  ///< By value id.
  std::vector<std::vector<Write>> writes_;      ///< By group.
  std::vector<Write> regions_;
  int segment_start_ = 0;
};

}  // namespace plumb::plan
