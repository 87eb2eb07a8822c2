#include <fmt/core.h>

#include "plumb/report.h"
#include "report/json.h"

namespace plumb {
namespace {

using report::Json;

/// Calls visit with each element, as a double or an int64_t.
template <class Visit>
void for_each_element(const Tensor& tensor, Visit visit) {
  const Tensor wide = tensor.to(is_float(tensor.dtype()) ? DType::F64 : DType::I64);
  if (is_float(wide.dtype())) {
    for (const double value : wide.values<double>()) visit(value);
  } else {
    for (const int64_t value : wide.values<int64_t>()) visit(value);
  }
}

}  // namespace

std::string to_text(const Tensors& tensors) {
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text += fmt::format("{}: ({})\n", name, to_string(tensor.shape()));
    const bool narrow = is_float(tensor.dtype()) && tensor.dtype() != DType::F64;
    for_each_element(tensor, [&](auto value) {
      text += narrow ? fmt::format("{} ", static_cast<float>(value)) : fmt::format("{} ", value);
    });
    if (text.ends_with(' ')) text.back() = '\n';
  }
  return text;
}

std::string to_json(const Tensors& tensors) {
  const auto fields = [](const Tensors::value_type& named) {
    Json::Array values;
    for_each_element(named.second, [&](auto value) { values.emplace_back(value); });
    return Json::Object{{"name", named.first},
                        {"dimensions", to_string(named.second.shape())},
                        {"values", std::move(values)}};
  };
  return Json::each(tensors, fields).dump();
}

}  // namespace plumb
