#include "reference/score_blocks.h"

#include <algorithm>
#include <ranges>

#include "core/integers.h"
#include "core/log.h"
#include "core/parallel.h"
#include "reference/operators.h"

namespace plumb::reference {

namespace {

/// Smaller scores, up to 128 MiB, are held whole, so that Options::on_tensor sees them.
constexpr int64_t kMostWholeScores = int64_t{1} << 24;
constexpr int64_t kScoresPerBlock = int64_t{1} << 16;
/// With fewer rows, reading the keys again for each block costs more than the block.
constexpr int64_t kFewestRows = 48;
constexpr int64_t kBlocksBetweenPolls = 256;

/// What exporters write between the two products: scales, soft caps, masks and guards against NaN.
constexpr std::string_view kBetweenProducts[] = {"Add",     "Cast", "Clip", "Div",  "Identity",
                                                 "IsNaN",   "Max",  "Min",  "Mul",  "Reshape",
                                                 "Softmax", "Sub",  "Tanh", "Where"};

/// Some rows of one matrix of a tensor, whose leading axes number its matrices.
struct RowBlock {
  int64_t matrix;
  int64_t first_row;
  int64_t rows;
};

const Shape& whole_shape(const Value& value) {
  return value.deferred ? value.deferred->shape : value.tensor.shape();
}

Shape batch_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }
int64_t rows_of(const Shape& shape) { return shape[shape.size() - 2]; }

Shape with_rank(const Shape& shape, size_t rank) {
  return joined(Shape(rank - shape.size(), 1), shape);
}

/// Runs Shape or Reshape, which read no element, on a tensor that has none.
Value without_elements(const model::Node& node, Values operands) {
  operands[0] = {Tensor::borrow(operands[0].type, whole_shape(operands[0]), &node),
                 operands[0].type};
  Call call(node, std::move(operands), 1, {});
  (*find_operator(node))(call);
  return call.take_results().front();
}

std::optional<Shape> product_shape(const Shape& a, const Shape& b) {
  if (a.size() < 2 || b.size() < 2 || a.back() != rows_of(b)) return std::nullopt;
  return joined(broadcast_shape(batch_of(a), batch_of(b)), {rows_of(a), b.back()});
}

/// The result's shape, if each of its rows needs only the same row of each deferred operand.
std::optional<Shape> shape_row_by_row(const model::Node& node, const Values& operands) {
  const Shape& first = whole_shape(operands[0]);
  if (node.op_type == "MatMul") {
    if (operands.size() != 2 || operands[1].deferred) return std::nullopt;
    const auto shape = product_shape(first, whole_shape(operands[1]));
    return shape && (!operands[0].deferred || batch_of(*shape) == batch_of(first)) ? shape
                                                                                   : std::nullopt;
  }
  if (node.op_type == "Reshape") {
    if (!operands[0].deferred) return std::nullopt;
    Shape shape = without_elements(node, operands).tensor.shape();
    if (shape.size() < 2 || shape.back() != first.back() || rows_of(shape) != rows_of(first))
      return std::nullopt;
    return shape;
  }
  if (node.op_type == "Softmax") {
    const auto axis = node.get<int64_t>("axis", node.opset >= 13 ? -1 : 1);
    if (axis != -1 && axis != std::ssize(first) - 1) return std::nullopt;
  }
  if (node.has("broadcast")) return std::nullopt;
  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shape(shape, whole_shape(operand));
  const auto fits = [&](const Value& x) { return !x.deferred || x.deferred->shape == shape; };
  return std::ranges::all_of(operands, fits) ? std::optional(shape) : std::nullopt;
}

/// The matrix of `tensor` that broadcasts to the one with this number in a tensor of `shape`.
const std::byte* matrix_of(const Tensor& tensor, const Shape& shape, int64_t matrix) {
  const Shape own = with_rank(tensor.shape(), shape.size());
  const Ints strides = strides_of(own);
  int64_t offset = 0;
  for (size_t axis = shape.size() - 2; axis-- > 0; matrix /= shape[axis]) {
    if (own[axis] != 1) offset += matrix % shape[axis] * strides[axis];
  }
  return static_cast<const std::byte*>(tensor.data()) + offset * byte_size(tensor.dtype());
}

/// What a block of a result of `shape` reads of an operand, in place.
Tensor rows_in_place(const Tensor& tensor, const Shape& shape, RowBlock block, bool all_rows) {
  if (tensor.count() == 1) return tensor;
  const Shape own = with_rank(tensor.shape(), shape.size());
  if (all_rows || rows_of(own) == 1) block = {block.matrix, 0, rows_of(own)};
  const size_t skipped = block.first_row * own.back() * byte_size(tensor.dtype());
  return Tensor::borrow(tensor.dtype(), with_rank({block.rows, own.back()}, shape.size()),
                        matrix_of(tensor, shape, block.matrix) + skipped);
}

/// Computes one block of deferred values, each once.
class BlockEvaluator {
 public:
  BlockEvaluator(const ScoreBlocks::RunNode& run_node, RowBlock block)
      : run_node_(run_node), block_(block) {}

  Value evaluate(const Deferred& deferred) {
    if (const auto found = done_.find(&deferred); found != done_.end()) return found->second;
    if (deferred.node->op_type == "Reshape") {
      Value value = evaluate(*deferred.operands[0].deferred);
      value.tensor = value.tensor.reshaped(
          with_rank({block_.rows, deferred.shape.back()}, deferred.shape.size()));
      return value;
    }
    Values parts = deferred.operands;
    std::vector<Shape> shapes;
    for (Value& part : parts) {
      const bool is_right_factor = deferred.node->op_type == "MatMul" && !shapes.empty();
      shapes.push_back(whole_shape(part));
      if (part.deferred) {
        part = evaluate(*part.deferred);
      } else if (part.tensor.defined()) {
        part.tensor = rows_in_place(part.tensor, deferred.shape, block_, is_right_factor);
      }
    }
    return done_[&deferred] = run_node_(*deferred.node, std::move(parts), shapes);
  }

 private:
  const ScoreBlocks::RunNode& run_node_;
  RowBlock block_;
  std::map<const Deferred*, Value> done_;
};

/// glibc returns freed memory to the system once there is twice as much of it as the largest block
/// that it has ever freed. Each block of scores would then fault its pages in again, which is a
/// third of the time. Freeing one large block, never touched, raises that threshold.
void keep_freed_blocks() { Tensor::uninitialized(DType::U8, {30 << 20}); }

/// The length of the longest rows on the way to a deferred value.
int64_t widest_row(const Deferred& deferred) {
  const auto operand =
      std::ranges::find_if(deferred.operands, [](const Value& x) { return x.deferred != nullptr; });
  return operand == deferred.operands.end() ? deferred.shape.back()
                                            : widest_row(*operand->deferred);
}

}  // namespace

int64_t rows_per_block(int64_t keys) {
  return std::max(kFewestRows, kScoresPerBlock / std::max<int64_t>(keys, 1));
}

ScoreBlocks::ScoreBlocks(const model::Model& model, RunNode run_node, int threads,
                         const Monitor& monitor)
    : run_node_(std::move(run_node)), threads_(threads), monitor_(monitor) {
  find_chains(model.graph);
}

void ScoreBlocks::find_chains(const model::Graph& graph) {
  std::unordered_set<std::string> needed_whole, before_softmax;
  for (const model::ValueInfo& output : graph.outputs) needed_whole.insert(output.name);
  for (const model::Node& node : std::views::reverse(graph.nodes)) {
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* inner = std::get_if<std::shared_ptr<const model::Graph>>(&attribute))
        find_chains(**inner);
    }
    const bool plain = node.domain.empty() && !node.custom && node.outputs.size() == 1;
    const bool in_rows = plain && !needed_whole.contains(node.outputs[0]);
    std::vector<std::string> read = model::names_read(node);
    if (in_rows && std::ranges::count(kBetweenProducts, node.op_type) > 0) {
      links_.insert(&node);
      if (node.op_type == "Softmax" || before_softmax.contains(node.outputs[0]))
        before_softmax.insert(read.begin(), read.end());
    } else if (plain && node.op_type == "MatMul" && node.inputs.size() == 2) {
      if (in_rows && before_softmax.contains(node.outputs[0])) starts_.insert(&node);
      needed_whole.insert(node.inputs[1]);
    } else if (!plain || node.op_type != "Shape") {
      needed_whole.insert(read.begin(), read.end());
    }
  }
}

std::optional<Value> ScoreBlocks::evaluate(const model::Node& node, Values& operands) const {
  if (std::ranges::none_of(operands, [](const Value& x) { return x.deferred != nullptr; })) {
    const auto shape = starts_.contains(&node) ? shape_row_by_row(node, operands) : std::nullopt;
    if (!shape || element_count(*shape) <= kMostWholeScores) return std::nullopt;
    return defer(node, operands, *shape);
  }
  if (node.op_type == "Shape") return without_elements(node, operands);
  if (const auto shape = shape_row_by_row(node, operands)) {
    const Value result = defer(node, operands, *shape);
    return links_.contains(&node) ? result : whole(result);
  }
  for (Value& operand : operands) operand = whole(operand);
  return std::nullopt;
}

Value ScoreBlocks::defer(const model::Node& node, const Values& operands,
                         const Shape& shape) const {
  Deferred deferred{&node, operands, shape};
  // One row shows the result's type, and whether the operands are valid.
  const Value first_row = BlockEvaluator(run_node_, {0, 0, 1}).evaluate(deferred);
  deferred.first_row = first_row.widened().clone();
  return {.type = first_row.type, .deferred = std::make_shared<Deferred>(std::move(deferred))};
}

Value ScoreBlocks::whole(const Value& value) const {
  if (!value.deferred) return value;
  const Shape& shape = value.deferred->shape;
  Tensor result = Tensor::uninitialized(is_float(value.type) ? DType::F64 : value.type, shape);
  const int64_t rows = rows_of(shape), step = rows_per_block(widest_row(*value.deferred));
  const int64_t per_matrix = divide_up(rows, step);
  const size_t row_bytes = shape.back() * byte_size(result.dtype());
  const auto fill = [&](int64_t index) {
    const int64_t first_row = index % per_matrix * step;
    const RowBlock block{index / per_matrix, first_row, std::min(step, rows - first_row)};
    const Tensor part =
        BlockEvaluator(run_node_, block).evaluate(*value.deferred).tensor.to(result.dtype());
    std::copy_n(
        static_cast<const std::byte*>(part.data()), part.byte_count(),
        static_cast<std::byte*>(result.data()) + (block.matrix * rows + first_row) * row_bytes);
  };
  keep_freed_blocks();
  const int64_t blocks = element_count(batch_of(shape)) * per_matrix;
  for (int64_t done = 0; done < blocks; done += kBlocksBetweenPolls) {
    poll(monitor_);
    parallel_jobs(
        std::min(kBlocksBetweenPolls, blocks - done), [&](int64_t k) { fill(done + k); }, threads_);
  }
  return {result, value.type};
}

}  // namespace plumb::reference
