#include "quantize/opset.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"

namespace plumb::quantization {
namespace {

using model::Node;
using Ints = std::vector<int64_t>;

void set_input(Node& node, size_t input, std::string name) {
  node.inputs.resize(std::max(node.inputs.size(), input + 1));
  node.inputs[input] = std::move(name);
}

template <class T>
Tensor vector_of(const std::vector<T>& values) {
  return {{std::ssize(values)}, values};
}

void move_list(Node& node, const std::string& attribute, size_t input, Editor& editor) {
  if (!node.has(attribute)) return;
  const Tensor values = vector_of(node.get<Ints>(attribute));
  set_input(node, input, editor.add_constant(node.label + "/" + attribute, values));
  node.attributes.erase(attribute);
}

/// The input has to have the type of the data, which only CastLike can tell.
void move_number(Node& node, const std::string& attribute, size_t input, Editor& editor) {
  if (!node.has(attribute)) return;
  const std::string name = node.label + "/" + attribute;
  const std::string value = editor.add_constant(name, Tensor::scalar(node.get<float>(attribute)));
  set_input(node, input, editor.add_node(name + "/cast", "CastLike", {value, node.inputs.at(0)}));
  node.attributes.erase(attribute);
}
constexpr int kCastLikeOpset = 15;

void move_axes(Node& node, Editor& editor) { move_list(node, "axes", 1, editor); }

void upgrade_slice(Node& node, Editor& editor) {
  move_list(node, "starts", 1, editor);
  move_list(node, "ends", 2, editor);
  move_list(node, "axes", 3, editor);
}

void upgrade_top_k(Node& node, Editor& editor) {
  node.attributes["k"] = Ints{node.get<int64_t>("k")};
  move_list(node, "k", 1, editor);
}

void upgrade_clip(Node& node, Editor& editor) {
  move_number(node, "min", 1, editor);
  move_number(node, "max", 2, editor);
}

void upgrade_pad(Node& node, Editor& editor) {
  move_list(node, "pads", 1, editor);
  move_number(node, "value", 2, editor);
}

void upgrade_resize(Node& node, Editor& editor) {
  const std::string scales =
      node.has("scales") ? editor.add_constant(node.label + "/scales",
                                               vector_of(node.get<std::vector<float>>("scales")))
                         : node.inputs.at(1);
  node.op_type = "Resize";
  node.inputs = {node.inputs.at(0), "", scales};
  node.attributes.erase("scales");
  node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
  node.attributes["nearest_mode"] = std::string("floor");
}

/// It used to work on all the axes from `axis` on, as one.
void upgrade_softmax(Node& node, Editor& editor) {
  const auto axis = node.get<int64_t>("axis", 1);
  node.attributes["axis"] = int64_t{-1};
  if (axis == -1) return;
  const std::string shape = editor.add_node(node.label + "/shape", "Shape", {node.inputs.at(0)});
  if (axis < 0) {
    node.inputs[0] =
        editor.add_node(node.label + "/rows", "Flatten", node.inputs, {{"axis", axis}});
  } else {
    // Unlike Flatten, this changes nothing if the axis is the last, so attention is still found.
    Ints extents(axis, 0);
    extents.push_back(-1);
    node.inputs[0] = editor.add_node(
        node.label + "/rows", "Reshape",
        {node.inputs[0], editor.add_constant(node.label + "/extents", vector_of(extents))});
  }
  const std::string result =
      std::exchange(node.outputs.at(0), editor.fresh_name(node.label + "/by_row"));
  editor.add_node({.name = editor.fresh_name(node.label + "/reshape"),
                   .op_type = "Reshape",
                   .inputs = {node.outputs[0], shape},
                   .outputs = {result}});
}

void count_parts(Node& node, Editor&) {
  if (!node.has_input(1)) node.attributes["num_outputs"] = int64_t{std::ssize(node.outputs)};
}

void upgrade_grid_sample(Node& node, Editor&) {
  const auto mode = node.get<std::string>("mode", "bilinear");
  node.attributes["mode"] = mode.starts_with("bi") ? mode.substr(2) : mode;
}

void upgrade_dft(Node& node, Editor& editor) {
  const Tensor axis = Tensor::scalar(node.get<int64_t>("axis", 1));
  set_input(node, 2, editor.add_constant(node.label + "/axis", axis));
  node.attributes.erase("axis");
}

void upgrade_roi_align(Node& node, Editor&) {
  node.attributes["coordinate_transformation_mode"] = std::string("output_half_pixel");
}

void refuse_upgrade(Node& node, Editor&) {
  fail<UnsupportedError>(
      "{} changes its meaning in the opset that this quantisation needs; export the model with "
      "opset 21",
      node.describe());
}

/// What has to happen to an operator on its way to an opset.
struct Change {
  int opset;
  std::vector<std::string_view> operators;
  void (*apply)(Node&, Editor&);
};

const std::vector<Change>& changes() {
  static const std::vector<Change> kAll{
      {9, {"BatchNormalization"}, [](Node& node, Editor&) { node.attributes.erase("spatial"); }},
      {10, {"Slice"}, upgrade_slice},
      {10, {"TopK"}, upgrade_top_k},
      {11, {"Clip"}, upgrade_clip},
      {11, {"Pad"}, upgrade_pad},
      {11, {"Resize", "Upsample"}, upgrade_resize},
      {11, {"Scatter"}, [](Node& node, Editor&) { node.op_type = "ScatterElements"; }},
      {12, {"Dropout"}, [](Node& node, Editor&) { node.attributes.erase("ratio"); }},
      {13, {"Hardmax", "LogSoftmax", "Softmax"}, upgrade_softmax},
      {13, {"ReduceSum", "Squeeze", "Unsqueeze"}, move_axes},
      {13, {"Split"}, [](Node& node, Editor& editor) { move_list(node, "split", 1, editor); }},
      {16, {"RoiAlign"}, upgrade_roi_align},
      {18,
       {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
        "ReduceMin", "ReduceProd", "ReduceSumSquare"},
       move_axes},
      {18, {"Split"}, count_parts},
      {20, {"DFT"}, upgrade_dft},
      {20, {"GridSample"}, upgrade_grid_sample},
      {21, {"GroupNormalization"}, refuse_upgrade},
  };
  return kAll;
}

void upgrade_graph(model::Graph& graph, int opset, Editor& editor) {
  for (Node& node : graph.nodes) {
    for (auto& [name, attribute] : node.attributes) {
      auto* inner = std::get_if<std::shared_ptr<const model::Graph>>(&attribute);
      if (!inner) continue;
      model::Graph copy = **inner;
      upgrade_graph(copy, opset, editor);
      *inner = std::make_shared<const model::Graph>(std::move(copy));
    }
  }
  for (Node& node : graph.nodes) {
    // A node that has just been added has no opset yet, and is written for the new one.
    if (!node.domain.empty() || node.custom || node.opset == 0 || node.opset >= opset) continue;
    for (const Change& change : changes()) {
      if (node.opset < change.opset && change.opset <= opset &&
          std::ranges::count(change.operators, node.op_type) > 0)
        change.apply(node, editor);
    }
    node.opset = opset;
  }
  editor.flush(graph);
}

}  // namespace

void raise_opset(model::Model& model, int opset, Editor& editor) {
  int& imported = model.opsets[""];
  if (imported >= opset) return;
  imported = imported < 11 ? std::max(opset, kCastLikeOpset) : opset;
  // Each is the version of the file format that came with the opset.
  const int64_t format = imported >= 21 ? 10 : imported >= 19 ? 9 : imported >= 15 ? 8 : 7;
  model.ir_version = std::max(model.ir_version, format);
  upgrade_graph(model.graph, imported, editor);
}

}  // namespace plumb::quantization
