#include "plan/memory/operands.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "plan/choices.h"
#include "plan/coordinates.h"
#include "plan/fusion/prologue.h"
#include "plan/kernel/kernel_edit.h"
#include "plan/products.h"

namespace plumb::plan {
namespace {

constexpr int64_t kFewestPitchedChannels = 32;

View transposed(View view, const ir::Axes& order) {
  view.dims = permuted(view.dims, order);
  view.strides = permuted(view.strides, order);
  return view;
}

bool is_dense(const View& view) {
  const Dims strides = row_major_strides(view.dims);
  for (size_t k = 0; k < strides.size(); ++k) {
    if (view.dims[k] != 1 && view.strides[k] != strides[k]) return false;
  }
  return true;
}

bool moves_forwards(const View& view) {
  return std::ranges::all_of(view.strides, [](const Size& s) { return s.bounds().lo >= 0; });
}

bool can_merge(const View& view, size_t k) {
  return view.dims[k] == 1 || view.dims[k + 1] == 1 ||
         view.strides[k] == view.strides[k + 1] * view.dims[k + 1];
}

void merge(View& view, size_t k) {
  if (view.dims[k + 1] != 1) view.strides[k] = view.strides[k + 1];
  view.dims[k] *= view.dims[k + 1];
  view.dims.erase(view.dims.begin() + static_cast<ptrdiff_t>(k) + 1);
  view.strides.erase(view.strides.begin() + static_cast<ptrdiff_t>(k) + 1);
}

/// The view with all dimensions but the last as one, if its strides allow that.
std::optional<View> with_merged_rows(View view) {
  while (view.dims.size() > 2) {
    if (!can_merge(view, 0)) return std::nullopt;
    merge(view, 0);
  }
  return view;
}

/// Gives a dimension of extent 1, whose stride means nothing, the one that libraries expect.
void settle_strides(View& view) {
  Size& rows = view.strides[view.dims.size() - 2];
  Size& columns = view.strides.back();
  const Size& row_count = view.dims[view.dims.size() - 2];
  if (is_empty(view.dims)) view.strides = row_major_strides(view.dims);
  if (view.dims.back() == 1) columns = rows == 1 ? row_count : 1;
  if (row_count == 1) rows = columns == 1 ? view.dims.back() : 1;
}

View broadcast_batch(View view, const Dims& batch) {
  const size_t missing = batch.size() + 2 - view.dims.size();
  view.dims.insert(view.dims.begin(), missing, 1);
  view.strides.insert(view.strides.begin(), missing, 0);
  for (size_t k = 0; k < batch.size(); ++k) {
    if (view.dims[k] == 1) view.strides[k] = 0;
    view.dims[k] = batch[k];
  }
  return view;
}

void drop_batch(View& view) {
  view.dims.erase(view.dims.begin(), view.dims.end() - 2);
  view.strides.erase(view.strides.begin(), view.strides.end() - 2);
}

/// Without tensor cores, cuBLASLt multiplies many rows up to a tenth faster by [K, N] than by [N,
/// K]. Our own kernels for many rows pack the weights afresh from either.
bool prefers_rows_of_weights(const MatMul& product, const ir::Value& b, DType dtype) {
  constexpr int64_t kFewest = 64;
  const Size& columns = b.dims().back();
  return dtype == DType::F32 && !product.tf32 && product.a.dims.end()[-2].bounds().lo >= kFewest &&
         columns.constant() >= kFewest && columns.constant() % 8 == 0;
}

/// x [1, P, H, Sq, Sk], if the bias [N * P, H, Sq, Sk] is N copies of it, as the masks of shifted
/// windows are.
const ir::Value* repeated_along_batch(const ir::Value& bias) {
  if (!bias.producer->is<ir::Reshape>() || bias.rank() != 4) return nullptr;
  const ir::Value& copies = *bias.producer->inputs[0];
  if (!copies.producer->is<ir::Broadcast>() || is_empty(copies.dims())) return nullptr;
  const ir::Value& x = *copies.producer->inputs[0];
  const auto matrices = [](const ir::Value& value) { return std::span(value.dims()).last(3); };
  const bool repeats = x.rank() == 5 && x.dims()[0] == 1 && x.dims()[1].is_constant() &&
                       x.dims()[1] == copies.dims()[1] &&
                       std::ranges::equal(matrices(copies), matrices(bias));
  return repeats ? &x : nullptr;
}

}  // namespace

/// Asks no more than a dense copy would give.
bool Operands::is_aligned(const View& view, size_t contiguous, DType dtype) const {
  const int64_t unit = is_code_type(dtype) ? target_.code_alignment : target_.matrix_alignment;
  const auto aligned = [&](const Size& size) { return size.known_divisor() % unit == 0; };
  if (!aligned(view.offset)) return false;
  if (!aligned(view.dims[contiguous])) return true;
  for (size_t k = 0; k < view.dims.size(); ++k) {
    if (k != contiguous && view.dims[k] != 1 && !aligned(view.strides[k])) return false;
  }
  return true;
}

View Operands::channels_last(const ir::Value& value, DType dtype, bool takes_strides) {
  const ir::Axes order = channels_last_order(value.rank());
  const auto accepts = [&](const View& view, const Size&) {
    const View pixels = transposed(view, order);
    return (is_dense(pixels) && is_aligned(view, 1, dtype)) ||
           (takes_strides && can_be_source(pixels));
  };
  const Need need{.dtype = dtype, .order = order, .accepts = accepts, .takes_parts = true};
  View view = transposed(storages_.require(value, need, copies_), order);
  if (is_dense(view) || !takes_strides) view.strides = row_major_strides(view.dims);
  return view;
}

View Operands::filters(const ir::Node& conv, DType dtype) {
  const ir::Value& weights = *conv.inputs[1];
  if (conv.as<ir::Conv>()->of_codes) return channels_last(weights, weights.dtype());
  if (!weights.constant() || target_.pack_summed_axis_last) return channels_last(weights, dtype);
  View view = storages_.packed_constant(weights, dtype, row_major_order(weights.rank()));
  view.strides = row_major_strides(view.dims);
  return transposed(view, channels_last_order(weights.rank()));
}

View Operands::pixels(const ir::Node& conv, DType dtype) {
  const ir::Value& x = *conv.inputs[0];
  if (!target_.applies_prologues || !takes_prologue(conv, dtype) ||
      !journal_.allows(kSplitInPlace, conv.sources))
    return channels_last(x, dtype);
  if (const ir::Value* unpadded = without_zero_channels(x)) {
    if (const auto view = storages_.require_pitched(*unpadded, dtype, x.dims()[1].constant()))
      return transposed(*view, channels_last_order(x.rank()));
  }
  // The kernel that computes a few channels stores them again for less than it costs to read them
  // from among others.
  const bool is_cut = x.producer->is<ir::Slice>() || x.producer->is<ir::Concat>();
  return channels_last(x, dtype, is_cut || x.dims()[1].constant() >= kFewestPitchedChannels);
}

Conv Operands::conv(const ir::Node& node) {
  const auto& op = *node.as<ir::Conv>();
  const DType dtype = precisions_.operands(node);
  const ir::Value& x = *node.inputs[0];
  Conv conv{.x = pixels(node, dtype),
            .w = filters(node, dtype),
            .window = op.window,
            .groups = op.groups,
            .tf32 = precisions_.allows_tf32(node)};
  const Dims dims = permuted(x.dims(), channels_last_order(x.rank()));
  if (conv.x.dims == dims && is_dense(conv.x)) return conv;
  journal_.record(kSplitInPlace, node.sources);
  const View source = std::exchange(conv.x, storages_.scratch(dims, dtype));
  conv.prologue = copying_prologue(source, conv.x);
  return conv;
}

View Operands::matrix(const ir::Value& value, DType dtype, bool rows_merge) {
  const auto usable = [&](const View& given) -> std::optional<View> {
    auto view = rows_merge ? with_merged_rows(given) : given;
    if (!view) return std::nullopt;
    settle_strides(*view);
    const size_t last = view->dims.size() - 1;
    const size_t contiguous = view->strides[last] == 1 ? last : last - 1;
    const size_t other = 2 * last - 1 - contiguous;
    // Our fastest kernels take the left operand by rows.
    const bool by_columns = rows_merge && contiguous != last && target_.pack_summed_axis_last;
    const bool fits = view->strides[contiguous] == 1 && view->strides[other] != 0 &&
                      moves_forwards(*view) && is_aligned(*view, contiguous, dtype) && !by_columns;
    return fits ? view : std::nullopt;
  };
  const auto accepts = [&](const View& view, const Size&) { return usable(view).has_value(); };
  View view = storages_.require(value, {dtype, row_major_order(value.rank()), accepts}, copies_);
  if (is_empty(view.dims)) view.strides = row_major_strides(view.dims);
  if (rows_merge) {
    auto merged = with_merged_rows(view);
    ensure(merged.has_value(), "a dense matrix's rows merge");
    view = std::move(*merged);
  }
  settle_strides(view);
  return view;
}

View Operands::codes(const ir::Value& value, int summed_axis, bool rows_merge) {
  ir::Axes order = row_major_order(value.rank());
  std::swap(order[summed_axis], order.back());
  const auto arranged = [&](const View& given) -> std::optional<View> {
    const View summed_last = transposed(given, order);
    auto view = rows_merge ? with_merged_rows(summed_last) : summed_last;
    if (!view) return std::nullopt;
    const size_t last = view->dims.size() - 1;
    if (view->dims[last - 1] == 1) view->strides[last - 1] = view->dims[last];
    return view;
  };
  const auto accepts = [&](const View& given, const Size&) {
    const auto view = arranged(given);
    return view && view->strides.back() == 1 && view->strides.end()[-2] != 0 &&
           moves_forwards(*view) && is_aligned(*view, view->dims.size() - 1, value.dtype());
  };
  // Otherwise it is a dense copy, whose strides are positive even where their bounds do not show
  // it.
  auto view = arranged(storages_.require(value, {value.dtype(), order, accepts}, copies_));
  if (!view) fail_internal("a dense copy of codes suits a product");
  return rows_merge ? std::move(*view) : transposed(std::move(*view), order);
}

WeightScales Operands::weight_scales(const ir::Node& node) {
  const auto dense = [&](size_t k) {
    View view = storages_.packed_constant(*node.inputs[k], DType::F32, row_major_order(2));
    view.strides = row_major_strides(view.dims);
    return view;
  };
  return {dense(2), node.inputs.size() > 3 ? std::optional(dense(3)) : std::nullopt,
          node.as<ir::MatMul>()->weight_block};
}

MatMul Operands::matmul(const ir::Node& node) {
  const auto& op = *node.as<ir::MatMul>();
  const ir::Value& a = *node.inputs[0];
  const DType dtype = precisions_.operands(node);
  const ir::Value& b = *node.inputs[1];
  const bool one_b =
      std::all_of(b.dims().begin(), b.dims().end() - 2, [](const Size& dim) { return dim == 1; });
  MatMul product{.a = op.of_codes ? codes(a, a.rank() - 1, one_b) : matrix(a, dtype, one_b),
                 .tf32 = precisions_.allows_tf32(node)};
  if (op.of_codes || op.weight_block > 0) {
    product.b = codes(b, b.rank() - 2, false);
    if (!op.of_codes) product.scales = weight_scales(node);
  } else if (b.constant() && target_.pack_summed_axis_last &&
             !prefers_rows_of_weights(product, b, dtype)) {
    ir::Axes order = row_major_order(b.rank());
    std::swap(order[order.size() - 2], order.back());
    product.b = storages_.packed_constant(b, dtype, order);
    settle_strides(product.b);
  } else {
    product.b = matrix(b, dtype, false);
  }
  if (one_b) {
    drop_batch(product.b);
    return product;
  }
  const Dims& dims = node.output()->dims();
  const Dims batch(dims.begin(), dims.end() - 2);
  product.a = broadcast_batch(product.a, batch);
  product.b = broadcast_batch(product.b, batch);
  return product;
}

void fit_epilogue(MatMul& product, Kernel epilogue) {
  while (epilogue.axes.size() > product.a.dims.size()) merge_axes(epilogue, 0);
  for (int k = static_cast<int>(epilogue.axes.size()) - 4; k >= 0; --k) {
    if (!can_merge(product.a, k) || !can_merge(product.b, k)) continue;
    merge(product.a, k);
    merge(product.b, k);
    merge_axes(epilogue, k);
  }
  product.epilogue = std::move(epilogue);
}

Attention Operands::attention(const ir::Node& node) {
  const DType dtype = precisions_.operands(node);
  const auto heads = [&](const ir::Value& value) {
    const auto accepts = [&](const View& view, const Size&) {
      return (view.dims[3] == 1 || view.strides[3] == 1) && moves_forwards(view) &&
             is_aligned(view, 3, dtype);
    };
    View view = storages_.require(value, {dtype, row_major_order(4), accepts}, copies_);
    view.strides[3] = 1;
    return view;
  };
  Attention work{.q = heads(*node.inputs[0]),
                 .k = heads(*node.inputs[1]),
                 .v = heads(*node.inputs[2]),
                 .options = node.as<ir::Attention>()->options};
  if (node.inputs.size() > 3) {
    const auto accepts = [](const View& view, const Size&) {
      return moves_forwards(view) && (view.strides.back() == 0 || view.strides.back() == 1);
    };
    const ir::Value* period = repeated_along_batch(*node.inputs[3]);
    const ir::Value& bias = period ? *period : *node.inputs[3];
    View view =
        storages_.require(bias, {DType::F32, row_major_order(bias.rank()), accepts}, copies_);
    if (period) view.strides.erase(view.strides.begin());
    view.dims = {period ? bias.dims()[1] : work.q.dims[0], work.q.dims[1], work.q.dims[2],
                 work.k.dims[2]};
    work.bias = std::move(view);
  }
  const ir::Value& output = *node.output();
  const Storage storage =
      storages_.declare(output, dtype, layouts_.order(output), Buffer::Role::Temporary);
  work.output = as_view(storage.buffer, storage.address, output.dims()).value_or(View{});
  work.output.strides[3] = 1;
  return work;
}

BufferId Operands::whole(const ir::Value& value, DType dtype, bool takes_constants) {
  const auto accepts = [&](const View& view, const Size& buffer_count) {
    return view.offset == 0 && is_dense(view) && buffer_count == value.count();
  };
  const Need need{dtype, row_major_order(value.rank()), accepts, takes_constants};
  return storages_.require(value, need, copies_).buffer;
}

BufferId Operands::result(const ir::Value& value, DType dtype) {
  return storages_.declare(value, dtype, row_major_order(value.rank()), Buffer::Role::Temporary)
      .buffer;
}

Recurrent Operands::recurrent(const ir::Node& node) {
  const auto& op = *node.as<ir::Recurrent>();
  const DType operands = precisions_.operands(node);
  const ir::Value& y = *node.output();
  Recurrent work{.x = whole(*node.inputs[0], DType::F32),
                 .weights = whole(*node.inputs[1], operands),
                 .output = result(y, precisions_.stored(y) == operands ? operands : DType::F32),
                 .steps = y.dims()[0],
                 .batch = y.dims()[1],
                 .directions = y.dims()[2].constant(),
                 .hidden = y.dims()[3].constant(),
                 .cell = op.cell,
                 .reverse = op.reverse};
  size_t next = 2;
  for (const ir::Value* state : std::span(node.outputs).subspan(1)) {
    work.initial.push_back(whole(*node.inputs[next++], DType::F32));
    work.last.push_back(result(*state, DType::F32));
  }
  if (op.cell == ir::Cell::Gru) work.bias = whole(*node.inputs[next++], DType::F32);
  if (next < node.inputs.size()) work.lengths = whole(*node.inputs[next], DType::I32);
  return work;
}

Step Operands::step(const ir::Node& node) {
  const ir::Value& x = *node.inputs[0];
  const ir::Value& y = *node.output();
  const auto declared = [&](size_t k) { return whole(*node.inputs[k], node.inputs[k]->dtype()); };
  const auto span = [&](int first, int last) {
    return product(std::span(x.dims()).subspan(first, last - first));
  };
  Step step{.precision = precisions_.stored(y)};
  const DType dtype = step.precision;
  if (is_product(node) || node.is<ir::Attention>()) {
    step.precision = precisions_.operands(node);
    if (node.is<ir::Conv>()) step.work = conv(node);
    if (node.is<ir::MatMul>()) step.work = matmul(node);
    if (node.is<ir::Attention>()) step.work = attention(node);
  } else if (node.is<ir::Recurrent>()) {
    step.precision = precisions_.operands(node);
    step.work = recurrent(node);
  } else if (const auto* top = node.as<ir::TopK>()) {
    step.work = TopK{whole(x, dtype),       result(y, dtype), result(*node.outputs[1], DType::I64),
                     span(0, x.rank() - 1), x.dims().back(),  top->k,
                     top->largest};
  } else if (const auto* scan = node.as<ir::Scan>()) {
    step.work = Scan{whole(x, dtype),
                     result(y, dtype),
                     span(0, scan->axis),
                     x.dims()[scan->axis],
                     span(scan->axis + 1, x.rank()),
                     scan->kind};
  } else if (const auto* scatter = node.as<ir::Scatter>()) {
    const ir::Value& updates = *node.inputs[2];
    const std::optional<Storage> state = storages_.find(y);
    if (state) step.precision = storages_.buffers()[state->buffer].dtype;
    step.work = Scatter{state ? state->buffer : whole(x, dtype),
                        declared(1),
                        whole(updates, step.precision),
                        state ? state->buffer : result(y, dtype),
                        x.dims()[0],
                        updates.dims()[0],
                        x.dims()[1],
                        scatter->kind};
  } else if (const auto* fourier = node.as<ir::Fourier>()) {
    step.precision = x.dtype();
    step.work = Fourier{declared(0),
                        result(y, y.dtype()),
                        span(0, x.rank() - 2),
                        x.dims().end()[-2],
                        fourier->length,
                        fourier->bins,
                        static_cast<int>(x.dims().back().constant()),
                        fourier->inverse};
  } else if (const auto* align = node.as<ir::RoiAlign>()) {
    step.work = RoiAlign{whole(x, dtype), declared(1),   declared(2),  result(y, dtype), x.dims(),
                         y.dims()[0],     align->height, align->width, align->mean};
  } else {
    ensure(node.is<ir::Suppress>(), "no step for " + ir::name_of(node.op));
    step.precision = DType::F32;
    step.work = Suppress{
        declared(0),      declared(1),
        declared(2),      declared(3),
        result(y, dtype), y.dims()[0],
        y.dims()[1],      x.dims()[1],
        y.dims()[2],      node.inputs.size() == 5 ? std::optional(declared(4)) : std::nullopt};
  }
  return step;
}

HostStep Operands::host_step(const ir::Node& node) {
  HostStep step{.op = node.op, .sources = node.sources};
  for (const ir::Value* value : node.inputs) {
    step.operands.push_back(
        {whole(*value, precisions_.at_border(*value, node), false), value->dims()});
  }
  for (const ir::Value* value : node.outputs) {
    step.results.push_back({result(*value, precisions_.at_border(*value, node)), value->dims()});
  }
  return step;
}

}  // namespace plumb::plan
