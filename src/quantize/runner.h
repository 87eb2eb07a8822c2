#pragma once

#include <chrono>
#include <optional>

#include "plumb/engine.h"

namespace plumb::quantization {

/// Runs a model in fp32 for the quantiser, which may need it for one call or for thousands.
/// Compiling for a GPU takes longer than most calibrations do on the CPU. So it starts on the CPU,
/// and moves to the device that it was given once it has run for about as long as that would take.
class Runner {
 public:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds kPatience{8};

  /// Of the options, it takes the device, the threads and the typical shapes.
  Runner(Model model, const BuildOptions& given, const Monitor& monitor,
         Seconds patience = kPatience);

  /// The results are valid until the next call.
  Tensors run(const Tensors& inputs);

 private:
  Tensors run_in_place(const Tensors& inputs);

  Model model_;
  BuildOptions options_;
  std::string later_device_;
  Monitor monitor_;
  Seconds patience_;  ///< What is left of it.
  std::vector<TensorInfo> outputs_;
  std::optional<Context> context_;
};

}  // namespace plumb::quantization
