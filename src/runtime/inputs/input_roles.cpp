#include "runtime/inputs/input_roles.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>
#include <unordered_map>

#include "core/align.h"

namespace plumb::runtime {
namespace {

using Words = std::initializer_list<std::string_view>;

/// A score this low has no weight after a softmax, so it is a mask's fill.
constexpr double kMaskFill = -1000;

bool is_op(const model::Node& node, Words types) {
  return std::ranges::count(types, node.op_type) > 0;
}

/// Whether the operator's result holds the elements of its first operand, rearranged.
bool rearranges(const model::Node& node) {
  return is_op(node, {"Cast", "CastLike", "Expand", "Flatten", "Gather", "GatherElements",
                      "GatherND", "Identity", "Pad", "Reshape", "Slice", "Split", "Squeeze", "Tile",
                      "Transpose", "Unsqueeze"});
}

/// Whether the name holds one of the words, as "attention_mask" and "attnMask0" hold "mask".
bool has_word(const std::string& name, Words words) {
  std::string spaced = " ";
  unsigned char previous = ' ';
  for (const unsigned char letter : name + " ") {
    if (std::isupper(letter) && std::islower(previous)) spaced += ' ';
    spaced += std::isalpha(letter) ? static_cast<char>(std::tolower(letter)) : ' ';
    previous = letter;
  }
  return std::ranges::any_of(words, [&](std::string_view word) {
    return spaced.find(" " + std::string(word) + " ") != std::string::npos;
  });
}

/// Who gives and who reads each tensor, in the main graph and its subgraphs.
class SourceLinks {
 public:
  struct Reader {
    const model::Node* node;
    size_t position;
  };

  explicit SourceLinks(const model::Graph& graph) { add(graph); }

  std::span<const Reader> readers(const std::string& name) const {
    const auto found = readers_.find(name);
    return found == readers_.end() ? std::span<const Reader>() : found->second;
  }

  /// The tensor that this one merely rearranges.
  std::string_view origin(std::string_view name) const {
    // Sibling subgraphs may use the same names, so only steps to earlier nodes are sure to end.
    for (model::NodeId last = INT32_MAX;;) {
      const auto found = producers_.find(name);
      if (found == producers_.end()) return name;
      const model::Node& node = *found->second;
      if (node.id >= last || !rearranges(node) || !node.has_input(0)) return name;
      name = node.inputs[0];
      last = node.id;
    }
  }

  bool is_range(const std::string& name) const {
    const auto found = producers_.find(origin(name));
    return found != producers_.end() && found->second->op_type == "Range";
  }

  const Tensor* constant(std::string_view name) const {
    const auto found = constants_.find(name);
    return found == constants_.end() ? nullptr : found->second;
  }

  /// The value of a node's operand, if that is a constant with one element; else NaN.
  double number(const model::Node& node, size_t position) const {
    const Tensor* tensor =
        node.has_input(position) ? constant(origin(node.inputs[position])) : nullptr;
    return tensor && tensor->count() == 1 ? aligned(*tensor).to(DType::F64).values<double>()[0]
                                          : NAN;
  }

 private:
  void add(const model::Graph& graph) {
    for (const auto& [name, tensor] : graph.initializers) constants_[name] = &tensor;
    for (const model::Node& node : graph.nodes) {
      for (size_t k = 0; k < node.inputs.size(); ++k)
        readers_[node.inputs[k]].push_back({&node, k});
      for (const std::string& name : node.outputs) producers_.emplace(name, &node);
      for (const auto& [key, attribute] : node.attributes) {
        if (const auto* inner = std::get_if<std::shared_ptr<const model::Graph>>(&attribute))
          add(**inner);
        if (const auto* value = std::get_if<Tensor>(&attribute);
            value && node.has_output(0) && is_op(node, {"Constant", "ConstantOfShape"}))
          constants_[node.outputs[0]] = value;
      }
    }
  }

  std::unordered_map<std::string_view, std::vector<Reader>> readers_;
  std::unordered_map<std::string_view, const model::Node*> producers_;
  std::unordered_map<std::string_view, const Tensor*> constants_;
};

/// What the model does with one input's elements, before any layer mixes them.
struct InputUses {
  bool indexes = false;
  bool selects = false;  ///< Chooses or multiplies other values, as a mask does.
  bool joins_scores = false;
  bool bounds_a_sequence = false;
  bool branches = false;
  bool must_be_positive = false;
  bool becomes_integer = false;
  std::optional<bool> ones_hide;
  int64_t limit = 0;
  std::vector<int64_t> compared_with;
};

/// Follows an input through the operators that move, cast, test or negate its elements.
class UseFinder {
 public:
  UseFinder(const SourceLinks& links, const model::ValueInfo& input) : links_(links) {
    push({input.name});
    while (!pending_.empty()) {
      const Trail trail = pending_.back();
      pending_.pop_back();
      for (const auto& [node, position] : links_.readers(trail.tensor)) {
        if (!node->has_output(0)) continue;
        if (!trail.computed) note_use(trail, *node, position);
        if (node->op_type == "Cast" && !is_float(cast_type(*node))) uses_.becomes_integer = true;
        follow(trail, *node, position);
      }
    }
  }

  const InputUses& uses() const { return uses_; }

 private:
  struct Trail {
    std::string tensor;
    bool negated = false;   ///< Ones have become zeros.
    bool tested = false;    ///< It is the result of a comparison.
    bool computed = false;  ///< Arithmetic has changed the values.
  };

  static DType cast_type(const model::Node& cast) {
    return model::dtype_from_onnx(cast.get<int64_t>("to", 0)).value_or(DType::F32);
  }

  void push(Trail trail) {
    if (seen_.emplace(trail.tensor, trail.computed).second) pending_.push_back(std::move(trail));
  }

  void follow(Trail trail, const model::Node& node, size_t position) {
    trail.tensor = node.outputs[0];
    const double other = position < 2 ? links_.number(node, 1 - position) : NAN;
    if (node.op_type == "Not" || (node.op_type == "Sub" && position == 1 && other == 1)) {
      trail.negated = !trail.negated;
    } else if (node.op_type == "Equal" && std::abs(other) < 0x1p53) {
      if (!trail.tested && !trail.computed) uses_.compared_with.push_back(std::llround(other));
      trail.negated ^= other == 0;
      trail.tested = true;
    } else if (is_op(node, {"Add", "Sub", "Mul", "Div", "Floor", "Ceil", "Round", "Clip"})) {
      trail.computed = true;
    } else if (!is_op(node, {"And", "Or", "Concat"}) && !(rearranges(node) && position == 0)) {
      return;
    }
    push(std::move(trail));
  }

  void note_use(const Trail& trail, const model::Node& node, size_t position) {
    const auto at = [&](size_t wanted, Words types) {
      return position == wanted && is_op(node, types);
    };
    uses_.branches |= at(0, {"If"});
    if (at(0, {"Where"}) || node.op_type == "Mul") note_selection(trail, node, position);
    uses_.selects |= at(1, {"Compress"}) || at(0, {"NonZero"}) || at(3, {"Attention"});
    if (trail.tested || trail.negated) return;
    uses_.joins_scores |= at(3, {"Attention"}) || (node.op_type == "Add" && feeds_softmax(node));
    uses_.must_be_positive |= at(0, {"Sqrt", "Log", "Reciprocal"}) || at(1, {"Div"}) ||
                              at(2, {"Resize"}) || at(4, {"BatchNormalization"});
    uses_.bounds_a_sequence |=
        at(4, {"RNN", "GRU", "LSTM"}) || at(1, {"ReverseSequence"}) || at(6, {"Attention"});
    if (at(1, {"Gather"})) note_lookup(node);
    if (position < 2 && node.inputs.size() == 2 &&
        is_op(node, {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}))
      note_comparison(node.inputs[1 - position]);
  }

  void note_selection(const Trail& trail, const model::Node& node, size_t position) {
    uses_.selects = true;
    if (uses_.ones_hide) return;
    const bool is_where = node.op_type == "Where";
    if (links_.number(node, is_where || position == 0 ? 1 : 0) <= kMaskFill)
      uses_.ones_hide = !trail.negated;
    if (is_where && links_.number(node, 2) <= kMaskFill) uses_.ones_hide = trail.negated;
  }

  void note_lookup(const model::Node& gather) {
    uses_.indexes = true;
    const Tensor* table = links_.constant(gather.inputs[0]);
    const auto axis = gather.get<int64_t>("axis", 0);
    if (table && axis >= 0 && axis < table->rank()) note_limit(table->shape()[axis]);
  }

  /// A length is compared with the numbers of its sequence's slots.
  void note_comparison(const std::string& other) {
    const Tensor* slots = links_.constant(links_.origin(other));
    const bool is_table = slots && slots->count() > 1 && !is_float(slots->dtype());
    uses_.bounds_a_sequence |= is_table || links_.is_range(other);
    if (is_table) note_limit(std::ranges::max(slots->shape()));
  }

  void note_limit(int64_t limit) {
    uses_.limit = uses_.limit > 0 ? std::min(uses_.limit, limit) : limit;
  }

  bool feeds_softmax(const model::Node& node, int steps = 3) const {
    return std::ranges::any_of(links_.readers(node.outputs[0]), [&](const auto& reader) {
      const model::Node& next = *reader.node;
      const bool passes = is_op(next, {"Add", "Cast", "Max", "Reshape"}) && next.has_output(0);
      return next.op_type == "Softmax" || (passes && steps > 0 && feeds_softmax(next, steps - 1));
    });
  }

  const SourceLinks& links_;
  InputUses uses_;
  std::vector<Trail> pending_;
  std::set<std::pair<std::string, bool>> seen_;
};

bool is_single_value(const model::ValueInfo& input) {
  return input.shape &&
         std::ranges::all_of(*input.shape, [](const model::Dim& dim) { return dim.value == 1; });
}

size_t declared_rank(const model::ValueInfo& input) {
  return input.shape ? input.shape->size() : 0;
}

bool is_sample_rate(const std::string& name) {
  return has_word(name, {"sr", "sample rate", "sampling rate", "samplerate"});
}

Role role_of_floats(const model::ValueInfo& input, const InputUses& uses) {
  if (is_single_value(input) &&
      (uses.branches || is_sample_rate(input.name) || has_word(input.name, {"has", "use", "is"})))
    return Role::Switch;
  if (has_word(input.name, {"mask", "masks"}) || uses.ones_hide)
    return uses.joins_scores ? Role::AdditiveMask : Role::Mask;
  const bool is_factor = declared_rank(input) <= 1 &&
                         has_word(input.name, {"scale", "scales", "speed", "temperature", "sigma"});
  return uses.must_be_positive || is_factor ? Role::Positive : Role::Data;
}

Role role_of_integers(const model::ValueInfo& input, const InputUses& uses) {
  const std::string& name = input.name;
  const bool single = is_single_value(input);
  if (input.dtype == DType::Bool) return single ? Role::Switch : Role::Mask;
  if (single && (uses.branches || is_sample_rate(name))) return Role::Switch;
  if (has_word(name, {"position", "positions", "pos"})) return Role::Position;
  if (has_word(name, {"len", "lens", "length", "lengths", "seqlen", "seqlens"}) ||
      (uses.bounds_a_sequence && declared_rank(input) <= 1))
    return Role::Length;
  if (uses.indexes) return Role::Index;
  if (single && !uses.compared_with.empty()) return Role::Switch;
  // Bytes that are multiplied are pixels, and integers with one axis are steps or counts.
  const bool used_as_mask = uses.selects && declared_rank(input) > 1 && *input.dtype != DType::U8 &&
                            *input.dtype != DType::I8 && *input.dtype != DType::I16;
  return has_word(name, {"mask", "masks"}) || uses.ones_hide || used_as_mask ? Role::Mask
                                                                             : Role::Data;
}

/// Each value that the model tests for, then one that it does not.
std::vector<int64_t> switch_choices(const model::ValueInfo& input, const InputUses& uses) {
  std::vector<int64_t> choices;
  const auto add = [&](int64_t value) {
    if (std::ranges::count(choices, value) == 0) choices.push_back(value);
  };
  const bool is_rate = is_sample_rate(input.name);
  if (!is_rate && (input.dtype == DType::Bool || uses.compared_with.empty())) return {1, 0};
  if (is_rate) add(16000);
  std::ranges::for_each(uses.compared_with, add);
  if (!uses.compared_with.empty()) add(is_rate ? 8000 : std::ranges::max(choices) + 1);
  return choices;
}

int find_cache_axis(const SourceLinks& links, const model::ValueInfo& input) {
  const auto rank = static_cast<int64_t>(declared_rank(input));
  if (rank < 3 || !is_float(*input.dtype)) return -1;
  for (const auto& [node, position] : links.readers(input.name)) {
    if (node->op_type != "Concat") continue;
    const auto given = node->get<int64_t>("axis", 0);
    const int64_t axis = given < 0 ? given + rank : given;
    if (axis > 0 && axis < rank && (*input.shape)[axis].value < 0) return static_cast<int>(axis);
  }
  return -1;
}

}  // namespace

std::vector<InputRole> find_input_roles(const model::Model& model) {
  const SourceLinks links(model.graph);
  std::vector<InputRole> roles;
  for (const model::ValueInfo& input : model.graph.inputs) {
    const InputUses uses = UseFinder(links, input).uses();
    InputRole& found = roles.emplace_back();
    found.role =
        is_float(*input.dtype) ? role_of_floats(input, uses) : role_of_integers(input, uses);
    found.limit = uses.limit;
    found.ones_hide = uses.ones_hide.value_or(has_word(input.name, {"key padding"}));
    if (found.role == Role::Switch) found.choices = switch_choices(input, uses);
    found.cache_axis = find_cache_axis(links, input);
    found.becomes_integer = is_float(*input.dtype) && uses.becomes_integer;
  }
  return roles;
}

std::vector<InputRole> find_input_roles(const model::Model& model, const model::Model& original) {
  std::vector<InputRole> roles = find_input_roles(model);
  if (&original == &model) return roles;
  const std::vector<InputRole> theirs = find_input_roles(original);
  const std::vector<model::ValueInfo>& inputs = original.graph.inputs;
  for (size_t k = 0; k < roles.size(); ++k) {
    const auto same =
        std::ranges::find(inputs, model.graph.inputs[k].name, &model::ValueInfo::name);
    if (roles[k].role != Role::Data || same == inputs.end()) continue;
    const int cache_axis = roles[k].cache_axis;
    roles[k] = theirs[same - inputs.begin()];
    roles[k].cache_axis = cache_axis;
  }
  return roles;
}

}  // namespace plumb::runtime
