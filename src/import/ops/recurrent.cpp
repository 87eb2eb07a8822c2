#include <algorithm>
#include <cctype>

#include "import/operators.h"
#include "import/regions.h"

namespace plumb::import {
namespace {

struct Activation {
  std::string_view name;
  int parameters;
  double alpha;
  double beta;
  Expr (*formula)(Expr x, double alpha, double beta);
};

constexpr Activation kActivations[] = {
    {"relu", 0, 0, 0, [](Expr x, double, double) { return pointwise(ScalarOp::Relu, {x}); }},
    {"tanh", 0, 0, 0, [](Expr x, double, double) { return tanh(x); }},
    {"sigmoid", 0, 0, 0, [](Expr x, double, double) { return sigmoid(x); }},
    {"softsign", 0, 0, 0, [](Expr x, double, double) { return x / (abs(x) + 1.0); }},
    {"softplus", 0, 0, 0,
     [](Expr x, double, double) { return pointwise(ScalarOp::Softplus, {x}); }},
    {"affine", 2, 1, 0, [](Expr x, double a, double b) { return x * a + b; }},
    {"scaledtanh", 2, 1, 1, [](Expr x, double a, double b) { return tanh(x * b) * a; }},
    {"hardsigmoid", 2, 0.2F, 0.5,
     [](Expr x, double a, double b) { return clamp(x * a + b, 0, 1); }},
    {"leakyrelu", 1, 0.01F, 0, [](Expr x, double a, double) { return where(x < 0.0, x * a, x); }},
    {"thresholdedrelu", 1, 1, 0, [](Expr x, double a, double) { return where(x >= a, x, 0); }},
    {"elu", 1, 1, 0,
     [](Expr x, double a, double) {
       return where(x < 0.0, pointwise(ScalarOp::Expm1, {x}) * a, x);
     }},
};

/// Those of every direction, one after another. Each takes the parameters it needs from the lists.
std::vector<Activation> read_activations(const Call& c, const std::vector<std::string>& defaults,
                                         int64_t directions) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < directions; ++i)
    names.insert(names.end(), defaults.begin(), defaults.end());
  const size_t needed = names.size();
  names = c.node().get("activations", names);
  if (names.size() < needed)
    fail<ModelError>("there are {} activations, not {}", names.size(), needed);
  const auto alphas = c.node().get("activation_alpha", std::vector<float>{});
  const auto betas = c.node().get("activation_beta", std::vector<float>{});
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> activations;
  for (std::string name : names) {
    for (char& letter : name)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const auto* found = std::ranges::find(kActivations, name, &Activation::name);
    if (found == std::end(kActivations))
      fail<UnsupportedError>("the activation '{}' is not supported", name);
    Activation& activation = activations.emplace_back(*found);
    if (activation.parameters >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (activation.parameters == 2 && beta != betas.end()) activation.beta = *beta++;
  }
  return activations;
}

/// Positive if the layer clips. Some files write 0 for none.
double clip_of(const Call& c) { return c.real("clip", 0); }

/// One direction's weights, as a step uses them.
struct Cell {
  const Call& c;
  Size hidden;
  Expr recurrence;      ///< [hidden, gates * hidden]
  Expr recurrent_bias;  ///< [gates * hidden], where it cannot join the input's; or none.
  Expr peepholes;       ///< [3 * hidden], or none.
  std::span<const Activation> activations;

  Expr gate(Expr all, int64_t index, int64_t count = 1) const {
    return slice(all, -1, hidden * index, hidden * count);
  }
  /// The product takes the model's type, and the rest of a step is in that of the states.
  static Expr recall(Expr state, Expr weights) {
    return cast(matmul(cast(state, weights.dtype()), weights), state.dtype());
  }
  Expr activate(size_t which, Expr x, bool clipped = true) const {
    if (clipped && clip_of(c) > 0) x = clamp(x, -clip_of(c), clip_of(c));
    return activations[which].formula(x, activations[which].alpha, activations[which].beta);
  }
};

/// From the input's share of the gates and the states, the next states.
using Step = Exprs (*)(const Cell& cell, Expr x, const Exprs& state);

Exprs rnn_step(const Cell& cell, Expr x, const Exprs& state) {
  return {cell.activate(0, Cell::recall(state[0], cell.recurrence) + x)};
}

Exprs gru_step(const Cell& cell, Expr x, const Exprs& state) {
  const Expr h = state[0];
  const bool linear_first = cell.c.flag("linear_before_reset");
  Expr own = Cell::recall(h, linear_first ? cell.recurrence : cell.gate(cell.recurrence, 0, 2));
  if (cell.recurrent_bias) own = own + cell.recurrent_bias;
  const Expr update = cell.activate(0, cell.gate(x, 0) + cell.gate(own, 0));
  const Expr reset = cell.activate(0, cell.gate(x, 1) + cell.gate(own, 1));
  const Expr recalled = linear_first ? reset * cell.gate(own, 2)
                                     : Cell::recall(reset * h, cell.gate(cell.recurrence, 2));
  return {(1.0 - update) * cell.activate(1, cell.gate(x, 2) + recalled) + update * h};
}

Exprs lstm_step(const Cell& cell, Expr x, const Exprs& state) {
  const Expr gates = Cell::recall(state[0], cell.recurrence) + x;
  const auto opening = [&](int64_t index, Expr memory) {
    const Expr sum = cell.gate(gates, index);
    return cell.activate(0, cell.peepholes ? sum + cell.gate(cell.peepholes, index) * memory : sum);
  };
  const Expr input = opening(0, state[1]);
  const Expr forget = cell.c.flag("input_forget") ? 1.0 - input : opening(2, state[1]);
  const Expr memory = forget * state[1] + input * cell.activate(1, cell.gate(gates, 3));
  return {opening(1, memory) * cell.activate(2, memory, false), memory};
}

struct Kind {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  Step step;
  ir::Cell cell;  ///< With those activations.
};

class Recurrence {
 public:
  Recurrence(const Call& c, Kind kind)
      : c_(c),
        kind_(std::move(kind)),
        direction_(c.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(c.flag("layout")),
        x_(time_first(with_rank(c.input(0), 3, "X"))),
        hidden_(c.has("hidden_size") ? c.positive("hidden_size") : c.input(2).dim(-1)),
        activations_(read_activations(c, kind_.activations, directions_)) {}

  Operands run() const {
    const std::optional<ir::Cell> cell = fused_cell();
    return cell ? as_one_operator(*cell) : as_loops();
  }

 private:
  /// Nothing if the layer has an option that ir::Recurrent lacks, or the user wants the loop.
  std::optional<ir::Cell> fused_cell() const {
    const bool resets_first = kind_.cell == ir::Cell::Gru && !c_.flag("linear_before_reset");
    if (resets_first || clip_of(c_) > 0 || c_.flag("input_forget") || c_.optional(7) ||
        x_.dtype() == DType::F64 || !hidden_.is_constant() || hidden_ == 0)
      return std::nullopt;
    const bool rectifies = kind_.cell == ir::Cell::Tanh && activations_[0].name == "relu";
    const size_t count = kind_.activations.size();
    for (size_t k = 0; k < count * directions_; ++k) {
      if (activations_[k].name != (rectifies ? "relu" : kind_.activations[k % count]))
        return std::nullopt;
    }
    const Emitter& emitter = c_.emitter();
    if (emitter.fuses_recurrence && !emitter.fuses_recurrence(emitter.origin().sources))
      return std::nullopt;
    return rectifies ? ir::Cell::Relu : kind_.cell;
  }

  Operands as_one_operator(ir::Cell cell) const {
    const Size width = hidden_ * kind_.gates;
    const Size features = c_.input(1).dim(-1);
    const Expr w = conform(c_.input(1), {directions_, width, features}, "W");
    Expr x = matmul(x_, transpose(reshape(w, {width * directions_, features}), {1, 0}));
    Expr reset_bias = zeros({directions_, hidden_});
    if (c_.optional(3)) {
      const Expr both = conform(c_.optional(3), {directions_, 2 * width}, "B");
      Expr own = slice(both, 1, width, width);
      if (cell == ir::Cell::Gru) {
        reset_bias = slice(own, 1, 2 * hidden_, hidden_);
        own = pad_axis(slice(own, 1, 0, 2 * hidden_), 1, 0, hidden_, 0);
      }
      x = x + flatten(slice(both, 1, 0, width) + own);
    }
    Exprs operands{reshape(x, {x.dim(0), x.dim(1), directions_, width}),
                   conform(c_.input(2), {directions_, width, hidden_}, "R")};
    const Dims state_dims{directions_, x.dim(1), hidden_};
    for (size_t k = 0; k < kind_.states; ++k) {
      const Expr given = c_.optional(5 + k);
      operands.push_back(given ? conform(time_first(given), state_dims, "the initial state")
                               : zeros(state_dims));
    }
    if (cell == ir::Cell::Gru) operands.push_back(reset_bias);
    if (const Expr lengths = c_.optional(4))
      operands.push_back(cast(conform(lengths, {x.dim(1)}, "sequence_lens"), DType::I32));

    const Exprs made = c_.emitter().node(ir::Recurrent{cell, direction_ == "reverse"}, operands);
    Operands results{
        transpose(made[0], batch_first_ ? ir::Axes{1, 0, 2, 3} : ir::Axes{0, 2, 1, 3})};
    for (size_t k = 1; k < made.size(); ++k) results.emplace_back(time_first(made[k]));
    return results;
  }

  Operands as_loops() const {
    std::vector<Exprs> outputs(1 + kind_.states);
    for (int64_t d = 0; d < directions_; ++d) {
      const Exprs results = sweep(d, d == 1 || direction_ == "reverse");
      outputs[0].push_back(results.back());
      for (size_t k = 0; k < kind_.states; ++k) outputs[k + 1].push_back(results[k]);
    }
    const Expr y = stack(outputs[0], 1);
    Operands results{batch_first_ ? transpose(y, {2, 0, 1, 3}) : y};
    for (size_t k = 1; k < outputs.size(); ++k)
      results.emplace_back(time_first(stack(outputs[k], 0)));
    return results;
  }

  Expr zeros(const Dims& dims) const { return full(c_.emitter(), x_.dtype(), dims, 0); }
  static Expr widened(Expr x) { return cast(x, working_type(x.dtype())); }
  Expr time_first(Expr x) const { return batch_first_ ? transpose(x, {1, 0, 2}) : x; }

  /// One direction's part of an input whose first axis is the direction; none if it is left out.
  Expr part(Expr all, int64_t direction, const Dims& dims, std::string_view what) const {
    return all ? select(conform(all, concat({directions_}, dims), what), 0, direction) : all;
  }

  Exprs initial_state(int64_t direction) const {
    const Dims dims{x_.dim(1), hidden_};
    Exprs state;
    for (size_t k = 0; k < kind_.states; ++k) {
      const Expr given = c_.optional(5 + k);
      state.push_back(widened(given ? part(time_first(given), direction, dims, "the initial state")
                                    : zeros(dims)));
    }
    return state;
  }

  /// The last states, then every step's output.
  Exprs sweep(int64_t direction, bool backwards) const {
    Emitter& emitter = c_.emitter();
    const Size width = hidden_ * kind_.gates;
    const size_t count = kind_.activations.size();
    Cell cell{c_, hidden_, transpose(part(c_.input(2), direction, {width, hidden_}, "R"), {1, 0})};
    if (const Expr peepholes = part(c_.optional(7), direction, {hidden_ * 3}, "P"))
      cell.peepholes = widened(peepholes);
    cell.activations = std::span(activations_).subspan(direction * count, count);
    const Expr w = part(c_.input(1), direction, {width, c_.input(1).dim(-1)}, "W");
    Expr inputs = matmul(x_, transpose(w, {1, 0}));
    if (const Expr both = part(c_.optional(3), direction, {2 * width}, "B")) {
      const Expr own = slice(both, 0, width, width);
      if (c_.flag("linear_before_reset")) cell.recurrent_bias = widened(own);
      inputs = inputs +
               (cell.recurrent_bias ? slice(both, 0, 0, width) : slice(both, 0, 0, width) + own);
    }
    Expr lengths = c_.optional(4);
    if (lengths)
      lengths = unsqueeze(cast(conform(lengths, {x_.dim(1)}, "sequence_lens"), DType::I64), 1);

    Exprs results =
        repeat(emitter, x_.dim(0), initial_state(direction), [&](Expr trip, const Exprs& state) {
          const Expr time = backwards ? emitter.size(x_.dim(0) - 1) - trip : trip;
          Exprs next = kind_.step(cell, widened(gather(inputs, time, 0)), state);
          // In a half, a gate near 1 would hold the state still, or let it leak.
          for (const Expr& held : next) held.value()->sensitivity = ir::Sensitivity::Data;
          next.push_back(lengths ? where(time < lengths, next[0], 0) : next[0]);
          for (size_t k = 0; lengths && k < state.size(); ++k)
            next[k] = where(time < lengths, next[k], state[k]);
          return next;
        });
    for (Expr& result : results) result = cast(result, x_.dtype());
    if (backwards) results.back() = reverse(results.back(), 0);
    return results;
  }

  const Call& c_;
  Kind kind_;
  std::string direction_;
  int64_t directions_;
  bool batch_first_;
  Expr x_;
  Size hidden_;
  std::vector<Activation> activations_;
};

Operands rnn(const Call& c) {
  return Recurrence(c, {1, 1, {"tanh"}, rnn_step, ir::Cell::Tanh}).run();
}
Operands gru(const Call& c) {
  return Recurrence(c, {3, 1, {"sigmoid", "tanh"}, gru_step, ir::Cell::Gru}).run();
}
Operands lstm(const Call& c) {
  return Recurrence(c, {4, 2, {"sigmoid", "tanh", "tanh"}, lstm_step, ir::Cell::Lstm}).run();
}

}  // namespace

Operators recurrent_operators() { return {{"GRU", 7, gru}, {"LSTM", 7, lstm}, {"RNN", 7, rnn}}; }

}  // namespace plumb::import
