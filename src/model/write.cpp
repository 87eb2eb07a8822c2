#include <protozero/pbf_writer.hpp>

#include "core/fail.h"
#include "core/narrow.h"
#include "model/serialize.h"
#include "model/wire.h"

namespace plumb::model {
namespace {

/// Smaller tensors stay inline, where the shape inference of other tools can see them.
constexpr size_t kLargeTensorBytes = 1024;

/// A protobuf message that refers to the bytes of tensors instead of copying them.
class Message {
 public:
  Message& integer(uint32_t tag, int64_t value) {
    protozero::pbf_writer(tail_).add_int64(tag, value);
    return *this;
  }
  Message& real(uint32_t tag, float value) {
    protozero::pbf_writer(tail_).add_float(tag, value);
    return *this;
  }
  Message& text(uint32_t tag, std::string_view value) {
    begin(tag, value.size());
    tail_ += value;
    return *this;
  }
  /// The bytes must outlive the message.
  Message& borrowed(uint32_t tag, std::string_view bytes) {
    begin(tag, bytes.size());
    borrow(bytes);
    return *this;
  }
  Message& message(uint32_t tag, const Message& inner) {
    begin(tag, inner.pieces_size_ + inner.tail_.size());
    for (const Piece& piece : inner.pieces_) {
      tail_ += piece.owned;
      borrow(piece.borrowed);
    }
    tail_ += inner.tail_;
    return *this;
  }
  Message& entry(uint32_t tag, std::string_view key, std::string_view value) {
    return message(tag, Message().text(wire::entry::Key, key).text(wire::entry::Value, value));
  }

  void write(const Sink& sink) const {
    for (const Piece& piece : pieces_) {
      sink(piece.owned);
      if (!piece.borrowed.empty()) sink(piece.borrowed);
    }
    sink(tail_);
  }

 private:
  struct Piece {
    std::string owned;
    std::string_view borrowed;
  };

  void begin(uint32_t tag, uint64_t length) {
    protozero::add_varint_to_buffer(
        &tail_, protozero::tag_and_type(tag, protozero::pbf_wire_type::length_delimited));
    protozero::add_varint_to_buffer(&tail_, length);
  }
  void borrow(std::string_view bytes) {
    pieces_size_ += tail_.size() + bytes.size();
    pieces_.push_back({std::exchange(tail_, {}), bytes});
  }

  std::vector<Piece> pieces_;
  uint64_t pieces_size_ = 0;
  std::string tail_;
};

int64_t code_of(const std::string& type_name) {
  for (int64_t code = 1; code <= wire::kLastTypeCode; ++code) {
    if (onnx_type_name(code) == type_name) return code;
  }
  return 0;
}

Message placeholder(const Unsupported& tensor) {
  return Message().integer(wire::tensor::Dims, 0).integer(wire::tensor::Type, code_of(tensor.type));
}

Message tensor_type(const ValueInfo& info) {
  Message type;
  type.integer(wire::tensor_type::Element,
               info.dtype ? onnx_code(*info.dtype) : code_of(info.unsupported));
  if (info.shape) {
    Message shape;
    for (const Dim& dim : *info.shape) {
      Message size;
      if (dim.value >= 0) size.integer(wire::dim::Value, dim.value);
      if (dim.value < 0 && !dim.name.empty()) size.text(wire::dim::Name, dim.name);
      shape.message(wire::kOnlyField, size);
    }
    type.message(wire::tensor_type::Shape, shape);
  }
  return Message().message(wire::type::Tensor, type);
}

Message value_info(const ValueInfo& info) {
  Message result;
  result.text(wire::value::Name, info.name);
  if (!info.unsupported.empty() && code_of(info.unsupported) == 0) {
    const auto tag = info.unsupported == "optional" ? wire::type::Optional : wire::type::Map;
    result.message(wire::value::Type, Message().message(tag, {}));
  } else if (info.is_sequence) {
    const Message sequence = Message().message(wire::kOnlyField, tensor_type(info));
    result.message(wire::value::Type, Message().message(wire::type::Sequence, sequence));
  } else if (info.dtype || info.shape || !info.unsupported.empty()) {
    result.message(wire::value::Type, tensor_type(info));
  }
  return result;
}

struct Writer {
  const Model& model;
  const Placement& place;
  const std::string& location;

  Message tensor(const Tensor& value) const {
    Message result;
    for (const int64_t extent : value.shape()) result.integer(wire::tensor::Dims, extent);
    result.integer(wire::tensor::Type, onnx_code(value.dtype()));
    const Tensor stored = packed(value);
    if (!place || stored.byte_count() < kLargeTensorBytes) {
      const std::string_view bytes(static_cast<const char*>(stored.data()), stored.byte_count());
      // A packed copy ends with this call, so it cannot be borrowed.
      return stored.data() == value.data() ? result.borrowed(wire::tensor::Raw, bytes)
                                           : result.text(wire::tensor::Raw, bytes);
    }
    result.entry(wire::tensor::External, "location", location)
        .entry(wire::tensor::External, "offset", std::to_string(place(stored)))
        .entry(wire::tensor::External, "length", std::to_string(stored.byte_count()))
        .integer(wire::tensor::Location, 1);
    return result;
  }

  Message attribute(const std::string& name, const Attribute& value) const {
    namespace field = wire::attribute;
    Message out;
    out.text(field::Name, name);
    const auto kind = [&](int64_t code) -> Message& { return out.integer(field::Type, code); };
    std::visit(
        Overloaded{
            [&](int64_t v) { kind(wire::kind::Int).integer(field::Int, v); },
            [&](float v) { kind(wire::kind::Float).real(field::Float, v); },
            [&](const std::string& v) { kind(wire::kind::String).text(field::String, v); },
            [&](const Tensor& v) { kind(wire::kind::Tensor).message(field::Tensor, tensor(v)); },
            [&](const Unsupported& v) {
              kind(wire::kind::Tensor).message(field::Tensor, placeholder(v));
            },
            [&](const std::shared_ptr<const Graph>& v) {
              kind(wire::kind::Graph).message(field::Graph, graph(*v));
            },
            [&](const std::vector<int64_t>& list) {
              kind(wire::kind::Ints);
              for (const int64_t v : list) out.integer(field::Ints, v);
            },
            [&](const std::vector<float>& list) {
              kind(wire::kind::Floats);
              for (const float v : list) out.real(field::Floats, v);
            },
            [&](const std::vector<std::string>& list) {
              kind(wire::kind::Strings);
              for (const std::string& v : list) out.text(field::Strings, v);
            }},
        value);
    return out;
  }

  Message node(const Node& source) const {
    Message out;
    for (const std::string& name : source.inputs) out.text(wire::node::Input, name);
    for (const std::string& name : source.outputs) out.text(wire::node::Output, name);
    if (!source.name.empty()) out.text(wire::node::Name, source.name);
    out.text(wire::node::OpType, source.op_type);
    for (const auto& [name, value] : source.attributes) {
      out.message(wire::node::Attribute, attribute(name, value));
    }
    if (!source.domain.empty()) out.text(wire::node::Domain, source.domain);
    if (source.label != source.name) out.entry(wire::node::Metadata, wire::kLabelKey, source.label);
    const auto imported = model.opsets.find(source.domain);
    if (imported == model.opsets.end() || imported->second != source.opset) {
      out.entry(wire::node::Metadata, wire::kOpsetKey, std::to_string(source.opset));
    }
    return out;
  }

  Message graph(const Graph& source) const {
    Message out;
    for (const Node& inner : source.nodes) out.message(wire::graph::Node, node(inner));
    out.text(wire::graph::Name, source.name.empty() ? "graph" : source.name);
    for (const auto& [name, value] : source.initializers) {
      out.message(wire::graph::Initializer, tensor(value).text(wire::tensor::Name, name));
    }
    for (const auto& [name, type] : source.unsupported_initializers) {
      out.message(wire::graph::Initializer, placeholder(type).text(wire::tensor::Name, name));
    }
    if (!source.description.empty()) out.text(wire::graph::Description, source.description);
    for (const auto* inputs : {&source.inputs, &source.optional_inputs}) {
      for (const ValueInfo& input : *inputs) out.message(wire::graph::Input, value_info(input));
    }
    for (const ValueInfo& output : source.outputs) {
      out.message(wire::graph::Output, value_info(output));
    }
    return out;
  }
};

}  // namespace

void write_graph(const Model& model, const Sink& sink, const Placement& place,
                 const std::string& location) {
  Message out;
  out.integer(wire::model::IrVersion, std::max(model.ir_version, wire::kOptionalInputsVersion))
      .text(wire::model::Producer, model.producer)
      .text(wire::model::ProducerVersion, model.producer_version)
      .text(wire::model::Domain, model.domain)
      .integer(wire::model::Version, model.version)
      .text(wire::model::Description, model.description)
      .message(wire::model::Graph, Writer{model, place, location}.graph(model.graph));
  // An inlined function may have used a domain that the model itself did not import.
  std::map<std::string, int> opsets = model.opsets;
  for (const Node* node : all_nodes(model)) opsets.emplace(node->domain, node->opset);
  for (const auto& [domain, version] : opsets) {
    out.message(wire::model::Opset,
                Message().text(wire::opset::Domain, domain).integer(wire::opset::Version, version));
  }
  for (const auto& [key, value] : model.metadata) out.entry(wire::model::Metadata, key, value);
  out.write(sink);
}

}  // namespace plumb::model
