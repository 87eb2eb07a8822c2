#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "plumb/options.h"

namespace plumb::plan {

/// Why the range of 16 bits might not hold a float value. Of two reasons, the later one counts.
enum class Risk : uint8_t {
  None,
  Magnitude,  ///< A sum, a reciprocal, or scaled by a tiny constant.
  Masked,     ///< A score that a mask may have made very negative.
  Divisor,
  Power,  ///< A square or an exponential.
  Tiny,   ///< A constant that is all below fp16's normal range.
  Huge,   ///< Made from a constant beyond fp16's range.
};

std::string_view describe(Risk risk);

/// What the graph around a region knows.
struct Surroundings {
  std::vector<Risk> parameters;
  /// Whether the model is written in a half type. Absent for the main graph, which finds that out.
  std::optional<bool> half_model;
  /// That of the If or the Loop, which decides the types of a region's parameters and results.
  Precision precision = Precision::Declared;
};

/// Each value's risk, from what the graph shows without running it.
class Risks {
 public:
  /// Weights are read only if `narrow_range` says that fp16 is in use. Small constants always are:
  /// even in bf16, the lowest fp32 value, which masks use, rounds to -inf.
  Risks(const ir::Graph& graph, bool narrow_range, const Surroundings& surroundings = {});

  Risk of(const ir::Value* value) const { return risks_[value->id]; }
  /// Why even a matrix kernel, which rounds its operands but sums in fp32, has to take them wide.
  Risk of_operands(const ir::Node& product) const;
  /// For the regions of an If or a Loop.
  Surroundings around(const ir::Node& node) const;

 private:
  void read_constants();
  void look_forwards();
  void look_backwards();
  void mark_behind(std::vector<const ir::Value*> values, Risk risk, int depth);
  void raise(const ir::Value* value, Risk risk);

  Risk inherited(const ir::Node& node, bool constants_count = true) const;
  Risk of_elementwise(const ir::Node& node, ir::ScalarOp op) const;
  Risk of_result(const ir::Node& node) const;

  const ir::Graph& graph_;
  bool narrow_range_;
  std::vector<Risk> risks_;  ///< By value.
};

}  // namespace plumb::plan
