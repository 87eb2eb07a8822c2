#include "reference/operators.h"

namespace plumb::reference {
namespace {

const Values& items(const Call& call, int input = 0) {
  require(call.value(input).items != nullptr, "input {} must be a sequence", input);
  return *call.value(input).items;
}

void give_sequence(Call& call, Values values, DType type) {
  for (const Value& value : values)
    require(value.tensor.defined(), "a sequence can only hold tensors");
  call.give(Value{{}, type, std::make_shared<const Values>(std::move(values))});
}

void insert(Call& call) {
  Values values = items(call);
  const int64_t size = std::ssize(values), position = call.has(2) ? call.integer(2) : size;
  values.insert(values.begin() + (position == size ? size : wrap_index(position, size)),
                call.value(1));
  give_sequence(call, std::move(values), call.type(1));
}

void erase(Call& call) {
  Values values = items(call);
  values.erase(values.begin() + wrap_index(call.has(1) ? call.integer(1) : -1, std::ssize(values)));
  give_sequence(call, std::move(values), call.type());
}

void split_to_sequence(Call& call) {
  const int axis = call.axis(0);
  const int64_t extent = call.shape(0)[axis];
  Ints lengths;
  if (call.has(1) && call.rank(1) > 0) {
    lengths = call.ints(1);
  } else {
    const int64_t length = call.has(1) ? call.integer(1) : 1;
    require(length > 0, "the length of a part must be positive");
    for (int64_t left = extent; left > 0; left -= length) lengths.push_back(std::min(left, length));
  }
  const bool keep = call.has(1) || call.flag("keepdims", true);
  Values parts;
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    parts.push_back(
        {keep ? slice(call.stored(0), axis, begin, length) : select(call.stored(0), axis, begin),
         call.type()});
    begin += length;
  }
  require(begin == extent, "its parts add up to {}, not {}", begin, extent);
  give_sequence(call, std::move(parts), call.type());
}

void concat_from_sequence(Call& call) {
  std::vector<Tensor> parts;
  for (const Value& item : items(call)) parts.push_back(item.widened());
  require(!parts.empty(), "the sequence is empty");
  const bool fresh = call.flag("new_axis");
  const int axis = wrap_axis(call.int_attribute("axis"), parts[0].rank() + (fresh ? 1 : 0));
  call.give(fresh ? stack(parts, axis) : concat(parts, axis));
}

void sequence_map(Call& call) {
  const model::Graph& body = call.graph("body");
  std::vector<Values> mapped(body.outputs.size());
  for (size_t i = 0; i < items(call).size(); ++i) {
    Values arguments = call.inputs();
    for (Value& argument : arguments) {
      if (!argument.items) continue;
      require(argument.items->size() == items(call).size(), "its sequences differ in length");
      argument = Value((*argument.items)[i]);
    }
    const Values results = call.run(body, std::move(arguments));
    for (size_t k = 0; k < results.size(); ++k) mapped[k].push_back(results[k]);
  }
  for (const Values& values : mapped)
    give_sequence(call, values, values.empty() ? call.type() : values[0].type);
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"SequenceAt",
       [](Call& call) {
         call.give(items(call)[wrap_index(call.integer(1), std::ssize(items(call)))]);
       }},
      {"SequenceConstruct", [](Call& call) { give_sequence(call, call.inputs(), call.type()); }},
      {"SequenceEmpty",
       [](Call& call) { give_sequence(call, {}, call.type_attribute("dtype", DType::F32)); }},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength",
       [](Call& call) { call.give(Tensor::scalar<int64_t>(std::ssize(items(call))), DType::I64); }},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace plumb::reference
