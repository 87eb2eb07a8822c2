#include "quantize/tables.h"

#include <algorithm>
#include <cmath>

#include "core/align.h"
#include "model/edit.h"
#include "model/mapped_files.h"
#include "model/operator_name.h"
#include "quantize/constants.h"
#include "quantize/opset.h"
#include "quantize/weights.h"

namespace plumb::quantization {
namespace {

/// Narrower rows are likelier to be coordinates than embeddings, and a smaller table saves little.
constexpr int64_t kLeastWidth = 32, kLeastTable = int64_t{1} << 16;

bool is_embedding_table(const Tensor& table) {
  if ((table.dtype() != DType::F32 && !is_half(table.dtype())) || table.rank() != 2 ||
      table.shape()[1] < kLeastWidth || table.count() < kLeastTable)
    return false;
  const Tensor values = aligned(table).to(DType::F32);
  float peak = 0;
  for (const float x : values.values<float>()) {
    if (!std::isfinite(x)) return false;
    peak = std::max(peak, std::abs(x));
  }
  // A table that just reaches 1 holds sines or a mask, which were not trained to bear noise.
  return peak < 0.999F || peak > 1;
}

class TableRewriter {
 public:
  TableRewriter(const model::Model& model, const BuildOptions& build)
      : model_(model), editor_(model), constants_(model), build_(build) {}

  void run(Quantization& result) {
    const size_t before = result.layers.size();
    for (model::Node& node : model_.graph.nodes) {
      if (const Table* table = table_read_by(node)) {
        result.layers.push_back({node.label, DType::I8, table->error});
        rewrite(node, *table);
      }
    }
    if (result.layers.size() == before) return;
    editor_.flush(model_.graph);
    raise_opset(model_, opset_, editor_);
    model::finalize(model_);
    remove_unused(model_.graph);
    model::finalize(model_);
    result.model = Model(std::make_shared<const model::Model>(std::move(model_)));
  }

 private:
  struct Table {
    std::string codes, scales, one;
    double error;
  };

  const Table* table_read_by(const model::Node& node) {
    if (node.dead || node.custom || model::operator_name(node) != "Gather" ||
        node.get<int64_t>("axis", 0) != 0 || !constants_.has(node.inputs.at(0)))
      return nullptr;
    if (const auto own = own_precision(build_, node);
        own && own != Precision::INT8 && own != Precision::FP8)
      return nullptr;
    const auto [found, is_new] = tables_.try_emplace(node.inputs[0]);
    if (is_new) found->second = encode(node.inputs[0]);
    return found->second ? &*found->second : nullptr;
  }

  std::optional<Table> encode(const std::string& name) {
    const Tensor table = constants_.value(name);
    if (!is_embedding_table(table)) return std::nullopt;
    if (is_half(table.dtype())) opset_ = 19;
    const WeightMatrix matrix(Layer{.weights = table, .outputs_last = false, .groups = 1});
    const QuantizedWeights rows =
        quantize_weights(matrix, {DType::I8, table.dtype(), 0}, build_.threads);
    return Table{editor_.add_constant(name + "/codes", rows.codes.reshaped(table.shape())),
                 editor_.add_constant(name + "/scale", rows.scales.reshaped({matrix.outputs, 1})),
                 editor_.add_constant(name + "/one", Tensor::scalar(1.0).to(table.dtype())),
                 rows.relative_error};
  }

  /// DequantizeLinear takes scales along one axis only, and the indices may have several. So the
  /// node becomes a product of the rows' codes and their scales.
  void rewrite(model::Node& node, const Table& table) {
    const std::string indices = node.inputs.at(1);
    const std::string codes =
        editor_.add_node(node.label + "/codes", "Gather", {table.codes, indices});
    node.inputs = {
        editor_.add_node(node.label + "/dequantized", "DequantizeLinear", {codes, table.one}),
        editor_.add_node(node.label + "/scales", "Gather", {table.scales, indices})};
    node.op_type = "Mul";
    node.attributes.clear();
  }

  model::Model model_;
  Editor editor_;
  Constants constants_;
  const BuildOptions& build_;
  std::map<std::string, std::optional<Table>> tables_;
  int opset_ = 13;
};

}  // namespace

void quantize_tables(Quantization& result, const BuildOptions& build) {
  const Model source = result.model;
  model::MappedFiles(*source.source()).read([&] {
    TableRewriter(*source.source(), build).run(result);
  });
}

}  // namespace plumb::quantization
