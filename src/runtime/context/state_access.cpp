// The part of KeptState that the caller reaches between calls: reset, read, set and reorder.

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/text.h"
#include "runtime/context/kept_state.h"
#include "runtime/context/overflow_report.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {

KeptState::Slot& KeptState::slot_of(const std::string& input) {
  std::vector<std::string> names;
  for (Slot& slot : slots_) {
    if (declared(slot).name == input) return slot;
    names.push_back(declared(slot).name);
  }
  for (Slot& slot : slots_) {
    if (engine_.outputs()[slot.link.result].name == input) return slot;
  }
  if (names.empty()) fail<UsageError>("the engine keeps no state; build it with --state");
  fail<UsageError>("'{}' is not state, which is: {}{}", input, join(names, ", "),
                   suggestion(input, names));
}

void KeptState::note_replaced() {
  for (Slot& slot : slots_) slot.empty_output.reset();
  advanced_ = true;
  queued_ = 0;
}

void KeptState::reset() {
  for (Slot& slot : slots_) slot.kept.status = Value::Status::Unset;
  cure_.clear();
  note_replaced();
}

Tensor KeptState::read(const std::string& input) {
  Slot& slot = slot_of(input);
  require_usable(slot);
  if (slot.kept.status == Value::Status::Unset) start(slot, {});
  return read_supplied(input);
}

Tensor KeptState::read_supplied(const std::string& input) {
  Slot& slot = slot_of(input);
  return resources_.download(as_declared(slot, slot.kept));
}

void KeptState::set(const std::string& input, const Tensor& tensor) {
  Slot& slot = slot_of(input);
  const Tensor converted = convert_input(declared(slot), tensor);
  check_shape(declared(slot), engine_.options(), tensor.shape());
  report_input_overflow(engine_, engine_.options().overflow, input, tensor, converted);
  slot.kept = upload(slot, converted);
  note_replaced();
}

void KeptState::reorder(std::span<const int64_t> rows, int axis) {
  if (slots_.empty()) fail<UsageError>("the engine keeps no state; build it with --state");
  if (axis < 0) fail<UsageError>("cannot reorder the state along axis {}; count from 0", axis);
  std::vector<std::pair<Slot*, Value>> reordered;
  for (Slot& slot : slots_) {
    require_usable(slot);
    Value value = slot.kept;
    // A scalar, or a vector of one element, such as a count of steps, belongs to all the rows.
    const Shape& dims = engine_.inputs()[slot.link.parameter].shape;
    if (value.status == Value::Status::Unset || value.shape.empty() || dims == Shape{1}) continue;
    const auto refuse = [&](const std::string& why) {
      fail<InputError>("cannot reorder the state '{}', which is {}: {}", declared(slot).name,
                       to_string(slot.kept.shape), why);
    };
    if (axis >= std::ssize(value.shape)) refuse(fmt::format("it has no axis {}", axis));
    for (const int64_t row : rows) {
      if (row < 0 || row >= value.shape[axis])
        refuse(fmt::format("axis {} has no row {}", axis, row));
    }
    value.shape[axis] = std::ssize(rows);
    value.memory = 1 - value.memory;
    if (axis < std::ssize(dims) && dims[axis] >= 0 && dims[axis] != std::ssize(rows))
      refuse(fmt::format("the model takes {} rows, and not {}", dims[axis], rows.size()));
    reordered.emplace_back(&slot, std::move(value));
  }

  resources_.queue().upload(resources_.reserve(rows_, rows.size_bytes()), rows.data(),
                            rows.size_bytes());
  for (const auto& [slot, value] : reordered) {
    const Value& kept = slot->kept;
    Bindings sizes = value.shape;
    sizes.push_back(kept.shape[axis]);
    // With as much room for each row as before, the next call has no need to grow it.
    const size_t row_bytes = slot->memory[kept.memory].bytes / std::max<int64_t>(sizes.back(), 1);
    Allocation& memory = slot->memory[value.memory];
    if (element_count(value.shape) * byte_size(kept.format.dtype) > memory.bytes)
      resources_.reserve(memory, row_bytes * rows.size());
    copy({kept.format, kept.format, axis}, sizes, slot->address(kept), memory.data());
  }
  for (auto& [slot, value] : reordered) slot->kept = std::move(value);
  note_replaced();
}

}  // namespace plumb::runtime
