#pragma once

#include "runtime/tools/observe.h"

namespace plumb::runtime {

/// Calls in a row on one context, each shown as a call that keeps no state would be.
class Sequence {
 public:
  Sequence(const Engine& engine, Overflows overflows)
      : engine_(engine), context_(create_context(engine, overflows)) {}

  /// The inputs, and the state that the next call would take for those that they leave out.
  Tensors with_state(Tensors inputs);
  /// Gives the outputs that are state too.
  Tensors run(const Tensors& inputs);

 private:
  Engine engine_;
  Context context_;
  bool has_run_ = false;
};

/// Whether one of the sets leaves out an input that is state, which makes them a sequence.
bool is_sequence(const Engine& engine, const std::vector<Tensors>& inputs);

/// Each set of a sequence with the state that the engine has by then. Other sets stay as they are.
std::vector<Tensors> with_state(const Engine& engine, std::vector<Tensors> inputs);

}  // namespace plumb::runtime
