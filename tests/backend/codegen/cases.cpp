#include "backend/codegen/cases.h"

#include <cmath>

namespace plumb::backend::cuda::testing {
namespace {

DType computed(DType dtype) { return is_half(dtype) ? DType::F32 : holding_type(dtype); }

Size count_over(const Dims& extents, const std::vector<int>& axes) {
  Size count = axes.empty() ? product(extents) : 1;
  for (const int axis : axes) count *= extents[axis];
  return count;
}

}  // namespace

Fill uniform(double low, double high) {
  return [=](int64_t n) {
    uint64_t bits = (static_cast<uint64_t>(n) + 1) * 0x9e3779b97f4a7c15;
    for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
    return low + (high - low) * std::ldexp(static_cast<double>(bits >> 11), -53);
  };
}

Fill cycle(std::vector<double> values) {
  return [values = std::move(values)](int64_t n) { return values[n % values.size()]; };
}

Case::Case(std::string name, Dims axes, std::vector<bool> reduced) : name(std::move(name)) {
  reduced.resize(axes.size());
  kernel = {std::move(axes), std::move(reduced)};
}

BufferId Case::input(DType dtype, Size count, Fill fill) {
  buffers.push_back({plan::Buffer::Role::Parameter, dtype, std::move(count)});
  // Buffers with the same fill still get different values.
  fills.emplace_back([fill = std::move(fill), skip = 720720 * fills.size()](int64_t n) {
    return fill(n + static_cast<int64_t>(skip));
  });
  step.reads.push_back(static_cast<BufferId>(buffers.size()) - 1);
  return step.reads.back();
}

BufferId Case::constant(DType dtype, int64_t count, const Fill& fill) {
  const BufferId id = input(dtype, count, fill);
  Tensor values(DType::F64, {count});
  for (int64_t n = 0; n < count; ++n) values.values<double>()[n] = fills[id](n);
  buffers[id].role = plan::Buffer::Role::Constant;
  buffers[id].constant = ir::Constant(values.to(dtype));
  return id;
}

BufferId Case::output(DType dtype, Size count) {
  buffers.push_back({plan::Buffer::Role::Result, dtype, std::move(count)});
  fills.push_back(cycle({111}));
  step.writes.push_back(static_cast<BufferId>(buffers.size()) - 1);
  return step.writes.back();
}

Size Case::flat(const std::vector<int>& axes) const {
  Size position = 0;
  for (int k = 0; k < (axes.empty() ? kernel.axes.size() : axes.size()); ++k) {
    const int axis = axes.empty() ? k : axes[k];
    position = position * kernel.axes[axis] + i(axis);
  }
  return position;
}

int Case::add(Instruction instruction) {
  kernel.body.push_back(std::move(instruction));
  return static_cast<int>(kernel.body.size()) - 1;
}

int Case::literal(double value) { return add({Instruction::Literal{static_cast<float>(value)}}); }

int Case::load(BufferId buffer, Size offset, std::vector<Condition> mask, std::vector<int> args) {
  return add({Instruction::Load{buffer, std::move(offset), std::move(mask)},
              computed(buffers[buffer].dtype), std::move(args)});
}

int Case::apply(Op op, std::vector<int> args) {
  const DType type = ir::info(op).gives_bool ? DType::Bool : kernel.body[args.back()].type;
  return add({Instruction::Apply{op}, type, std::move(args)});
}

int Case::convert(DType to, int value) {
  return add({Instruction::Convert{to}, computed(to), {value}});
}

int Case::reduce(Kind kind, int value) {
  const bool position = kind == Kind::ArgMax || kind == Kind::ArgMin;
  return add({Instruction::Reduce{kind}, position ? DType::I64 : kernel.body[value].type, {value}});
}

int Case::dense_input(DType dtype, const std::vector<int>& axes, Fill fill) {
  return load(input(dtype, count_over(kernel.axes, axes), std::move(fill)), flat(axes));
}

void Case::store(DType dtype, int value, const std::vector<int>& axes) {
  add({Instruction::Store{output(dtype, count_over(kernel.axes, axes)), flat(axes)},
       kernel.body[value].type,
       {value}});
}

}  // namespace plumb::backend::cuda::testing
