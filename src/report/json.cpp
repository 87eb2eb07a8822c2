#include "report/json.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/fail.h"

namespace plumb::report {
namespace {

using Document = nlohmann::ordered_json;

Document to_document(const Json& json) {
  constexpr double kLargest = std::numeric_limits<double>::max();
  const auto convert = Overloaded{
      [](std::monostate) { return Document(); },
      [&](double number) { return Document(std::clamp(number, -kLargest, kLargest)); },
      [](const Json::Array& items) {
        Document array = Document::array();
        for (const Json& item : items) array.push_back(to_document(item));
        return array;
      },
      [](const Json::Object& fields) {
        Document object = Document::object();
        for (const auto& [key, field] : fields) object[key] = to_document(field);
        return object;
      },
      [](const auto& plain) { return Document(plain); },
  };
  return std::visit(convert, json.value());
}

}  // namespace

Json::Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(int64_t value) : value_(value) {}
Json::Json(double value) : value_(value) {}
Json::Json(const char* value) : value_(std::string(value)) {}
Json::Json(std::string_view value) : value_(std::string(value)) {}
Json::Json(const std::string& value) : value_(value) {}
Json::Json(Array value) : value_(std::move(value)) {}
Json::Json(Object value) : value_(std::move(value)) {}
Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

std::string Json::dump() const {
  return to_document(*this).dump(2, ' ', /*ensure_ascii=*/true, Document::error_handler_t::replace);
}

}  // namespace plumb::report
