#include <fmt/core.h>

#include <algorithm>

#include "backend/cuda/codegen/code.h"
#include "backend/cuda/matrix/constants.h"
#include "backend/cuda/mma/instantiation.h"

namespace plumb::backend::cuda::mma {
namespace {

using matrix::Constants;

std::string_view ptx_type(DType type) {
  switch (type) {
    case DType::I8: return ".s8";
    case DType::U8: return ".u8";
    case DType::F8E4M3FN: return ".e4m3";
    case DType::F8E5M2: return ".e5m2";
    case DType::F16: return ".f16";
    case DType::BF16: return ".bf16";
    default: return ".tf32";
  }
}

/// Where each piece of a chunk's steps is in a patch, for the tile's first pixel. Those that only
/// fill the last step have zeros for weights, and repeat the last tap.
Shape piece_offsets(const Instantiation& instance) {
  const auto& [family, config, layout] = instance;
  if (config.gather != Gather::Patch) return {0};
  const std::vector<matrix::Tap> taps = patch_taps(family.product, config, layout.patch);
  Shape offsets;
  for (int piece = 0; piece < layout.patch.chunk_steps * config.step_pieces(); ++piece) {
    const size_t tap = std::min<size_t>(piece / config.chunk_pieces, taps.size() - 1);
    offsets.push_back(taps[tap].offset + piece % config.chunk_pieces * kPieceBytes);
  }
  return offsets;
}

void add_choices(const Config& config, Constants& constants) {
  constants.add("Blocks", config.blocks);
  constants.add("Columns", config.columns);
  constants.add("TeamWarps", config.team_warps);
  constants.add("Teams", config.teams);
  constants.add("Groups", config.groups);
  constants.add("RowBytes", config.row_bytes);
  constants.add("ChunkPieces", config.chunk_pieces);
  constants.add("PatchWidth", config.patch_width);
  constants.add("Fold", config.fold);
  constants.flag("Patch", config.gather == Gather::Patch);
  constants.flag("Split", config.split);
}

void add_layout(const Layout& layout, Constants& constants) {
  constants.add("SpanAcross", layout.patch.span_across);
  constants.add("SpanDown", layout.patch.span_down);
  constants.add("PlaneWidth", layout.patch.plane_width);
  constants.add("PixelPitch", layout.patch.pixel_pitch);
  constants.add("PatchPitch", layout.patch.row_pitch);
  constants.add("PatchBytes", layout.patch.bytes());
  constants.add("PatchSlots", layout.patch.slots);
  constants.add("ChunkSteps", layout.patch.chunk_steps);
  constants.add("TransposedPitch", layout.transposed_pitch);
  constants.add("BPanelBytes", layout.b_panel_bytes);
  constants.add("SlotBytes", layout.slot_bytes);
  constants.add("Slots", layout.slots);
  constants.add("Ahead", layout.ahead);
  constants.add("InputsAhead", layout.inputs_ahead);
  constants.add("Band", layout.band);
  constants.flag("UsesScratch", layout.uses_scratch);
  constants.flag("EarlyInputs", layout.early_inputs);
  constants.flag("Backwards", layout.backwards);
}

void add_window(const Instantiation& instance, Constants& constants) {
  const Product& product = instance.family.product;
  const ir::Window pointwise{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const bool windowed = product.has_window();
  const ir::Window& window = windowed ? product.window : pointwise;
  constants.add("Axes", std::ssize(window.kernel));
  constants.add("Taps", product.taps());
  constants.list("Window", window.kernel);
  constants.list("Strides", window.strides);
  constants.list("Dilations", window.dilations);
  constants.list("Pads", window.pads_before);
  constants.list("FieldBits", field_bits(window));
  constants.add("PixelPieces", windowed ? product.channels.constant() / piece_terms(product) : 1);
  constants.add("PixelStride", windowed ? product.a.stride.constant() / piece_terms(product) : 1);
  constants.add("TapPieces", windowed ? tap_pieces(product, instance.config).constant() : 1);
  constants.list("PieceOffsets", piece_offsets(instance),
                 instance.config.gather == Gather::Patch ? "__constant__ const" : "constexpr");
}

void add_product(const Instantiation& instance, Constants& constants) {
  const Product& product = instance.family.product;
  const int architecture = instance.family.gpu.architecture;
  const auto is_ragged = [](const Size& extent, int unit) {
    return extent.known_divisor() % unit != 0;
  };
  constants.add("GroupColumns", product.groups > 1 ? product.group_columns() : 1);
  constants.add("GroupChannels", product.groups > 1 ? product.group_channels() : 0);
  constants.add("ChannelAlignment", product.channel_alignment());
  constants.flag("Batched", instance.is_batched());
  constants.flag("PackedB", product.weights.has_value());
  constants.flag("TransposedB", product.transposed_b);
  constants.flag("RaggedRows", is_ragged(product.rows, instance.config.tile_rows()));
  constants.flag("RaggedColumns", is_ragged(product.columns, instance.config.tile_columns()));
  constants.flag("RaggedChannels", is_ragged(product.channels, piece_terms(product)));
  constants.add("Multiprocessors", instance.family.gpu.multiprocessors);
  constants.add("MostPrefetched", instance.family.gpu.cache_bytes / 4);
  constants.flag("Async", architecture >= 80);
  // Where launches overlap, weights can be copied while the kernel ahead still runs.
  constants.flag("EarlyWeights", architecture >= 90 && product.weights.has_value());
  constants.flag("ComputeLoads", std::ranges::any_of(product.epilogue->body, [](const auto& line) {
                   return line.template as<plan::Instruction::Indirect>() != nullptr;
                 }));
}

std::string loop_type(const Instantiation& instance) {
  constexpr const char* kLoaders[] = {"mma::Loader<mma::RowReader>",
                                      "mma::Loader<mma::PixelReader>", "mma::PatchLoader"};
  const Product& product = instance.family.product;
  const char* b_reader = product.weights        ? "PackedWeights"
                         : product.transposed_b ? "TransposedReader"
                                                : "ColumnReader";
  return fmt::format("mma::MainLoop<{}, mma::Loader<mma::{}>, mma::{}Slice>",
                     kLoaders[static_cast<int>(instance.config.gather)], b_reader,
                     instance.config.tensor_cores ? "Tensor" : "Scalar");
}

std::string entry_function(const Instantiation& instance, const std::string& entry,
                           const std::vector<Argument>& words, bool is_static) {
  const bool split = instance.config.split;
  std::string parameters = split ? ", void* partial_sums, u32* counters" : "";
  for (size_t i = 0; i < words.size() && !is_static; ++i)
    parameters += fmt::format(", u32 size{}", i);
  const std::string sizes = matrix::listed(std::ssize(words), [&](int64_t i) {
    return is_static ? fmt::format("{}u", static_cast<uint32_t>(std::get<int32_t>(words[i])))
                     : fmt::format("size{}", i);
  });
  return fmt::format(
      "static_assert(sizeof(mma::Sizes) == 4 * {});\n"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(\n"
      "    const uint4* a, const uint4* b, const u8* next, const u8* next_end{} "
      "EPILOGUE_PARAMETERS) {{\n"
      "  mma::run<{}, matrix::{}Tile>(\n"
      "      mma::Sizes{{{}}},\n"
      "      {{a, b, next, next_end{}}}, Epilogue{{EPILOGUE_ARGUMENTS}});\n"
      "}}\n",
      words.size(), instance.config.threads(), instance.layout.resident, entry, parameters,
      loop_type(instance), instance.layout.unaligned ? "Unaligned" : "Whole", sizes,
      split ? ", partial_sums, counters" : "");
}

}  // namespace

Source write_source(const Instantiation& instance, const std::vector<Argument>& words,
                    bool is_static) {
  const Product& product = instance.family.product;
  Constants constants;
  add_choices(instance.config, constants);
  add_layout(instance.layout, constants);
  add_window(instance, constants);
  add_product(instance, constants);
  std::string entry = instance.config.name(product);
  std::ranges::replace(entry, '-', '_');
  return {entry, fmt::format("{}\n#define MMA_TYPES \"{}{}\"\n"
                             "namespace mma {{\nusing Element = {};\nusing RightElement = {};\n"
                             "using Bits = u{};\n{}}}\n"
                             "#include \"mma/matrix.cuh\"\n#include \"matrix/{}_tile.cuh\"\n{}",
                             instance.epilogue().text(), ptx_type(product.dtype),
                             ptx_type(product.b_dtype), codegen::type_name(product.dtype),
                             codegen::type_name(product.b_dtype), 8 * product.element_bytes(),
                             constants.text(), instance.layout.unaligned ? "unaligned" : "whole",
                             entry_function(instance, entry, words, is_static))};
}

}  // namespace plumb::backend::cuda::mma
