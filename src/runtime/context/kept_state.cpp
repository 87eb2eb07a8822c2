// The part of KeptState that a call goes through. state_access.cpp has what the caller can ask.

#include "runtime/context/kept_state.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "runtime/inputs/first_state.h"

namespace plumb::runtime {
namespace {

/// Growing a cache waits for the device, so one with no limit starts with room for this many.
constexpr int64_t kLeastCacheRoom = 512;

size_t bytes_of(const Shape& shape, DType dtype) { return element_count(shape) * byte_size(dtype); }

/// After the first call, Optimum's merged decoders give the encoder's keys and values as a
/// placeholder with a batch of 0, and expect to be given the first call's again.
bool leaves_state_alone(const Shape& output, const Shape& input) {
  return output.size() == 4 && input.size() == 4 && output[0] == 0 && input[0] > 0;
}

const plan::InPlaceState* find_in_place(const Variant& variant, const plan::StateLink& link) {
  const std::vector<plan::InPlaceState>& all = variant.program->main().in_place;
  const auto found = std::ranges::lower_bound(
      all, link.parameter, {}, [](const auto& state) { return state.link.parameter; });
  return found != all.end() && found->link.parameter == link.parameter ? &*found : nullptr;
}

}  // namespace

KeptState::KeptState(EngineState& engine, ContextResources& resources)
    : engine_(engine), resources_(resources), slot_of_output_(engine.outputs().size(), -1) {
  for (const plan::StateLink& link : engine.state_links()) {
    slot_of_output_[link.result] = static_cast<int>(slots_.size());
    slots_.push_back({link});
  }
}

const model::ValueInfo& KeptState::declared(const Slot& slot) const {
  return engine_.graph().inputs[slot.link.parameter];
}

void KeptState::require_usable(const Slot& slot) const {
  if (slot.kept.status != Value::Status::Lost) return;
  fail<InputError>(
      "the state '{}' is lost: one of several queued calls failed; call reset_state() or "
      "set_state()",
      declared(slot).name);
}

KeptState::Value KeptState::upload(Slot& slot, const Tensor& tensor) {
  const Value value{Value::Status::Set, tensor.shape(),
                    declared_format(tensor.dtype(), tensor.rank()), 1 - slot.kept.memory};
  void* data = resources_.reserve(slot.memory[value.memory], tensor.byte_count());
  resources_.queue().upload(data, tensor.data(), tensor.byte_count());
  return value;
}

/// The state stays unset, so that a first call that fails does not fix the batch.
void KeptState::start(Slot& slot, const Shapes& given) {
  slot.kept.memory = 1;  // So that every sequence grows in the same one of the two.
  slot.kept = upload(
      slot, Tensor(declared_type(slot), first_state_shape(engine_, slot.link.parameter, given)));
  slot.kept.status = Value::Status::Unset;
}

void KeptState::supply(ContextInputs& inputs) {
  goes_on_ = false;
  std::optional<Shapes> given;
  for (Slot& slot : slots_) {
    if (inputs.is_given(slot.link.parameter)) continue;
    require_usable(slot);
    const bool is_set = slot.kept.status == Value::Status::Set;
    if (!is_set) start(slot, given ? *given : given.emplace(inputs.given_shapes()));
    goes_on_ = goes_on_ || is_set;
    try {
      inputs.supply(slot.link.parameter, slot.address(slot.kept), declared_type(slot),
                    slot.kept.shape);
    } catch (const InputError& error) {
      fail<InputError>("{}: {}",
                       is_set ? "the state has passed its limit, and is kept as it is"
                              : "the state cannot start empty, so give it with set_state()",
                       error.what());
    }
  }
}

void KeptState::prepare(Execution& execution, const ContextInputs& inputs,
                        std::span<void*> addresses) {
  advanced_ = false;
  const Variant& variant = execution.variant();
  const Slot* last_shaped = nullptr;
  for (Slot& slot : slots_) {
    const size_t k = slot.link.parameter;
    slot.was_given = inputs.is_given(k);
    if (const plan::InPlaceState* in_place = find_in_place(variant, slot.link)) {
      const size_t alike = variant.output_alike[slot.link.result];
      if (last_shaped && variant.output_alike[last_shaped->link.result] == alike) {
        slot.next.shape = last_shaped->next.shape;
      } else {
        const Dims& dims = variant.program->main().results[alike].dims;
        slot.next.shape.resize(dims.size());
        for (size_t axis = 0; axis < dims.size(); ++axis)
          slot.next.shape[axis] = dims[axis].evaluate(execution.sizes());
      }
      last_shaped = &slot;
      addresses[k] = prepare_in_place(
          slot, *in_place, execution,
          slot.was_given ? DeviceTensor{addresses[k], declared_type(slot), inputs.shape(k)}
                         : DeviceTensor{});
    } else if (!slot.was_given) {
      addresses[k] = as_declared(slot, slot.kept).data;
    }
  }
}

/// The slot comes with the shape of its next value.
void* KeptState::prepare_in_place(Slot& slot, const plan::InPlaceState& in_place,
                                  Execution& execution, const DeviceTensor& given) {
  const Shape& shape = slot.was_given ? given.shape : slot.kept.shape;
  const size_t bytes = bytes_of(shape, in_place.format.dtype);
  const bool stays = !slot.was_given && (bytes == 0 || slot.kept.format == in_place.format);
  Value& next = slot.next;
  next.status = Value::Status::Set;
  next.format = in_place.format;
  next.memory = stays ? slot.kept.memory : 1 - slot.kept.memory;

  Allocation& memory = slot.memory[next.memory];
  const int axis = in_place.appends ? in_place.format.order[0] : -1;
  void* data =
      resources_.reserve(memory, room_for(slot, next, axis, memory.bytes), stays ? bytes : 0);
  if (stays) return data;
  // A value that is too large for the narrower type is cured as one that the model gives is.
  uint8_t* flags = execution.overflows().data();
  copy(
      {slot.was_given ? declared_format(given.dtype, shape.size()) : slot.kept.format, next.format},
      shape, slot.was_given ? given.data : slot.address(slot.kept), data,
      flags && in_place.narrowing_step ? flags + *in_place.narrowing_step : nullptr);
  return data;
}

/// A cache that grows along `axis` gets room for the profile's longest, or else for twice its own.
size_t KeptState::room_for(const Slot& slot, const Value& value, int axis, size_t has) const {
  const size_t bytes = bytes_of(value.shape, value.format.dtype);
  if (axis < 0 || bytes <= has) return bytes;
  const int64_t length = value.shape[axis];
  const Shapes& limits = engine_.options().max_shapes;
  const auto limit = limits.find(declared(slot).name);
  // The last call that the limit allows still appends to the cache.
  const int64_t room = limit != limits.end() ? std::max(limit->second[axis] + 1, length)
                                             : std::max(2 * length, kLeastCacheRoom);
  return bytes / length * room;
}

void KeptState::collect(Execution& execution, const ContextInputs& inputs,
                        std::span<void* const> addresses) {
  const Variant& variant = execution.variant();
  bool is_widened = false;
  for (Slot& slot : slots_) {
    slot.empty_output.reset();
    const plan::InPlaceState* in_place = find_in_place(variant, slot.link);
    if (!variant.cure.empty() && engine_.primary()) {
      const plan::InPlaceState* usual = find_in_place(*engine_.primary(), slot.link);
      is_widened |= usual && usual->narrowing_step && !(in_place && in_place->narrowing_step);
    }
    slot.is_in_place = in_place != nullptr;
    if (in_place) continue;
    const DeviceTensor result = execution.result(slot.link.result);
    const Shape& before = inputs.shape(slot.link.parameter);
    slot.next = {Value::Status::Set, result.shape,
                 declared_format(result.dtype, result.shape.size()), 1 - slot.kept.memory};
    if (!leaves_state_alone(result.shape, before)) {
      execution.exchange_result(slot.link.result, slot.memory[slot.next.memory]);
      continue;
    }
    slot.empty_output = result.shape;
    if (!slot.was_given) {
      slot.next = slot.kept;
      continue;
    }
    slot.next.shape = before;
    const size_t bytes = bytes_of(before, result.dtype);
    resources_.queue().copy(resources_.reserve(slot.memory[slot.next.memory], bytes),
                            addresses[slot.link.parameter], bytes);
  }
  next_cure_ = is_widened ? variant.cure : Globs{};
}

void KeptState::collect(const Tensors& outputs, ContextInputs& inputs) {
  for (Slot& slot : slots_) {
    const size_t k = slot.link.parameter;
    const Tensor& output = outputs.at(engine_.outputs()[slot.link.result].name);
    slot.was_given = inputs.is_given(k);
    slot.next = upload(slot, leaves_state_alone(output.shape(), inputs.shape(k))
                                 ? inputs.values(k)
                                 : output.to(declared_type(slot)));
  }
}

void KeptState::keep_format() {
  for (Slot& slot : slots_) {
    if (slot.was_given || !slot.is_in_place) continue;
    slot.kept.format = slot.next.format;
    slot.kept.memory = slot.next.memory;
  }
}

void KeptState::advance(ContextInputs& inputs) {
  for (Slot& slot : slots_) {
    std::swap(slot.kept, slot.next);
    inputs.release(slot.link.parameter);
  }
  std::swap(cure_, next_cure_);
  advanced_ = true;
}

void KeptState::abandon_queued() {
  const int queued = std::exchange(queued_, 0);
  if (queued == 0) return;
  const bool can_go_back = queued == 1 && advanced_;
  for (Slot& slot : slots_) {
    if (can_go_back) {
      std::swap(slot.kept, slot.next);
    } else {
      slot.kept.status = Value::Status::Lost;
    }
  }
  std::swap(cure_, next_cure_);
  advanced_ = false;
}

bool KeptState::stayed_inside(size_t output) const {
  return is_output(output) && !slots_[slot_of_output_[output]].was_given;
}

DeviceTensor KeptState::output(size_t output) {
  Slot& slot = slots_[slot_of_output_[output]];
  if (slot.empty_output) return {nullptr, declared_type(slot), *slot.empty_output};
  return as_declared(slot, advanced_ ? slot.kept : slot.next);
}

DeviceTensor KeptState::as_declared(Slot& slot, const Value& value) {
  const plan::StateFormat format = declared_format(declared_type(slot), value.shape.size());
  if (value.format == format) return {slot.address(value), format.dtype, value.shape};
  void* data = resources_.reserve(slot.as_declared, bytes_of(value.shape, format.dtype));
  copy({value.format, format}, value.shape, slot.address(value), data);
  return {data, format.dtype, value.shape};
}

void KeptState::copy(const StateCopy::Kind& kind, const Bindings& sizes, void* from, void* to,
                     uint8_t* overflow) {
  if (std::ranges::count(sizes, 0) > 0) return;
  if (kind.from == kind.to && !kind.gathered_axis)
    return resources_.queue().copy(to, from, bytes_of(sizes, kind.to.dtype));
  const StateCopy& kernel = engine_.state_copy(kind);
  backend::Launch& launch = *copies_[&kernel].at(kernel.compiled, sizes, resources_).launch;
  const std::array buffers{from, to, rows_.data()};
  launch.run({buffers, resources_.reserve_arena(launch.workspace_bytes()), overflow}, 0, 1);
}

}  // namespace plumb::runtime
