#pragma once

#include "plumb/engine.h"
#include "runtime/inputs/input_roles.h"

namespace plumb::runtime {

/// Invents the calls of a sequence from one example: a decoder's next token with its mask and its
/// position, or a stream's next chunk. They leave out the inputs that are state.
class StepInputs {
 public:
  /// The example may lack its state, and is then the start of a sequence.
  StepInputs(const Engine& engine, Tensors example);

  /// A call like the example, at the start of a sequence. next() goes on from there.
  Tensors restart();
  /// The call that follows the example, and then the one after that.
  Tensors next();

 private:
  /// The axis along which the input has one entry for each new token, or -1.
  int token_axis(size_t input) const;
  Tensors call_with(int64_t tokens);
  Tensor invent(size_t input, int64_t tokens) const;

  Engine engine_;
  Tensors example_;
  std::vector<InputRole> roles_;
  bool appends_ = false;     ///< Whether some state grows with each token.
  bool is_decoder_ = false;  ///< It appends, or is told each token's position.
  bool has_open_tokens_ = false;
  int64_t example_tokens_ = 1;
  int64_t example_end_ = 0;  ///< The length of the sequence after the example.
  int64_t length_ = 0;       ///< The same after the latest call.
  int64_t calls_ = 0;
};

}  // namespace plumb::runtime
