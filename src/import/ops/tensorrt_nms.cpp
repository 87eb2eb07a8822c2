#include <algorithm>
#include <cmath>
#include <limits>

#include "import/operators.h"
#include "model/vendor_forms.h"

// TensorRT's suppression plugins. Their results have fixed sizes, so nothing is read back. B is the
// batch, N the boxes, C the classes and K the candidates.
namespace plumb::import {
namespace {

constexpr double kNoScore = -std::numeric_limits<double>::infinity();
/// How many of an image's best scores EfficientNMS_TRT looks at, on all but the smallest GPUs.
constexpr int64_t kMostCandidates = 5000;

int64_t positive_field(const Call& c, std::string_view name, std::optional<int> fallback = {}) {
  const int64_t value = model::plugin_integer(c.node(), name, fallback);
  if (value < 1) fail<ModelError>("attribute '{}' is {}; it must be positive", name, value);
  return value;
}

/// [B, N, C], from that or from [B, N, C, 1].
Expr class_scores(const Call& c) {
  const Expr given = c.input(1);
  return with_rank(given.rank() == 4 ? squeeze(given, 3) : given, 3, "the scores");
}

/// [B, N, C or 1, 4], from that or from [B, N, 4].
Expr class_boxes(const Call& c, const Dims& scores) {
  const Expr given = c.input(0).rank() == 3 ? unsqueeze(c.input(0), 2) : c.input(0);
  const bool shared = c.emitter().insist(equal_to(given.dim(2), 1), given.dim(2) != scores[2]);
  return conform(given, {scores[0], scores[1], shared ? 1 : scores[2], 4}, "the boxes");
}

/// The rows of boxes [B, N, C or 1, 4] at indices [B, ...], as [B, ..., 4].
Expr boxes_at(Expr boxes, Expr rows, Expr classes) {
  Emitter& emitter = boxes.emitter();
  const int rank = rows.rank() + 1;
  const auto unless_shared = [&](int axis, Expr indices) {
    return boxes.dim(axis) == 1 ? emitter.size(0) : indices;
  };
  return index(boxes,
               {unless_shared(0, arange(emitter, rows.dim(0), 0, rank)), unsqueeze(rows, -1),
                unless_shared(2, unsqueeze(classes, -1)), arange(emitter, 4, rank - 1, rank)});
}

/// With the lower corner first, and the upper one moved out by `margin`.
Expr ordered_corners(Expr boxes, double margin = 0) {
  const Expr a = slice(boxes, -1, 0, 2);
  const Expr b = slice(boxes, -1, 2, 2);
  return concat({minimum(a, b), maximum(a, b) + margin}, -1);
}

/// Which of the candidates [B, C, K] survive, where boxes [B, C or 1, K, 4] are best first.
Expr survivors(Expr boxes, Expr candidates, float threshold, int64_t limit) {
  Emitter& emitter = boxes.emitter();
  const Dims& dims = candidates.dims();
  const Size sets = boxes.dim(1) == 1 ? dims[0] : dims[0] * dims[1];
  const Dims by_set{sets, boxes.dim(1) == 1 ? dims[1] : 1, dims[2]};
  // Equal scores are taken in the order in which they stand.
  const Expr kept = emitter.add(
      ir::Suppress{min(dims[2], limit)},
      {reshape(expand(boxes, {dims[0], boxes.dim(1), dims[2], 4}), {sets, dims[2], 4}),
       reshape(cast(candidates, DType::F32), by_set), emitter.scalar(DType::F32, threshold),
       emitter.size(limit), emitter.scalar(DType::F32, 0)});
  // The padding marks places of its own past the mask's end, so that no two writes meet.
  const Dims at = indices_over(kept.dims());
  const Size group = at[0] * by_set[1] + at[1];
  const auto places = [&](const Size& place) {
    return emitter.add(ir::Iota{kept.dims(), place}, {});
  };
  const Expr rows = where(kept >= 0.0, places(group * dims[2]) + kept,
                          places(product(dims) + group * kept.dim(2) + at[2]));
  const Expr mask = emitter.add(ir::Scatter{ir::ScatterKind::Replace},
                                {full(emitter, DType::Bool, {product(dims) + kept.count(), 1}, 0),
                                 flatten(rows), full(emitter, DType::Bool, {kept.count(), 1}, 1)});
  return reshape(slice(mask, 0, 0, product(dims)), dims);
}

/// The best of some detections, each tensor [B, count].
struct Detections {
  Detections(Expr all_scores, Expr kept, int64_t count) {
    const Size& total = all_scores.dim(1);
    const Size taken = min(total, count);
    const Exprs best = top_k(where(kept, all_scores, kNoScore), taken, true);
    scores = pad_axis(best[0], 1, 0, count - taken, kNoScore);
    places = pad_axis(best[1], 1, 0, count - taken, 0);
    valid = scores > kNoScore;
  }

  Expr count() const { return reduce(ReduceKind::Sum, cast(valid, DType::I32), {1}); }

  Expr scores;
  Expr places;  ///< Among all the detections.
  Expr valid;   ///< False for the padding.
};

/// As corners. With anchors, `boxes` are corrections to those.
Expr decoded_boxes(Expr boxes, Expr anchors, bool centred) {
  if (!centred) return anchors ? ordered_corners(boxes) + ordered_corners(anchors) : boxes;
  Expr centre = slice(boxes, -1, 0, 2);
  Expr extent = slice(boxes, -1, 2, 2);
  if (anchors) {
    centre = centre * slice(anchors, -1, 2, 2) + slice(anchors, -1, 0, 2);
    extent = exp(extent) * slice(anchors, -1, 2, 2);
  }
  return concat({centre - extent * 0.5, centre + extent * 0.5}, -1);
}

/// The corners of the boxes at these rows and classes [B, K].
Expr efficient_corners(const Call& c, const Dims& scores, Expr rows, Expr classes) {
  const auto at = [&](Expr boxes) { return cast(boxes_at(boxes, rows, classes), DType::F32); };
  Expr anchors;
  if (const Expr given = c.optional(2)) {
    const Expr all = conform(given, {given.dim(0), scores[1], 4}, "the anchors");
    anchors = at(unsqueeze(fit(all, {scores[0], scores[1], 4}, "the anchors"), 2));
  }
  const int64_t coding = model::plugin_integer(c.node(), "box_coding", 0);
  if (coding != 0 && coding != 1) fail<ModelError>("box_coding is {}; it must be 0 or 1", coding);
  return decoded_boxes(at(class_boxes(c, scores)), anchors, coding == 1);
}

Operands efficient_nms(const Call& c) {
  Emitter& emitter = c.emitter();
  const model::Node& node = c.node();
  const Expr scores = cast(class_scores(c), DType::F32);
  const Dims& dims = scores.dims();
  emitter.require(at_least(dims[1] * dims[2], 1), "there must be a box and a class");
  const bool logits = model::plugin_integer(node, "score_activation", 0) != 0;
  double least = model::plugin_number(node, "score_threshold", 0.5F);
  if (logits) least = least <= 0 ? kNoScore : static_cast<float>(std::log(least / (1 - least)));
  const Expr background = emitter.size(model::plugin_integer(node, "background_class", -1));
  const Expr eligible = (scores >= least) & ~equal(arange(emitter, dims[2], 2, 3), background);

  const Expr all = reshape(where(eligible, scores, kNoScore), {dims[0], dims[1] * dims[2]});
  const Exprs ranked = top_k(all, min(all.dim(1), kMostCandidates), true);
  const Expr classes = pointwise(ScalarOp::Rem, {ranked[1], emitter.size(dims[2])});
  const Expr corners = efficient_corners(c, dims, ranked[1] / emitter.size(dims[2]), classes);
  Expr candidates = unsqueeze(ranked[0] > kNoScore, 1);
  if (model::plugin_integer(node, "class_agnostic", 0) == 0)
    candidates = candidates & equal(unsqueeze(classes, 1), arange(emitter, dims[2], 1, 3));
  // This plugin also drops a box whose overlap equals the threshold.
  const auto overlap = static_cast<float>(model::plugin_number(node, "iou_threshold", 0.5F));
  const float below = overlap > 0 ? std::nextafter(overlap, 0.0F) : -1;
  const int64_t most = positive_field(c, "max_output_boxes", 100);
  const Expr kept = survivors(unsqueeze(ordered_corners(corners), 1), candidates, below, most);

  const Detections best(ranked[0], reduce(ReduceKind::Max, kept, {1}, false), most);
  const Expr boxes = take_along(corners, expand(unsqueeze(best.places, 2), {dims[0], most, 4}), 1);
  const DType type = c.input(0).dtype();
  return {best.count(), cast(where(unsqueeze(best.valid, 2), boxes, 0), type),
          cast(where(best.valid, logits ? sigmoid(best.scores) : best.scores, 0), type),
          cast(where(best.valid, take_along(classes, best.places, 1), 0), DType::I32)};
}

/// Boxes in pixels include their last row and column.
double pixel_margin(const model::Node& node) {
  if (model::plugin_integer(node, "isNormalized", 1) != 0) return 0;
  if (model::plugin_integer(node, "caffeSemantics", 1) == 0)
    fail<UnsupportedError>("caffeSemantics=0 is supported only with isNormalized=1");
  return 1;
}

Operands batched_nms(const Call& c) {
  Emitter& emitter = c.emitter();
  const model::Node& node = c.node();
  const Expr given =
      conform_axis(class_scores(c), 2, positive_field(c, "numClasses"), "the scores");
  const Dims& dims = given.dims();
  emitter.require(at_least(dims[1], 1), "there must be a box");
  Expr boxes = cast(class_boxes(c, dims), DType::F32);
  const bool shared = model::plugin_integer(node, "shareLocation", boxes.dim(2) == 1) != 0;
  boxes = conform_axis(boxes, 2, shared ? 1 : dims[2], "for this shareLocation, the boxes");

  const Expr scores = transpose(cast(given, DType::F32), {0, 2, 1});
  const Expr each_class = arange(emitter, dims[2], 1, 3);
  const Expr background = emitter.size(model::plugin_integer(node, "backgroundLabelId", -1));
  const Expr eligible =
      (scores > model::plugin_number(node, "scoreThreshold")) & ~equal(each_class, background);
  const Size each = min(dims[1], positive_field(c, "topK"));
  const Exprs ranked = top_k(where(eligible, scores, kNoScore), each, true);
  const int64_t most = positive_field(c, "keepTopK");
  const Expr kept = survivors(
      ordered_corners(boxes_at(boxes, ranked[1], each_class), pixel_margin(node)),
      ranked[0] > kNoScore, static_cast<float>(model::plugin_number(node, "iouThreshold")), most);

  const auto by_image = [&](Expr x) { return reshape(x, {dims[0], dims[2] * each}); };
  const Detections best(by_image(ranked[0]), by_image(kept), most);
  const Expr classes = best.places / emitter.size(each);
  Expr chosen = boxes_at(boxes, take_along(by_image(ranked[1]), best.places, 1), classes);
  if (model::plugin_integer(node, "clipBoxes", 1) != 0) chosen = clamp(chosen, 0, 1);
  const DType type = c.input(0).dtype();
  return {node.op_type == "BatchedNMS_TRT" ? flatten(best.count()) : best.count(),
          cast(where(unsqueeze(best.valid, 2), chosen, 0), type),
          cast(where(best.valid, best.scores, 0), type),
          cast(where(best.valid, classes, -1), type)};
}

}  // namespace

Operators tensorrt_nms_operators() {
  constexpr std::string_view kLimits = "caffeSemantics=0 with isNormalized=0";
  return {
      {"BatchedNMSDynamic_TRT", 1, batched_nms, kLimits},
      {"BatchedNMS_TRT", 1, batched_nms, kLimits},
      {"EfficientNMS_TRT", 1, efficient_nms},
  };
}

}  // namespace plumb::import
