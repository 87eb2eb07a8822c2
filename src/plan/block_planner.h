#pragma once

#include <map>

#include "plan/kernel/lower.h"
#include "plan/memory/in_place.h"
#include "plan/program.h"

namespace plumb::plan {

/// Plans one graph, and remembers enough of its choices to plan taps afterwards.
class BlockPlanner {
 public:
  /// `next_step_id` counts through the whole program.
  BlockPlanner(const ir::Graph& graph, const Options& options, rewrite::Journal& journal,
               int& next_step_id, const Surroundings& surroundings = {},
               const std::vector<StateLink>& state = {});

  const Block& block() const { return block_; }
  Block take_block() { return std::move(block_); }

  std::vector<Exposure> exposures() const;
  std::optional<Tap> tap(const ir::Value& value, bool statistics_only) const;

 private:
  /// A group or a copy, on its way to being a stage or a step.
  struct Item {
    int group = -1;
    std::optional<Write> copy;
    std::optional<Step> step;
    std::optional<HostStep> host;
    int prologue_group = -1;  ///< One whose work has become the step's prologue.
  };

  std::vector<Item> arrange_operands(rewrite::Journal& journal);
  // In in_place_state.cpp.
  /// Each gives the buffer of a parameter or a result that is updated in place; else nothing.
  std::optional<BufferId> place_state(size_t parameter);
  std::optional<BufferId> state_buffer(size_t result) const;
  std::vector<Write> appended_parts(const ir::Node& concat) const;
  void describe_state();

  void lower(Item& item, rewrite::Journal& journal);
  /// Completes a step from its lowered kernel.
  Step with_kernel(Step step, Lowering& lowering, const std::vector<Buffer>& buffers) const;
  // In absorb_prologues.cpp.
  void absorb_prologues(std::vector<Item>& items, rewrite::Journal& journal);
  void absorb(Item& maker, Item& reader, rewrite::Journal& journal);

  void assemble(std::vector<Item> items, rewrite::Journal& journal, int& next_step_id);
  void mark_lasting();

  std::optional<Storage> stored_view(const ir::Value& value) const;
  std::optional<Position> last_writer(BufferId buffer, int latest_group) const;
  void expose(const ir::Value& value, const Storage& storage, std::vector<Exposure>& found) const;

  const ir::Graph& graph_;
  const Options& options_;
  Layouts layouts_;
  Precisions precisions_;
  std::vector<InPlaceUpdate> in_place_;
  Fusion fusion_;
  Storages storages_;
  Block block_;

  std::map<int, Step> matrix_operands_;   ///< By group: its step before it had an epilogue.
  std::vector<Write> copies_;             ///< Those of every copy step.
  std::map<BufferId, Position> writers_;  ///< The last of each. Inputs and constants have none.
  std::map<int, Position> positions_;     ///< By group.
};

}  // namespace plumb::plan
