#pragma once

#include "accuracy/verdict/standard.h"
#include "plumb/sampling.h"

namespace plumb::accuracy {

/// Copies of what one call took and gave.
struct RecordedCall {
  Tensors inputs;
  Tensors outputs;
};

/// Judges calls that an engine has already answered.
class CallJudge {
 public:
  /// Throws for limits that make no sense, and for a model that the reference cannot evaluate.
  CallJudge(const Engine& engine, const SamplingOptions& options);

  /// The reference cannot repeat the call's random draws. So a model that makes any is run again on
  /// the call's inputs, and those outputs take the place of the call's own.
  CheckedCase judge(RecordedCall& call) const;

 private:
  Engine engine_;
  Model exact_;
  Standard standard_;
  bool draws_at_random_;
};

/// Writes NAME.inputs.npz and NAME.outputs.npz, under a name that no other process or engine
/// chooses, and gives the path of the first.
std::string save_call(const RecordedCall& call, const std::string& folder);

}  // namespace plumb::accuracy
