// The part of Execution that acts between segments: sizes from data, control flow, custom
// operators.

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "core/fail.h"
#include "model/custom.h"
#include "runtime/context/execution.h"

namespace plumb::runtime {

void Execution::run_host_step(Frame& frame, const plan::HostStep& step) {
  if (const auto* read = std::get_if<ir::ReadSizes>(&step.op))
    return read_sizes(frame, step, *read);
  if (const auto* loop = std::get_if<ir::Loop>(&step.op)) return run_loop(frame, step, *loop);
  if (const auto* custom = std::get_if<ir::Custom>(&step.op))
    return run_custom(frame, step, *custom);
  if (std::holds_alternative<ir::If>(step.op)) return run_if(frame, step);
  const auto& require = std::get<ir::Require>(step.op);
  if (require.condition.holds(sizes_)) return;
  const auto& guesses = variant_->signature.guesses;
  if (const auto guess = guesses.find(require.message); guess != guesses.end())
    throw WrongGuess(require.message, guess->second);
  throw InputError(require.message);
}

Tensor Execution::read_on_host(const DeviceTensor& tensor) {
  Tensor values = resources_.download(tensor);
  if (stops_at_overflow_ && overflows_.any_curable()) throw InputError("fp16 has overflowed");
  return values;
}

void Execution::read_sizes(Frame& frame, const plan::HostStep& step, const ir::ReadSizes& op) {
  const Tensor values = read_on_host(tensor(frame, step.operands[0]));
  for (size_t k = 0; k < op.symbols.size(); ++k) {
    const int64_t value = values.values<int64_t>()[k];
    const Bounds bounds = op.symbols[k].bounds();
    if (value < bounds.lo || value > bounds.hi) {
      fail<InputError>("{}: a size computed from the data is {}, outside {} to {}",
                       variant_->describe(step.sources), value, bounds.lo, bounds.hi);
    }
    sizes_[op.symbols[k].as_atom()->id] = value;
  }
}

std::vector<DeviceTensor> Execution::tensors(const Frame& frame,
                                             std::span<const plan::Port> ports) const {
  std::vector<DeviceTensor> result;
  result.reserve(ports.size());
  for (const plan::Port& port : ports) result.push_back(tensor(frame, port));
  return result;
}

void Execution::receive(const plan::Port& port, const Shape& shape) {
  ensure(port.dims.size() == shape.size(), "a tensor has its receiver's rank");
  for (size_t k = 0; k < shape.size(); ++k) {
    const Atom* symbol = port.dims[k].as_atom();
    if (symbol && symbol->kind == Atom::Kind::Symbol) sizes_[symbol->id] = shape[k];
  }
  if (element_count(shape) > 0) {
    ensure(evaluate(port.dims, sizes_) == shape, "a tensor has its receiver's shape");
  }
}

Execution::Frame& Execution::frame_of(const plan::Block& region) {
  return regions_.try_emplace(&region, region).first->second;
}

Execution::Frame& Execution::call(const plan::Block& region,
                                  std::span<const DeviceTensor> arguments) {
  Frame& frame = frame_of(region);
  for (size_t k = 0; k < arguments.size(); ++k) {
    frame.addresses[region.parameters[k].buffer] = arguments[k].data;
    receive(region.parameters[k], arguments[k].shape);
  }
  run_block(frame, {});
  return frame;
}

void Execution::run_if(Frame& frame, const plan::HostStep& step) {
  const std::vector<DeviceTensor> operands = tensors(frame, step.operands);
  const plan::Block& region = step.regions[read_on_host(operands[0]).values<bool>()[0] ? 0 : 1];
  Frame& taken = call(region, std::span(operands).subspan(1));
  const std::vector<DeviceTensor> results = tensors(taken, region.results);
  for (size_t k = 0; k < results.size(); ++k) {
    const plan::Port& port = step.results[k];
    std::swap(frame.owned[port.buffer], taken.owned[region.results[k].buffer]);
    frame.addresses[port.buffer] = results[k].data;
    receive(port, results[k].shape);
  }
}

void Execution::run_loop(Frame& frame, const plan::HostStep& step, const ir::Loop& op) {
  if (run_counted_loop(frame, step, op)) return;
  const plan::Block& region = step.regions[0];
  Frame& body = frame_of(region);
  const auto carried = static_cast<size_t>(op.carried);
  const int64_t trips = op.trips ? op.trips->evaluate(sizes_) : std::numeric_limits<int64_t>::max();

  std::vector<DeviceTensor> arguments = tensors(frame, step.operands);
  arguments.insert(arguments.begin(),
                   {resources_.reserve(body.iteration, sizeof(int64_t)), DType::I64, {}});
  const auto goes_on = [&] {
    return !op.conditional || read_on_host(arguments[1]).values<bool>()[0];
  };
  std::vector<DeviceTensor> last = tensors(body, region.results);
  const auto joins = [&](size_t k) {
    return step.results[k].dims.size() == region.results[k].dims.size();
  };
  struct Pile {
    size_t bytes = 0;
    int64_t rows = 0;
  };
  std::vector<Pile> piles(last.size() - carried);
  int64_t done = 0;
  for (; done < trips && goes_on(); ++done) {
    resources_.queue().upload(body.iteration.data(), &done, sizeof done);
    const std::vector<DeviceTensor> results = tensors(call(region, arguments), region.results);
    for (size_t k = carried; k < results.size(); ++k) {
      const int skipped = joins(k) ? 1 : 0;
      if (done > 0 && !std::ranges::equal(results[k].shape | std::views::drop(skipped),
                                          last[k].shape | std::views::drop(skipped))) {
        fail<InputError>("{}: a value to stack is {} in one iteration and {} in the next",
                         variant_->describe(step.sources), to_string(last[k].shape),
                         to_string(results[k].shape));
      }
      const size_t bytes = byte_count(results[k]);
      Pile& pile = piles[k - carried];
      auto* stack = static_cast<std::byte*>(
          place(frame, step.results[k].buffer, pile.bytes + bytes, pile.bytes));
      if (bytes > 0) resources_.queue().copy(stack + pile.bytes, results[k].data, bytes);
      pile.bytes += bytes;
      pile.rows += joins(k) ? results[k].shape[0] : 1;
    }
    // The next iteration reads these, and writes to what this one read.
    for (size_t k = 0; k < carried; ++k) {
      std::swap(frame.owned[step.results[k].buffer], body.owned[region.results[k].buffer]);
      frame.addresses[step.results[k].buffer] = results[k].data;
      arguments[k + 1] = results[k];
    }
    last = results;
  }

  for (size_t k = 0; k < carried; ++k) {
    const DeviceTensor& value = arguments[k + 1];
    if (done == 0) frame.addresses[step.results[k].buffer] = value.data;
    receive(step.results[k], value.shape);
  }
  for (size_t k = carried; k < last.size(); ++k) {
    if (!joins(k)) last[k].shape.insert(last[k].shape.begin(), 0);
    last[k].shape[0] = piles[k - carried].rows;
    receive(step.results[k], last[k].shape);
  }
}

void Execution::run_custom(Frame& frame, const plan::HostStep& step, const ir::Custom& op) {
  // The CPU runs no kernel after an index out of range, and the user's code must not get the gaps.
  if (resources_.device().is_host()) resources_.synchronize();
  for (const plan::Port& port : step.results) {
    place(frame, port.buffer, frame.block->buffers[port.buffer].bytes().evaluate(sizes_));
  }
  const std::vector<DeviceTensor> inputs = tensors(frame, step.operands);
  const std::vector<DeviceTensor> outputs = tensors(frame, step.results);
  const CustomOperator& custom = op.binding->op;
  (resources_.device().is_host() ? custom.cpu : custom.cuda)(
      {op.binding->attributes, inputs, outputs, resources_.queue().stream()});
}

}  // namespace plumb::runtime
