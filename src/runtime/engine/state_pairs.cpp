#include "runtime/engine/state_pairs.h"

#include <algorithm>
#include <optional>

#include "core/fail.h"
#include "core/text.h"
#include "runtime/inputs/signature.h"

namespace plumb {
namespace {

using Captures = std::vector<std::string_view>;

/// An output's name, and its input's.
constexpr std::pair<std::string_view, std::string_view> kUsualNames[] = {
    {"present*", "past*"},
    {"present*", "past_key_values*"},
    {"present*", "past_key_value*"},
    {"*present*", "*past*"},
    {"*_out", "*_in"},
    {"*_out_*", "*_in_*"},
    {"out_*", "in_*"},
    {"output_*", "input_*"},
    {"*_out", "*"},
    {"out_*", "*"},
    {"new_*", "*"},
    {"*_new", "*"},
    {"next_*", "*"},
    {"*_next", "*"},
    {"updated_*", "*"},
    {"*_updated", "*"},
    {"*n", "*0"},
    {"*n", "*"},
    {"*N", "*"}};

/// Those patterns would also pair "image_out" with "image", so the input's name has to say more.
constexpr std::string_view kStateNames[] = {"*past*",   "*cache*", "*state*", "*hidden*", "*cell*",
                                            "*memory*", "h",       "c",       "h?",       "c?",
                                            "h_*",      "c_*",     "*_h",     "*_c"};

/// What each * of the pattern stands for, the earlier ones being as short as they can.
std::optional<Captures> captures_of(std::string_view pattern, std::string_view text) {
  if (!glob_match(pattern, text)) return std::nullopt;
  Captures captures;
  for (size_t star = 0; (star = pattern.find('*')) != std::string_view::npos;) {
    pattern.remove_prefix(star + 1);
    text.remove_prefix(star);
    size_t length = 0;
    while (!glob_match(pattern, text.substr(length))) ++length;
    captures.push_back(text.substr(0, length));
    text.remove_prefix(length);
  }
  return captures;
}

const TensorInfo* partner_of(const Captures& captures, std::string_view pattern,
                             const std::vector<TensorInfo>& inputs) {
  const auto found = std::ranges::find_if(inputs, [&](const TensorInfo& input) {
    return captures_of(pattern, input.name) == captures;
  });
  return found == inputs.end() ? nullptr : &*found;
}

/// Exporters leave out the shapes of outputs, which then have no dimensions here.
bool can_feed(const TensorInfo& output, const TensorInfo& input) {
  const auto agree = [](int64_t a, int64_t b) { return a < 0 || b < 0 || a == b; };
  return output.dtype == input.dtype && (output.shape.empty() || input.shape.empty() ||
                                         std::ranges::equal(output.shape, input.shape, agree));
}

std::vector<std::string> tensor_names(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> names;
  names.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
  return names;
}

/// Adds the pairs that one of the options stands for.
void add_matches(const Model& model, const StatePair& pair, std::vector<StatePair>& found) {
  const std::vector<TensorInfo> inputs = model.inputs();
  const std::vector<TensorInfo> outputs = model.outputs();
  const auto refuse = [&](const std::string& why) {
    fail<UsageError>("cannot keep '{}={}' as state: {}", pair.output, pair.input, why);
  };
  const auto named = std::ranges::find(inputs, pair.input, &TensorInfo::name);
  const bool is_exact = std::ranges::count(outputs, pair.output, &TensorInfo::name) > 0;
  const size_t before = found.size();
  for (const TensorInfo& output : outputs) {
    const std::optional<Captures> captures = captures_of(pair.output, output.name);
    if (!captures || (is_exact && output.name != pair.output)) continue;
    const TensorInfo* input =
        named != inputs.end() ? &*named : partner_of(*captures, pair.input, inputs);
    if (!input) {
      refuse(
          fmt::format("no input goes with the output '{}'{}{}", output.name,
                      captures->empty() ? "" : " (each * stands for the same text on both sides)",
                      suggestion(pair.input, tensor_names(inputs))));
    } else if (!can_feed(output, *input)) {
      refuse(fmt::format("the output '{}' is {} {}, but the input '{}' is {} {}", output.name,
                         to_string(output.dtype), to_string(output.shape), input->name,
                         to_string(input->dtype), to_string(input->shape)));
    } else {
      found.push_back({output.name, input->name});
    }
  }
  if (found.size() > before) return;
  const bool is_reversed = std::ranges::any_of(
      inputs, [&](const TensorInfo& input) { return glob_match(pair.output, input.name); });
  refuse("the model has no such output" + (is_reversed
                                               ? "; write the output first"
                                               : suggestion(pair.output, tensor_names(outputs))));
}

}  // namespace

std::vector<StatePair> propose_state(const Model& model) {
  std::vector<TensorInfo> inputs = model.inputs();
  std::erase_if(inputs, [](const TensorInfo& input) {
    return std::ranges::none_of(
        kStateNames, [&](std::string_view glob) { return glob_match(glob, input.name); });
  });
  std::vector<StatePair> pairs;
  for (const TensorInfo& output : model.outputs()) {
    for (const auto& [output_glob, input_glob] : kUsualNames) {
      const std::optional<Captures> captures = captures_of(output_glob, output.name);
      const TensorInfo* input = captures ? partner_of(*captures, input_glob, inputs) : nullptr;
      if (!input || !can_feed(output, *input)) continue;
      pairs.push_back({output.name, input->name});
      inputs.erase(inputs.begin() + (input - inputs.data()));
      break;
    }
  }
  return pairs;
}

StatePair parse_state_pair(std::string_view text) {
  if (text == "auto") return {"auto", ""};
  const size_t split = text.find('=');
  if (split == std::string_view::npos || split == 0 || split + 1 == text.size()) {
    fail<UsageError>(
        "cannot read the state '{}'; write it as OUTPUT=INPUT, as in "
        "'present.*=past_key_values.*', or as auto",
        text);
  }
  return {std::string(text.substr(0, split)), std::string(text.substr(split + 1))};
}

namespace runtime {

std::vector<StatePair> resolve_state(const Model& model, const std::vector<StatePair>& pairs) {
  std::vector<StatePair> found;
  for (const StatePair& pair : pairs) {
    if (pair.output != "auto" || !pair.input.empty()) {
      add_matches(model, pair, found);
      continue;
    }
    const std::vector<StatePair> proposed = propose_state(model);
    if (proposed.empty()) {
      fail<UsageError>(
          "no output's name shows that it is state; give the pairs as OUTPUT=INPUT. The outputs "
          "are: {}",
          join(tensor_names(model.outputs()), ", "));
    }
    found.insert(found.end(), proposed.begin(), proposed.end());
  }

  std::vector<StatePair> resolved;
  for (const model::ValueInfo& input : model.source()->graph.inputs) {
    for (const StatePair& pair : found) {
      if (pair.input != input.name) continue;
      const auto other = std::ranges::find_if(resolved, [&](const StatePair& earlier) {
        return earlier.input == pair.input || earlier.output == pair.output;
      });
      if (other == resolved.end()) {
        resolved.push_back(pair);
      } else if (other->input != pair.input || other->output != pair.output) {
        fail<UsageError>("cannot keep both '{}={}' and '{}={}' as state: a tensor is in one pair",
                         other->output, other->input, pair.output, pair.input);
      }
    }
  }
  return resolved;
}

std::vector<plan::StateLink> link_state(const model::Graph& graph,
                                        const std::vector<StatePair>& pairs) {
  std::vector<plan::StateLink> links;
  links.reserve(pairs.size());
  for (const StatePair& pair : pairs) {
    links.push_back({position_of(graph.inputs, pair.input, "input"),
                     position_of(graph.outputs, pair.output, "output")});
  }
  return links;
}

Shapes expand_globs(const model::Graph& graph, const Shapes& shapes) {
  Shapes expanded = shapes;
  for (const auto& [glob, shape] : shapes) {
    if (std::ranges::count(graph.inputs, glob, &model::ValueInfo::name) > 0) continue;
    for (const model::ValueInfo& input : graph.inputs) {
      if (!glob_match(glob, input.name)) continue;
      expanded.emplace(input.name, shape);
      expanded.erase(glob);
    }
  }
  return expanded;
}

}  // namespace runtime
}  // namespace plumb
