#pragma once

#include <cstdint>
#include <memory>

#include "plumb/tensor.h"

/// Attributes that operators share with the planned steps that carry them out.
namespace plumb::ir {

/// A sliding window: one entry per spatial axis in each member.
struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads_before;
  Shape pads_after;
  bool operator==(const Window&) const = default;
};

struct AttentionOptions {
  double scale = 1;
  /// Query i sees key j only if j <= i + (keys - queries).
  bool causal = false;
  /// A row whose scores are all -inf gives zeros. Otherwise it gives NaN, as Softmax does.
  bool zero_masked_rows = false;
  /// So does a row with a score that is NaN or +inf, as behind Where(IsNaN(weights), 0, weights).
  bool zero_nan_rows = false;
  /// A bias of kReplacingBias or less takes its score's place, so that it hides a NaN too.
  bool bias_replaces = false;
  static constexpr float kReplacingBias = -1e20F;
  bool operator==(const AttentionOptions&) const = default;
};

/// What a recurrent layer does at each step, with ONNX's order of gates and default activations.
/// The GRU applies its reset gate after the product (linear_before_reset).
enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

constexpr int gate_count(Cell cell) { return cell == Cell::Lstm ? 4 : cell == Cell::Gru ? 3 : 1; }
constexpr int state_count(Cell cell) { return cell == Cell::Lstm ? 2 : 1; }
constexpr const char* to_string(Cell cell) {
  return cell == Cell::Lstm ? "lstm" : cell == Cell::Gru ? "gru" : "rnn";
}

/// How an update meets the row already there. Updates apply in order, so the last Replace wins.
enum class ScatterKind : uint8_t { Replace, Add, Mul, Max, Min };

}  // namespace plumb::ir
