#include "backend/cuda/matrix/product.h"

#include <algorithm>

#include "plan/fusion/prologue.h"

namespace plumb::backend::cuda::matrix {
namespace {

template <class T>
std::vector<T> reversed(const std::vector<T>& values) {
  return {values.rbegin(), values.rend()};
}

/// The middle axes of a channels-last tensor, width first.
template <class T>
std::vector<T> spatial(const std::vector<T>& values) {
  return {values.rbegin() + 1, values.rend() - 1};
}

/// Of a channels-last view, from the width's to the images'. An axis of one element continues the
/// one before.
Dims pixel_strides(const plan::View& view) {
  Dims strides;
  Size spanned = ceil_div(view.dims.back(), 8) * 8;
  for (size_t k = view.dims.size() - 1; k-- > 0; spanned = strides.back() * view.dims[k])
    strides.push_back(view.dims[k] == 1 ? spanned : view.strides[k]);
  return strides;
}

/// The stride of the pixels of all images as the rows of one matrix, if they have one.
std::optional<Size> row_stride(const plan::View& view) {
  std::optional<Size> stride;
  Size pixels = 1;
  for (size_t k = view.dims.size() - 1; k-- > 0; pixels *= view.dims[k]) {
    if (view.dims[k] == 1) continue;
    if (!stride) stride = view.strides[k];
    if (view.strides[k] != *stride * pixels) return std::nullopt;
  }
  return stride.value_or(pixel_strides(view).front());
}

/// A prologue's margin is padding to the copy engine, and is filled in afterwards.
void pad_for_margin(const plan::Prologue& prologue, ir::Window& window) {
  window.pads_before = reversed(prologue.margin_before);
  const Dims padded = spatial(prologue.kernel.axes), inside = spatial(prologue.source.dims);
  for (size_t k = 0; k < padded.size(); ++k)
    window.pads_after[k] = (padded[k] - inside[k]).constant() - window.pads_before[k];
}

bool is_fixed(const Problem& problem, const plan::View& view) {
  return problem.buffers[view.buffer].role == plan::Buffer::Role::Constant &&
         view.offset.is_constant() && static_shape(view.dims) && static_shape(view.strides);
}

/// Merges batch axes that both operands step through evenly. A tensor map has room for two.
bool add_batches(const plan::MatMul& matmul, Product& product) {
  int used = 0;
  for (int axis = static_cast<int>(matmul.a.dims.size()) - 3; axis >= 0; --axis) {
    const Size& extent = matmul.a.dims[axis];
    if (extent == Size(1)) continue;
    const auto continues = [&](const plan::View& view, const Product::Operand& operand) {
      return view.strides[axis] == operand.batch_strides[used - 1] * product.batches[used - 1];
    };
    if (used > 0 && continues(matmul.a, product.a) && continues(matmul.b, product.b)) {
      product.batches[used - 1] *= extent;
      continue;
    }
    if (used == 2) return false;
    product.batches[used] = extent;
    product.a.batch_strides[used] = matmul.a.strides[axis];
    product.b.batch_strides[used++] = matmul.b.strides[axis];
  }
  return true;
}

std::optional<Product> describe_matmul(const Problem& problem, const plan::MatMul& matmul) {
  const auto& [a, b, tf32, epilogue, scales] = matmul;
  const size_t last = a.dims.size() - 1;
  if (scales || a.strides[last] != Size(1)) return std::nullopt;

  Product product;
  product.dtype = problem.buffers[a.buffer].dtype;
  product.b_dtype = problem.buffers[b.buffer].dtype;
  product.tf32 = tf32 && product.dtype == DType::F32;
  product.epilogue = &epilogue;
  product.rows = a.dims[last - 1];
  product.columns = b.dims[last];
  product.channels = a.dims[last];
  product.a = {a.buffer, a.offset, a.strides[last - 1], {}};
  const bool transposed = b.strides[last - 1] != Size(1);
  product.b = {b.buffer, b.offset, b.strides[transposed ? last - 1 : last], {}};
  if (!add_batches(matmul, product)) return std::nullopt;

  if (is_fixed(problem, b) && product.b.batch_strides == std::array<Size, 2>{}) {
    product.weights = {
        b.offset.constant(), b.strides[last].constant(), b.strides[last - 1].constant(), {}};
  } else {
    product.transposed_b = transposed;
  }
  return product;
}

bool is_pointwise(const ir::Window& window) {
  const Shape ones(window.kernel.size(), 1);
  const Shape zeros(window.kernel.size(), 0);
  return window.kernel == ones && window.strides == ones && window.pads_before == zeros &&
         window.pads_after == zeros;
}

std::optional<Product> describe_conv(const Problem& problem, const plan::Conv& conv) {
  if (!is_fixed(problem, conv.w) || conv.w.dims.front() == Size(0)) return std::nullopt;
  const int64_t group_channels = conv.w.dims.back().constant();
  // With one channel to a group, nearly every product would be with a zero.
  if (group_channels < 2) return std::nullopt;
  const ir::Window window{reversed(conv.window.kernel), reversed(conv.window.strides),
                          reversed(conv.window.dilations), reversed(conv.window.pads_before),
                          reversed(conv.window.pads_after)};

  Product product;
  product.dtype = problem.buffers[conv.x.buffer].dtype;
  product.b_dtype = problem.buffers[conv.w.buffer].dtype;
  if (group_channels * conv.groups % product.channel_alignment() != 0) return std::nullopt;
  product.tf32 = conv.tf32 && product.dtype == DType::F32;
  product.epilogue = &conv.epilogue;
  product.columns = conv.w.dims.front();
  product.channels = group_channels * conv.groups;
  product.groups = conv.groups;
  product.images = conv.x.dims.front();
  product.input = spatial(conv.x.dims);
  product.input_strides = pixel_strides(conv.x);
  product.output = spatial(conv.epilogue.axes);
  product.a = {conv.x.buffer, conv.x.offset, product.channels, {}};
  product.b.buffer = conv.w.buffer;
  product.rows = plumb::product(product.output);
  if (conv.epilogue.has_reduction()) {
    product.batches[0] = product.images;
    product.a.batch_strides[0] = plumb::product(product.input) * product.channels;
  } else {
    product.rows *= product.images;
  }

  const Shape strides = *static_shape(conv.w.strides);
  product.weights = {conv.w.offset.constant(), strides.front(), strides.back(), {}};
  if (!is_pointwise(window)) {
    product.window = window;
    product.weights->tap_strides = spatial(strides);
  }
  return product;
}

}  // namespace

int64_t Product::first_channel(int64_t tile_start) const {
  if (groups == 1) return 0;
  const int64_t exact = tile_start / group_columns() * group_channels();
  return exact - exact % channel_alignment();
}

Size Product::summed_channels(int tile_columns) const {
  if (groups == 1) return channels;
  int64_t most = 0;
  for (int64_t start = 0; start < columns.constant(); start += tile_columns) {
    const int64_t end_group = std::min(divide_up(start + tile_columns, group_columns()), groups);
    most = std::max(most, end_group * group_channels() - first_channel(start));
  }
  return round_up(most, channel_alignment());
}

Product with_prologue(Product product, const plan::Prologue& prologue) {
  const plan::View& source = prologue.source;
  const std::optional<Size> stride = row_stride(source);
  product.prologue = &prologue;
  product.input = spatial(source.dims);
  product.input_strides = pixel_strides(source);
  product.a = {source.buffer, source.offset, stride.value_or(product.input_strides[0]), {}};
  if (!stride && !product.has_window()) {
    const Shape ones(product.input.size(), 1), zeros(product.input.size(), 0);
    product.window = {ones, ones, ones, zeros, zeros};
    product.weights->tap_strides = zeros;
  }
  if (!prologue.margin_before.empty()) pad_for_margin(prologue, product.window);
  if (product.epilogue->has_reduction() || plan::differs_by_image(prologue)) {
    product.batches[0] = product.images;
    product.rows = plumb::product(product.output);
    product.a.batch_strides[0] = product.input_strides.back();
  }
  return product;
}

std::optional<Product> describe(const Problem& problem) {
  std::optional<Product> product;
  if (const auto* matmul = problem.step.as<plan::MatMul>())
    product = describe_matmul(problem, *matmul);
  if (const auto* conv = problem.step.as<plan::Conv>()) product = describe_conv(problem, *conv);
  if (!product) return std::nullopt;
  if (product->channels == Size(0) || product->columns == Size(0)) return std::nullopt;
  return product;
}

}  // namespace plumb::backend::cuda::matrix
