#pragma once

#include <optional>

#include "accuracy/check/subject.h"
#include "accuracy/explain/regions.h"

namespace plumb::accuracy {

/// A run followed kernel by kernel.
///
/// Each kernel is held to the reference evaluated on what the kernels before it really stored, so
/// its own error is apart from what it inherited.
class Trace {
 public:
  /// `own` is the standard for each kernel; `outputs`, that for the run's outputs.
  Trace(const model::Model& truth, Run run, const Standard& outputs, const Standard& own);

  const Run& run() const { return run_; }
  const model::Model& truth() const { return truth_; }
  /// Of the outputs. Its survey covers the whole model.
  Judge& judge() { return *judge_; }
  const Judge& judge() const { return *judge_; }
  const Verdict& verdict() const { return verdict_; }

  std::vector<KernelError>& kernels() { return kernels_; }
  const std::vector<KernelError>& kernels() const { return kernels_; }
  const Tensors& stored(size_t kernel) const { return steps_[kernel].stored; }
  /// Those of the kernel, and of the kernels before it whose results only it reveals.
  const std::vector<std::string>& nodes(size_t kernel) const { return nodes_[kernel]; }

  /// The inputs, and what the kernels before this one stored.
  Tensors known_before(size_t kernel) const;
  Region region(const Tensors& known, const std::vector<std::string>& outputs) const {
    return regions_->between(known, outputs);
  }

 private:
  void measure(size_t kernel, const Tensors& known, const Tensors& exact, const Standard& own);

  const model::Model& truth_;
  Run run_;
  std::vector<runtime::Observation> steps_;
  std::optional<Judge> judge_;
  std::optional<Regions> regions_;
  Verdict verdict_;
  std::vector<KernelError> kernels_;
  std::vector<std::vector<std::string>> nodes_;
  std::vector<std::string> silent_nodes_;
};

}  // namespace plumb::accuracy
