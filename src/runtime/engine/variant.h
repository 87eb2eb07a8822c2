#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "import/import.h"
#include "plan/program.h"
#include "plumb/inspection.h"
#include "runtime/engine/globs.h"
#include "runtime/engine/watched_steps.h"

namespace plumb::runtime {

struct CompiledSegment {
  const std::vector<plan::Buffer>* buffers = nullptr;
  const plan::Segment* segment = nullptr;
  std::unique_ptr<backend::Executable> executable;
  std::vector<int> symbols;         ///< Those that it depends on.
  std::vector<size_t> steps_using;  ///< For each of those, how many of its steps do.
};

std::vector<CompiledSegment> compile_segments(std::span<const backend::Unit> units,
                                              backend::Device& device, const Bindings& typical,
                                              const Monitor& monitor);

/// Inputs that need a variant of their own, as far as the importer looked at them.
struct VariantExample {
  Shapes shapes;
  Tensors values;
  std::set<std::string> overturned;
};

/// The model compiled for the inputs that one signature accepts. Most engines have only one.
struct Variant {
  import::Signature signature;
  /// For each input: how many different values it can have if it is used as an index, else 0.
  Dims index_limits;
  std::vector<std::string> labels;  ///< Of the source nodes, by id.
  std::vector<RewriteInfo> rewrites;
  std::unique_ptr<plan::Program> program;
  std::unordered_map<const plan::Segment*, CompiledSegment> segments;
  std::vector<WatchedStep> watched;  ///< Empty if the overflow watch is off.
  Globs cure;  ///< The nodes that are in fp32 to recover from an overflow, beyond the options'.
  VariantExample example;             ///< Empty for the primary variant.
  std::vector<bool> bound_by_inputs;  ///< By symbol.
  /// For each input, and each output, the first that always has the same shape. A decoder has
  /// dozens of caches, and a call works out their sizes once.
  std::vector<size_t> input_alike;
  std::vector<size_t> output_alike;

  /// Whether these symbols follow from the inputs, and so are known before a run.
  bool is_settled_by_inputs(const std::vector<int>& symbols) const;
  std::vector<std::string> labels_of(const ir::Sources& sources) const;
  /// "node 'gather'", for messages.
  std::string describe(const ir::Sources& sources) const;
};

import::Module import_for(const model::Model& model, const BuildOptions& options,
                          const import::Example* example, const Monitor& monitor);

/// Tunes across the sizes that the variant's signature bounds, so that no call inside them does.
void tune_across_profile(const Variant& variant, const Monitor& monitor);

/// Rewrites, plans and compiles, and tunes for the signature's typical sizes.
/// `overflow_limit` is as backend::Unit's.
std::shared_ptr<Variant> compile_variant(const model::Model& model, import::Module module,
                                         const BuildOptions& options, const rewrite::Target& target,
                                         backend::Device& device, int overflow_limit,
                                         const Monitor& monitor);

}  // namespace plumb::runtime
