#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/codegen/code.h"
#include "backend/cuda/embedded.h"
#include "backend/cuda/tactic.h"
#include "core/fail.h"

/// For kernels that are written out in a file, and take every size as an argument.
namespace plumb::backend::cuda::codegen {

using SourcePointer = std::shared_ptr<const Source>;

/// The file, after `T` has been made to name the type, and after the definitions.
inline SourcePointer source_of(const std::string& entry, const char* file, DType type,
                               const std::string& definitions) {
  return std::make_shared<Source>(
      Source{entry, fmt::format("#include \"codegen/math.cuh\"\nusing T = {};\n{}\n{}",
                                type_name(type), definitions, embedded(file))});
}

inline Pointer buffer(plan::BufferId id) { return {Pointer::Space::Buffer, id}; }
inline Pointer workspace(int64_t offset) { return {Pointer::Space::Workspace, 0, offset}; }

inline KernelLaunch launch_of(const SourcePointer& source, int64_t blocks, int threads,
                              std::vector<Argument> arguments) {
  return {.source = source,
          .grid = {blocks, 1, 1},
          .block = {threads, 1, 1},
          .arguments = std::move(arguments)};
}

}  // namespace plumb::backend::cuda::codegen
