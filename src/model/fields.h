#pragma once

#include <bit>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "model/wire.h"

namespace plumb::model {

/// Walks the fields of one protobuf message. A field of the wrong wire type throws
/// protozero::exception, as any other damage does.
class Fields {
 public:
  explicit Fields(std::string_view message) : reader_(message.data(), message.size()) {}

  /// Moves to the next field, whether or not this one was read.
  bool next() {
    if (unread_) reader_.skip();
    unread_ = reader_.next();
    return unread_;
  }
  uint32_t tag() const { return reader_.tag(); }

  int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }
  std::string_view view() {
    const auto bytes = take(Wire::length_delimited).get_view();
    return {bytes.data(), bytes.size()};
  }
  std::string text() { return std::string(view()); }

  // A repeated number may come packed or one to a field.
  void append_to(std::vector<int64_t>& values) {
    if (!packed()) return values.push_back(integer());
    for (const int64_t v : take(Wire::length_delimited).get_packed_int64()) values.push_back(v);
  }
  void append_to(std::vector<float>& values) {
    if (!packed()) return values.push_back(real());
    for (const float v : take(Wire::length_delimited).get_packed_float()) values.push_back(v);
  }
  void append_to(std::vector<double>& values) {
    if (!packed()) return values.push_back(take(Wire::fixed64).get_double());
    for (const double v : take(Wire::length_delimited).get_packed_double()) values.push_back(v);
  }

  /// A StringStringEntryProto.
  std::pair<std::string_view, std::string_view> entry() {
    std::pair<std::string_view, std::string_view> result;
    for (Fields field(view()); field.next();) {
      if (field.tag() == wire::entry::Key) result.first = field.view();
      if (field.tag() == wire::entry::Value) result.second = field.view();
    }
    return result;
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool packed() const { return reader_.wire_type() == Wire::length_delimited; }
  protozero::pbf_reader& take(Wire type) {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
    unread_ = false;
    return reader_;
  }

  protozero::pbf_reader reader_;
  bool unread_ = false;
};

static_assert(std::endian::native == std::endian::little, "ONNX tensors are little-endian");

}  // namespace plumb::model
