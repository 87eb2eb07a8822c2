#include <algorithm>

#include "import/operators.h"
#include "import/regions.h"

namespace plumb::import {
namespace {

/// A longer loop stays a loop, unless it works on sequences.
constexpr int64_t kMostUnrolled = 32;
constexpr int64_t kMostUnrolledForSequences = 1024;

bool is_tensor(const Operand& operand) { return static_cast<bool>(operand.tensor); }

Exprs tensors_of(const Operands& operands) {
  Exprs tensors;
  for (const Operand& operand : operands) {
    if (!operand.tensor)
      fail<UnsupportedError>("a loop of unknown length can give only tensors here");
    tensors.push_back(operand.tensor);
  }
  return tensors;
}

// ---- If

Operands inline_branch(const Call& c, bool taken) {
  return c.scope().run_subgraph(c.graph(taken ? "then_branch" : "else_branch"), {});
}

/// A branch as a region; or why it cannot be one.
struct Attempt {
  Region region;
  std::string misfit;  ///< Not empty if the branch cannot run at these sizes.
  bool gives_tensors = true;
};

Attempt try_branch(const Call& c, bool taken, const Exprs& captures) {
  Emitter& emitter = c.emitter();
  const Emitter::Origin origin = emitter.origin();
  Attempt attempt;
  try {
    attempt.region = emitter.region([&] {
      for (const Expr value : captures) emitter.capture(value);
      const Operands results = inline_branch(c, taken);
      attempt.gives_tensors = std::ranges::all_of(results, is_tensor);
      return attempt.gives_tensors ? tensors_of(results) : Exprs{};
    });
  } catch (const UnsupportedError&) {
    throw;
  } catch (const ModelError& error) {
    emitter.set_origin(origin);
    attempt.misfit = error.what();
  }
  return attempt;
}

bool give_like_results(const Attempt& yes, const Attempt& no) {
  const auto alike = [](auto* a, auto* b) {
    return a->dtype() == b->dtype() && a->rank() == b->rank();
  };
  return yes.misfit.empty() && no.misfit.empty() && yes.gives_tensors && no.gives_tensors &&
         std::ranges::equal(yes.region.graph->results(), no.region.graph->results(), alike);
}

/// For branches that no one program can serve, and a condition that is not of the inputs' sizes.
bool choose_branch(const Call& c, const std::optional<Condition>& known, const Attempt& yes,
                   const Attempt& no) {
  Emitter& emitter = c.emitter();
  if (const auto value = emitter.try_constant(c.input(0))) return value->values<bool>()[0];
  if (yes.misfit.empty() && no.misfit.empty()) {
    if (!known)
      fail<UnsupportedError>(
          "the data chooses between branches that give sequences or different ranks");
    // A size that comes from the data is seldom equal to anything in particular.
    return emitter.insist(*known, known->kind != Condition::Kind::Zero);
  }
  const Condition truth =
      known ? *known : at_least(emitter.one_size(c.input(0), "the condition"), 1);
  const bool taken = yes.misfit.empty();
  emitter.require(taken ? truth : truth.negated(), (taken ? no : yes).misfit);
  return taken;
}

Operands if_else(const Call& c) {
  Emitter& emitter = c.emitter();
  const auto known = emitter.condition(c.input(0));
  if (emitter.specializes_branch && emitter.specializes_branch(emitter.origin().sources))
    emitter.ask_for_flag(c.input(0));
  if (const auto truth = known ? emitter.decide(*known) : std::nullopt) {
    if (!known->expression.is_constant()) emitter.symbols().note_risky_guess();
    return inline_branch(c, *truth);
  }
  Attempt yes = try_branch(c, true, {});
  Attempt no = try_branch(c, false, yes.region.captured);
  if (give_like_results(yes, no)) {
    const Exprs results = branch(c.input(0), std::move(yes.region), std::move(no.region));
    return {results.begin(), results.end()};
  }
  emitter.discard(std::move(yes.region));
  emitter.discard(std::move(no.region));
  return inline_branch(c, choose_branch(c, known, yes, no));
}

// ---- Loop

bool is_true(Expr condition) {
  const auto known = condition.emitter().condition(condition);
  return known && provably(*known);
}

/// Whether the body does nothing with a carried sequence but add one tensor to its end.
bool only_appends(const model::Graph& body, size_t carried) {
  const std::string& name = body.inputs[2 + carried].name;
  int appends = 0;
  for (const model::Node& node : body.nodes) {
    if (std::ranges::count(model::names_read(node), name) == 0) continue;
    if (node.op_type != "SequenceInsert" || node.has_input(2)) return false;
    ++appends;
  }
  return appends == 1;
}

class LoopImporter {
 public:
  explicit LoopImporter(const Call& c) : c_(c), emitter_(c.emitter()), body_(c.graph("body")) {
    if (c.operands().size() > 2) initial_.assign(c.operands().begin() + 2, c.operands().end());
    if (body_.inputs.size() != initial_.size() + 2 || body_.outputs.size() <= initial_.size())
      fail<ModelError>("the body's inputs and outputs do not match {} carried values",
                       initial_.size());
    if (const Expr count = c.optional(0)) {
      const Size most = emitter_.one_size(count, "the trip count");
      if (!most.is_constant() || most.constant() < kMaxExtent) trips_ = max(most, 0);
    }
    if (!trips_ && !c.optional(1)) fail<ModelError>("the loop has neither a count nor a condition");
  }

  Operands run() {
    if (auto results = unrolled()) return std::move(*results);
    if (!c_.optional(1)) return rolled(false);
    return rolled(!trips_ || !is_true(c_.input(1)) || !stays_true());
  }

 private:
  /// The condition, the carried values, then the scan outputs.
  Operands step(Expr iteration, const Operands& carried) const {
    Operands inputs{iteration, emitter_.scalar(DType::Bool, 1)};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    return c_.scope().run_subgraph(body_, inputs, iteration);
  }

  std::optional<Operands> unrolled() const {
    const bool lists = !std::ranges::all_of(initial_, is_tensor);
    if (!trips_ || !trips_->is_constant() || *trips_ == 0 ||
        trips_->constant() > (lists ? kMostUnrolledForSequences : kMostUnrolled))
      return std::nullopt;
    Operands carried = initial_;
    std::vector<Exprs> scans(body_.outputs.size() - 1 - carried.size());
    Expr goes_on = c_.optional(1);
    for (int64_t i = 0; i < trips_->constant(); ++i) {
      if (goes_on && !is_true(goes_on)) return std::nullopt;
      const Operands outputs = step(emitter_.size(i), carried);
      if (goes_on) goes_on = outputs[0].as_tensor();
      std::copy_n(outputs.begin() + 1, carried.size(), carried.begin());
      for (size_t k = 0; k < scans.size(); ++k)
        scans[k].push_back(outputs[1 + carried.size() + k].as_tensor());
    }
    for (const Exprs& scan : scans) carried.emplace_back(stack(scan, 0));
    return carried;
  }

  /// Whether the body's condition is a copy of its input's, or the constant true.
  bool stays_true() const {
    std::string name = body_.outputs[0].name;
    for (auto node = body_.nodes.rbegin(); node != body_.nodes.rend(); ++node) {
      if (std::ranges::count(node->outputs, name) == 0) continue;
      if (node->op_type == "Constant" && node->has("value"))
        return is_true(emitter_.literal(node->get<Tensor>("value")));
      if (node->op_type != "Identity" && node->op_type != "Cast") return false;
      name = node->inputs[0];
    }
    return name == body_.inputs[1].name;
  }

  /// How a rolled loop gives the sequences that it appends to.
  struct Lists {
    int first_inner_symbol = 0;
    std::set<size_t> joined;  ///< Among the body's results. Each is followed by its extents.
    std::vector<int> axes;    ///< Of each of those.
  };

  /// The only axis along which the item's extent may change from trip to trip, if there is one.
  static std::optional<int> ragged_axis(Expr item, int first_inner_symbol) {
    const auto varies = [&](const Size& dim) { return varies_by_trip(dim, first_inner_symbol); };
    const Dims& dims = item.dims();
    if (std::ranges::count_if(dims, varies) != 1) return std::nullopt;
    return static_cast<int>(std::ranges::find_if(dims, varies) - dims.begin());
  }

  /// A sequence that grows by one item a trip is a stack, like a scan output.
  Exprs rolled_step(Expr iteration, const Exprs& state, bool conditional, Lists& lists) const {
    Operands carried;
    auto next = state.begin() + (conditional ? 1 : 0);
    for (const Operand& first : initial_)
      carried.push_back(first.tensor ? Operand(*next++) : Operand(Sequence{}));
    const Operands outputs = step(iteration, carried);
    lists = {lists.first_inner_symbol};
    Exprs results;
    Exprs stacks;
    if (conditional) results.push_back(reshape(outputs[0].as_tensor(), {}));
    for (size_t i = 1; i < outputs.size(); ++i) {
      if (i > initial_.size() || initial_[i - 1].tensor) {
        (i > initial_.size() ? stacks : results).push_back(tensors_of({outputs[i]})[0]);
        continue;
      }
      const Exprs items = outputs[i].as_sequence().items;
      if (items.size() != 1) refuse_sequence();
      const auto axis = ragged_axis(items[0], lists.first_inner_symbol);
      if (!axis) {
        stacks.push_back(items[0]);
        continue;
      }
      lists.joined.insert(state.size() + stacks.size());
      lists.axes.push_back(*axis);
      stacks.push_back(move_axis(items[0], *axis, 0));
      stacks.push_back(emitter_.size(items[0].dim(*axis)));
    }
    results.insert(results.end(), stacks.begin(), stacks.end());
    return results;
  }

  [[noreturn]] static void refuse_sequence() {
    fail<UnsupportedError>("a loop of unknown length can only append to a sequence, once a trip");
  }

  static Sequence stacked_after(const Sequence& before, Expr stacked) {
    Exprs parts;
    if (before.stacked) parts.push_back(before.stacked);
    if (!before.items.empty()) parts.push_back(stack(before.items, 0));
    parts.push_back(stacked);
    return {{}, concat(parts, 0)};
  }

  Sequence joined_after(const Operand& first, Sequence ragged) const {
    const bool alike =
        first.sequence && first.sequence->joined && first.sequence->axis == ragged.axis;
    const Sequence before = alike ? *first.sequence : first.as_sequence();
    if (before.stacked)
      return stacked_after(before, Operand(std::move(ragged)).as_sequence().stacked);
    Exprs parts, extents;
    if (alike) {
      parts.push_back(before.joined);
      extents.push_back(before.extents);
    }
    for (const Expr item : before.items) {
      parts.push_back(move_axis(item, ragged.axis, 0));
      extents.push_back(reshape(emitter_.size(item.dim(ragged.axis)), {1}));
    }
    parts.push_back(ragged.joined);
    extents.push_back(ragged.extents);
    return {.joined = concat(parts, 0), .extents = concat(extents, 0), .axis = ragged.axis};
  }

  Operands rolled(bool conditional) const {
    Exprs state;
    if (conditional) state.push_back(reshape(c_.input(1), {}));
    for (size_t k = 0; k < initial_.size(); ++k) {
      if (initial_[k].tensor) state.push_back(initial_[k].tensor);
      if (!initial_[k].tensor && !only_appends(body_, k)) refuse_sequence();
    }
    Lists lists{emitter_.symbols().count()};
    const auto body = [&](Expr i, const Exprs& values) {
      return rolled_step(i, values, conditional, lists);
    };
    const Exprs results = repeat(emitter_, trips_, state, body, conditional, lists.joined);
    size_t carried = conditional ? 1 : 0, stacked = state.size();
    auto axis = lists.axes.begin();
    Operands outputs;
    for (const Operand& first : initial_) {
      if (first.tensor) {
        outputs.emplace_back(results[carried++]);
      } else if (lists.joined.contains(stacked)) {
        outputs.emplace_back(joined_after(
            first, {.joined = results[stacked], .extents = results[stacked + 1], .axis = *axis++}));
        stacked += 2;
      } else {
        outputs.emplace_back(stacked_after(first.as_sequence(), results[stacked++]));
      }
    }
    outputs.insert(outputs.end(), results.begin() + static_cast<ptrdiff_t>(stacked), results.end());
    return outputs;
  }

  const Call& c_;
  Emitter& emitter_;
  const model::Graph& body_;
  Operands initial_;
  std::optional<Size> trips_;
};

Operands loop(const Call& c) { return LoopImporter(c).run(); }

// ---- Scan

Shape one_each(const Call& c, std::string_view name, size_t count) {
  Shape values = c.integers(name, Shape(count, 0));
  if (values.size() != count)
    fail<ModelError>("'{}' has {} entries, not {}", name, values.size(), count);
  return values;
}

/// `sample` is the place in the batch, at opset 8.
Exprs scan_once(const Call& c, const Exprs& inputs, Expr sample = {}) {
  const model::Graph& body = c.graph("body");
  const auto scanned = static_cast<size_t>(c.positive("num_scan_inputs"));
  if (scanned > inputs.size() || body.outputs.size() + scanned < inputs.size())
    fail<ModelError>("num_scan_inputs does not match the node's inputs and the body's outputs");
  const size_t carried = inputs.size() - scanned;
  const Shape axes = one_each(c, "scan_input_axes", scanned);
  const Shape backwards =
      one_each(c, c.opset() < 9 ? "directions" : "scan_input_directions", scanned);
  const Size length = inputs[carried].dim(axes[0]);
  for (size_t k = 0; k < scanned; ++k)
    c.emitter().require_equal(inputs[carried + k].dim(axes[k]), length,
                              "the scanned axes must be equal");

  const Exprs initial(inputs.begin(), inputs.end() - std::ssize(axes));
  Exprs results = repeat(c.emitter(), length, initial, [&](Expr step, const Exprs& state) {
    Operands operands(state.begin(), state.end());
    for (size_t k = 0; k < scanned; ++k) {
      const Expr x = inputs[carried + k];
      const Expr place = backwards[k] != 0 ? c.emitter().size(length - 1) - step : step;
      operands.emplace_back(gather(x, place, normalize_axis(axes[k], x.rank())));
    }
    const Expr trip = sample ? sample * c.emitter().size(length) + step : step;
    return tensors_of(c.scope().run_subgraph(body, operands, trip));
  });
  const Shape to = one_each(c, "scan_output_axes", results.size() - carried);
  const Shape reversed = one_each(c, "scan_output_directions", to.size());
  for (size_t k = 0; k < to.size(); ++k) {
    Expr& y = results[carried + k];
    y = move_axis(reversed[k] != 0 ? reverse(y, 0) : y, 0, normalize_axis(to[k], y.rank()));
  }
  return results;
}

/// At opset 8, everything has a batch axis first.
Exprs scan_batch(const Call& c) {
  if (c.optional(0)) fail<UnsupportedError>("sequence_lens is not supported");
  return repeat(c.emitter(), c.input(1).dim(0), {}, [&](Expr sample, const Exprs&) {
    Exprs inputs;
    for (size_t i = 1; i < c.operands().size(); ++i)
      inputs.push_back(gather(c.input(i), sample, 0));
    return scan_once(c, inputs, sample);
  });
}

Operands scan(const Call& c) {
  const Exprs results = c.opset() < 9 ? scan_batch(c) : scan_once(c, c.inputs());
  return {results.begin(), results.end()};
}

}  // namespace

Operators control_operators() {
  return {
      {"If", 1, if_else, "branches that give different ranks, or sequences, if the data chooses"},
      {"Loop", 1, loop,
       "unless the trip count is a small constant: a carried tensor that changes rank, or a "
       "sequence that is not just appended to"},
      {"Scan", 8, scan, "sequence_lens, at opset 8"},
  };
}

}  // namespace plumb::import
