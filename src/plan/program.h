#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "plan/step.h"
#include "rewrite/journal.h"
#include "rewrite/target.h"

namespace plumb::plan {

/// A whole buffer as a dense row-major tensor. It is never a constant.
struct Port {
  BufferId buffer = -1;
  Dims dims;
};

struct Block;

/// An ir::ReadSizes, Require, If, Loop or Custom, which the host carries out between segments.
struct HostStep {
  ir::Op op;
  std::vector<Port> operands;
  std::vector<Port> results;
  std::vector<Block> regions;
  ir::Sources sources;
};

using Stage = std::variant<Segment, HostStep>;

/// A result of the main graph that is a parameter of the next call, by their positions.
struct StateLink {
  size_t parameter = 0;
  size_t result = 0;
};

/// How state lies in memory: densely, with its axes from slowest to fastest in `order`.
struct StateFormat {
  DType dtype = DType::F32;
  ir::Axes order;
  bool operator==(const StateFormat&) const = default;
};

/// State that the program updates where it lies. Its two ports are one buffer, in this format and
/// not row-major, which is given with room for the result.
struct InPlaceState {
  StateLink link;
  StateFormat format;
  bool appends = false;  ///< It grows along its slowest axis.
  /// If the format is fp16 and the model's type is wider: the id of a step that writes it.
  std::optional<int> narrowing_step;
};

/// A graph or a region, planned.
struct Block {
  std::vector<Buffer> buffers;
  std::vector<Port> parameters;
  std::vector<Port> results;
  std::vector<Stage> stages;
  std::vector<InPlaceState> in_place;  ///< In the order of their parameters.
};

/// A step of the main block. In a host stage, `step` is 0.
struct Position {
  int stage = 0;
  int step = 0;
  auto operator<=>(const Position&) const = default;
};

/// A source tensor that lies in memory after some step.
struct Exposure {
  std::vector<std::string> names;
  Position after;
  BufferId buffer = -1;
  Dims dims;
  Size address;  ///< Over indices_over(dims).
};

/// Steps on the side, which write out a source tensor and touch nothing that the engine's own do.
struct Tap {
  std::vector<Buffer> buffers;  ///< The main block's, then the tap's own.
  Segment segment;
  std::optional<Position> after;  ///< If absent, it runs when the block has ended.
  Port output;
  bool stored = false;          ///< The engine's own steps store the tensor.
  DType declared = DType::F32;  ///< The tensor's type in the model, which `output` may not have.
  bool has_other_sign = false;  ///< `output` holds its codes with the top bit flipped.
};

/// The F64 elements of a statistics tap's output. All but the first three are of finite elements.
enum TapStatistic : uint8_t { kCount, kNans, kInfs, kMin, kMax, kSum, kSquares, kTapStatistics };

struct Options {
  Precision precision = Precision::Declared;
  rewrite::Target target;
  Bindings typical;
  /// Of these, "tactic:GLOB" and "tactic:GLOB@NODE" are read here; the journal has the rest.
  std::vector<std::string> disable;
  std::vector<StateLink> state;  ///< In the order of their parameters.
};

class BlockPlanner;

/// A legalised graph, cut into steps that a backend can run.
class Program {
 public:
  Program(std::unique_ptr<ir::Graph> graph, Options options, rewrite::Journal& journal);
  ~Program();

  const Block& main() const;
  std::vector<Exposure> exposures() const;

  /// Nothing if no value of the program equals that source tensor.
  std::optional<Tap> tap(const std::string& name, bool statistics_only) const;

 private:
  std::unique_ptr<ir::Graph> graph_;
  Options options_;
  std::unique_ptr<BlockPlanner> planner_;
};

/// Calls `visit` on every stage of the block and of its regions, with the block that it is in.
void for_each_stage(const Block& block,
                    const std::function<void(const Block&, const Stage&)>& visit);

}  // namespace plumb::plan
