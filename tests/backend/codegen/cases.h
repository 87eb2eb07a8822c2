#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "backend/cuda/tactic.h"

namespace plumb::backend::cuda::testing {

using enum DType;
using plan::BufferId;
using plan::Instruction;
using Op = ir::ScalarOp;
using Kind = ir::ReduceKind;

/// The value of element n of a buffer.
using Fill = std::function<double(int64_t n)>;
Fill uniform(double low, double high);
Fill cycle(std::vector<double> values);

/// One step with its buffers. The methods that give an int add an instruction to `kernel`.
struct Case {
  explicit Case(std::string name, Dims axes = {}, std::vector<bool> reduced = {});

  BufferId input(DType dtype, Size count, Fill fill = uniform(-2, 2));
  BufferId constant(DType dtype, int64_t count, const Fill& fill = uniform(-1, 1));
  BufferId output(DType dtype, Size count);

  Size i(int axis) const { return Size::index(axis, kernel.axes[axis]); }
  /// The row-major position of a point, over all axes or those chosen.
  Size flat(const std::vector<int>& axes = {}) const;

  int add(Instruction instruction);
  int literal(double value);
  int load(BufferId buffer, Size offset, std::vector<Condition> mask = {},
           std::vector<int> args = {});
  int apply(Op op, std::vector<int> args);
  int convert(DType to, int value);
  int reduce(Kind kind, int value);
  /// Load from a new input, and store to a new output, that is dense over `axes` (as flat()'s).
  int dense_input(DType dtype, const std::vector<int>& axes = {}, Fill fill = uniform(-2, 2));
  void store(DType dtype, int value, const std::vector<int>& axes = {});

  std::string name;
  plan::Kernel kernel;
  /// A Generated step if this is left alone. `kernel` becomes its kernel, or its epilogue.
  plan::Step step{.id = 7};
  std::vector<plan::Buffer> buffers;
  std::vector<Fill> fills;
  std::vector<Bindings> sizes{{}};
  /// The error allowed beside a rounding of the result, for values of about 1.
  double tolerance = 4e-6;
  /// Globs, each of which must match a tactic that is offered.
  std::vector<std::string> offers;
  Gpu gpu;
  /// Whether the overflow watch is to fire. If this is not given, it is to do as the CPU's does.
  std::optional<bool> overflows;
};

inline Size symbol(int id) { return Size::symbol(id, "n" + std::to_string(id)); }

enum class Where : uint8_t { Emulator, Gpu };

/// Each test runs in the emulator, and on the GPU if there is one.
class KernelTest : public ::testing::TestWithParam<Where> {
 protected:
  void SetUp() override;

  /// Every tactic of each case, at each of its sizes, must compile under NVRTC, agree with the CPU
  /// backend, and give the same bits twice.
  void check(std::vector<Case> cases);
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare.
#define KERNEL_SUITE(Suite)                                    \
  using Suite = KernelTest;                                    \
  INSTANTIATE_TEST_SUITE_P(                                    \
      , Suite, ::testing::Values(Where::Emulator, Where::Gpu), \
      [](const auto& test) { return test.param == Where::Gpu ? "Gpu" : "Emulator"; })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace plumb::backend::cuda::testing
