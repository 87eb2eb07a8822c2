// Runs a kernel over its whole box. A group is one tile's worth of the kept axes; a pass over it
// walks the reduced ones. Where groups are too few to share out, each is cut into stretches.

#include "backend/cpu/routines.h"
#include "backend/cpu/tile/interpreter.h"
#include "backend/cpu/tile/reducer.h"
#include "backend/cpu/tile/stencil.h"
#include "backend/cpu/tile/tiling.h"
#include "core/fail.h"

namespace plumb::backend::cpu {
namespace {

using Kind = Node::Kind;

struct Stage {
  std::vector<int> row_nodes;    ///< Run once the stage's reductions are finished.
  std::vector<int> point_nodes;  ///< The pass that follows, with the next stage's Reduces.
};

std::vector<int> pass_of(const TileProgram& program, int stage) {
  const std::vector<Node>& nodes = program.nodes;
  std::vector<bool> needed(nodes.size());
  std::vector<int> pass;
  for (int i = static_cast<int>(nodes.size()); i-- > 0;) {
    const Node& node = nodes[i];
    const bool has_effect = node.kind == Kind::Store || node.kind == Kind::Indirect;
    const bool runs = node.kind == Kind::Reduce
                          ? node.stage == stage + 1
                          : !node.per_row && (needed[i] || (has_effect && node.stage == stage));
    if (!runs) continue;
    pass.push_back(i);
    for (const int read : node.reads) needed[read] = true;
  }
  std::ranges::reverse(pass);
  return pass;
}

struct StagedProgram {
  explicit StagedProgram(TileProgram given) : program(std::move(given)), stages(1) {
    for (int i = 0; i < std::ssize(program.nodes); ++i) {
      const Node& node = program.nodes[i];
      stages.resize(std::max<size_t>(stages.size(), node.stage + 1));
      if (node.per_row) stages[node.stage].row_nodes.push_back(i);
      if (node.kind == Kind::Reduce) reduces.push_back(i);
    }
    for (int s = 0; s < std::ssize(stages); ++s) stages[s].point_nodes = pass_of(program, s);
  }

  TileProgram program;
  std::vector<Stage> stages;
  std::vector<int> reduces;
};

/// Chooses the tile, and gives the stencil that it is chosen for, if there is one.
std::optional<Stencil> choose_schedule(BoundProgram& bound) {
  choose_tile_of_results(bound);
  std::optional<Stencil> stencil = Stencil::find(bound);
  if (!stencil) choose_tile(bound);
  return stencil;
}

class GeneratedTask final : public Task {
 public:
  GeneratedTask(const StagedProgram& staged, const Bindings& sizes, int threads);
  void run(const Frame& frame) const override;
  std::string tactic() const override;
  int64_t thread_bytes() const override;
  int64_t shared_bytes() const override {
    return stretches_ > 1 ? groups_.count() * stretches_ * partials_bytes() : 0;
  }

 private:
  class Worker;

  int64_t partials_bytes() const { return std::ssize(reducers_) * partial_bytes_; }

  const StagedProgram& staged_;
  BoundProgram bound_;
  std::optional<Stencil> stencil_;
  TileWalk groups_;
  TileWalk steps_;
  std::vector<Reducer> reducers_;
  int64_t partial_bytes_ = 0;
  int64_t stretches_ = 1;
  int64_t groups_per_job_ = 1;
  double cost_ = 0;
};

class GeneratedTask::Worker {
 public:
  Worker(const GeneratedTask& task, const Frame& frame, Scratch& scratch)
      : task_(task),
        nodes_(task.bound_.program.nodes),
        interpreter_(task.bound_, frame, scratch),
        bench_(scratch, task.reducers_.empty() ? Extent{} : task.bound_.tile),
        own_(scratch.take<std::byte>(task.partials_bytes())),
        frame_(frame) {}

  void run_group(int64_t group) {
    enter(group);
    if (task_.stencil_) return run_stencil();
    if (task_.steps_.count() == 1) return run_single_tile();
    for (const Stage& stage : task_.staged_.stages) {
      for (const int node : stage.row_nodes) run_row_node(node);
      run_pass(stage, 0, task_.steps_.count(), own_);
    }
  }

  /// Each stretch works out the per-row values for itself, and the first stores them.
  void run_stretch(int stage, int64_t group, int64_t stretch) {
    const std::vector<Stage>& stages = task_.staged_.stages;
    if (stretch > 0 && stages[stage].point_nodes.empty()) return;
    enter(group);
    for (int s = 0; s <= stage; ++s) {
      for (const int node : stages[s].row_nodes) {
        if (nodes_[node].kind == Kind::Reduce) merge_stretches(node, group);
        if (nodes_[node].kind != Kind::Store || (s == stage && stretch == 0)) run_row_node(node);
      }
    }
    const auto first = [&](int64_t i) { return task_.steps_.count() * i / task_.stretches_; };
    run_pass(stages[stage], first(stretch), first(stretch + 1), shared_partials(group, stretch));
  }

 private:
  void enter(int64_t group) {
    std::ranges::fill(interpreter_.origin(), 0);
    task_.groups_.seek(group, interpreter_.origin(), tile_);
  }

  Extent kept() const { return task_.bound_.kept(tile_); }
  int64_t slot_of(int node) const {
    return std::ranges::find(task_.staged_.reduces, node) - task_.staged_.reduces.begin();
  }
  const Reducer& reducer(int node) const { return task_.reducers_[slot_of(node)]; }
  Partial partial(int node, std::byte* partials) const {
    Scratch room(partials + slot_of(node) * task_.partial_bytes_);
    return {room, task_.bound_.kept(task_.bound_.tile).count()};
  }
  std::byte* shared_partials(int64_t group, int64_t stretch) const {
    return frame_.shared + (group * task_.stretches_ + stretch) * task_.partials_bytes();
  }

  void run_stencil() {
    for (const Stage& stage : task_.staged_.stages) {
      for (const int node : stage.row_nodes) {
        if (nodes_[node].kind == Kind::Reduce) {
          auto* out = static_cast<float*>(interpreter_.register_of(nodes_[node]));
          interpreter_.value(node) = task_.stencil_->run(frame_, interpreter_.origin(), tile_, out);
        } else {
          interpreter_.execute(node, tile_);
        }
      }
    }
  }

  void run_single_tile() {
    task_.steps_.seek(0, interpreter_.origin(), tile_);
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (nodes_[node].kind == Kind::Reduce) {
        *partial(node, own_).count = 0;
        take_in(node, own_);
      }
      run_row_node(node);
    }
  }

  void run_row_node(int node) {
    if (nodes_[node].kind != Kind::Reduce) return interpreter_.execute(node, tile_);
    interpreter_.value(node) =
        reducer(node).finish(partial(node, own_), kept(), interpreter_.register_of(nodes_[node]));
  }

  void run_pass(const Stage& stage, int64_t first, int64_t last, std::byte* partials) {
    for (const int node : stage.point_nodes) {
      if (nodes_[node].kind == Kind::Reduce) *partial(node, partials).count = 0;
    }
    for (int64_t step = first; step < last && !stage.point_nodes.empty(); ++step) {
      task_.steps_.seek(step, interpreter_.origin(), tile_);
      for (const int node : stage.point_nodes) {
        if (nodes_[node].kind == Kind::Reduce) {
          take_in(node, partials);
        } else {
          interpreter_.execute(node, tile_);
        }
      }
    }
  }

  void take_in(int node, std::byte* partials) {
    // Only reductions over a single axis ask for positions.
    int64_t position = 0;
    for (int axis = 0; axis < task_.bound_.spare_axis(); ++axis) {
      if (task_.bound_.is_reduced(axis)) position += interpreter_.origin()[axis];
    }
    reducer(node).add(interpreter_.value(nodes_[node].args[0]), tile_, kept(), position, bench_,
                      partial(node, partials));
  }

  void merge_stretches(int node, int64_t group) {
    const Partial total = partial(node, own_);
    *total.count = 0;
    for (int64_t stretch = 0; stretch < task_.stretches_; ++stretch) {
      reducer(node).merge(partial(node, shared_partials(group, stretch)), kept(), total);
    }
  }

  const GeneratedTask& task_;
  const std::vector<Node>& nodes_;
  Interpreter interpreter_;
  Reducer::Bench bench_;
  std::byte* own_;
  const Frame& frame_;
  Extent tile_;
};

GeneratedTask::GeneratedTask(const StagedProgram& staged, const Bindings& sizes, int threads)
    : staged_(staged),
      bound_(staged.program, sizes),
      stencil_(choose_schedule(bound_)),
      groups_(bound_, false),
      steps_(bound_, true) {
  constexpr int64_t kFewTiles = 32;
  constexpr int64_t kEnoughJobs = 64;
  constexpr int64_t kLeastStretch = 8;
  for (const int position : staged.reduces) {
    const Node& node = staged.program.nodes[position];
    reducers_.emplace_back(node.reduce, staged.program.nodes[node.args[0]].type,
                           steps_.count() > kFewTiles);
  }
  const int64_t kept_points = bound_.kept(bound_.tile).count();
  Scratch measure;
  Partial(measure, kept_points);
  partial_bytes_ = measure.used();
  // This fixes the order of sums, so it must not depend on the number of threads.
  if (groups_.count() > 0 && kept_points * 4 <= bound_.tile.count()) {
    stretches_ = std::min(kEnoughJobs / groups_.count(), steps_.count() / kLeastStretch);
  }
  groups_per_job_ = std::max<int64_t>(groups_.count() / (int64_t{16} * threads), 1);
  cost_ = static_cast<double>(groups_.count()) * static_cast<double>(steps_.count()) *
          static_cast<double>((bound_.tile.count() + 128) * staged.program.cost) /
          (stencil_ ? 32 : 4);
}

void GeneratedTask::run(const Frame& frame) const {
  if (stretches_ > 1) {
    for (int stage = 0; stage < std::ssize(staged_.stages); ++stage) {
      frame.spread(groups_.count() * stretches_, cost_, [&](int64_t job, Scratch scratch) {
        Worker(*this, frame, scratch).run_stretch(stage, job / stretches_, job % stretches_);
      });
    }
    return;
  }
  frame.spread(divide_up(groups_.count(), groups_per_job_), cost_,
               [&](int64_t job, Scratch scratch) {
                 Worker worker(*this, frame, scratch);
                 const int64_t end = std::min(groups_.count(), (job + 1) * groups_per_job_);
                 for (int64_t group = job * groups_per_job_; group < end; ++group)
                   worker.run_group(group);
               });
}

std::string GeneratedTask::tactic() const {
  const char* schedule = reducers_.empty()                    ? "points"
                         : stencil_                           ? "stencil"
                         : stretches_ > 1                     ? "split"
                         : bound_.is_reduced(bound_.col_axis) ? "rows"
                                                              : "columns";
  return fmt::format("{}_{}x{}", schedule, bound_.tile.rows, bound_.tile.cols);
}

int64_t GeneratedTask::thread_bytes() const {
  Scratch measure;
  Worker(*this, Frame{}, measure);
  return measure.used();
}

}  // namespace

std::unique_ptr<Routine> compile(const plan::Generated& step, const Resources& resources) {
  return routine_of<GeneratedTask>(StagedProgram(TileProgram(step.kernel, resources)));
}

}  // namespace plumb::backend::cpu
