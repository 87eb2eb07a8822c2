#include <algorithm>

#include "reference/operators.h"

namespace plumb::reference {
namespace {

bool is_true(const Value& value) {
  require(value.tensor.count() == 1, "its condition must hold one value");
  return value.tensor.to(DType::Bool).values<bool>()[0];
}

/// With no iterations, the type and the shape can only come from the body's declaration.
Value stacked(const Values& iterations, const model::ValueInfo& declared, int64_t axis) {
  if (iterations.empty()) {
    Shape shape{0};
    for (const model::Dim& dim : declared.shape.value_or(std::vector<model::Dim>())) {
      shape.push_back(std::max<int64_t>(dim.value, 0));
    }
    const DType type = declared.dtype.value_or(DType::F32);
    return make_value(
        move_axis(Tensor(type, shape), 0, wrap_axis(axis, static_cast<int>(shape.size()))), type);
  }
  std::vector<Tensor> parts;
  for (const Value& value : iterations) {
    require(value.tensor.defined(), "'{}' must be a tensor", declared.name);
    parts.push_back(value.widened());
  }
  return make_value(stack(parts, wrap_axis(axis, parts[0].rank() + 1)), iterations[0].type);
}

void branch(Call& call) {
  const model::Graph& taken = call.graph(is_true(call.value(0)) ? "then_branch" : "else_branch");
  for (Value& result : call.run(taken, {})) call.give(std::move(result));
}

void loop(Call& call) {
  const model::Graph& body = call.graph("body");
  const size_t carried = std::max(call.input_count(), 2) - 2;
  require(body.outputs.size() > carried, "its body has too few outputs");
  require(call.has(0) || call.has(1), "it has neither a trip count nor a condition");
  // The condition, then the carried values: what the body takes after the count, and gives first.
  Values state{call.has(1) ? call.value(1) : make_value(Tensor::scalar(true), DType::Bool)};
  state.insert(state.end(), call.inputs().end() - static_cast<int64_t>(carried),
               call.inputs().end());
  std::vector<Values> scanned(body.outputs.size() - state.size());
  const int64_t trips = call.has(0) ? call.integer(0) : INT64_MAX;
  for (int64_t i = 0; i < trips && (!call.has(1) || is_true(state[0])); ++i) {
    state.insert(state.begin(), make_value(Tensor::scalar(i), DType::I64));
    state = call.run(body, std::move(state));
    for (size_t k = 0; k < scanned.size(); ++k) scanned[k].push_back(state[carried + 1 + k]);
    state.resize(carried + 1);
  }
  for (size_t k = 1; k <= carried; ++k) call.give(state[k]);
  for (size_t k = 0; k < scanned.size(); ++k)
    call.give(stacked(scanned[k], body.outputs[carried + 1 + k], 0));
}

Values scan_values(const Call& call, const Values& inputs) {
  const model::Graph& body = call.graph("body");
  const int64_t sources = call.int_attribute("num_scan_inputs"),
                carried = std::ssize(inputs) - sources;
  require(sources > 0 && carried >= 0 && carried <= std::ssize(body.outputs),
          "num_scan_inputs is out of range");
  const auto setting = [&](std::string_view attribute, int64_t k) {
    const Ints values = call.ints_attribute(attribute);
    return k < std::ssize(values) ? values[k] : 0;
  };
  const auto axis_of = [&](int64_t k) {
    return wrap_axis(setting("scan_input_axes", k), inputs[carried + k].tensor.rank());
  };
  const int64_t steps = inputs[carried].tensor.shape()[axis_of(0)];
  Values state(inputs.begin(), inputs.begin() + carried);
  std::vector<Values> scanned(body.outputs.size() - carried);
  for (int64_t i = 0; i < steps; ++i) {
    for (int64_t k = 0; k < sources; ++k) {
      const Value& source = inputs[carried + k];
      require(source.tensor.shape()[axis_of(k)] == steps, "its inputs differ in length");
      const bool backwards =
          setting(call.node.opset < 9 ? "directions" : "scan_input_directions", k) != 0;
      state.push_back(
          {select(source.tensor, axis_of(k), backwards ? steps - 1 - i : i), source.type});
    }
    state = call.run(body, std::move(state));
    for (size_t k = 0; k < scanned.size(); ++k) scanned[k].push_back(state[carried + k]);
    state.resize(carried);
  }
  for (int64_t k = 0; k < std::ssize(scanned); ++k) {
    if (setting("scan_output_directions", k) != 0) std::ranges::reverse(scanned[k]);
    state.push_back(stacked(scanned[k], body.outputs[carried + k], setting("scan_output_axes", k)));
  }
  return state;
}

/// In opset 8 every value has a leading batch axis.
void batched_scan(Call& call) {
  if (call.has(0))
    fail<UnsupportedError>("{}: sequence_lens is not supported", call.node.describe());
  const auto& outputs = call.graph("body").outputs;
  std::vector<Values> samples(outputs.size());
  for (int64_t b = 0; b < part_of(call.shape(1), 0, 1)[0]; ++b) {
    Values inputs;
    for (int i = 1; i < call.input_count(); ++i)
      inputs.push_back({select(call.stored(i), 0, b), call.type(i)});
    const Values results = scan_values(call, inputs);
    for (size_t k = 0; k < results.size(); ++k) samples[k].push_back(results[k]);
  }
  for (size_t k = 0; k < samples.size(); ++k) call.give(stacked(samples[k], outputs[k], 0));
}

void scan(Call& call) {
  if (call.node.opset < 9) return batched_scan(call);
  for (Value& result : scan_values(call, call.inputs())) call.give(std::move(result));
}

}  // namespace

Operators control_operators() {
  return {
      {"If", branch},
      {"Loop", loop},
      {"Optional", [](Call& call) { call.give(call.has(0) ? call.value(0) : Value()); }},
      {"OptionalGetElement", [](Call& call) { call.give(call.value(0)); }},
      {"OptionalHasElement",
       [](Call& call) { call.give(Tensor::scalar(call.has(0)), DType::Bool); }},
      {"Scan", scan},
  };
}

}  // namespace plumb::reference
