#include "plumb/model.h"

#include "core/fail.h"
#include "core/mapping.h"
#include "model/external_data.h"
#include "model/mapped_files.h"
#include "model/serialize.h"

namespace plumb {
namespace {

constexpr uint64_t kLargestProto = INT32_MAX;
constexpr uint64_t kDataAlignment = 4096;

std::vector<TensorInfo> describe(const std::vector<model::ValueInfo>& values) {
  std::vector<TensorInfo> result;
  for (const model::ValueInfo& value : values) {
    TensorInfo& info =
        result.emplace_back(TensorInfo{value.name, value.dtype.value_or(DType::F32)});
    for (const model::Dim& dim : value.shape.value_or(std::vector<model::Dim>())) {
      info.shape.push_back(dim.value < 0 ? -1 : dim.value);
      info.dim_names.push_back(dim.value < 0 ? dim.name : "");
    }
  }
  return result;
}

/// The values of such tensors were never read, so a written model would silently lack them.
void refuse_lost_tensors(const model::Graph& graph) {
  for (const auto& [name, tensor] : graph.unsupported_initializers) {
    fail<UnsupportedError>("cannot write initializer '{}', whose type is {}", name, tensor.type);
  }
  for (const model::Node& node : graph.nodes) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* lost = std::get_if<model::Unsupported>(&attribute)) {
        fail<UnsupportedError>("cannot write attribute '{}' of {}, whose type is {}", name,
                               node.describe(), lost->type);
      }
      if (const auto* inner = std::get_if<std::shared_ptr<const model::Graph>>(&attribute)) {
        refuse_lost_tensors(**inner);
      }
    }
  }
}

uint64_t inline_size(const model::Model& model) {
  uint64_t size = 0;
  model::write_graph(model, [&](std::string_view bytes) { size += bytes.size(); }, {});
  return size;
}

void save_with_external_data(const model::Model& model, const std::string& path) {
  const std::string data_path = path + ".data";
  std::string proto;
  write_atomically(data_path, [&](const Sink& data) {
    uint64_t end = 0;
    const auto place = [&](const Tensor& tensor) {
      const uint64_t padding = -end % kDataAlignment;
      data(std::string(padding, '\0'));
      data({static_cast<const char*>(tensor.data()), tensor.byte_count()});
      const uint64_t offset = end + padding;
      end = offset + tensor.byte_count();
      return offset;
    };
    model::write_graph(
        model, [&](std::string_view bytes) { proto += bytes; }, place,
        data_path.substr(data_path.rfind('/') + 1));
    model::MappedFiles(model).require_unchanged();
  });
  write_atomically(path, [&](const Sink& sink) { sink(proto); });
}

}  // namespace

Model Model::load(const std::string& path) {
  const size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  const Bytes file = map_weights(path);
  return Model(std::make_shared<const model::Model>(model::MappedFiles(file.owner).read([&] {
    return model::read_model(file, model::files_beside(folder, path), path);
  })));
}

Model Model::parse(std::string bytes, const std::string& folder) {
  return Model(std::make_shared<const model::Model>(
      model::read_model(Bytes::adopt(std::move(bytes)), model::files_beside(folder, ""), "")));
}

void Model::save(const std::string& path) const {
  refuse_lost_tensors(source_->graph);
  if (inline_size(*source_) > kLargestProto) return save_with_external_data(*source_, path);
  write_atomically(path, [&](const Sink& sink) {
    model::MappedFiles(*source_).read([&] { model::write_graph(*source_, sink, {}); });
  });
}

std::string Model::serialize() const {
  refuse_lost_tensors(source_->graph);
  const uint64_t size = inline_size(*source_);
  if (size > kLargestProto) {
    fail<UsageError>("the model takes {} bytes, more than one ONNX message can hold; save it",
                     size);
  }
  std::string bytes;
  bytes.reserve(size);
  model::write_graph(*source_, [&](std::string_view piece) { bytes += piece; }, {});
  model::MappedFiles(*source_).require_unchanged();
  return bytes;
}

std::vector<TensorInfo> Model::inputs() const { return describe(source_->graph.inputs); }

std::vector<TensorInfo> Model::outputs() const { return describe(source_->graph.outputs); }

std::vector<TensorInfo> Model::optional_inputs() const {
  return describe(source_->graph.optional_inputs);
}

const Metadata& Model::metadata() const { return source_->metadata; }

ModelProperties Model::properties() const {
  const model::Model& m = *source_;
  return {m.producer,   m.producer_version,  m.domain, m.description,
          m.graph.name, m.graph.description, m.version};
}

}  // namespace plumb
