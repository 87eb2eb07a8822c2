#pragma once

#include <vector>

#include "import/call.h"
#include "import/import.h"

namespace plumb::import {

/// The model's inputs: a symbol for each dynamic dimension, and the values that the host needs.
class Inputs {
 public:
  /// Throws UsageError if the profile does not fit the model, InputError if the example does not.
  Inputs(const model::Graph& graph, const Request& request, Symbols& symbols);

  /// Makes these inputs' values known in later passes. May throw NeedsExample.
  void expose(const NeedsValues& needs);

  /// Adds the graph's parameters, and gives what the inputs' names stand for.
  NamedOperands declare(Emitter& emitter) const;
  std::vector<Signature::Input> signature() const;

 private:
  /// A symbol's id, or a constant.
  struct Slot {
    int symbol = -1;
    int64_t value = 0;
  };
  struct Entry {
    std::string name;
    DType dtype;
    std::vector<Slot> dims;
    std::vector<Slot> elements;
    Tensor fixed;
  };

  void add_input(const model::ValueInfo& info);
  Slot dimension(const model::ValueInfo& info, const std::vector<model::Dim>& shape, size_t axis);
  Tensor example_values(const Entry& entry) const;
  void add_elements(Entry& entry);
  Dims resolve(const std::vector<Slot>& slots, Size (Symbols::*form)(int) const) const;

  const Request& request_;
  Symbols& symbols_;
  std::vector<Entry> entries_;
  std::vector<Symbols::Variable> variables_;  ///< Of the dimensions, by id.
};

}  // namespace plumb::import
