#include <algorithm>
#include <unordered_map>

#include "core/align.h"
#include "core/log.h"
#include "core/mapping.h"
#include "core/text.h"
#include "model/edit.h"
#include "model/mapped_files.h"
#include "model/random.h"
#include "reference/operators.h"
#include "reference/reference.h"
#include "reference/score_blocks.h"
#include "reference/size_arithmetic.h"

namespace plumb::reference {
namespace {

/// A larger constant is a weight, not a term of the arithmetic on sizes.
constexpr int64_t kSmallConstant = 32;

enum class Side : bool { Operand, Result };

struct Scope {
  std::unordered_map<std::string, Value> values;
  const Scope* outer = nullptr;
  uint64_t random_key = 0;

  bool has(const std::string& name) const {
    return values.contains(name) || (outer && outer->has(name));
  }
  const Value& at(const std::string& name) const {
    const auto found = values.find(name);
    if (found != values.end()) return found->second;
    ensure(outer != nullptr, "a name is read before it is defined");
    return outer->at(name);
  }
};

bool holds_floats(const Value& value) { return value.tensor.defined() && is_float(value.type); }

/// For each node, the names that nothing after it reads.
std::vector<std::vector<std::string>> last_uses(const model::Graph& graph) {
  std::vector<std::vector<std::string>> dying(graph.nodes.size());
  std::unordered_set<std::string> live;
  for (const model::ValueInfo& output : graph.outputs) live.insert(output.name);
  for (size_t i = graph.nodes.size(); i-- > 0;) {
    for (const auto& names : {graph.nodes[i].outputs, model::names_read(graph.nodes[i])}) {
      for (const std::string& name : names) {
        if (live.insert(name).second) dying[i].push_back(name);
      }
    }
  }
  return dying;
}

void list_unsupported(const model::Node& node, std::vector<std::string>& problems);

/// A dead node need not be supported, but someone may watch the tensors of one that is.
bool is_left_out(const model::Node& node, const Scope& scope) {
  if (!node.dead) return false;
  std::vector<std::string> problems;
  list_unsupported(node, problems);
  const auto is_known = [&](const std::string& name) { return scope.has(name); };
  return !problems.empty() || !std::ranges::all_of(model::names_read(node), is_known);
}

/// Does a node's work, and names the node in its errors.
template <class Work>
std::invoke_result_t<Work> blaming(const model::Node& node, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    fail<InputError>("{}: {}", node.describe(), error.what());
  } catch (const UsageError& error) {
    fail<InputError>("{}: {}", node.describe(), error.what());
  } catch (const std::length_error&) {
    fail<InputError>("{}: its result would be too large", node.describe());
  }
}

class Evaluator {
 public:
  Evaluator(const model::Model& model, const Options& options)
      : options_(options), deciding_(tensors_that_decide(model)) {
    if (options.on_tensor && !options.may_omit_scores) return;
    score_blocks_.emplace(model, std::bind_front(&Evaluator::run_on_block, this), options.threads,
                          options.monitor);
  }

  Values run(const model::Graph& graph, Values arguments, const Scope* outer, uint64_t trip = 0) {
    require(arguments.size() == graph.inputs.size(), "graph '{}' takes {} inputs but is given {}",
            graph.name, graph.inputs.size(), arguments.size());
    poll(options_.monitor);
    Scope scope{.outer = outer};
    scope.random_key =
        outer ? model::random::mix(outer->random_key + trip + 1) : options_.random_key;
    for (const auto& [name, tensor] : graph.initializers) {
      scope.values[name] = {aligned(tensor), tensor.dtype(), nullptr,
                            tensor.count() > kSmallConstant};
    }
    for (size_t i = 0; i < arguments.size(); ++i) {
      scope.values[graph.inputs[i].name] = std::move(arguments[i]);
    }
    const auto [dying, fresh] = last_uses_.try_emplace(&graph);
    if (fresh) dying->second = last_uses(graph);
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      if (!outer) report_progress(options_.monitor, "reference", i, std::ssize(graph.nodes));
      if (!is_left_out(graph.nodes[i], scope)) step(graph.nodes[i], scope);
      for (const std::string& name : dying->second[i]) scope.values.erase(name);
    }
    Values results;
    for (const model::ValueInfo& output : graph.outputs) results.push_back(scope.at(output.name));
    return results;
  }

 private:
  void step(const model::Node& node, Scope& scope) {
    Values operands;
    bool from_data = node.inputs.empty() && node.op_type != "Constant";
    for (const std::string& name : node.inputs) {
      const Value& operand = operands.emplace_back(name.empty() ? Value() : scope.at(name));
      from_data |=
          (operand.defined() || operand.deferred) && is_float(operand.type) && operand.from_data;
    }
    std::optional<Value> in_blocks;
    if (score_blocks_) {
      in_blocks = blaming(node, [&] { return score_blocks_->evaluate(node, operands); });
    }
    if (in_blocks && in_blocks->deferred) {
      const Deferred& scores = *in_blocks->deferred;
      if (options_.on_omitted && !scope.outer)
        options_.on_omitted(node.outputs[0], in_blocks->type, scores.shape, scores.first_row);
      scope.values[node.outputs[0]] = std::move(*in_blocks);
      return;
    }
    std::vector<Shape> shapes;
    for (const Value& operand : operands) shapes.push_back(operand.tensor.shape());
    Values results =
        in_blocks ? Values{*in_blocks}
                  : blaming(node, [&] { return apply(node, std::move(operands), shapes, &scope); });
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (!node.has_output(i)) continue;
      const std::string& name = node.outputs[i];
      if (i >= results.size()) fail<ModelError>("{} has too many outputs", node.describe());
      Value& result = results[i];
      result.from_data =
          from_data || (node.op_type == "Constant" && result.tensor.count() > kSmallConstant);
      if (is_size_arithmetic(name, result)) result.tensor = result.tensor.to(result.type);
      if (!node.inputs.empty() && !in_blocks) imitate(node, shapes, name, Side::Result, result);
      if (options_.on_tensor && (!scope.outer || options_.watches_subgraphs) &&
          result.tensor.defined()) {
        Tensor tensor = result.widened();
        options_.on_tensor(node, name, result.type, tensor);
        result.tensor = make_value(tensor, result.type).tensor;
      }
      scope.values[name] = std::move(result);
    }
  }

  /// `scope` is needed only by a node that has subgraphs or draws random numbers.
  Values apply(const model::Node& node, Values operands, const std::vector<Shape>& shapes,
               const Scope* scope) {
    // Rounding the result of a lookup gives the same values, without a copy of the whole table.
    if (node.op_type != "Gather" && node.op_type != "Shape") {
      for (size_t i = 0; i < operands.size(); ++i) {
        imitate(node, shapes, node.inputs[i], Side::Operand, operands[i]);
      }
    }
    uint64_t trips = 0;
    Call call(node, std::move(operands), options_.threads,
              [&](const model::Graph& graph, Values arguments) {
                return run(graph, std::move(arguments), scope, trips++);
              });
    if (scope) call.random_key = scope->random_key;
    (*find_operator(node))(call);
    return call.take_results();
  }

  /// Called on several threads at once.
  Value run_on_block(const model::Node& node, Values operands, const std::vector<Shape>& shapes) {
    Value result = apply(node, std::move(operands), shapes, nullptr).front();
    // The next node rounds what it reads, and only a product has much error of its own to add.
    if (node.op_type == "MatMul") imitate(node, shapes, node.outputs[0], Side::Result, result);
    return result;
  }

  bool is_size_arithmetic(const std::string& name, const Value& value) const {
    return holds_floats(value) && !value.from_data && deciding_.contains(name);
  }

  void imitate(const model::Node& node, const std::vector<Shape>& shapes, const std::string& name,
               Side side, Value& value) const {
    if (!options_.rounding || !holds_floats(value) || is_size_arithmetic(name, value)) return;
    value.tensor =
        options_.rounding({node, shapes, name, value.type, side == Side::Result}, value.tensor);
  }

  const Options& options_;
  std::unordered_set<std::string> deciding_;
  std::map<const model::Graph*, std::vector<std::vector<std::string>>> last_uses_;
  std::optional<ScoreBlocks> score_blocks_;
};

Value bind_input(const model::ValueInfo& declared, const Tensors& inputs) {
  const auto found = inputs.find(declared.name);
  require(found != inputs.end() && found->second.defined(), "input '{}' is missing", declared.name);
  const Tensor& tensor = found->second;
  require(is_float(tensor.dtype()) == is_float(*declared.dtype), "input '{}' is {} but must be {}",
          declared.name, to_string(tensor.dtype()), to_string(*declared.dtype));
  if (declared.shape) {
    const std::string role = fmt::format("input '{}'", declared.name);
    require_rank(tensor, static_cast<int>(declared.shape->size()), role);
    Shape expected = tensor.shape();
    for (size_t axis = 0; axis < expected.size(); ++axis) {
      if ((*declared.shape)[axis].value >= 0) expected[axis] = (*declared.shape)[axis].value;
    }
    require_shape(tensor, expected, role);
  }
  return make_value(tensor, *declared.dtype);
}

void list_unsupported(const model::Graph& graph, std::vector<std::string>& problems) {
  const auto check_read = [&](const std::string& name, const std::string& reader) {
    const auto found = graph.unsupported_initializers.find(name);
    if (found == graph.unsupported_initializers.end()) return;
    problems.push_back(fmt::format("{}: '{}' has the type {}", reader, name, found->second.type));
  };
  for (const model::ValueInfo& output : graph.outputs) check_read(output.name, "an output");
  for (const model::Node& node : graph.nodes) {
    if (node.dead) continue;
    list_unsupported(node, problems);
    if (!graph.unsupported_initializers.empty()) {
      for (const std::string& name : model::names_read(node)) check_read(name, node.describe());
    }
  }
}

void list_unsupported(const model::Node& node, std::vector<std::string>& problems) {
  if (!find_operator(node)) problems.push_back(node.describe());
  for (const auto& [name, attribute] : node.attributes) {
    const auto* code = std::get_if<int64_t>(&attribute);
    if (code && *code != 0 && !node.custom && (name == "to" || name.ends_with("dtype")) &&
        !model::dtype_from_onnx(*code)) {
      problems.push_back(
          fmt::format("{}: the type {}", node.describe(), model::onnx_type_name(*code)));
    } else if (const auto* other = std::get_if<model::Unsupported>(&attribute)) {
      problems.push_back(fmt::format("{}: the type {}", node.describe(), other->type));
    } else if (const auto* inner = std::get_if<std::shared_ptr<const model::Graph>>(&attribute)) {
      list_unsupported(**inner, problems);
    }
  }
}

}  // namespace

void check_supported(const model::Model& model) {
  std::vector<std::string> problems;
  for (const auto* values : {&model.graph.inputs, &model.graph.outputs}) {
    for (const model::ValueInfo& value : *values) {
      if (value.unsupported.empty() && !value.is_sequence) continue;
      problems.push_back(fmt::format("'{}', an input or output of type {}", value.name,
                                     value.is_sequence ? "sequence" : value.unsupported));
    }
  }
  list_unsupported(model.graph, problems);
  if (!problems.empty()) {
    fail<UnsupportedError>("the reference does not support:\n  {}", join(problems, "\n  "));
  }
}

Tensors evaluate(const model::Model& model, const Tensors& inputs, const Options& options) {
  const auto is_given = [&](const model::ValueInfo& input) { return inputs.contains(input.name); };
  if (std::ranges::any_of(model.graph.optional_inputs, is_given))
    return evaluate(model::with_inputs(model, inputs), inputs, options);
  check_supported(model);
  Values arguments;
  for (const model::ValueInfo& input : model.graph.inputs) {
    arguments.push_back(bind_input(input, inputs));
  }
  const Values results = model::MappedFiles(model).read(
      [&] { return Evaluator(model, options).run(model.graph, std::move(arguments), nullptr); });
  Tensors outputs;
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string& name = model.graph.outputs[i].name;
    if (!results[i].tensor.defined()) fail<UnsupportedError>("output '{}' is not a tensor", name);
    outputs[name] = detached_from_file(results[i].widened());
  }
  return outputs;
}

}  // namespace plumb::reference
