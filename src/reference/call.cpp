#include "reference/call.h"

#include <algorithm>

namespace plumb::reference {

Value make_value(const Tensor& tensor, DType type) {
  if (!is_float(type)) return {tensor.to(type), type};
  return {is_float(tensor.dtype()) ? tensor : tensor.to(DType::F64), type};
}

const Value& Call::value(int input) const {
  if (!has(input)) fail<ModelError>("{} lacks its input {}", node.describe(), input);
  return inputs_[input];
}

const Tensor& Call::stored(int input) const {
  require(!value(input).items, "input {} is a sequence but must be a tensor", input);
  return value(input).tensor;
}

Tensor Call::wide(int input) const {
  return stored(input).to(is_float(type(input)) ? DType::F64 : DType::I64);
}

Ints Call::ints(int input) const {
  const Tensor tensor = stored(input).to(DType::I64);
  const auto values = tensor.values<int64_t>();
  return {values.begin(), values.end()};
}

int64_t Call::integer(int input) const {
  require(stored(input).count() == 1, "input {} must hold one value", input);
  return ints(input).front();
}

double Call::number(int input) const {
  require(stored(input).count() == 1, "input {} must hold one value", input);
  return *reals(real(input));
}

int64_t Call::int_attribute(std::string_view name) const { return node.get<int64_t>(name); }

int64_t Call::int_attribute(std::string_view name, int64_t fallback) const {
  return node.get<int64_t>(name, fallback);
}

double Call::real_attribute(std::string_view name, float fallback) const {
  return node.get<float>(name, fallback);
}

Ints Call::ints_attribute(std::string_view name, const Ints& fallback) const {
  return node.get<Ints>(name, fallback);
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  if (!node.has(name)) return *choices.begin();
  const auto& given = node.get<std::string>(name);
  const auto* found = std::ranges::find(choices, given);
  if (found == choices.end()) {
    fail<UnsupportedError>("{}: {} '{}' is not supported", node.describe(), name, given);
  }
  return *found;
}

DType Call::type_attribute(std::string_view name, DType fallback) const {
  const int64_t code = int_attribute(name, 0);
  if (code == 0) return fallback;
  if (const auto type = model::dtype_from_onnx(code)) return *type;
  fail<UnsupportedError>("{}: the type {} is not supported", node.describe(),
                         model::onnx_type_name(code));
}

Ints Call::list(std::string_view attribute, int input, const Ints& fallback) const {
  return has(input) ? ints(input) : ints_attribute(attribute, fallback);
}

const model::Graph& Call::graph(std::string_view attribute) const {
  return *node.get<std::shared_ptr<const model::Graph>>(attribute);
}

}  // namespace plumb::reference
