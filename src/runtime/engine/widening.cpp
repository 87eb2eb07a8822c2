#include "runtime/engine/widening.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

#include "core/text.h"

namespace plumb::runtime {
namespace {

/// Operators that store nothing of their own, and so need no precision.
constexpr std::string_view kViews[] = {"Cast",     "Dropout",   "Expand",   "Flatten",
                                       "Identity", "Reshape",   "Slice",    "Split",
                                       "Squeeze",  "Transpose", "Unsqueeze"};

// clang-format off
/// Other operators whose result is about as large as their largest operand.
constexpr std::string_view kKeepMagnitude[] = {
    "Abs", "Add", "AveragePool", "BatchNormalization", "Concat", "CumSum", "DepthToSpace", "Elu",
    "Gather", "Gelu", "HardSwish", "LeakyRelu", "Max", "MaxPool", "Min", "Neg", "PRelu", "Pad",
    "Relu", "Resize", "ScatterElements", "ScatterND", "SpaceToDepth", "Sub", "Sum", "Tile",
    "Upsample", "Where"};
// clang-format on

/// Parts of the names of the operators that become matrix kernels.
constexpr std::string_view kMultiply[] = {"Conv", "MatMul", "Gemm", "Einsum", "Attention"};

bool multiplies(const model::Node& node) {
  return std::ranges::any_of(kMultiply, [&](std::string_view part) {
    return node.op_type.find(part) != std::string::npos;
  });
}

bool only_views(const model::Node& node) { return std::ranges::count(kViews, node.op_type) > 0; }

bool is_matrix_kernel(const plan::Step& step) {
  return step.as<plan::MatMul>() || step.as<plan::Conv>() || step.as<plan::Attention>();
}

bool has_operand(const plan::Step& step, plan::BufferId buffer) {
  if (const auto* product = step.as<plan::MatMul>())
    return product->a.buffer == buffer || product->b.buffer == buffer;
  if (const auto* conv = step.as<plan::Conv>())
    return conv->x.buffer == buffer || conv->w.buffer == buffer;
  return step.as<plan::Attention>() && std::ranges::count(step.reads, buffer) > 0;
}

std::vector<const plan::Step*> readers_of(const plan::Block& block, plan::BufferId buffer) {
  std::vector<const plan::Step*> readers;
  for_each_own_step(block, [&](const plan::Step& step) {
    if (std::ranges::count(step.reads, buffer) > 0) readers.push_back(&step);
  });
  return readers;
}

/// Of a step's curable buffers, the one that comes first in the model. A kernel that adds and then
/// normalises stores two, and it is the sum that overflows.
plan::BufferId likeliest_buffer(const WatchedStep& watched) {
  return std::ranges::min(watched.curable, {}, [&](plan::BufferId id) {
    const ir::Sources& sources = watched.block->buffers[id].sources;
    return sources.empty() ? -1 : sources.back();
  });
}

/// Follows large values through the source graph, and marks the nodes that need fp32 for them. A
/// node in fp32 stores its result and has its operands in fp32. So a product that only *gives* a
/// large value can stay on the tensor cores, as long as one of its readers is marked.
class WideNodes {
 public:
  WideNodes(const model::Model& model, const Variant& variant, const Globs& cure)
      : nodes_(model::all_nodes(model)), wide_(nodes_.size()), reached_(nodes_.size(), -1) {
    for (const model::Node* node : nodes_) {
      for (const std::string& name : node->inputs) readers_[name].push_back(node);
      for (const std::string& name : node->outputs) producers_[name] = node;
      wide_[node->id] = std::ranges::any_of(
          cure, [&](const std::string& glob) { return glob_match(glob, node->label); });
    }
    readers_.erase("");
    producers_.erase("");
    for (const auto& [segment, compiled] : variant.segments) {
      for (const plan::Step& step : segment->steps) {
        if (is_matrix_kernel(step)) matrix_kernels_.push_back(&step);
      }
    }
  }

  const std::vector<bool>& marks() const { return wide_; }

  /// The nodes that lead to marked ones with no product or norm between, as the earlier layers of a
  /// residual stream do. They cost little in fp32, and with them one glob can name all the layers.
  std::vector<bool> upstream() const {
    std::vector<bool> found(nodes_.size());
    for (const model::Node* node : std::views::reverse(nodes_)) {
      if (!found[node->id] && !(wide_[node->id] && keeps_magnitude(*node))) continue;
      for (const std::string& name : node->inputs) {
        const model::Node* producer = producer_of(name);
        if (producer && (only_views(*producer) || keeps_magnitude(*producer)))
          found[producer->id] = true;
      }
    }
    return found;
  }

  /// `products` is how many matrix products in a row the large values are taken to pass through.
  void add_stretch(const WatchedStep& watched, int products) {
    const plan::BufferId buffer = likeliest_buffer(watched);
    const ir::Sources& givers = watched.block->buffers[buffer].sources;
    const bool from_product = std::ranges::any_of(givers, [&](int id) { return is_product(id); });
    for (const plan::Step* reader : readers_of(*watched.block, buffer)) {
      if (!has_operand(*reader, buffer)) continue;
      add_matrix_kernel(*reader, products);
      // An operand that the product prepares for itself, as fp16x3 does, has no other reader.
      if (from_product && std::ranges::includes(reader->sources, givers)) return spread();
    }
    if (watched.step->as<plan::Attention>()) mark(watched.step->sources);
    if (!from_product) mark(givers);
    for (const int id : givers) pending_.push_back({nodes_[id], products});
    spread();
    if (from_product && !has_wide_reader(*nodes_[givers.back()]))
      mark_readers(*watched.block, buffer);
  }

  /// For an overflow that add_stretch() finds no new node for.
  void add_kernels(const WatchedStep& watched) {
    mark(watched.step->sources);
    for (const plan::BufferId buffer : watched.curable) {
      for (const plan::Step* reader : readers_of(*watched.block, buffer)) mark(reader->sources);
    }
  }

 private:
  /// A node whose results are large.
  struct Large {
    const model::Node* node;
    int products;
  };

  bool is_product(int id) const { return multiplies(*nodes_[id]); }

  void mark(const ir::Sources& sources) {
    for (const int id : sources) wide_[id] = true;
  }

  void mark_readers(const plan::Block& block, plan::BufferId buffer) {
    for (const plan::Step* reader : readers_of(block, buffer)) {
      for (const int id : reader->sources) wide_[id] = wide_[id] || !is_product(id);
    }
  }

  bool has_wide_reader(const model::Node& node) {
    return std::ranges::any_of(node.outputs, [&](const std::string& name) {
      return std::ranges::any_of(readers_[name], [&](const model::Node* reader) {
        return wide_[reader->id] || (only_views(*reader) && has_wide_reader(*reader));
      });
    });
  }

  /// The whole kernel, since nodes of different precisions do not fuse.
  void add_matrix_kernel(const plan::Step& step, int products) {
    mark(step.sources);
    for (const int id : step.sources) {
      if (is_product(id)) pending_.push_back({nodes_[id], products - 1});
    }
  }

  void add_product(const model::Node& node, int products) {
    wide_[node.id] = true;
    pending_.push_back({&node, products - 1});
    for (const plan::Step* step : matrix_kernels_) {
      if (std::ranges::binary_search(step->sources, node.id)) mark(step->sources);
    }
  }

  const model::Node* producer_of(const std::string& name) const {
    const auto found = producers_.find(name);
    return found == producers_.end() ? nullptr : found->second;
  }

  bool keeps_magnitude(const model::Node& node) const {
    if (node.inputs.empty()) return false;
    const model::Node* last = producer_of(node.inputs.back());
    // Subtracting a mean or a maximum begins a norm or a softmax, which is better left whole.
    if (node.op_type == "Sub" && last && last->op_type.starts_with("Reduce")) return false;
    if (node.op_type == "Mul" || node.op_type == "Div") return is_constant(last);
    return std::ranges::count(kKeepMagnitude, node.op_type) > 0;
  }

  static bool is_constant(const model::Node* producer) {
    return !producer || producer->op_type == "Constant";
  }

  void spread() {
    while (!pending_.empty()) {
      const auto [node, products] = pending_.back();
      pending_.pop_back();
      if (reached_[node->id] >= products) continue;
      reached_[node->id] = products;
      for (const std::string& name : node->outputs) {
        for (const model::Node* reader : readers_[name]) visit_reader(*reader, products);
      }
    }
  }

  void visit_reader(const model::Node& reader, int products) {
    if (only_views(reader)) {
      pending_.push_back({&reader, products});
    } else if (keeps_magnitude(reader)) {
      wide_[reader.id] = true;
      pending_.push_back({&reader, products});
    } else if (multiplies(reader) && products > 0) {
      add_product(reader, products);
    }
  }

  std::vector<const model::Node*> nodes_;
  std::unordered_map<std::string, std::vector<const model::Node*>> readers_;
  std::unordered_map<std::string, const model::Node*> producers_;
  std::vector<const plan::Step*> matrix_kernels_;
  std::vector<bool> wide_;
  std::vector<int> reached_;  ///< By node: the most products that it has been followed with.
  std::vector<Large> pending_;
};

std::string in_single_quotes(std::string_view word) {
  std::string text = "'";
  for (const char c : word) text += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return text + "'";
}

}  // namespace

Globs widen(const model::Model& model, const Variant& variant, const WatchedSteps& overflowed,
            const Globs& cure, int round) {
  constexpr std::array<int, kLastWideningRound> kProducts{1, 4, 16};
  if (round >= kLastWideningRound) return {"*"};
  WideNodes nodes(model, variant, cure);
  const std::vector<bool> before = nodes.marks();
  for (const WatchedStep* watched : overflowed) nodes.add_stretch(*watched, kProducts[round]);
  if (nodes.marks() == before) {
    for (const WatchedStep* watched : overflowed) nodes.add_kernels(*watched);
  }
  if (nodes.marks() == before) return {"*"};
  return covering_globs(variant.labels, nodes.marks(), nodes.upstream());
}

BuildOptions with_fp32(BuildOptions options, const Globs& cure) {
  for (const std::string& glob : cure) options.node_precisions.push_back({glob, Precision::FP32});
  return options;
}

std::string flags_for_fp32(const Globs& cure) {
  std::vector<std::string> flags;
  for (const std::string& glob : cure)
    flags.push_back("--node-precision " + in_single_quotes(glob + "=fp32"));
  return join(flags, " ");
}

std::string describe_overflow(const model::Model& model, const Variant& variant,
                              const WatchedStep& overflowed) {
  const plan::Step& step = *overflowed.step;
  const plan::Block& block = *overflowed.block;
  const plan::BufferId buffer =
      overflowed.curable.empty() ? step.writes.front() : likeliest_buffer(overflowed);
  const ir::Sources& givers =
      block.buffers[buffer].sources.empty() ? step.sources : block.buffers[buffer].sources;
  // A kernel that only converts an input to fp16 computes no node.
  const bool converts = givers.empty();
  const std::vector<const plan::Step*> readers = readers_of(block, buffer);
  const ir::Sources& kernel = converts && !readers.empty() ? readers[0]->sources : step.sources;
  if (kernel.empty()) return "an input";

  const std::vector<const model::Node*> nodes = model::all_nodes(model);
  const auto product = std::ranges::find_if(kernel, [&](int id) { return multiplies(*nodes[id]); });
  const int anchor = product != kernel.end() ? *product : (converts ? kernel : givers).back();
  if (converts) return "an input of " + variant.describe({anchor});
  const std::string giver = variant.describe({givers.back()});
  return anchor == givers.back()
             ? giver
             : fmt::format("{} (computed with '{}')", giver, variant.labels[anchor]);
}

}  // namespace plumb::runtime
