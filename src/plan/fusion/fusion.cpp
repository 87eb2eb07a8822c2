#include "plan/fusion/fusion.h"

#include <algorithm>
#include <array>

#include "plan/choices.h"
#include "plan/coordinates.h"
#include "plan/fusion/codes.h"
#include "plan/products.h"

namespace plumb::plan {
namespace {

// Limits on one kernel, which keep its parameters, registers and compile time small.
constexpr int kMostMembers = 48;
constexpr int kMostInlinedNodes = 32;
constexpr int kMostInlinedLoads = 10;
constexpr int kMostGroupLoads = 40;
/// A GPU's matrix kernel has a copy of its epilogue for each of a thread's accumulators, of which
/// there may be over a hundred. These bound the time that it takes to compile.
constexpr int kMostEpilogueCost = 96;
constexpr int kMostEpilogueLoads = 16;
/// Concats of Concats can have exponentially many parts.
constexpr size_t kMostAssembledParts = 256;
/// A residual stream is added up again from this many tensors before it is stored.
constexpr int kMostUnstoredTerms = 3;
/// Arithmetic up to this cost is cheaper done again than stored.
constexpr int kLightCost = 10;
/// A kernel passes over a row twice only if the row can stay on chip in between.
constexpr double kLongestRow = 32768;
constexpr double kLongestColumn = 256;

/// What it takes to get one element of a value.
struct Work {
  int cost = 0;
  int nodes = 0;
  bool branches = false;  ///< As has_slow_path().
  int loads = 0;
  double elements_read = 0;  ///< In all, constants aside.
};

/// A node that uses a value, directly or through views.
struct Reader {
  const ir::Node* node;
  const ir::Value* operand;
};

bool is_pointwise(const ir::Node& node) {
  return node.is<ir::Elementwise>() || node.is<ir::Cast>() || node.is<ir::WrapIndex>() ||
         reduces_nothing(node);
}

Group::Kind kind_of(const ir::Node& node) {
  if (is_product(node)) return Group::Kind::Matrix;
  if (node.is<ir::Attention>() || node.is<ir::TopK>() || node.is<ir::Scan>() ||
      node.is<ir::Scatter>() || node.is<ir::Suppress>() || node.is<ir::Fourier>() ||
      node.is<ir::RoiAlign>() || node.is<ir::Recurrent>()) {
    return Group::Kind::Sealed;
  }
  if (node.is<ir::ReadSizes>() || node.is<ir::Require>() || node.is<ir::If>() ||
      node.is<ir::Loop>() || node.is<ir::Custom>()) {
    return Group::Kind::Host;
  }
  return Group::Kind::Generated;
}

/// On a GPU these are long routines with branches. One sine in an epilogue takes ten times as long
/// to compile as all the rest of a matrix kernel.
bool has_slow_path(const ir::Node& node) {
  using enum ir::ScalarOp;
  const auto* apply = node.as<ir::Elementwise>();
  if (!apply) return false;
  if (node.inputs.back()->dtype() == DType::F64) return ir::info(apply->op).cost > 2;
  return std::ranges::count(std::array{Sin, Cos, Tan, Sinh, Asinh, Acosh, Rem, Mod, Pow},
                            apply->op) > 0;
}

bool reduces_last_axis(const ir::Node* node) {
  const auto* reduce = node->as<ir::Reduce>();
  return reduce && reduce->axes == ir::Axes{node->output()->rank() - 1};
}

bool is_square_for_norm(const ir::Node& node) {
  const auto* apply = node.as<ir::Elementwise>();
  return apply && apply->op == ir::ScalarOp::Mul && node.inputs[0] == node.inputs[1] &&
         !node.output()->users.empty() &&
         std::ranges::all_of(node.output()->users, reduces_last_axis);
}

/// Whether the node is one of a Min and a Max that each reduce all of the same tensor.
bool is_end_of_whole_range(const ir::Node& node) {
  const auto is_taken = [&](ir::ReduceKind kind) {
    return std::ranges::any_of(node.inputs[0]->users, [&](const ir::Node* user) {
      const auto* reduce = user->as<ir::Reduce>();
      return reduce && reduce->kind == kind && user->output()->count() == 1;
    });
  };
  return node.output()->count() == 1 && is_taken(ir::ReduceKind::Min) &&
         is_taken(ir::ReduceKind::Max);
}

bool includes(const ir::Axes& axes, int axis) {
  return std::ranges::find(axes, axis) != axes.end();
}

/// One pass in graph order. A node may join only the latest group that it depends on, so groups can
/// run in the order in which they began, and no cycle can form.
class Fuser {
 public:
  Fuser(const ir::Graph& graph, const Layouts& layouts, const Precisions& precisions,
        const rewrite::Target& target, const Bindings& typical, rewrite::Journal& journal)
      : graph_(graph),
        layouts_(layouts),
        precisions_(precisions),
        target_(target),
        typical_(typical),
        journal_(journal),
        latest_(graph.value_count(), -1),
        work_(graph.value_count()) {
    fusion_.placements.resize(graph.value_count());
    fusion_.evaluations.resize(graph.value_count());
  }

  Fusion run(const std::set<const ir::Node*>& sealed) {
    for (const ir::Node& node : graph_.nodes()) {
      if (sealed.contains(&node)) {
        place(*node.output(), {.group = begin(Group::Kind::Sealed, node, {})});
      } else {
        visit(node);
      }
    }
    fusion_.assemblies = assembler_.take();
    return std::move(fusion_);
  }

 private:
  /// What a group needs to remember while nodes may still join it.
  struct Open {
    std::vector<const ir::Node*> reduces;
    bool second_pass = false;
    int cost = 0;
    int loads = 0;
  };

  double count(const Dims& dims) const { return count_at(dims, typical_); }

  void visit(const ir::Node& node) {
    for (const ir::Value* value : node.outputs)
      fusion_.evaluations[value->id] = precisions_.evaluation(*value);
    if (node.is<ir::Parameter>() || node.is<ir::Literal>()) {
      const ir::Value& value = *node.output();
      const bool loaded = node.is<ir::Parameter>() || value.constant()->count() > 1;
      work_[value.id] = {.loads = loaded,
                         .elements_read = node.is<ir::Parameter>() ? count(value.dims()) : 0};
    } else if (kind_of(node) != Group::Kind::Generated) {
      begin_fixed(node);
    } else if (node.is<ir::Reduce>() && !reduces_nothing(node)) {
      if (!join_reduce(node)) begin_reduction(node);
    } else if (is_bijective_view(node) && fusion_.is_member(*node.inputs[0])) {
      Placement placement = fusion_.of(*node.inputs[0]);
      placement.coordinates = result_coordinates(node, placement.coordinates);
      place(*node.output(), std::move(placement));
    } else if (const auto parts = parts_to_assemble(node); !parts.empty()) {
      assemble(node, parts);
    } else if (is_better_added_later(node)) {
      journal_.record(kAddInNorm, node.sources);
      inline_or_begin(node, /*prefer_inlining=*/work_of(node).loads <= kMostUnstoredTerms);
    } else if (!is_pointwise(node) || !join_pointwise(node)) {
      inline_or_begin(node, /*prefer_inlining=*/false);
    }
  }

  int latest_dependency(const ir::Node& node) const {
    int latest = -1;
    for (const ir::Value* operand : node.inputs) latest = std::max(latest, latest_[operand->id]);
    return latest;
  }

  void place(const ir::Value& value, Placement placement) {
    latest_[value.id] = placement.group;
    work_[value.id] = {.loads = 1, .elements_read = count(value.dims())};
    fusion_.placements[value.id] = std::move(placement);
  }

  // ---- Beginning groups

  int begin(Group::Kind kind, const ir::Node& anchor, Dims axes) {
    const size_t rank = axes.size();
    fusion_.groups.push_back({kind, &anchor, std::move(axes), std::vector<bool>(rank)});
    open_.emplace_back();
    return static_cast<int>(fusion_.groups.size()) - 1;
  }

  void begin_fixed(const ir::Node& node) {
    const Group::Kind kind = kind_of(node);
    if (kind != Group::Kind::Matrix) {
      const int group = begin(kind, node, {});
      for (const ir::Value* value : node.outputs) place(*value, {.group = group});
      if (kind == Group::Kind::Host) first_open_ = group + 1;
      return;
    }
    const ir::Value& value = *node.output();
    const ir::Axes order =
        node.is<ir::Conv>() ? channels_last_order(value.rank()) : row_major_order(value.rank());
    const Dims axes = permuted(value.dims(), order);
    place(value, {begin(kind, node, axes), permuted(indices_over(axes), inverse(order))});
  }

  void begin_reduction(const ir::Node& node) {
    const auto& reduce = *node.as<ir::Reduce>();
    const Dims& dims = node.inputs[0]->dims();
    Dims axes = dims;
    ir::Axes reduced = reduce.axes;
    Dims coordinates = indices_over(axes);
    if (ir::gives_positions(reduce.kind) &&
        reduced.size() > 1) {  // Positions count along one axis.
      const Dims window = permuted(dims, reduced);
      for (const int axis : reduced) axes[axis] = 1;
      axes[reduced.back()] = product(window);
      const Size position = Size::index(reduced.back(), product(window));
      const Dims inside = reshape_coordinates({position}, {product(window)}, window);
      for (size_t k = 0; k < reduced.size(); ++k) coordinates[reduced[k]] = inside[k];
    }
    const int group = begin(Group::Kind::Generated, node, axes);
    for (const int axis : reduced) fusion_.groups[group].reduced[axis] = axes[axis] != 1;
    add_reduce(node, group, std::move(coordinates));
  }

  // ---- Joining

  bool has_room(int group) const {
    return group >= first_open_ && fusion_.groups[group].computes() &&
           fusion_.groups[group].members < kMostMembers && open_[group].loads < kMostGroupLoads;
  }

  bool may_fuse(const rewrite::RuleInfo& rule, const ir::Node& producer, const ir::Node& reader) {
    if (producer.sources == reader.sources) return true;
    return !precisions_.must_round_before(producer, reader) &&
           journal_.allows(rule, ir::merged(producer.sources, reader.sources));
  }

  void record(const rewrite::RuleInfo& rule, const ir::Node& producer, const ir::Node& reader) {
    if (producer.sources == reader.sources) return;
    journal_.record(rule, ir::merged(producer.sources, reader.sources));
  }

  bool overloads_epilogue(const ir::Node& node, int group) const {
    if (!target_.has_tensor_cores || fusion_.groups[group].kind != Group::Kind::Matrix)
      return false;
    const Work work = work_of(node);
    const auto is_member = [&](const ir::Value* operand) { return latest_[operand->id] == group; };
    const int64_t loads = work.loads - std::ranges::any_of(node.inputs, is_member);
    return work.branches || open_[group].cost + work.cost > kMostEpilogueCost ||
           open_[group].loads + loads > kMostEpilogueLoads;
  }

  /// Asks the switches, and on a yes counts the node in.
  bool admit(const ir::Node& node, int group, const std::vector<const ir::Node*>& producers) {
    const bool reduces = node.is<ir::Reduce>() || !open_[group].reduces.empty();
    const rewrite::RuleInfo& rule = fusion_.groups[group].kind == Group::Kind::Matrix
                                        ? kFuseEpilogue
                                    : reduces ? kFuseReduction
                                              : kFuseElementwise;
    for (const ir::Node* producer : producers) {
      if (!may_fuse(rule, *producer, node)) return false;
    }
    for (const ir::Node* producer : producers) record(rule, *producer, node);
    ++fusion_.groups[group].members;
    open_[group].cost += work_of(node).cost;
    for (const ir::Value* operand : node.inputs) {
      if (latest_[operand->id] != group) open_[group].loads += work_[operand->id].loads;
    }
    return true;
  }

  /// The ways in which the group's points could each compute one element of a value of these dims.
  std::vector<Placement> frames(int group, const std::vector<const ir::Value*>& inside,
                                const Dims& dims) const {
    std::vector<Placement> found;
    for (const ir::Value* operand : inside) {
      const Placement& at = fusion_.of(*operand);
      if (operand->count() != product(dims)) continue;
      Dims coordinates(dims.size() - operand->rank(), 0);
      coordinates.insert(coordinates.end(), at.coordinates.begin(), at.coordinates.end());
      found.push_back({.group = group, .coordinates = coordinates, .per_row = at.per_row});
    }
    for (const ir::Node* reduce : open_[group].reduces) {
      if (reduce->inputs[0]->dims() != dims) continue;
      found.push_back({group, fusion_.of(*reduce->output()).operand_coordinates});
    }
    return found;
  }

  bool join_pointwise(const ir::Node& node) {
    const int group = latest_dependency(node);
    if (!has_room(group)) return false;
    const auto is_later = [&](const ir::Value& value) { return latest_[value.id] > group; };
    if (is_dequantized_later(graph_, node, is_later)) return false;
    // An epilogue cannot sum along its rows, so it would have to store the squares as well.
    if (fusion_.groups[group].kind == Group::Kind::Matrix && is_square_for_norm(node)) return false;
    if (overloads_epilogue(node, group)) return false;
    std::vector<const ir::Value*> inside;
    std::vector<const ir::Node*> producers;
    bool follows_reduce = false;
    for (const ir::Value* operand : node.inputs) {
      if (latest_[operand->id] != group) continue;
      if (fusion_.of(*operand).group != group) return false;  // It needs other points' elements.
      inside.push_back(operand);
      producers.push_back(&producer_behind_views(*operand));
      follows_reduce |= fusion_.of(*operand).follows_reduce;
    }
    for (Placement& frame : frames(group, inside, node.output()->dims())) {
      const bool lines_up = std::ranges::all_of(inside, [&](const ir::Value* operand) {
        return broadcast_coordinates(frame.coordinates, operand->dims()) ==
               fusion_.of(*operand).coordinates;
      });
      if (!lines_up || (follows_reduce && !frame.per_row && !open_[group].second_pass)) continue;
      if (!admit(node, group, producers)) return false;
      frame.follows_reduce = follows_reduce;
      place(*node.output(), std::move(frame));
      return true;
    }
    return false;
  }

  /// The group's axes that reducing these dimensions reduces, unless some axis is only partly so.
  static std::optional<std::vector<bool>> reduced_axes(const Group& group, const Dims& coordinates,
                                                       const ir::Axes& dims) {
    std::vector<bool> reduced(group.axes.size());
    for (const int dim : dims) {
      for (const int axis : coordinates[dim].index_ids()) reduced[axis] = true;
    }
    for (int dim = 0; dim < std::ssize(coordinates); ++dim) {
      for (const int axis : coordinates[dim].index_ids()) {
        if (reduced[axis] && !includes(dims, dim)) return std::nullopt;
      }
    }
    if (std::ranges::find(reduced, true) == reduced.end()) return std::nullopt;
    return reduced;
  }

  /// Marks all spatial axes, if those are what a convolution's epilogue is asked to sum over.
  bool fits_epilogue(const Group& group, ir::ReduceKind kind, std::vector<bool>& reduced) const {
    const bool sums = kind == ir::ReduceKind::Sum || kind == ir::ReduceKind::Mean ||
                      kind == ir::ReduceKind::Variance;
    if (!target_.reduces_in_epilogues || !group.anchor->is<ir::Conv>() || !sums) return false;
    if (reduced.front() || reduced.back()) return false;
    for (size_t k = 1; k + 1 < reduced.size(); ++k) {
      if (!reduced[k] && group.axes[k] != 1) return false;
      reduced[k] = true;
    }
    return true;
  }

  bool join_reduce(const ir::Node& node) {
    const auto& reduce = *node.as<ir::Reduce>();
    const ir::Value& operand = *node.inputs[0];
    if (is_empty(operand.dims())) return false;
    if (ir::gives_positions(reduce.kind)) return false;
    return join_producer(node, reduce, operand) || join_sibling(node, reduce, operand);
  }

  bool join_producer(const ir::Node& node, const ir::Reduce& reduce, const ir::Value& operand) {
    const Placement& at = fusion_.of(operand);
    if (!has_room(at.group) || at.per_row) return false;
    Group& group = fusion_.groups[at.group];
    auto reduced = reduced_axes(group, at.coordinates, reduce.axes);
    if (!reduced) return false;
    if (group.kind == Group::Kind::Matrix &&
        (operand.dtype() == DType::F64 || !is_float(operand.dtype()) ||
         !fits_epilogue(group, reduce.kind, *reduced))) {
      return false;
    }
    if (!open_[at.group].reduces.empty() && *reduced != group.reduced) return false;
    if (!admit(node, at.group, {&producer_behind_views(operand)})) return false;
    group.reduced = std::move(*reduced);
    add_reduce(node, at.group, at.coordinates);
    return true;
  }

  /// Two reductions of one value, such as its mean and variance, read it once.
  bool join_sibling(const ir::Node& node, const ir::Reduce& reduce, const ir::Value& operand) {
    for (const ir::Node* sibling : operand.users) {
      const auto* other = sibling->as<ir::Reduce>();
      if (!other || other->axes != reduce.axes) continue;
      const Placement& at = fusion_.of(*sibling->output());
      if (!has_room(at.group) || at.group == latest_[operand.id]) continue;
      if (!admit(node, at.group, {sibling})) continue;
      add_reduce(node, at.group, at.operand_coordinates);
      return true;
    }
    return false;
  }

  void add_reduce(const ir::Node& node, int group, Dims operand_coordinates) {
    const ir::Value& operand = *node.inputs[0];
    const ir::Axes& axes = node.as<ir::Reduce>()->axes;
    if (open_[group].reduces.empty() && fusion_.groups[group].kind == Group::Kind::Generated) {
      ir::Axes order = layouts_.order(operand);
      std::erase_if(order, [&](int axis) { return operand.dims()[axis] == 1; });
      const double longest = includes(axes, order.back()) ? kLongestRow : kLongestColumn;
      // A GPU cuts a whole tensor's range between blocks, and the launch that merges their results
      // may as well go on to quantise the tensor.
      const bool is_merged = target_.reduces_in_epilogues && is_end_of_whole_range(node);
      open_[group].second_pass = !is_empty(operand.dims()) &&
                                 (is_merged || count(permuted(operand.dims(), axes)) <= longest);
    }
    open_[group].reduces.push_back(&node);
    Dims coordinates = broadcast_coordinates(operand_coordinates, node.output()->dims());
    place(*node.output(), {group, std::move(coordinates), std::move(operand_coordinates),
                           /*per_row=*/true, /*follows_reduce=*/true});
  }

  // ---- Assembling

  /// Adds the members that a Concat is made of. False if it has any other part.
  bool collect_parts(const ir::Node& concat, DType type,
                     std::vector<const ir::Value*>& parts) const {
    return std::ranges::all_of(concat.inputs, [&](const ir::Value* part) {
      const Size& channels = part->dims()[1];
      if (precisions_.stored(*part) != type || !channels.is_constant() || channels == 0 ||
          channels.constant() % target_.matrix_alignment != 0)
        return false;
      if (fusion_.of(*part).assembled_by) return collect_parts(*part->producer, type, parts);
      parts.push_back(part);
      return fusion_.is_member(*part) && fusion_.of(*part).group >= first_open_ &&
             parts.size() <= kMostAssembledParts;
    });
  }

  /// None unless the node is a Concat whose parts can all be written where they belong.
  std::vector<const ir::Value*> parts_to_assemble(const ir::Node& node) {
    const auto* concat = node.as<ir::Concat>();
    if (!concat || concat->axis != 1 || !target_.applies_prologues) return {};
    const ir::Value& whole = *node.output();
    const DType type = precisions_.stored(whole);
    std::vector<const ir::Value*> parts;
    const bool suits = whole.rank() > 2 && is_half(type) && !is_empty(whole.dims()) &&
                       layouts_.order(whole) == channels_last_order(whole.rank()) &&
                       collect_parts(node, type, parts) && assembler_.has_room(parts);
    if (!suits || !journal_.allows(kConcatInPlace, node.sources)) parts.clear();
    return parts;
  }

  void assemble(const ir::Node& node, const std::vector<const ir::Value*>& parts) {
    const ir::Value& whole = *node.output();
    journal_.record(kConcatInPlace, node.sources);
    assembler_.add(whole, parts);
    place(whole, {.assembled_by = latest_dependency(node)});
    latest_[whole.id] = latest_dependency(node);
  }

  // ---- Inlining

  /// A residual stream is larger than what each product adds to it, so storing the sum as a half
  /// rounds more than storing the product does. The norm that follows can add the two itself, for
  /// the same traffic. A stream that goes on is stored, and so rounded, only every few layers.
  bool is_better_added_later(const ir::Node& node) {
    const auto* apply = node.as<ir::Elementwise>();
    const ir::Value& sum = *node.output();
    if (!apply || apply->op != ir::ScalarOp::Add || !is_half(precisions_.stored(sum))) return false;
    const int group = latest_dependency(node);
    if (group < 0 || !fusion_.groups[group].anchor->is<ir::MatMul>()) return false;
    const ir::Value& stream = *node.inputs[latest_[node.inputs[0]->id] == group ? 1 : 0];
    const bool feeds_norm = std::ranges::any_of(sum.users, [&](const ir::Node* user) {
      return reduces_last_axis(user) || is_square_for_norm(*user);
    });
    return feeds_norm && !graph_.is_result(&sum) && stream.dims() == sum.dims() &&
           !stream.constant() && latest_[stream.id] < group &&
           journal_.allows(kAddInNorm, node.sources);
  }

  /// Gives whether the value is, through views, a result of the graph.
  bool collect_readers(const ir::Value& value, std::vector<Reader>& readers) const {
    bool escapes = graph_.is_result(&value);
    for (const ir::Node* user : value.users) {
      if (is_view(*user)) {
        escapes |= collect_readers(*user->output(), readers);
      } else if (readers.empty() || readers.back().node != user ||
                 readers.back().operand != &value) {
        readers.push_back({user, &value});
      }
    }
    return escapes;
  }

  Work work_of(const ir::Node& node) const {
    const auto* apply = node.as<ir::Elementwise>();
    Work work{
        .cost = apply ? ir::info(apply->op).cost : 0, .nodes = 1, .branches = has_slow_path(node)};
    const double most = count(node.output()->dims());
    for (auto operand = node.inputs.begin(); operand != node.inputs.end(); ++operand) {
      if (!node.is<ir::Concat>() && std::find(node.inputs.begin(), operand, *operand) != operand) {
        continue;
      }
      const Work& part = work_[(*operand)->id];
      work.cost += part.cost;
      work.nodes += part.nodes;
      work.branches |= part.branches;
      work.loads += part.loads;
      work.elements_read += std::min(part.elements_read, most * part.loads);
    }
    return work;
  }

  bool worth_storing(const ir::Value& value, const Work& work, const std::vector<Reader>& readers,
                     bool escapes) const {
    if (work.nodes > kMostInlinedNodes || work.loads > kMostInlinedLoads) return true;
    const double elements = count(value.dims());
    bool stored_anyway = escapes;
    bool repeated = false;
    for (const Reader& reader : readers) {
      if (kind_of(*reader.node) != Group::Kind::Generated) {
        stored_anyway = true;
      } else if (!reader.node->is<ir::Concat>()) {
        repeated |= std::max(count(reader.node->output()->dims()), count(reader.operand->dims())) >=
                    4 * elements;
      }
    }
    const bool heavy = work.cost > kLightCost;
    if (readers.size() + escapes < 2) return heavy && repeated;
    return heavy || stored_anyway || work.elements_read > 1.5 * elements;
  }

  /// An operator may store several values of one shape that do not need each other, as GridSample
  /// does its places and weights. One kernel makes them all.
  int begin_or_share(const ir::Node& node) {
    const int last = static_cast<int>(fusion_.groups.size()) - 1;
    if (last > latest_dependency(node) && has_room(last) && open_[last].reduces.empty()) {
      Group& group = fusion_.groups[last];
      if (group.kind == Group::Kind::Generated && group.axes == node.output()->dims() &&
          !node.sources.empty() && group.anchor->sources == node.sources) {
        ++group.members;
        return last;
      }
    }
    return begin(Group::Kind::Generated, node, node.output()->dims());
  }

  void inline_or_begin(const ir::Node& node, bool prefer_inlining) {
    const ir::Value& value = *node.output();
    const Work work = work_of(node);
    if (!is_view(node) && !node.is<ir::Iota>()) {
      std::vector<Reader> readers;
      const bool escapes = collect_readers(value, readers);
      const bool store = !prefer_inlining && worth_storing(value, work, readers, escapes);
      std::erase_if(readers, [](Reader r) { return kind_of(*r.node) != Group::Kind::Generated; });
      if (store || !std::ranges::all_of(readers, [&](const Reader& reader) {
            return may_fuse(kFuseElementwise, node, *reader.node);
          })) {
        const int group = begin_or_share(node);
        open_[group].loads += work.loads;
        place(value, {group, indices_over(value.dims())});
        return;
      }
      for (const Reader& reader : readers) record(kFuseElementwise, node, *reader.node);
    }
    latest_[value.id] = latest_dependency(node);
    work_[value.id] = work;
  }

  const ir::Graph& graph_;
  const Layouts& layouts_;
  const Precisions& precisions_;
  const rewrite::Target& target_;
  const Bindings& typical_;
  rewrite::Journal& journal_;

  Fusion fusion_;
  Assembler assembler_;
  std::vector<Open> open_;
  int first_open_ = 0;       ///< Nothing joins a group from before the host last acted.
  std::vector<int> latest_;  ///< By value: the latest group that it depends on.
  std::vector<Work> work_;
};

}  // namespace

bool reduces_nothing(const ir::Node& node) {
  return node.is<ir::Reduce>() && node.inputs[0]->dims() == node.output()->dims();
}

Fusion fuse(const ir::Graph& graph, const Layouts& layouts, const Precisions& precisions,
            const rewrite::Target& target, const Bindings& typical, rewrite::Journal& journal,
            const std::set<const ir::Node*>& sealed) {
  return Fuser(graph, layouts, precisions, target, typical, journal).run(sealed);
}

}  // namespace plumb::plan
