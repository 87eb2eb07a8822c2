#include <fmt/core.h>

#include <algorithm>

#include "backend/cuda/hopper/instantiation.h"
#include "backend/cuda/matrix/constants.h"

namespace plumb::backend::cuda::hopper {
namespace {

using matrix::Constants;
using matrix::listed;

constexpr int kSizeWords = 45;  // Of tiles.cuh's Sizes.
/// The assembler's time grows as the square of the products in one loop body. So a step of more
/// than this is itself a loop over its slots, and reads each slice's offset from constant memory.
constexpr int kMostUnrolled = 100;

constexpr struct {
  const char* name;
  const char* file;
} kFinishers[] = {{"matrix::WholeTile", "matrix/whole_tile"},
                  {"hopper::SplitTile", "hopper/split_tile"},
                  {"matrix::UnalignedTile", "matrix/unaligned_tile"}};

/// What each slice adds to the low word of A's descriptor. With 16 bytes of channels a slice is two
/// taps, and the leading offset goes from the first to the second.
Shape slice_offsets(const Instantiation& instance) {
  const Config& config = instance.config;
  Shape starts;
  if (config.gather == Gather::Patch) {
    for (const Tap& tap : patch_taps(instance.product, config, instance.layout))
      starts.push_back(tap.offset);
  } else {
    for (int64_t box = 0; box < config.boxes; ++box)
      starts.push_back(box * instance.layout.a_slot_bytes / config.boxes);
  }
  const int chunk_bytes = config.chunk * instance.product.element_bytes();
  Shape offsets;
  for (size_t i = 0; i < starts.size(); i += chunk_bytes == 16 ? 2 : 1) {
    const int64_t next = starts[std::min(i + 1, starts.size() - 1)];
    const int64_t leading = chunk_bytes == 16 ? (next - starts[i]) / 16 : 1;
    for (int byte = 0; byte < chunk_bytes; byte += 32)
      offsets.push_back(leading << 16 | (starts[i] + byte) / 16);
  }
  return offsets;
}

void add_choices(const Config& config, Constants& constants) {
  constants.add("Blocks", config.blocks);
  constants.add("Groups", config.groups);
  constants.add("Teams", config.teams);
  constants.add("Columns", config.columns);
  constants.add("Chunk", config.chunk);
  constants.add("Boxes", config.boxes);
  constants.add("Split", config.split);
  constants.add("BlocksAcross", config.blocks_across);
  constants.add("Fold", config.fold);
  constants.flag("Patch", config.gather == Gather::Patch);
  constants.flag("Line", config.line);
  constants.flag("ShareA", config.share == Share::A);
  constants.flag("ShareB", config.share == Share::B);
}

void add_layout(const Layout& layout, Constants& constants) {
  constants.add("BarrierBytes", layout.barrier_bytes);
  constants.add("MaxDepth", kMaxDepth);
  constants.add("ScratchBytes", layout.scratch_bytes);
  constants.add("ASlotBytes", layout.a_slot_bytes);
  constants.add("ALoadBytes", layout.a_load_bytes);
  constants.add("AGroupBytes", layout.a_group_bytes);
  constants.add("PlaneWidth", layout.plane_width);
  constants.add("PlaneHeight", layout.plane_height);
  constants.add("Pieces", layout.pieces);
  constants.add("Slices", layout.slices);
  constants.add("PanelsPerSlot", layout.panels_per_slot);
  constants.add("SlotsPerStep", layout.slots_per_step);
  constants.add("ConsumerRegisters", layout.consumer_registers);
  constants.add("ProducerRegisters", layout.producer_registers);
  constants.add("TransformGroups", layout.transform_groups);
  constants.add("TransformRegisters", layout.transform_registers);
  constants.add("InputsAhead", layout.inputs_ahead);
  constants.add("Band", layout.band);
  constants.flag("PrefetchesResidual", layout.prefetches_residual);
  constants.flag("SkipsPadding", layout.skips_padding);
  constants.flag("Backwards", layout.backwards);
}

void add_product(const Instantiation& instance, Constants& constants) {
  const Product& product = instance.product;
  const ir::Window pointwise{{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}};
  const ir::Window& window = product.has_window() ? product.window : pointwise;
  constants.add("ElementBytes", product.element_bytes());
  constants.add("ChannelAlignment", product.channel_alignment());
  constants.add("PanelRowBytes", int64_t{instance.layout.panel_terms} * product.element_bytes());
  constants.flag("SumsInParts", sums_in_parts(product));
  constants.add("Axes", std::ssize(window.kernel));
  constants.list("Window", window.kernel);
  constants.list("Strides", window.strides);
  constants.list("Dilations", window.dilations);
  constants.list("Pads", window.pads_before);
  const bool rolled = instance.layout.slices * instance.config.blocks > kMostUnrolled;
  constants.flag("Rolled", rolled);
  constants.list("SliceOffsets", slice_offsets(instance),
                 rolled ? "__constant__ const" : "constexpr");
  constants.flag("HasMargin", product.prologue && !product.prologue->margin_before.empty());
  constants.flag("Reflects", product.prologue && product.prologue->reflects);
  constants.add("GroupColumns", product.groups > 1 ? product.group_columns() : 1);
  constants.add("GroupChannels", product.groups > 1 ? product.group_channels() : 0);
  constants.flag("Batched", instance.is_batched());
  constants.flag("PackedB", product.weights.has_value());
  constants.flag("TransposedB", product.transposed_b);
  constants.flag("RaggedColumns", product.columns.known_divisor() % instance.config.columns != 0);
  constants.flag("ComputeLoads", std::ranges::any_of(product.epilogue->body, [](const auto& line) {
                   return line.template as<plan::Instruction::Indirect>() != nullptr;
                 }));
}

/// Its name in PTX. Empty if wgmma does not take it.
std::string_view operand_name(DType type) {
  switch (type) {
    case DType::F32: return "tf32";
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    case DType::U8: return "u8";
    case DType::I8: return "s8";
    case DType::F8E4M3FN: return "e4m3";
    case DType::F8E5M2: return "e5m2";
    default: return "";
  }
}

/// The instruction names every accumulator, so no template can write it.
std::string wgmma_function(const Instantiation& instance) {
  const Product& product = instance.product;
  const int count = instance.config.columns / 2;
  const bool integers = is_integer(product.dtype);
  // Floats have signs for the operands, and halves also say which are transposed.
  std::string options = integers ? "" : ", 1, 1";
  if (is_half(product.dtype)) options += fmt::format(", 0, {:d}", product.transposed_b);
  const std::string types =
      fmt::format("k{}.{}.{}.{}", 32 / product.element_bytes(), integers ? "s32" : "f32",
                  operand_name(product.dtype), operand_name(product.b_dtype));
  return fmt::format(
      "DEVICE void wgmma(Epilogue::Accumulator (&d)[{0}], u64 a, u64 b, int accumulate) {{\n"
      "  asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{3}, 0;\"\n"
      "    \" wgmma.mma_async.sync.aligned.m64n{1}{4}\"\n"
      "    \" {{{5}}}, %{0}, %{2}, p{6}; }}\"\n"
      "    : {7}\n"
      "    : \"l\"(a), \"l\"(b), \"r\"(accumulate));\n"
      "}}\n",
      count, 2 * count, count + 1, count + 2, types,
      listed(count, [](auto i) { return fmt::format("%{}", i); }), options,
      listed(count,
             [&](auto i) { return fmt::format("\"+{}\"(d[{}])", integers ? 'r' : 'f', i); }));
}

std::string entry_function(const Instantiation& instance, const std::string& entry) {
  constexpr const char* kReaders[] = {"RowReader", "PixelReader", "PatchReader"};
  constexpr const char* kMap = "const __grid_constant__ hopper::TensorMap";
  const bool packed = instance.product.weights.has_value();
  const bool prefetches = instance.layout.prefetches_residual;
  const std::string parameters = fmt::format(
      "{} a, {}{} b,\n    {}", kMap, prefetches ? kMap + std::string(" residual, ") : "",
      packed ? "const unsigned char*" : kMap,
      listed(kSizeWords, [](auto i) { return fmt::format("u32 size{}", i); }));
  const std::string arguments =
      fmt::format("a, {}, hopper::{}{{b}},\n      hopper::Sizes{{{}}}",
                  prefetches ? "&residual" : "nullptr", packed ? "PackedWeights" : "MappedWeights",
                  listed(kSizeWords, [](auto i) { return fmt::format("size{}", i); }));
  return fmt::format(
      "static_assert(sizeof(hopper::Sizes) == 4 * {});\n"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(\n"
      "    {} EPILOGUE_PARAMETERS{}) {{\n"
      "  hopper::run<hopper::{}, {}>({}, Epilogue{{EPILOGUE_ARGUMENTS}}{});\n"
      "}}\n",
      kSizeWords, instance.layout.threads, instance.config.occupancy, entry, parameters,
      instance.prologue ? " PROLOGUE_PARAMETERS" : "",
      kReaders[static_cast<int>(instance.config.gather)],
      kFinishers[static_cast<int>(instance.layout.finisher)].name, arguments,
      instance.prologue ? ", Prologue{PROLOGUE_ARGUMENTS}" : "");
}

}  // namespace

bool has_instruction_for(const Product& product) {
  if (product.dtype == DType::F32 && !product.tf32) return false;
  // Only halves can be transposed on their way to the tensor cores.
  return !operand_name(product.dtype).empty() && (is_half(product.dtype) || !product.transposed_b);
}

Source write_source(const Instantiation& instance) {
  Constants constants;
  add_choices(instance.config, constants);
  add_layout(instance.layout, constants);
  add_product(instance, constants);
  std::string entry = instance.config.name();
  std::ranges::replace(entry, '-', '_');
  const std::string transform =
      instance.prologue ? instance.prologue->text() + "#include \"hopper/transform.cuh\"\n" : "";
  return {entry, fmt::format("{}\nnamespace hopper {{\n{}{}}}\n{}"
                             "#include \"hopper/matrix.cuh\"\n#include \"hopper/place.cuh\"\n"
                             "#include \"{}.cuh\"\n{}",
                             instance.epilogue.text(), constants.text(), wgmma_function(instance),
                             transform, kFinishers[static_cast<int>(instance.layout.finisher)].file,
                             entry_function(instance, entry))};
}

}  // namespace plumb::backend::cuda::hopper
