#include <algorithm>

#include "reference/elementwise.h"
#include "reference/gemm.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

using Function = std::function<double(double)>;

/// One direction of a recurrent layer, for one sample.
struct Cell {
  int64_t size;
  const double* recurrence;  ///< (gates × size) × size.
  const double* recurrence_bias;
  const double* peepholes;
  std::span<const Function> functions;
  double clip;   ///< None unless it is positive.
  bool variant;  ///< GRU's linear_before_reset, or LSTM's input_forget.

  double activate(int function, double x) const {
    return functions[function](clip > 0 ? maximum(-clip, minimum(x, clip)) : x);
  }

  /// R·state + Rb, for `count` gates from `first` on.
  std::vector<double> recur(const double* state, int first, int count) const {
    std::vector<double> result(count * size);
    Gemm{1,
         count * size,
         size,
         state,
         recurrence + first * size * size,
         result.data(),
         count * size,
         true}
        .run(1);
    for (int64_t i = 0; i < count * size; ++i) result[i] += recurrence_bias[first * size + i];
    return result;
  }
};

// `x` is W·input + Wb, for all gates.

void rnn_step(const Cell& cell, const double* x, double* h, double*) {
  const auto r = cell.recur(h, 0, 1);
  for (int64_t i = 0; i < cell.size; ++i) h[i] = cell.activate(0, x[i] + r[i]);
}

void gru_step(const Cell& cell, const double* x, double* h, double*) {
  const int64_t n = cell.size;
  std::vector<double> gates = cell.recur(h, 0, 2);
  for (int64_t i = 0; i < 2 * n; ++i) gates[i] = cell.activate(0, x[i] + gates[i]);
  std::vector<double> state(h, h + n);
  for (int64_t i = 0; i < n && !cell.variant; ++i) state[i] *= gates[n + i];
  const auto r = cell.recur(state.data(), 2, 1);
  for (int64_t i = 0; i < n; ++i) {
    const double candidate =
        cell.activate(1, x[2 * n + i] + (cell.variant ? gates[n + i] : 1) * r[i]);
    h[i] = (1 - gates[i]) * candidate + gates[i] * h[i];
  }
}

void lstm_step(const Cell& cell, const double* x, double* h, double* c) {
  enum { Input, Output, Forget, Candidate };
  const auto r = cell.recur(h, 0, 4);
  for (int64_t i = 0; i < cell.size; ++i) {
    const auto at = [&](int gate) { return gate * cell.size + i; };
    const auto gate = [&](int g) {
      return cell.activate(0, x[at(g)] + r[at(g)] + cell.peepholes[at(g)] * c[i]);
    };
    const double input = gate(Input);
    const double forget = cell.variant ? 1 - input : gate(Forget);
    c[i] = forget * c[i] + input * cell.activate(1, x[at(Candidate)] + r[at(Candidate)]);
    h[i] = gate(Output) * cell.functions[2](c[i]);
  }
}

struct Kind {
  int64_t gates;
  std::vector<std::string> activations;
  void (*step)(const Cell&, const double* x, double* h, double* c);
};

/// The alphas and betas are handed out, in order, to the functions that take them.
std::vector<Function> activation_functions(const Call& call, const Kind& kind, int64_t directions) {
  auto names = call.node.get<std::vector<std::string>>("activations", kind.activations);
  if (directions == 2 && names.size() == kind.activations.size()) {
    for (size_t i = 0; i < kind.activations.size(); ++i) names.push_back(names[i]);
  }
  require(names.size() >= directions * kind.activations.size(), "it has too few activations");
  auto alphas = call.node.get<std::vector<float>>("activation_alpha", {});
  auto betas = call.node.get<std::vector<float>>("activation_beta", {});
  const auto next = [](std::vector<float>& given, std::optional<float> fallback) -> double {
    if (!fallback || given.empty()) return fallback.value_or(0);
    const float value = given.front();
    given.erase(given.begin());
    return value;
  };
  std::vector<Function> functions;
  for (const std::string& name : names) {
    const Activation* activation = find_activation(name);
    if (!activation)
      fail<UnsupportedError>("{}: activation '{}' is not supported", call.node.describe(), name);
    const double alpha = next(alphas, activation->alpha), beta = next(betas, activation->beta);
    functions.emplace_back([=](double x) { return activation->apply(x, alpha, beta); });
  }
  return functions;
}

void recurrent(Call& call, const Kind& kind) {
  require_rank(call.stored(0), 3, "X");
  require_rank(call.stored(2), 3, "R");
  const bool batch_first = call.flag("layout");
  const auto swapped = [&](const Tensor& t) { return batch_first ? transpose(t, {1, 0, 2}) : t; };
  const Tensor x = swapped(call.real(0));
  const auto direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t steps = x.shape()[0], batch = x.shape()[1], size = call.shape(2)[2];
  const int64_t directions = direction == "bidirectional" ? 2 : 1, width = kind.gates * size;
  const auto operand = [&](int input, const Shape& shape, const char* role) {
    if (!call.has(input)) return zeros(shape);
    const Tensor tensor = input == 5 || input == 6 ? swapped(call.real(input)) : call.real(input);
    require_shape(tensor, shape, role);
    return tensor.clone();
  };
  const Tensor w = operand(1, {directions, width, x.shape()[2]}, "W");
  const Tensor r = operand(2, {directions, width, size}, "R");
  const Tensor bias = operand(3, {directions, 2 * width}, "B");
  const Tensor peepholes = operand(7, {directions, 3 * size}, "P");
  Tensor h = operand(5, {directions, batch, size}, "initial_h");
  Tensor c = operand(6, {directions, batch, size}, "initial_c");
  if (call.has(4)) require_shape(call.stored(4), {batch}, "sequence_lens");
  const Ints lengths = call.has(4) ? call.ints(4) : Ints(batch, steps);
  const std::vector<Function> functions = activation_functions(call, kind, directions);

  Tensor y = zeros({steps, directions, batch, size});
  for (int64_t d = 0; d < directions; ++d) {
    const Cell cell{size,
                    reals(r) + d * width * size,
                    reals(bias) + (2 * d + 1) * width,
                    reals(peepholes) + d * 3 * size,
                    std::span(functions).subspan(d * kind.activations.size()),
                    call.real_attribute("clip", 0),
                    call.flag("linear_before_reset") || call.flag("input_forget")};
    const Tensor projected = add(matmul(x, select(w, 0, d), call.threads, true),
                                 slice(select(bias, 0, d), 0, 0, width), call.threads);
    for (int64_t b = 0; b < batch; ++b) {
      require(lengths[b] >= 0 && lengths[b] <= steps, "the length {} is out of range", lengths[b]);
      const int64_t state = (d * batch + b) * size;
      for (int64_t i = 0; i < lengths[b]; ++i) {
        const int64_t t = d == 1 || direction == "reverse" ? lengths[b] - 1 - i : i;
        kind.step(cell, reals(projected) + (t * batch + b) * width, reals(h) + state,
                  reals(c) + state);
        std::copy_n(reals(h) + state, size, reals(y) + t * directions * batch * size + state);
      }
    }
  }
  call.give(batch_first ? move_axis(y, 2, 0) : y);
  call.give(swapped(h));
  call.give(swapped(c));
}

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", [](Call& call) { recurrent(call, {3, {"Sigmoid", "Tanh"}, gru_step}); }},
      {"LSTM", [](Call& call) { recurrent(call, {4, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}); }},
      {"RNN", [](Call& call) { recurrent(call, {1, {"Tanh"}, rnn_step}); }},
  };
}

}  // namespace plumb::reference
