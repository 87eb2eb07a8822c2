#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace plumb::report {

/// A JSON value to be written. It spares its users the compile time of the JSON library.
///
///   Json(Json::Object{{"passed", true}, {"sources", names}}).dump()
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;  ///< Keeps its order.
  using Value = std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object>;

  Json();  ///< null.
  Json(bool value);
  Json(int64_t value);
  Json(double value);
  Json(const char* value);
  Json(std::string_view value);
  Json(const std::string& value);
  Json(Array value);
  Json(Object value);
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(const Json& other);
  Json& operator=(Json&& other) noexcept;
  ~Json();

  template <std::integral T>
  Json(T value) : Json(static_cast<int64_t>(value)) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <class T>
  Json(const std::vector<T>& values) : Json(Array(values.begin(), values.end())) {}
  template <class T>
  Json(const std::map<std::string, T>& values) : Json(Object(values.begin(), values.end())) {}

  /// The array of convert(item) for each item.
  template <class Items, class Convert>
  static Json each(const Items& items, Convert convert) {
    Array array;
    for (const auto& item : items) array.push_back(convert(item));
    return array;
  }

  const Value& value() const { return value_; }

  /// Indented ASCII. An infinity is written as the largest double, and NaN as null.
  std::string dump() const;

 private:
  Value value_;
};

}  // namespace plumb::report
