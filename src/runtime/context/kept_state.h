#pragma once

#include <array>
#include <map>

#include "runtime/context/context_inputs.h"
#include "runtime/context/execution.h"

namespace plumb::runtime {

/// The outputs that one context keeps as its next call's inputs.
///
/// A call goes through supply(), then prepare() and collect() for each try, and then advance().
/// Until that last, it has written only past the end of a cache, or to other memory, so a call that
/// fails needs no undoing. The exception is a cache that is scattered into, where the rows of the
/// failed call may have been written.
class KeptState {
 public:
  KeptState(EngineState& engine, ContextResources& resources);

  // These are as Context's.
  void reset();
  Tensor read(const std::string& input);
  void set(const std::string& input, const Tensor& tensor);
  void reorder(std::span<const int64_t> rows, int axis);

  /// Stands in for the state inputs that the caller has not set. Throws InputError if the state has
  /// outgrown the profile.
  void supply(ContextInputs& inputs);
  /// A copy of what supply() has just given that input, in its declared type.
  Tensor read_supplied(const std::string& input);
  /// The nodes that a call has to start with in fp32, since the state holds what they gave.
  const Globs& cure() const { return goes_on_ ? cure_ : no_cure_; }
  /// Brings the state to the form that the variant takes, and puts that in `addresses`, which come
  /// with those of the inputs that the caller has set.
  void prepare(Execution& execution, const ContextInputs& inputs, std::span<void*> addresses);
  /// Takes over the results of the run that `addresses` were prepared for.
  void collect(Execution& execution, const ContextInputs& inputs, std::span<void* const> addresses);
  /// The same for the reference, whose outputs are on the host.
  void collect(const Tensors& outputs, ContextInputs& inputs);
  /// Puts the state that the latest run started from in the format that it gave, which spares a run
  /// from the same state the conversion.
  void keep_format();
  /// Makes those results the state.
  void advance(ContextInputs& inputs);

  bool is_output(size_t output) const { return slot_of_output_[output] >= 0; }
  /// Whether it is state that the latest call took from the context, and not from the caller.
  bool stayed_inside(size_t output) const;
  /// That output of the latest run, row-major in its declared type.
  DeviceTensor output(size_t output);

  // A queued call advances the state before anyone knows that it has ended well.
  void note_queued() { queued_ += slots_.empty() ? 0 : 1; }
  bool has_queued() const { return queued_ > 0; }
  void confirm_queued() { queued_ = 0; }
  /// Goes back to the state before the queued call. After several, the state is lost.
  void abandon_queued();

 private:
  struct Value {
    enum class Status : uint8_t { Unset, Set, Lost };
    Status status = Status::Unset;
    Shape shape;
    plan::StateFormat format;
    int memory = 0;  ///< Which of the slot's.
  };
  struct Slot {
    plan::StateLink link;
    Value kept;
    Value next;  ///< What the latest run gave, or after advance(), what it started from.
    std::array<Allocation, 2> memory;
    Allocation as_declared;  ///< A copy, where `kept` or `next` has another format.
    // Of the latest run.
    bool was_given = false;
    bool is_in_place = false;
    std::optional<Shape> empty_output;  ///< See leaves_state_alone().

    void* address(const Value& value) const { return memory[value.memory].data(); }
  };

  Slot& slot_of(const std::string& input);
  const model::ValueInfo& declared(const Slot& slot) const;
  DType declared_type(const Slot& slot) const {
    return engine_.inputs()[slot.link.parameter].dtype;
  }
  void require_usable(const Slot& slot) const;
  /// Into the memory that `kept` is not in.
  Value upload(Slot& slot, const Tensor& tensor);
  void start(Slot& slot, const Shapes& given);
  void* prepare_in_place(Slot& slot, const plan::InPlaceState& in_place, Execution& execution,
                         const DeviceTensor& given);
  size_t room_for(const Slot& slot, const Value& value, int axis, size_t has) const;
  DeviceTensor as_declared(Slot& slot, const Value& value);
  /// `sizes` are the shape, and for a gather the number of rows that there are.
  void copy(const StateCopy::Kind& kind, const Bindings& sizes, void* from, void* to,
            uint8_t* overflow = nullptr);
  void note_replaced();

  EngineState& engine_;
  ContextResources& resources_;
  std::vector<Slot> slots_;
  std::vector<int> slot_of_output_;
  std::map<const StateCopy*, BoundSegments> copies_;
  Allocation rows_;
  const Globs no_cure_;
  Globs cure_;
  Globs next_cure_;
  bool goes_on_ = false;  ///< Whether the call in hand takes anything that an earlier one left.
  bool advanced_ = true;  ///< Whether the latest results are in `kept`, and not in `next`.
  int queued_ = 0;
};

}  // namespace plumb::runtime
