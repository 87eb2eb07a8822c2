// LSTM, GRU and RNN. A step goes through the units a block at a time: the product for all of the
// block's gates, and then its cells, while the sums are still in the first-level cache.

#include <fmt/core.h>

#include <cstring>

#include "backend/cpu/matrix/panels.h"
#include "backend/cpu/routines.h"
#include "backend/cpu/tile/maps.h"

namespace plumb::backend::cpu {
namespace {

constexpr int64_t kMostBlockUnits = 64;
constexpr int64_t kMostBlockSamples = 4 * kStripRows;

/// A block's columns are [gate, unit], with the units padded to whole vectors.
struct UnitBlocks {
  UnitBlocks(const plan::Recurrent& step, const VectorProducts& simd)
      : units(round_up(even_piece(step.hidden, kMostBlockUnits), simd.lanes)),
        count(divide_up(step.hidden, units)),
        columns(units * gate_count(step.cell)) {}

  int64_t units;
  int64_t count;  ///< In each direction.
  int64_t columns;
};

/// Lays out the weights as F32 panels, [direction, block, depth, columns]. `room` holds one block.
void pack_recurrence(const plan::Recurrent& step, const VectorProducts& simd, const void* weights,
                     DType dtype, float* room, float* panels) {
  const UnitBlocks blocks(step, simd);
  const int64_t hidden = step.hidden, gates = gate_count(step.cell);
  const Matrix rows{weights, dtype, hidden, 1};
  for (int64_t block = 0; block < step.directions * blocks.count; ++block) {
    const int64_t direction = block / blocks.count, first = block % blocks.count * blocks.units;
    std::fill_n(room, blocks.columns * hidden, 0.0F);
    for (int64_t gate = 0; gate < gates; ++gate) {
      convert(dtype, rows.from((direction * gates + gate) * hidden + first, 0).data, DType::F32,
              room + gate * blocks.units * hidden, std::min(blocks.units, hidden - first) * hidden);
    }
    for (int64_t k = 0; k < hidden; k += block_depth(hidden)) {
      const Extent extent{std::min(block_depth(hidden), hidden - k), blocks.columns};
      pack_block(simd, {room + k, DType::F32, 1, hidden}, extent, panels, nullptr);
      panels += extent.count();
    }
  }
}

struct CompiledRecurrent {
  const plan::Recurrent& step;
  const VectorProducts& simd;
  UnitBlocks blocks;
  DType operands;
  Slot x, output, weights, bias, lengths;
  std::vector<Slot> initial, last;
  const float* panels = nullptr;  ///< Null if the weights are no constant.
  MapFunction sigmoid = vector_maps().find(ir::ScalarOp::Sigmoid);
  MapFunction tanh = vector_maps().find(ir::ScalarOp::Tanh);

  int64_t block_floats() const { return blocks.columns * step.hidden; }
  int64_t panel_floats() const { return step.directions * blocks.count * block_floats(); }
};

class RecurrentTask final : public Task {
 public:
  RecurrentTask(const CompiledRecurrent& layer, const Bindings& sizes, int threads)
      : layer_(layer),
        step_(layer.step),
        steps_(step_.steps.evaluate(sizes)),
        batch_(step_.batch.evaluate(sizes)),
        state_floats_(step_.directions * batch_ * step_.hidden),
        cycles_per_step_(static_cast<double>(layer.panel_floats()) *
                         static_cast<double>(batch_ + 2) / static_cast<double>(layer.simd.lanes)) {
    // Samples and directions need no word from each other. Threads share a step only if there are
    // too few of those, or so many weights that each thread should keep to its own.
    constexpr double kLeastCyclesToShare = 30000;
    constexpr int64_t kMostFloatsInCache = 1 << 17;
    const int64_t parts = divide_up(threads, step_.directions);
    const bool few = batch_ < parts * kStripRows / 2;
    const bool large = layer.panel_floats() > kMostFloatsInCache * step_.directions;
    shares_steps_ = parts > 1 && (few || large) && cycles_per_step_ >= kLeastCyclesToShare;
    samples_ = even_piece(batch_, shares_steps_ ? kMostBlockSamples
                                                : std::clamp<int64_t>(divide_up(batch_, parts), 1,
                                                                      kMostBlockSamples));
  }

  std::string tactic() const override { return "recurrent"; }
  int64_t thread_bytes() const override {
    return samples_ * layer_.blocks.columns * static_cast<int64_t>(sizeof(float));
  }
  int64_t shared_bytes() const override {
    Scratch scratch;
    lay_out(scratch);
    return scratch.used();
  }

  void run(const Frame& frame) const override {
    if (batch_ == 0) return;
    Scratch shared(frame.shared);
    const Workspace memory = lay_out(shared);
    start(frame, memory);
    const int64_t chunks = divide_up(batch_, samples_), blocks = layer_.blocks.count;
    if (shares_steps_) {
      for (int64_t step = 0; step < steps_; ++step) {
        frame.spread(
            step_.directions * blocks * chunks, cycles_per_step_, [&](int64_t job, Scratch own) {
              const int64_t block = job / chunks;
              advance_block(frame, memory,
                            {step, block / blocks, job % chunks * samples_, block % blocks}, own);
            });
      }
      return;
    }
    const double cycles = cycles_per_step_ * static_cast<double>(steps_);
    frame.spread(step_.directions * chunks, cycles, [&](int64_t job, Scratch own) {
      for (int64_t step = 0; step < steps_; ++step) {
        // Going to and fro starts each step with the weights that are still in the cache.
        for (int64_t k = 0; k < blocks; ++k) {
          const int64_t block = step % 2 == 0 ? k : blocks - 1 - k;
          advance_block(frame, memory, {step, job / chunks, job % chunks * samples_, block}, own);
        }
      }
    });
  }

 private:
  struct Workspace {
    /// The hidden state as the product takes it, for even and odd steps.
    std::array<float*, 2> rounded;
    float* room = nullptr;
    float* panels = nullptr;
  };
  struct Place {
    int64_t step, direction, sample, block;
  };

  Workspace lay_out(Scratch& scratch) const {
    Workspace memory{{scratch.take<float>(state_floats_), scratch.take<float>(state_floats_)}};
    if (layer_.panels != nullptr) return memory;
    memory.room = scratch.take<float>(layer_.block_floats());
    memory.panels = scratch.take<float>(layer_.panel_floats());
    return memory;
  }

  /// The states are carried in the buffers of the last ones.
  void start(const Frame& frame, const Workspace& memory) const {
    if (memory.panels != nullptr) {
      pack_recurrence(step_, layer_.simd, frame.address(layer_.weights), layer_.operands,
                      memory.room, memory.panels);
    }
    for (size_t k = 0; k < layer_.last.size(); ++k) {
      std::memmove(frame.address(layer_.last[k]), frame.address(layer_.initial[k]),
                   state_floats_ * sizeof(float));
    }
    const auto* hidden = static_cast<const float*>(frame.address(layer_.last[0]));
    for (int64_t i = 0; i < state_floats_; i += kMostBlockUnits)
      round(frame, hidden + i, memory.rounded[0] + i, std::min(kMostBlockUnits, state_floats_ - i));
  }

  void round(const Frame& frame, const float* from, float* to, int64_t count) const {
    if (layer_.operands == DType::F32) return static_cast<void>(std::copy_n(from, count, to));
    std::array<uint16_t, kMostBlockUnits> halves;
    frame.overflow.inspect(layer_.operands, from, count);
    convert(DType::F32, from, layer_.operands, halves.data(), count);
    convert(layer_.operands, halves.data(), DType::F32, to, count);
  }

  void multiply(const Workspace& memory, const Place& at, int64_t samples, float* sums) const {
    const int64_t hidden = step_.hidden, columns = layer_.blocks.columns;
    const float* state = memory.rounded[at.step % 2] + (at.direction * batch_ + at.sample) * hidden;
    const float* panels = (layer_.panels != nullptr ? layer_.panels : memory.panels) +
                          (at.direction * layer_.blocks.count + at.block) * layer_.block_floats();
    for (int64_t k = 0; k < hidden; k += block_depth(hidden)) {
      BlockProduct product{{state + k, hidden},
                           panels + k * columns,
                           std::min(block_depth(hidden), hidden - k),
                           {samples, columns}};
      Finish finish{.out = sums, .stride = columns};
      if (k > 0) finish.addends[0] = {sums, columns};
      layer_.simd.multiply_block(product, finish);
    }
  }

  void advance_block(const Frame& frame, const Workspace& memory, const Place& at,
                     Scratch own) const {
    const int64_t hidden = step_.hidden, columns = layer_.blocks.columns;
    const int64_t first = at.block * layer_.blocks.units;
    const int64_t units = std::min(layer_.blocks.units, hidden - first);
    const int64_t samples = std::min(samples_, batch_ - at.sample);
    const int64_t time = step_.reverse || at.direction == 1 ? steps_ - 1 - at.step : at.step;
    const auto* lengths =
        step_.lengths ? static_cast<int32_t*>(frame.address(layer_.lengths)) : nullptr;
    auto* sums = own.take<float>(samples * columns);
    multiply(memory, at, samples, sums);

    for (int64_t sample = at.sample; sample < at.sample + samples; ++sample, sums += columns) {
      const int64_t row = (time * batch_ + sample) * step_.directions + at.direction;
      const int64_t state = (at.direction * batch_ + sample) * hidden + first;
      const auto floats = [&](const Slot& slot, int64_t element) {
        return static_cast<float*>(frame.address(slot, element));
      };
      float* h = floats(layer_.last[0], state);
      void* output = frame.address(layer_.output, row * hidden + first);
      if (lengths == nullptr || time < lengths[sample]) {
        update(sums, floats(layer_.x, row * gate_count(step_.cell) * hidden + first),
               step_.bias ? floats(layer_.bias, at.direction * hidden + first) : nullptr, h,
               floats(layer_.last.back(), state), units);
        convert(DType::F32, h, layer_.output.dtype, output, units);
      } else {
        std::memset(output, 0, units * byte_size(layer_.output.dtype));
      }
      round(frame, h, memory.rounded[1 - at.step % 2] + state, units);
    }
  }

  static void apply(MapFunction function, const float* from, float* to, int64_t count) {
    const Plane operand{from, 0, true};
    function(&operand, to, 0, {1, count});
  }

  /// One sample's next states, for `count` units. It uses up the sums.
  void update(float* sums, const float* x, const float* bias, float* h, float* c,
              int64_t count) const {
    const int64_t units = layer_.blocks.units;
    const auto add_input = [&](int64_t gate) {
      float* sum = sums + gate * units;
      for (int64_t u = 0; u < count; ++u) sum[u] += x[gate * step_.hidden + u];
      return sum;
    };
    if (step_.cell == ir::Cell::Lstm) {
      const float *input = add_input(0), *output = add_input(1), *forget = add_input(2);
      float* candidate = add_input(3);
      apply(layer_.sigmoid, sums, sums, 3 * units);
      apply(layer_.tanh, candidate, candidate, units);
      for (int64_t u = 0; u < count; ++u) c[u] = forget[u] * c[u] + input[u] * candidate[u];
      apply(layer_.tanh, c, candidate, count);
      for (int64_t u = 0; u < count; ++u) h[u] = output[u] * candidate[u];
    } else if (step_.cell == ir::Cell::Gru) {
      const float *keep = add_input(0), *reset = add_input(1);
      apply(layer_.sigmoid, sums, sums, 2 * units);
      float* candidate = sums + 2 * units;
      for (int64_t u = 0; u < count; ++u) candidate[u] = reset[u] * (candidate[u] + bias[u]);
      apply(layer_.tanh, add_input(2), candidate, units);
      for (int64_t u = 0; u < count; ++u) h[u] = (1 - keep[u]) * candidate[u] + keep[u] * h[u];
    } else {
      const MapFunction activation =
          step_.cell == ir::Cell::Tanh ? layer_.tanh : vector_maps().find(ir::ScalarOp::Relu);
      apply(activation, add_input(0), h, count);
    }
  }

  const CompiledRecurrent& layer_;
  const plan::Recurrent& step_;
  int64_t steps_;
  int64_t batch_;
  int64_t state_floats_;
  double cycles_per_step_;
  bool shares_steps_ = false;
  int64_t samples_ = 1;  ///< Of one job.
};

}  // namespace

std::unique_ptr<Routine> compile(const plan::Recurrent& step, const Resources& resources) {
  const VectorProducts& simd = vector_products();
  const plan::Buffer& weights = resources.buffers[step.weights];
  CompiledRecurrent layer{step,
                          simd,
                          UnitBlocks(step, simd),
                          weights.dtype,
                          resources.slot(step.x),
                          resources.slot(step.output)};
  for (const plan::BufferId id : step.initial) layer.initial.push_back(resources.slot(id));
  for (const plan::BufferId id : step.last) layer.last.push_back(resources.slot(id));
  if (step.bias) layer.bias = resources.slot(*step.bias);
  if (step.lengths) layer.lengths = resources.slot(*step.lengths);
  if (weights.role != plan::Buffer::Role::Constant) {
    layer.weights = resources.slot(step.weights);
    return routine_of<RecurrentTask>(std::move(layer));
  }
  const auto pack = [&](const Tensor& given) {
    Tensor panels = Tensor::uninitialized(DType::F32, {layer.panel_floats()});
    std::vector<float> room(layer.block_floats());
    pack_recurrence(step, simd, given.data(), weights.dtype, room.data(),
                    static_cast<float*>(panels.data()));
    return panels;
  };
  const std::string form =
      fmt::format("{} {}x{}", to_string(step.cell), step.directions, step.hidden);
  layer.panels = static_cast<const float*>(resources.weights.arranged(weights, form, pack));
  return routine_of<RecurrentTask>(std::move(layer));
}

}  // namespace plumb::backend::cpu
