#include "workbench.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "backend/cuda/device/driver.h"

namespace plumb::backend::cuda {

using plan::BufferId;
using plan::Instruction;

namespace {

int append(plan::Kernel& kernel, decltype(Instruction::op) op, std::vector<int> args = {}) {
  kernel.body.push_back({std::move(op), DType::F32, std::move(args)});
  return static_cast<int>(kernel.body.size()) - 1;
}

Size row_major_offset(const Dims& axes) {
  const Dims indices = indices_over(axes);
  const Dims strides = row_major_strides(axes);
  Size offset;
  for (size_t i = 0; i < axes.size(); ++i) offset += indices[i] * strides[i];
  return offset;
}

}  // namespace

std::optional<Gpu> gpu_at_hand(std::string_view as_gpu) {
  try {
    Hardware hardware(0);
    hardware.restrict_to(as_gpu);
    return hardware.gpu;
  } catch (const DeviceError&) {
    return std::nullopt;
  }
}

std::optional<std::string> MemoryCache::find(Kind kind, std::string_view key) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries.find({kind, std::string(key)});
  return found == entries.end() ? std::nullopt : std::optional(found->second);
}

void MemoryCache::store(Kind kind, std::string_view key, std::string value) {
  const std::scoped_lock lock(mutex_);
  entries[{kind, std::string(key)}] = std::move(value);
}

Tensor random_tensor(DType type, int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return Tensor({count}, values).to(type);
}

std::vector<double> doubles(const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::F64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

double error(const std::vector<double>& got, const std::vector<double>& exact) {
  double difference = 0;
  double largest = 1e-30;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (std::isnan(got.at(i)) != std::isnan(exact[i])) return HUGE_VAL;
    difference = std::fmax(difference, std::abs(got[i] - exact[i]));
    largest = std::fmax(largest, std::abs(exact[i]));
  }
  return difference / largest;
}

double rounding_error(DType type) {
  return type == DType::F16 ? 1.0 / 2000 : type == DType::BF16 ? 1.0 / 250 : 3e-6;
}

plan::View dense_view(BufferId buffer, const Dims& dims) {
  return {buffer, 0, dims, row_major_strides(dims)};
}

plan::Kernel Epilogue::kernel(const Dims& axes) const {
  plan::Kernel result{axes, std::vector<bool>(axes.size())};
  int value = append(result, Instruction::Accumulator{});
  const auto add = [&](BufferId buffer, const Size& offset) {
    if (buffer < 0) return;
    const int addend = append(result, Instruction::Load{buffer, offset});
    value = append(result, Instruction::Apply{ir::ScalarOp::Add}, {value, addend});
  };
  add(bias, indices_over(axes).back());
  add(residual, row_major_offset(axes));
  if (activation) value = append(result, Instruction::Apply{*activation}, {value});
  append(result, Instruction::Store{output, row_major_offset(axes)}, {value});
  return result;
}

BufferId Workbench::constant(const Tensor& values) {
  const BufferId buffer = input(values);
  buffers.back().role = plan::Buffer::Role::Constant;
  buffers.back().constant = ir::Constant(values);
  return buffer;
}

BufferId Workbench::input(const Tensor& values) {
  const BufferId buffer = output(values.dtype(), values.count());
  buffers.back().role = plan::Buffer::Role::Parameter;
  values_.back() = values;
  return buffer;
}

BufferId Workbench::output(DType type, const Size& count) {
  buffers.push_back({plan::Buffer::Role::Result, type, count});
  values_.emplace_back();
  return static_cast<BufferId>(buffers.size()) - 1;
}

plan::Step& Workbench::add_step(decltype(plan::Step::work) work, const std::vector<BufferId>& reads,
                                BufferId output) {
  plan::Step step{std::move(work), static_cast<int>(segment.steps.size())};
  step.name = "step_" + std::to_string(step.id);
  step.precision = buffers[reads[0]].dtype;
  std::ranges::copy_if(reads, std::back_inserter(step.reads), [](BufferId id) { return id >= 0; });
  step.writes = {output};
  return segment.steps.emplace_back(std::move(step));
}

plan::Step& Workbench::add_elementwise(ir::ScalarOp op, BufferId a, BufferId b, BufferId output) {
  plan::Kernel kernel{{buffers[output].count}, {false}};
  const Size at = indices_over(kernel.axes)[0];
  const int left = append(kernel, Instruction::Load{a, at});
  const int right = append(kernel, Instruction::Load{b, at});
  append(kernel, Instruction::Store{output, at},
         {append(kernel, Instruction::Apply{op}, {left, right})});
  return add_step(plan::Generated{kernel}, {a, b}, output);
}

void Workbench::bind(const Bindings& sizes) {
  const Monitor monitor{[this](LogLevel level, std::string_view message) {
    EXPECT_NE(level, LogLevel::Warning) << message;
    messages.emplace_back(message);
  }};
  if (!device) {
    device = open_cuda(0, cache, as_gpu);
    queue = device->create_queue();
    const Unit unit{&buffers, &segment};
    executable = std::move(device->compile({&unit, 1}, sizes, monitor)[0]);
  }
  sizes_ = sizes;
  launch = executable->bind(*queue, sizes, monitor);
  workspace = device->allocate(launch->workspace_bytes());
  addresses.resize(buffers.size());
  for (BufferId i = 0; i < std::ssize(buffers); ++i)
    if (buffers[i].role != plan::Buffer::Role::Constant) replace(i, values_[i]);
}

void Workbench::replace(BufferId buffer, const Tensor& values) {
  values_[buffer] = values;
  Tensor contents = values;
  if (!contents.defined()) {
    contents = Tensor(buffers[buffer].dtype, {buffers[buffer].count.evaluate(sizes_)});
    std::fill_n(static_cast<char*>(contents.data()), contents.byte_count(), -1);
  }
  addresses[buffer] = memories_.emplace_back(device->allocate(contents.byte_count())).get();
  queue->upload(addresses[buffer], contents.data(), contents.byte_count());
}

void Workbench::run() {
  launch->run({addresses, workspace.get()}, 0, static_cast<int>(segment.steps.size()));
}

std::vector<double> Workbench::read(BufferId buffer) {
  Tensor values(buffers[buffer].dtype, {buffers[buffer].count.evaluate(sizes_)});
  queue->download(values.data(), addresses[buffer], values.byte_count());
  EXPECT_EQ(queue->synchronize(), std::nullopt);
  return doubles(values);
}

bool Workbench::logged(std::string_view text) const {
  return std::ranges::any_of(
      messages, [&](const std::string& message) { return message.find(text) != message.npos; });
}

}  // namespace plumb::backend::cuda
