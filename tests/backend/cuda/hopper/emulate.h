#pragma once

#include "backend/codegen/emulator.h"
#include "backend/cuda/hopper/rig.h"
#include "backend/cuda/workbench.h"

namespace plumb::backend::cuda::hopper {

/// Runs one of the case's tactics on the host.
inline Outputs emulate(const testing::Emulator& emulator, const Case& c, const KernelTactic& tactic,
                       bool backwards) {
  std::vector<Tensor> contents;
  for (plan::BufferId id = 0; id < std::ssize(c.buffers); ++id) {
    const std::vector<double> values = c.values(id);
    contents.push_back(Tensor({std::ssize(values)}, values).to(c.buffers[id].dtype));
  }
  std::vector<Tensor> packed;
  for (const PackedConstant& form : tactic.packed())
    packed.push_back(form.pack(contents[form.from]));
  const testing::Outcome outcome =
      emulator.run(tactic.bind(c.sizes).value(), c.buffers, contents, packed, backwards);
  Outputs outputs;
  for (const plan::BufferId id : c.step.writes) outputs[id] = doubles(outcome.buffers[id]);
  return outputs;
}

}  // namespace plumb::backend::cuda::hopper
