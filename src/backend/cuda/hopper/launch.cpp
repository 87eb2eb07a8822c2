#include <algorithm>

#include "backend/cuda/hopper/instantiation.h"
#include "backend/cuda/matrix/constants.h"

namespace plumb::backend::cuda::hopper {
namespace {

TensorMap start_map(const Instantiation& instance, const Product::Operand& operand,
                    const Bindings& sizes) {
  TensorMap map;
  map.base = {Pointer::Space::Buffer, operand.buffer,
              operand.offset.evaluate(sizes) * instance.product.element_bytes()};
  map.dtype = instance.product.dtype;
  map.rounds_to_tf32 = instance.product.tf32;
  const int row_bytes = instance.config.chunk * instance.product.element_bytes();
  map.swizzle_bytes = row_bytes > 16 ? row_bytes : 0;
  return map;
}

/// An axis that nothing steps along has one element, and any stride that a map accepts.
void add_axis(TensorMap& map, int64_t extent, int64_t stride, int64_t box) {
  const bool moves = extent > 1 && stride != 0;
  map.dims.push_back(moves ? extent : 1);
  if (map.dims.size() > 1)
    map.byte_strides.push_back(moves ? stride * static_cast<int64_t>(byte_size(map.dtype)) : 16);
  map.box.push_back(box);
  map.element_strides.push_back(1);
}

void add_batch_axes(TensorMap& map, const Product& product, const Product::Operand& operand,
                    const Bindings& sizes) {
  for (const int axis : {0, 1})
    add_axis(map, product.batches[axis].evaluate(sizes),
             operand.batch_strides[axis].evaluate(sizes), 1);
}

/// The copy engine gives zeros for any that follow.
int64_t stored_channels(const Product& product, const Bindings& sizes) {
  return (product.prologue ? product.prologue->source.dims.back() : product.channels)
      .evaluate(sizes);
}

TensorMap map_image(const Instantiation& instance, const Bindings& sizes) {
  const Product& product = instance.product;
  TensorMap map = start_map(instance, product.a, sizes);
  map.dims = evaluate(product.input, sizes);
  map.dims.insert(map.dims.begin(), stored_channels(product, sizes));
  for (const Size& stride : product.input_strides)
    map.byte_strides.push_back(stride.evaluate(sizes) * product.element_bytes());
  map.dims.push_back(product.images.evaluate(sizes));
  map.element_strides.assign(map.dims.size(), 1);
  return map;
}

TensorMap map_a(const Instantiation& instance, const Bindings& sizes) {
  const auto& [gpu, product, epilogue, demands, config, layout, prologue] = instance;
  const int rows = config.rows() / (config.share == Share::A ? 2 : 1);
  if (config.gather == Gather::Rows) {
    TensorMap map = start_map(instance, product.a, sizes);
    add_axis(map, stored_channels(product, sizes), 1, config.chunk);
    add_axis(map, product.rows.evaluate(sizes), product.a.stride.evaluate(sizes), rows);
    if (instance.is_batched()) add_batch_axes(map, product, product.a, sizes);
    return map;
  }
  TensorMap map = map_image(instance, sizes);
  const Shape& strides = product.window.strides;
  if (config.gather == Gather::Patch) {
    map.box = {config.chunk, layout.plane_width / layout.pieces * strides[0], layout.plane_height};
    map.box.resize(map.dims.size(), 1);
    map.element_strides[1] = strides[0];
  } else {
    map.box = {config.chunk, rows};
    std::ranges::copy(strides, map.element_strides.begin() + 1);
    map.lower_corner = lower_corner(product.window);
    map.upper_corner = upper_corner(product.window);
  }
  return map;
}

TensorMap map_b(const Instantiation& instance, const Bindings& sizes) {
  const Product& product = instance.product;
  const int64_t channels = product.channels.evaluate(sizes);
  const int64_t columns = product.columns.evaluate(sizes);
  const int64_t stride = product.b.stride.evaluate(sizes);
  TensorMap map = start_map(instance, product.b, sizes);
  if (product.transposed_b) {
    add_axis(map, columns, 1, 64);
    add_axis(map, channels, stride, instance.config.chunk);
    map.swizzle_bytes = 128;
  } else {
    add_axis(map, channels, 1, instance.config.chunk);
    add_axis(map, columns, stride, instance.config.columns);
  }
  add_batch_axes(map, product, product.b, sizes);
  return map;
}

TensorMap map_residual(const Instantiation& instance, const Schedule& schedule,
                       const Bindings& sizes) {
  const Product::Operand& residual = *instance.demands.residual;
  const auto bytes = static_cast<int64_t>(byte_size(instance.demands.residual_type));
  return {
      .base = {Pointer::Space::Buffer, residual.buffer, residual.offset.evaluate(sizes) * bytes},
      .dtype = instance.demands.residual_type,
      .dims = {schedule.columns, schedule.batches * schedule.rows},
      .byte_strides = {residual.stride.evaluate(sizes) * bytes},
      .box = {instance.config.columns, instance.config.rows()},
      .element_strides = {1, 1}};
}

/// In the order of tiles.cuh's Sizes.
void add_sizes(const Instantiation& instance, const Schedule& s, const Bindings& sizes,
               std::vector<Argument>& to) {
  const Product& product = instance.product;
  Shape output = evaluate(product.output, sizes);
  output.resize(3, 1);
  for (const int64_t value :
       {s.row_tiles, s.column_units, s.a_depth, s.b_depth, product.batches[0].evaluate(sizes),
        divide_up(output[0], instance.config.width()),
        divide_up(output[1], std::max(instance.config.height(), 1)), output[0], output[1],
        output[2]})
    matrix::add_divisor(value, to);
  Shape values{s.row_units, s.batches, s.rows, s.columns, s.steps, s.chunks, s.b_stays};
  for (const Product::Operand* operand : {&product.a, &product.b})
    for (const Size& stride : operand->batch_strides) values.push_back(stride.evaluate(sizes) != 0);
  Shape input = evaluate(product.input, sizes);
  input.resize(3, 1);
  values.insert(values.end(), {input[0], input[1], input[2], product.channels.evaluate(sizes)});
  for (const int64_t value : values) to.emplace_back(static_cast<int32_t>(value));
}

}  // namespace

KernelLaunch prepare_launch(const Instantiation& instance, const Schedule& schedule,
                            const Bindings& sizes) {
  KernelLaunch launch;
  launch.cluster[0] = instance.config.cluster();
  launch.grid[0] = schedule.clusters * launch.cluster[0];
  launch.block[0] = instance.layout.threads;
  launch.shared_bytes = static_cast<int>(schedule.shared_bytes);
  launch.arguments.emplace_back(map_a(instance, sizes));
  if (instance.layout.prefetches_residual)
    launch.arguments.emplace_back(map_residual(instance, schedule, sizes));
  if (instance.product.weights) {
    launch.arguments.emplace_back(Pointer{Pointer::Space::Packed});
  } else {
    launch.arguments.emplace_back(map_b(instance, sizes));
  }
  add_sizes(instance, schedule, sizes, launch.arguments);
  instance.epilogue.bind(sizes, {schedule.row_tiles, 0}, launch.arguments);
  if (instance.prologue) instance.prologue->bind(sizes, launch.arguments);
  return launch;
}

}  // namespace plumb::backend::cuda::hopper
