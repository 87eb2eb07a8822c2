#include <algorithm>
#include <array>

#include "model/vendor_forms.h"
#include "reference/elementwise.h"
#include "reference/operators.h"

namespace plumb::reference {
namespace {

using Corners = std::array<double, 4>;

struct Detection {
  double score;
  int64_t row;
  int64_t label;
  Corners box;
};
using Detections = std::vector<Detection>;

/// Scores of images × rows × classes, and a box for each.
class DetectorOutput {
 public:
  explicit DetectorOutput(const Call& call) : scores_(call.real(1)) {
    require(call.rank(1) >= 3, "the scores must have rank 3");
    shape_ = part_of(call.shape(1), 0, 3);
    scores_ = scores_.reshaped(shape_);
    const Shape& given = call.shape(0);
    const Shape per_class{shape_[0], shape_[1], given.size() == 4 ? given[2] : 1, 4};
    boxes_ = call.real(0).reshaped(per_class);
    require(per_class[2] == 1 || per_class[2] == classes(), "the boxes do not fit the classes");
  }

  int64_t images() const { return shape_[0]; }
  int64_t rows() const { return shape_[1]; }
  int64_t classes() const { return shape_[2]; }

  Detection at(int64_t image, int64_t row, int64_t label) const {
    const int64_t place = image * rows() + row, own = boxes_.shape()[2];
    const double* box = reals(boxes_) + 4 * (place * own + label % own);
    return {
        reals(scores_)[place * classes() + label], row, label, {box[0], box[1], box[2], box[3]}};
  }

 private:
  Tensor scores_;
  Tensor boxes_;
  Shape shape_;
};

void keep_best(Detections& detections, int64_t count) {
  require(count > 0, "a limit on the number of boxes must be positive");
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  if (std::ssize(detections) > count) detections.resize(count);
}

Corners in_order(const Corners& box) {
  return {std::min(box[0], box[2]), std::min(box[1], box[3]), std::max(box[0], box[2]),
          std::max(box[1], box[3])};
}

/// In fp32, as the thresholds are. Each side is longer by `extra`.
float overlap_ratio(const Corners& first, const Corners& second, double extra) {
  const Corners a = in_order(first), b = in_order(second);
  const auto area = [&](const Corners& box) {
    return std::max(box[2] - box[0] + extra, 0.0) * std::max(box[3] - box[1] + extra, 0.0);
  };
  const double shared = area(
      {std::max(a[0], b[0]), std::max(a[1], b[1]), std::min(a[2], b[2]), std::min(a[3], b[3])});
  return shared > 0 ? static_cast<float>(shared / (area(a) + area(b) - shared)) : 0;
}

/// The first `most` of the sorted detections that no earlier survivor suppresses.
Detections unsuppressed(const Detections& sorted, int64_t most,
                        const std::function<bool(const Detection&, const Detection&)>& suppresses) {
  require(most > 0, "a limit on the number of boxes must be positive");
  Detections kept;
  for (const Detection& next : sorted) {
    if (std::ssize(kept) == most) break;
    if (std::ranges::none_of(kept, [&](const Detection& d) { return suppresses(d, next); }))
      kept.push_back(next);
  }
  return kept;
}

/// The counts, boxes, scores and classes, padded to `most` an image.
void give_detections(Call& call, const std::vector<Detections>& images, int64_t most) {
  const bool efficient = call.node.op_type == "EfficientNMS_TRT";
  const int64_t batch = std::ssize(images);
  Tensor counts = zeros(call.node.op_type == "BatchedNMS_TRT" ? Shape{batch} : Shape{batch, 1});
  Tensor boxes = zeros({batch, most, 4}), scores = zeros({batch, most}),
         labels = zeros({batch, most});
  std::ranges::fill(labels.values<double>(), efficient ? 0 : -1);
  for (int64_t image = 0; image < batch; ++image) {
    reals(counts)[image] = static_cast<double>(images[image].size());
    int64_t place = image * most;
    for (const Detection& detection : images[image]) {
      std::ranges::copy(detection.box, reals(boxes) + 4 * place);
      reals(scores)[place] = detection.score;
      reals(labels)[place++] = static_cast<double>(detection.label);
    }
  }
  call.give(counts, DType::I32);
  call.give(boxes);
  call.give(scores);
  call.give(labels, efficient ? DType::I32 : call.type());
}

/// `anchor` is null if the box is not a correction to one.
Corners final_corners(Corners box, const double* anchor, bool centred) {
  if (anchor && !centred) {
    const Corners base = in_order({anchor[0], anchor[1], anchor[2], anchor[3]});
    std::ranges::transform(in_order(box), base, box.begin(), std::plus());
  }
  for (int axis = 0; axis < 2 && centred; ++axis) {
    const double centre = anchor ? anchor[axis] + box[axis] * anchor[axis + 2] : box[axis];
    const double length = anchor ? anchor[axis + 2] * std::exp(box[axis + 2]) : box[axis + 2];
    box[axis] = centre - length / 2;
    box[axis + 2] = centre + length / 2;
  }
  return box;
}

/// An image's 5000 best scores that reach the threshold, with their boxes as corners.
Detections efficient_candidates(const Call& call, const DetectorOutput& output, int64_t image) {
  const model::Node& node = call.node;
  const bool logits = model::plugin_integer(node, "score_activation", 0) != 0;
  const double least = model::plugin_number(node, "score_threshold", 0.5F);
  const int64_t background = model::plugin_integer(node, "background_class", -1);
  Detections found;
  for_each_index({output.rows(), output.classes()}, [&](const Ints& at, int64_t) {
    const Detection next = output.at(image, at[0], at[1]);
    if (at[1] != background && (logits ? sigmoid(next.score) : next.score) >= least)
      found.push_back(next);
  });
  keep_best(found, 5000);
  const Tensor anchors =
      call.has(2) ? broadcast_to(call.real(2), {output.images(), output.rows(), 4}) : Tensor();
  for (Detection& detection : found) {
    const double* anchor =
        call.has(2) ? reals(anchors) + 4 * (image * output.rows() + detection.row) : nullptr;
    detection.box =
        final_corners(detection.box, anchor, model::plugin_integer(node, "box_coding", 0) == 1);
    if (logits) detection.score = sigmoid(detection.score);
  }
  return found;
}

void efficient_nms(Call& call) {
  const DetectorOutput output(call);
  const int64_t most = model::plugin_integer(call.node, "max_output_boxes", 100);
  const bool any_class = model::plugin_integer(call.node, "class_agnostic", 0) != 0;
  const double limit = model::plugin_number(call.node, "iou_threshold", 0.5F);
  const auto suppresses = [&](const Detection& a, const Detection& b) {
    return (any_class || a.label == b.label) && overlap_ratio(a.box, b.box, 0) >= limit;
  };
  std::vector<Detections> images;
  for (int64_t image = 0; image < output.images(); ++image)
    images.push_back(unsuppressed(efficient_candidates(call, output, image), most, suppresses));
  give_detections(call, images, most);
}

Detections class_survivors(const Call& call, const DetectorOutput& output, int64_t image,
                           int64_t label) {
  const model::Node& node = call.node;
  const double least = model::plugin_number(node, "scoreThreshold");
  const double limit = model::plugin_number(node, "iouThreshold");
  const bool in_pixels = model::plugin_integer(node, "isNormalized", 1) == 0;
  if (in_pixels && model::plugin_integer(node, "caffeSemantics", 1) == 0)
    fail<UnsupportedError>("{}: caffeSemantics=0 needs isNormalized=1", node.describe());
  Detections found;
  for (int64_t row = 0; row < output.rows(); ++row) {
    if (const Detection next = output.at(image, row, label); next.score > least)
      found.push_back(next);
  }
  keep_best(found, model::plugin_integer(node, "topK"));
  return unsuppressed(found, model::plugin_integer(node, "keepTopK"),
                      [&](const auto& a, const auto& b) {
                        return overlap_ratio(a.box, b.box, in_pixels ? 1 : 0) > limit;
                      });
}

void batched_nms(Call& call) {
  const DetectorOutput output(call);
  require(output.classes() == model::plugin_integer(call.node, "numClasses"),
          "numClasses does not fit the scores");
  const int64_t most = model::plugin_integer(call.node, "keepTopK");
  std::vector<Detections> images(output.images());
  for (int64_t image = 0; image < output.images(); ++image) {
    for (int64_t label = 0; label < output.classes(); ++label) {
      if (label == model::plugin_integer(call.node, "backgroundLabelId", -1)) continue;
      std::ranges::copy(class_survivors(call, output, image, label),
                        std::back_inserter(images[image]));
    }
    keep_best(images[image], most);
    if (model::plugin_integer(call.node, "clipBoxes", 1) == 0) continue;
    for (Detection& detection : images[image]) {
      for (double& edge : detection.box) edge = minimum(maximum(edge, 0), 1);
    }
  }
  give_detections(call, images, most);
}

}  // namespace

Operators tensorrt_nms_operators() {
  return {{"BatchedNMSDynamic_TRT", batched_nms},
          {"BatchedNMS_TRT", batched_nms},
          {"EfficientNMS_TRT", efficient_nms}};
}

}  // namespace plumb::reference
