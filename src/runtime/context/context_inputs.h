#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <utility>

#include "runtime/context/resources.h"
#include "runtime/engine/engine_state.h"
#include "runtime/inputs/signature.h"

namespace plumb::runtime {

/// A view of a host tensor, for a device whose addresses are the host's.
DeviceTensor in_place(const Tensor& tensor);

/// The inputs that are set on one context, in the model's order: the required ones, then those of
/// the optional ones that are set. Each is checked as it is set.
class ContextInputs {
 public:
  ContextInputs(EngineState& engine, ContextResources& resources);

  size_t size() const { return inputs_.size(); }
  const std::string& name(size_t index) const { return inputs_[index].declared->name; }
  /// Of a required input, or an optional one that is set.
  size_t index_of(const std::string& name) const;

  /// Copies a host tensor to the device.
  void set(const std::string& name, const Tensor& tensor);
  void bind(const std::string& name, const DeviceTensor& tensor);
  /// Sets all inputs. On the host they are read in place, until forget().
  void lend(const Tensors& inputs);
  void forget();
  void forget_optional();

  /// Whether the caller has set it, which for state lasts for one call.
  bool is_given(size_t index) const { return inputs_[index].tensor && !inputs_[index].is_kept; }
  Shapes given_shapes() const;
  /// Sets an input to the context's own state, which may lie in a format of its own. Throws
  /// InputError for a shape that the model or the profile does not allow.
  void supply(size_t index, void* data, DType dtype, const Shape& shape);
  /// Lets the context's state take the place of what the caller has set.
  void release(size_t index) { inputs_[index].is_kept = true; }

  /// Throws InputError for an input that is not set.
  void require_all() const;
  /// Whether an input has been given another shape since this was last asked.
  bool take_reshaped() { return std::exchange(reshaped_, false); }

  bool has_memory(size_t index) const {
    return inputs_[index].tensor && inputs_[index].tensor->data;
  }
  const Shape& shape(size_t index) const { return inputs_[index].tensor.value().shape; }
  /// Throws InputError if only the shape was set.
  const DeviceTensor& tensor(size_t index) const;
  Tensor values(size_t index);

  /// Copies an input to memory of the context's, and reads it there until release_copies().
  void read_from_copy(size_t index);
  void release_copies();
  /// As read_from_copy(), until another input is set: the memory that it was in may be freed.
  void move_to_copy(size_t index);
  /// Where a run is to read the input.
  void* address(size_t index) const;

 private:
  struct Input {
    const model::ValueInfo* declared;
    AllowedShapes allowed;
    std::optional<DeviceTensor> tensor;
    Tensor host;      ///< Its values, where they are known without a download.
    Allocation copy;  ///< For set(), and for memory that cannot be used in place.
    bool reads_copy = false;
    bool is_kept = false;
  };

  Tensor checked(const model::ValueInfo& declared, const Tensor& tensor);
  /// Makes room for it, if it is an optional input that is not set.
  size_t place_for(const model::ValueInfo& declared);
  void assign(size_t index, void* data, DType dtype, const Shape& shape, Tensor host = {});
  const model::ValueInfo& declared_as(const std::string& name) const;

  EngineState& engine_;
  ContextResources& resources_;
  std::vector<Input> inputs_;
  std::unordered_map<std::string_view, size_t> required_;  ///< Their places in that.
  std::map<std::string, Allocation> spare_copies_;  ///< Of optional inputs that were set before.
  std::set<std::string> noted_conversions_;
  bool reshaped_ = false;
};

}  // namespace plumb::runtime
